"""Every family with every link and kind of prior, on random rows, beside scipy's distributions."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import special, stats

from glmbayes.families import (
    BetaBinomial,
    BetaFamily,
    Binomial,
    GammaFamily,
    Gaussian,
    Hurdle,
    InverseGaussian,
    LogNormal,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Rows,
    StudentTFamily,
    Weibull,
    ZeroInflated,
)
from glmbayes.families.censored import (
    CensoredFamily,
    CensoredGaussian,
    CensoredLogNormal,
    as_censored,
)
from glmbayes.families.links import RISK_LINKS
from glmbayes.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, PriorMean

LINK_DISTRIBUTIONS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
    "log": stats.weibull_max(1),
    "identity": stats.uniform,
}
MEANS = {
    "sqrt": np.square,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
    **{name: link_distribution.cdf for name, link_distribution in LINK_DISTRIBUTIONS.items()},
    "identity": lambda eta: eta,
    "log": np.exp,
}


def _build_families():
    for kind, prior in [
        (Binomial, Beta(2, 0.7)),
        (BetaBinomial, Beta(2, 0.7)),
        (BetaFamily, Beta(2, 0.7)),
        (Poisson, Gamma(2, rate=0.7)),
        (NegativeBinomial, Gamma(2, rate=0.7)),
        (Gaussian, NormalInverseGamma(0.3, 2, 3, 1.5)),
        (LogNormal, NormalInverseGamma(0.3, 2, 3, 1.5)),
        (GammaFamily, PriorMean(1.5, 2)),
        (InverseGaussian, PriorMean(1.5, 2)),
    ]:
        for link in kind.links:
            is_risk = kind is Binomial and link in RISK_LINKS
            yield from (kind(link=link), kind(Beta(2, 1.3) if is_risk else prior, link))
    for kind, count in product((ZeroInflated, Hurdle), (Poisson, NegativeBinomial)):
        yield from (kind(count()), kind(count(Gamma(2, rate=0.7))))
    yield from (StudentTFamily(), StudentTFamily(4))
    yield from (Weibull(), *map(as_censored, (Weibull(), LogNormal(), Gaussian())))
    for size, prior in [(2, None), (3, None), (5, Dirichlet(2, 0.7, 1, 3, 1.5)), (9, None)]:
        levels = tuple("abcdefghi"[:size])
        yield Multinomial(prior, reference=levels[size // 2]).with_levels(levels, True)
        yield from (Ordinal(prior, link).with_levels(levels, True) for link in Ordinal.links)


FAMILIES = list(_build_families())


def is_censored(family):
    return isinstance(family, CensoredFamily) and family.is_censored


def get_family_id(family):
    prior = "stated" if family.stated_prior else "default"
    variant = len(family.levels) or ("" if family.has_closed_form else family.n_extras)
    variant = "-Surv" if is_censored(family) else variant
    return f"{type(family).__name__}{variant}-{family.link.name}-{prior}"


@dataclass
class Case:
    family: object
    u: list
    rows: Rows
    share: np.ndarray


def takes_weights(family):
    return not (
        family.categorical
        or isinstance(family, BetaFamily | ZeroInflated | Hurdle | CensoredFamily)
    )


def map_into_range(link, eta):
    """Positive predictors, moved into the range of a link that has an upper bound."""
    return link.from_logit(2 * np.log(eta)) if link in RISK_LINKS.values() else eta


def coarsen_outcomes(rng, y, inverse_link):
    """Every fourth row stays exact. The others lie before, between or after two visits."""
    first = rng.uniform(-1.5, 0, len(y))
    visits = inverse_link(np.array([first, first + rng.uniform(0.5, 2, len(y))]))
    lower, upper = np.where(visits < y, visits, -np.inf), np.where(visits < y, np.inf, visits)
    return np.where(np.arange(len(y)) % 4 == 0, y, [lower.max(0), upper.min(0)])


def get_outcome_bounds(family, rows):
    side, width = rows.censoring
    upper = rows.y * np.exp(width) if family.link.name == "log" else rows.y + width
    return np.where(side < 0, -np.inf, rows.y), np.where(side > 0, np.inf, upper)


def make_case(family, n=12, draws=None, weighted=True, seed=0):
    rng = np.random.default_rng(seed)
    leading_shape = () if draws is None else (draws,)
    low = 0.4 if family.link.bounded else -2
    u = [rng.uniform(low, 2, (*leading_shape, n)) for _ in range(family.n_predictors)]
    u[0] = map_into_range(family.link, u[0])
    bounds = (0.3, 1.0) if family.categorical else (-1.5, 0)
    u += [rng.uniform(*bounds, (*leading_shape, 1)) for _ in range(family.n_extras)]
    if type(family) is BetaFamily:  # with smaller shapes, outcomes would round to 1
        u = [u[0] / 2, u[1] - 3]
    rows = Rows(np.zeros(n), prior=family.prior.per_row({}) if family.prior else ())
    if weighted:
        rows = replace(rows, copies=rng.integers(1, 4, n).astype(float))
        if takes_weights(family):
            rows = replace(rows, weight=rng.integers(1, 6, n).astype(float))
        if family.offset_is_exposure:
            rows = replace(rows, exposure=rng.uniform(0.5, 3, n))
    y = family.sample(rng, [item[0] for item in u] if leading_shape else u, rows)
    if is_censored(family):
        y, censoring = family.read_bounds(*coarsen_outcomes(rng, y, family.link.inverse))
        rows = replace(rows, censoring=censoring)
    return Case(family, u, replace(rows, y=y), rng.uniform(0.01, 0.9, n))


def compute_level_probabilities(family, u):
    if isinstance(family, Multinomial):
        return special.softmax(np.insert(np.array(u), family.base, 0, axis=0), axis=0)
    thresholds = np.cumsum([np.zeros_like(u[0][..., :1]), *u[1:]], axis=0)
    below = LINK_DISTRIBUTIONS[family.link.name].cdf(thresholds - thresholds.mean(0) - u[0])
    return np.diff(below, axis=0, prepend=0, append=1)


class ZeroModified:
    """A count distribution whose positive probabilities are multiplied by `scale`."""

    def __init__(self, count, scale):
        self.count, self.scale = count, scale

    def cdf(self, k):
        return np.where(k < 0, 0, 1 - self.scale * self.count.sf(k))

    def logpmf(self, k):
        return np.log(np.where(k == 0, self.cdf(0), self.scale * self.count.pmf(k)))

    def mean(self):
        return self.scale * self.count.mean()

    def var(self):
        return self.scale * (self.count.var() + self.count.mean() ** 2) - self.mean() ** 2


def build_scipy_distribution(family, u, rows):
    """The frozen distribution of `multiplier * y`, and the multiplier."""
    mean, w, dispersion = rows.exposure * MEANS[family.link.name](u[0]), rows.weight, np.exp(u[-1])
    kind = type(family)
    if kind is Binomial:
        return stats.binom(np.rint(w).astype(int), mean), w
    if kind in (ZeroInflated, Hurdle):
        count, _ = build_scipy_distribution(family.count, [u[0], *u[2:]], rows)
        return ZeroModified(count, special.expit(-u[1]) / (count.sf(0) if kind is Hurdle else 1)), 1
    if kind is BetaBinomial:
        return stats.betabinom(
            np.rint(w).astype(int), mean / dispersion, (1 - mean) / dispersion
        ), w
    if kind is BetaFamily:
        return stats.beta(mean / dispersion, (1 - mean) / dispersion), 1
    if kind is StudentTFamily:
        return stats.t(family.df or 2 + np.exp(u[2]), mean, np.sqrt(np.exp(u[1]) / w)), 1
    if kind is Weibull:
        return stats.weibull_min(1 / dispersion, scale=mean), 1
    if kind is CensoredLogNormal:
        return stats.lognorm(dispersion, scale=mean), 1
    if kind is CensoredGaussian:
        return stats.norm(mean, dispersion), 1
    if kind is Poisson:
        return stats.poisson(w * mean), w
    if kind is NegativeBinomial:
        return stats.nbinom(w / dispersion, 1 / (1 + dispersion * mean)), w
    if kind is Gaussian:
        return stats.norm(mean, np.sqrt(dispersion / w)), 1
    if kind is LogNormal:
        return stats.lognorm(np.sqrt(dispersion / w), scale=mean), 1
    if kind is GammaFamily:
        return stats.gamma(w / dispersion, scale=mean * dispersion / w), 1
    return stats.invgauss(mean * dispersion / w, scale=w / dispersion), 1


def compute_scipy_log_likelihood(family, u, rows):
    if family.categorical:
        selected = [(rows.y == k) * p for k, p in enumerate(compute_level_probabilities(family, u))]
        return np.log(sum(selected))
    distribution, multiplier = build_scipy_distribution(family, u, rows)
    if family.discrete:
        return distribution.logpmf(np.rint(multiplier * rows.y))
    if not rows.censoring:
        return distribution.logpdf(rows.y)
    lower, upper = get_outcome_bounds(family, rows)
    by_tail = (  # whichever tail is the smaller keeps its precision
        tail(a) + np.log(-np.expm1(tail(b) - tail(a)))
        for tail, a, b in [(distribution.logsf, lower, upper), (distribution.logcdf, upper, lower)]
    )
    log_probability = np.where(distribution.cdf(lower) > 0.5, *by_tail)
    return np.where(lower == upper, distribution.logpdf(rows.y), log_probability)


def compute_scipy_log_prior(family, u, rows):
    """Each row's prior as a density on its linear predictors, less a constant."""
    eta, kind = u[0], type(family)
    if family.categorical:
        p = compute_level_probabilities(family, u)
        alpha = np.broadcast_to(rows.prior, len(p))
        dirichlet = np.tensordot(alpha - 1, np.log(p), 1)
        if kind is Multinomial:
            return dirichlet + np.log(p).sum(0)
        link_distribution = LINK_DISTRIBUTIONS[family.link.name]
        cuts = link_distribution.ppf(np.cumsum(p, axis=0)[:-1])
        return dirichlet + link_distribution.logpdf(cuts).sum(0) + sum(np.log(gap) for gap in u[1:])
    if isinstance(family, CensoredFamily):
        z = ((np.log(rows.y) if family.link.name == "log" else rows.y) - eta) / np.exp(u[1])
        errors = stats.gumbel_l if kind is Weibull else stats.norm
        return (errors.logpdf(z) / 2 - u[1]) * (rows.censoring[0] != 0 if rows.censoring else 0)
    inverse = MEANS[family.link.name]
    mean, step = inverse(eta), 1e-5 * np.maximum(np.abs(eta), 0.1)
    if kind in (ZeroInflated, Hurdle):
        if family.stated_prior:
            return compute_scipy_log_prior(family.count, u, rows)
        return stats.logistic.logpdf(np.log(rows.exposure * mean)) / 2
    if kind is Binomial or (kind in (BetaBinomial, BetaFamily) and rows.prior):
        return stats.beta.logpdf(mean, *rows.prior) + LINK_DISTRIBUTIONS[family.link.name].logpdf(
            eta
        )
    if kind in (Poisson, NegativeBinomial):
        shape, rate = rows.prior
        derivative = np.abs(inverse(eta + step) - inverse(eta - step)) / (2 * step)
        density = (shape - 1) * np.log(mean) - rate * mean + np.log(derivative)
        if kind is NegativeBinomial and rate == 0:
            return density - shape * np.log1p(rows.exposure * mean)
        return density
    dispersion, tilt = np.exp(u[1]), np.zeros_like(eta)
    if kind is InverseGaussian:
        power = {"inverse": 0.5, "inverse_squared": 1}.get(family.link.name)
        tilt = -power * np.log1p(dispersion * mean) if power else -eta / 2
    if not rows.prior:
        return tilt
    if kind in (Gaussian, LogNormal):
        return stats.norm.logpdf(eta, rows.prior[0], np.sqrt(rows.prior[1] * dispersion))
    earlier = Rows(rows.prior[0], rows.prior[1])
    at_mode = [family.link.from_log_mean(np.log(earlier.y)), u[1]]
    fit = compute_scipy_log_likelihood(family, u, earlier) - compute_scipy_log_likelihood(
        family, at_mode, earlier
    )
    return tilt + fit
