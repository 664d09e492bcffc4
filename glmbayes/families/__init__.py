"""Families and links: per-row maths on arrays, with no knowledge of designs or frames."""

from ..errors import InputError, suggest_name
from .base import Family, require
from .beta import BetaBinomial, BetaFamily
from .binomial import Binomial
from .censored import Weibull
from .links import Link, MeanLink, Power, ProbabilityLink
from .multinomial import Multinomial
from .negative_binomial import NegativeBinomial
from .normal import Gaussian, LogNormal
from .ordinal import Ordinal
from .poisson import Poisson
from .positive import GammaFamily, InverseGaussian
from .rows import Piece, RowParameters, Rows
from .student import StudentTFamily
from .zeros import Hurdle, ZeroInflated

__all__ = [
    "BetaBinomial",
    "BetaFamily",
    "Binomial",
    "Family",
    "GammaFamily",
    "Gaussian",
    "Hurdle",
    "InverseGaussian",
    "Link",
    "LogNormal",
    "MeanLink",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Piece",
    "Poisson",
    "Power",
    "ProbabilityLink",
    "RowParameters",
    "Rows",
    "StudentTFamily",
    "Weibull",
    "ZeroInflated",
    "require",
]

_NAMED_FAMILIES: tuple[type[Family], ...] = (
    *(Binomial, Poisson, Gaussian, LogNormal, NegativeBinomial, GammaFamily, InverseGaussian),
    *(Multinomial, Ordinal, Weibull, BetaBinomial, BetaFamily, StudentTFamily),
    *(ZeroInflated, Hurdle),
)
_BY_NAME = {cls.__name__.removesuffix("Family").lower(): cls for cls in _NAMED_FAMILIES}


def as_family(family: object) -> Family:
    """A family from an instance, a class or a name."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return family()
    if isinstance(family, str):
        key = "".join(filter(str.isalpha, family.lower()))
        if key not in _BY_NAME:
            raise InputError(f"family={family!r} is not known. {suggest_name(key, _BY_NAME)}")
        return _BY_NAME[key]()
    raise InputError(
        "family must be a glmbayes family such as Binomial(), or its name; got "
        f"{type(family).__module__}.{type(family).__name__}. "
        "(Gamma, Beta and StudentT are priors; the families end in Family, as in GammaFamily.)"
    )
