"""The family of a model with `strata()`. Its likelihood is in `inference.conditional`."""

from typing import Never, Self

from ..errors import PriorError, UnsupportedError
from .base import Family
from .binomial import Binomial


def refuse_rows(operation: str, remedy: str = "") -> Never:
    raise UnsupportedError(
        f"{operation} is not available with strata(), under which the rows of a set are dependent "
        "and their absolute risks are not identified. "
        + (remedy or "Use check(), influence(), loo() or predict(), which work set by set.")
    )


class ConditionalLogit(Binomial):
    """It refuses each row's own distribution, so that no result can be unconditional by mistake."""

    name = "conditional logistic"
    has_closed_form = False

    @classmethod
    def from_family(cls, family: Family) -> Self:
        if type(family) not in (Binomial, cls) or family.link.name != "logit":
            raise UnsupportedError(
                f'strata() needs family="binomial" with the logit link; got the {family.name} '
                f"family with the {family.link.name} link. For another model, write (1 | set) or "
                "factor(set) in its place."
            )
        if (prior := family.stated_prior) and (prior.columns or prior.a != prior.b):  # type: ignore[attr-defined]
            raise PriorError(
                f"{prior!r} is about absolute risks, which strata() does not identify. State a "
                "coef_prior, or Beta(a, a) for Jeffreys' prior to the power 2a."
            )
        return cls().replace(**vars(family))

    @property
    def default_prior_strength(self) -> float:
        return 1.6  # in simulations, the binomial's strength shrinks the medians too far

    def describe_prior(self) -> str:
        if prior := self.stated_prior:
            return f"Firth's penalty to the power {2 * prior.a:g}, from {prior!r}"  # type: ignore[attr-defined]
        return "Firth's penalty (the default)"

    def _refuse(self, *arguments: object, **options: object) -> Never:
        refuse_rows("This result")

    pieces = derivatives = information = row_mode = row_posterior = _refuse
    mean = variance = deviance = log_likelihood = cdf = sample = _refuse
    response_residual = pearson_residual = _refuse
