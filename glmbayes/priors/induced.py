"""The named distributions that one prior induces on the other side of the link.

These are Das & Dey's Table 1 and Results 1 to 5. Each function returns a frozen `scipy.stats`
distribution, with `pdf`, `cdf`, `interval`, `rvs`, `mean`, `std` and so on.

=====  =========================  ============================
Link   On a probability or rate   On the linear predictor
=====  =========================  ============================
logit  Beta(a, b)                 `skew_logistic(a, b)`
logit  Beta(a, a)                 `symmetric_logistic(a)`
logit  `logit_normal(mean, sd)`   normal
log    Gamma(shape, rate)         `log_gamma(shape, rate=rate)`
log    `log_normal(mean, sd)`     normal
=====  =========================  ============================

`on_link_scale` reads the table from left to right, and `on_mean_scale` from right to left.
A flat prior on the linear predictor is the improper limit Beta(0, 0), or Gamma(0, rate=0).
"""

import math
from typing import Any

from ..errors import PriorError, check_choice
from .coefficients import Normal
from .rows import FINITE, POSITIVE, Beta, Gamma, RowPrior, check_number

__all__ = [
    "log_gamma",
    "log_normal",
    "logit_normal",
    "on_link_scale",
    "on_mean_scale",
    "skew_logistic",
    "symmetric_logistic",
]

type Distribution = Any
"""A frozen `scipy.stats` distribution."""


def skew_logistic(a: float, b: float) -> Distribution:
    """The logit of a Beta(`a`, `b`) probability, with density e^ax / [B(a, b) (1 + e^x)^(a+b)]."""
    from ._skew_logistic import distribution

    return distribution(*_get_scalar_parameters(Beta(a, b)))


def symmetric_logistic(a: float) -> Distribution:
    """The logit of a Beta(`a`, `a`) probability. At `a=1` it is the standard logistic."""
    return skew_logistic(a, a)


def log_gamma(
    shape: float, *ambiguous: float, rate: float | None = None, scale: float | None = None
) -> Distribution:
    """The log of a Gamma rate (Result 5). As for `Gamma`, name either `rate=` or `scale=`."""
    from scipy import stats

    prior = Gamma(shape, *ambiguous, rate=rate, scale=scale)
    shape, rate = _get_scalar_parameters(prior)
    if rate == 0:
        raise PriorError(
            f"{prior!r} is improper, so it induces no distribution. Give it a positive rate, "
            "as Gamma.from_interval(low, high) does."
        )
    return stats.loggamma(shape, loc=-math.log(rate))


def logit_normal(mean: float, sd: float) -> Distribution:
    """The probability whose logit is normal with this `mean` and `sd` (Result 1)."""
    from scipy import stats

    mean, sd = _check_normal_parameters("logit_normal", mean, sd)
    return stats.johnsonsb(-mean / sd, 1 / sd)


def log_normal(mean: float, sd: float) -> Distribution:
    """The rate whose log is normal with this `mean` and `sd` (Result 3)."""
    from scipy import stats

    mean, sd = _check_normal_parameters("log_normal", mean, sd)
    if abs(mean) > 700:
        raise PriorError(f"log_normal's mean is that of the log, and {mean!r} is out of range.")
    return stats.lognorm(sd, scale=math.exp(mean))


def on_link_scale(prior: Beta | Gamma | Distribution) -> Distribution:
    """The distribution of the logit of a probability, or of the log of a rate.

    In a model with only an intercept, this is the prior on that intercept.

    Args:
        prior: A `Beta` or `Gamma` prior, or what `on_mean_scale`, `logit_normal` or `log_normal`
            returned.

    Raises:
        PriorError: If the prior is improper, names a column, or is not in the table.
    """
    from scipy import stats

    match _get_scipy_parameters(prior):
        case "beta", (a, b, 0, 1):
            return skew_logistic(a, b)
        case "gamma", (shape, 0, scale):
            return log_gamma(shape, rate=1 / scale)
        case "johnsonsb", (a, b, 0, 1):
            return stats.norm(-a / b, 1 / b)
        case "lognorm", (sd, 0, median):
            return stats.norm(math.log(median), sd)
    raise PriorError(
        "on_link_scale takes a Beta or Gamma prior, or a logit_normal or log_normal distribution; "
        f"got {_format_prior(prior)}."
    )


def on_mean_scale(prior: Normal | Distribution, link: str) -> Distribution:
    """The distribution of a probability or a rate, from that of its linear predictor.

    Args:
        prior: A `Normal` prior with one mean and sd, or what `on_link_scale`, `skew_logistic`,
            `symmetric_logistic` or `log_gamma` returned.
        link: `"logit"` or `"log"`.

    Raises:
        PriorError: If the pair is not in the table.
    """
    from scipy import stats

    check_choice("link", link, ("logit", "log"))
    match link, *_get_scipy_parameters(prior):
        case "logit", "norm", (mean, sd):
            return logit_normal(mean, sd)
        case "log", "norm", (mean, sd):
            return log_normal(mean, sd)
        case "logit", "skew_logistic", (a, b, 0, 1):
            return stats.beta(a, b)
        case "logit", "logistic", (0, 1):
            return stats.beta(1, 1)
        case "log", "loggamma", (shape, location, 1):
            return stats.gamma(shape, scale=math.exp(location))
    alternative = "skew_logistic" if link == "logit" else "log_gamma"
    raise PriorError(
        f"With the {link} link, on_mean_scale takes a Normal prior or a {alternative} "
        f"distribution; got {_format_prior(prior)}."
    )


def _get_scalar_parameters(prior: RowPrior) -> list[float]:
    if prior.columns:
        raise PriorError(
            f"{prior!r} names a column, so it is a different prior for each row. "
            "Give one row's numbers."
        )
    return [float(value) for value in prior.parameters]


def _check_normal_parameters(caller: str, mean: object, sd: object) -> tuple[float, float]:
    return check_number(caller, "mean", mean, FINITE), check_number(caller, "sd", sd, POSITIVE)


def _get_scipy_parameters(prior: Distribution) -> tuple[str, list[Any]]:
    """scipy's name for a distribution, with its shapes, location and scale."""
    if isinstance(prior, Beta):
        return "beta", [*_get_scalar_parameters(prior), 0, 1]
    if isinstance(prior, Gamma):
        shape, rate = _get_scalar_parameters(prior)
        return "gamma", [shape, 0, 1 / rate if rate else math.inf]
    if isinstance(prior, Normal):
        return "norm", [prior.mean, prior.sd]
    if not hasattr(prior, "dist"):
        return "", []
    names = [*(prior.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    arguments = {"loc": 0, "scale": 1, **dict(zip(names, prior.args, strict=False)), **prior.kwds}
    return prior.dist.name, [arguments[name] for name in names]


def _format_prior(prior: Distribution) -> str:
    name, values = _get_scipy_parameters(prior)
    return f"{name}{tuple(values)}" if hasattr(prior, "dist") else repr(prior)
