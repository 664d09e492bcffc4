"""The Weibull family, and what `Gaussian` and `LogNormal` become for a `Surv` outcome."""

import numpy as np
from scipy import special

from ...arrays import Array
from ...errors import InputError
from ..base import Family
from ..normal import Gaussian, LogNormal
from ..rows import RowParameters, Rows
from .base import CensoredFamily
from .distributions import ExtremeValueErrors, NormalErrors


class Weibull(CensoredFamily):
    """Times to an event, with or without `Surv`, parametrized as R's `survreg` does.

    The log time is the linear predictor plus `scale` times an extreme-value error, so exponentiated
    coefficients are time ratios. The Weibull shape is 1 / scale. Predictions are mean times.

    Args:
        prior: Must be None. A prior on the coefficients goes in `coef_prior=`.
        link: `"log"`.
    """

    name = "Weibull"
    links = ("log",)
    errors = ExtremeValueErrors()
    alternative = "LogNormal()"

    def mean(self, u: RowParameters, rows: Rows) -> Array:
        return np.exp(u[0] + special.gammaln(1 + np.exp(u[1])))

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        first, second = (special.gammaln(1 + k * np.exp(u[1])) for k in (1, 2))
        return self.mean(u, rows) ** 2 * np.expm1(second - 2 * first)


class CensoredLogNormal(CensoredFamily):
    name = "censored log-normal"
    links = ("log",)
    errors = NormalErrors()
    alternative = "Weibull()"

    def mean(self, u: RowParameters, rows: Rows) -> Array:
        return np.exp(u[0] + np.exp(2 * u[1]) / 2)

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        return self.mean(u, rows) ** 2 * np.expm1(np.exp(2 * u[1]))


class CensoredGaussian(CensoredFamily):
    """The tobit model. Its mean is that of the outcome before censoring."""

    name = "censored Gaussian"
    links = ("identity",)
    errors = NormalErrors()
    alternative = "LogNormal() or Weibull(), if the outcome is positive"

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        return np.exp(2 * u[1]) + np.zeros_like(u[0])


_CENSORED_TYPES: dict[type[Family], type[CensoredFamily]] = {
    Gaussian: CensoredGaussian,
    LogNormal: CensoredLogNormal,
}


def as_censored(family: Family) -> CensoredFamily:
    """The family that models a `Surv` outcome with the same distribution."""
    if isinstance(family, CensoredFamily):
        return family.replace(is_censored=True)
    if type(family) not in _CENSORED_TYPES:
        raise InputError(
            f"The {family.name} family does not take a Surv() outcome. Use family=Weibull(), "
            "LogNormal() or Gaussian()."
        )
    censored = _CENSORED_TYPES[type(family)](family.stated_prior)
    if family.with_shared_dispersion:
        return as_censored(censored.with_formulas({"dispersion": ""})[0])
    return as_censored(censored)
