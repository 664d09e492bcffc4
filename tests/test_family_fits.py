"""Whole fits in every family: against R, against random-walk Metropolis, and on sparse data."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from family_cases import (
    FAMILIES,
    compute_scipy_log_likelihood,
    compute_scipy_log_prior,
    get_family_id,
    is_censored,
    map_into_range,
)
from numpy.testing import assert_allclose
from posterior_checks import fit_jeffreys
from scipy import stats
from support import TEST_DIRECTORY, get_external_path, load_reference

from glmbayes import (
    BetaBinomial,
    BetaFamily,
    Binomial,
    GammaFamily,
    LogNormal,
    Multinomial,
    NegativeBinomial,
    Normal,
    Ordinal,
    StudentTFamily,
    datasets,
    glm_bayes,
)
from glmbayes.families import Rows
from glmbayes.families.zeros import ZeroModel

DEFAULTS = [
    f for f in FAMILIES if not (f.stated_prior or is_censored(f)) and len(f.levels) in (0, 3)
]


def copy_without_levels(family):
    """The family as a user would state it, before it has seen the outcome's levels."""
    if isinstance(family, ZeroModel | StudentTFamily):
        return family
    return type(family)(family.stated_prior, family.link.name)


def assert_near_r(fit, coef, se, shift, sd_tolerance):
    """The mode is within `shift` standard errors of R's, and the sd within `sd_tolerance`."""
    coef, se = np.ravel(coef), np.ravel(se)
    assert np.abs((fit.params - coef) / se).max() < shift
    assert_allclose(fit.bse, se, rtol=sd_tolerance)


def test_quine_agrees_with_r():
    r = load_reference("quine_negbin")
    fit = glm_bayes(r["formula"], datasets.quine(), NegativeBinomial())
    assert_near_r(fit, r["coef"], r["se"], 0.03, 0.1)


def test_crabs_agree_with_r():
    r = json.loads(get_external_path("crabs_negbin.json").read_text())
    data = pd.read_csv(get_external_path("crabs.csv"))
    for name, levels in r["factor_levels"].items():
        data[name] = pd.Categorical(data[name].astype(str), list(map(str, levels)))
    assert_near_r(glm_bayes(r["formula"], data, NegativeBinomial()), r["coef"], r["se"], 0.1, 0.15)


@pytest.mark.parametrize("name", ["clotting", "clotting_log", "trees_gamma"])
def test_gamma_fits_agree_with_r(name):
    r = load_reference(name)
    data = getattr(datasets, r["data"].removesuffix(".csv"))()
    fit = glm_bayes(r["formula"], data, GammaFamily(link=r["link"]), draws=100_000)
    assert_allclose(fit.params, r["coef"], rtol=1e-5)  # a flat prior leaves the MLE
    # With the dispersion unknown, the posterior is close to a t, with the deviance's scale.
    scale = np.array(r["se"]) * np.sqrt(r["deviance"] / r["df_residual"] / r["dispersion"])
    half_width = np.ptp(fit.credible_interval(0.8), axis=1) / 2
    assert_allclose(half_width, stats.t.ppf(0.9, r["df_residual"]) * scale, rtol=0.08)


def test_trees_log_normal_is_least_squares():
    r = load_reference("trees_lognormal")
    fit = glm_bayes("Volume ~ log(Girth) + log(Height)", datasets.trees(), LogNormal())
    assert_allclose(fit.params, r["coef"])


@pytest.mark.parametrize("name", ["housing_ordinal", "housing_ordinal_probit"])
def test_housing_ordinal_agrees_with_r(name):
    r = load_reference(name)
    fit = fit_jeffreys(
        r["formula"], datasets.housing(), Ordinal(link=r["link"]), freq_weights="Freq"
    )
    assert list(fit.params.index[-2:]) == r["threshold_names"]
    assert_near_r(fit, r["coef"] + r["thresholds"], r["se"] + r["threshold_se"], 0.06, 0.05)


def test_housing_multinomial_agrees_with_r():
    r = load_reference("housing_multinomial")
    fit = glm_bayes(r["formula"], datasets.housing(), Multinomial(), freq_weights="Freq")
    assert_near_r(fit, r["coef"], r["se"], 0.08, 0.05)


def simulate_data(family, x, seed=0):
    """Data with a moderate slope on `x`, which lies between 0 and 1, and the same as `Rows`."""
    rng, n = np.random.default_rng(seed), len(x)
    start = 1.0 if family.link.bounded else -0.3
    u = [start + (0.8 - 0.5 * k) * x for k in range(family.n_predictors)]
    u[0] = map_into_range(family.link, u[0])
    u += [np.array([1.2 if family.categorical else -1.2])] * family.n_extras
    trials = 4.0 if isinstance(family, Binomial) else 1.0
    rows = Rows(np.zeros(n), trials, prior=family.prior.per_row({}) if family.prior else ())
    rows = replace(rows, y=family.sample(rng, u, rows))
    data = pd.DataFrame({"x": x, "y": rows.y * trials})
    if family.categorical:
        data["y"] = pd.Categorical.from_codes(rows.y.astype(int), family.levels, ordered=True)
    return data, rows


def formula(family, terms="x"):
    return f"{'cbind(y, 4 - y)' if isinstance(family, Binomial) else 'y'} ~ {terms}"


def compute_row_parameters(family, theta, x):
    """From the reported coefficients, and then any log dispersion, to each row's parameters."""
    columns = list(theta.T[:, :, None])
    if isinstance(family, Ordinal):
        slope, *thresholds = columns
        return [slope * x - np.mean(thresholds, axis=0), *np.diff(thresholds, axis=0)]
    k = 2 * family.n_predictors
    return [a + b * x for a, b in zip(columns[:k:2], columns[1:k:2], strict=True)] + columns[k:]


def compute_extra_log_prior(family, extras):
    """Of the parameters after the mean's coefficients, where they are not flat."""
    last, total = extras[:, -1], 0.0
    if isinstance(family, ZeroModel):
        total, family = stats.norm.logpdf(extras[:, 0], 0, 4), family.count
    if isinstance(family, NegativeBinomial | BetaBinomial):
        return total + stats.expon.logpdf(np.exp(last / 2)) + last / 2
    if isinstance(family, StudentTFamily) and not family.df:
        return stats.gamma.logpdf(np.exp(last), 2, scale=10) + last
    if family.linear_normal and (prior := family.stated_prior):
        return stats.invgamma.logpdf(np.exp(last), prior.a, scale=prior.b) + last
    return total


def run_metropolis(log_density, start, chains=150, warm_up=150, steps=300):
    """Random-walk Metropolis, shaped (steps, chains, parameters)."""
    rng = np.random.default_rng(0)
    theta = start + 0.01 * rng.normal(size=(chains, len(start)))
    current, retained = log_density(theta), []
    for step in range(warm_up + steps):
        if step < warm_up:
            covariance_factor = np.linalg.cholesky(np.cov(theta.T)) * 2 / len(start) ** 0.5
        proposal = theta + rng.normal(size=theta.shape) @ covariance_factor.T
        with np.errstate(all="ignore"):
            proposed = log_density(proposal)
            accept = np.log(rng.random(chains)) < proposed - current
        theta = np.where(accept[:, None], proposal, theta)
        current = np.where(accept, proposed, current)
        retained.append(theta)
    return np.array(retained[warm_up:])


def assert_same_distribution(fit, chains):
    """The chains put 5%, 50% and 95% below our quantiles, to within both sides' error."""
    for level in (0.05, 0.5, 0.95):
        below = (chains[..., : len(fit.params)] < np.quantile(fit.draws, level, axis=0)).mean(0)
        actual = level * (1 - level) / (0.8 * len(fit.draws))
        assert (np.abs(below.mean(0) - level) < 4 * np.sqrt(stats.sem(below) ** 2 + actual)).all()


def compare_with_metropolis(family, x, share, coef_prior=None):
    data, rows = simulate_data(family, x)
    if isinstance(family, Multinomial):
        family = family.replace(reference=None)
    if isinstance(family, Ordinal) and not coef_prior:  # its default depends on the levels
        family = family.replace(stated_prior=family.prior)
    fit = fit_jeffreys(
        formula(family), data, copy_without_levels(family), coef_prior=coef_prior, draws=8000
    )

    def log_density(theta):
        u = compute_row_parameters(family, theta, x)
        total = compute_scipy_log_likelihood(family, u, rows).sum(1)
        if coef_prior:
            total += stats.norm.logpdf(theta[:, : len(fit.params)], 0, coef_prior.sd).sum(1)
        else:
            total += (share * compute_scipy_log_prior(family, u, rows)).sum(1)
            if isinstance(family, Ordinal):  # from log gaps to thresholds
                total -= np.log(u[1][:, 0])
        if family.n_extras and not family.categorical:
            extras = theta[:, 2:].copy()
            if coef_prior and isinstance(family, ZeroModel):  # it replaces the prior of the zeros
                extras[:, 0] = 0
            total += compute_extra_log_prior(family, extras)
        in_range = (family.link.compute_margin(u[0]) > 0).all(1) if family.link.bounded else True
        if isinstance(family, Ordinal):
            in_range = u[1][:, 0] > 0
        return np.where(in_range, total, -np.inf)

    start = np.append(
        fit.params,
        [-1.2]
        * (len(family.extra_names) * (not family.categorical) - isinstance(family, ZeroModel)),
    )
    assert_same_distribution(fit, run_metropolis(log_density, start))


@pytest.mark.parametrize(
    "family",
    DEFAULTS + [f for f in FAMILIES if f.stated_prior and f.link.name in ("log", "identity")],
    ids=get_family_id,
)
def test_two_groups_against_metropolis(family):
    # With one factor, each level gets exactly one row's worth of the prior.
    compare_with_metropolis(family, np.repeat([0.0, 1.0], 8), share=1 / 8)


@pytest.mark.parametrize(
    "family", [f for f in DEFAULTS if f.link.name == f.links[0]], ids=get_family_id
)
def test_a_slope_with_a_coefficient_prior_against_metropolis(family):
    compare_with_metropolis(family, np.linspace(0, 1, 16), 0.0, Normal(0, 1.5))


def make_sparse_data(family):
    """Ten rows that are separated, or have a group with no events, or are very skewed."""
    x = np.array([0.0, 0.1, 0.15, 0.3, 0.4, 0.55, 0.6, 0.8, 0.9, 1.0])
    data = pd.DataFrame({"x": x, "g": list("aabbbbbbbb")})
    if family.categorical:
        return data.assign(y=pd.Categorical(list("aaaabccccc"), ordered=True))
    if isinstance(family, Binomial):
        return data.assign(y=4 * (x > 0.5))
    if isinstance(family, BetaFamily):
        return data.assign(y=[0.02, 0.9, 0.1, 0.3, 0.999, 0.5, 1e-5, 0.2, 0.1, 0.6])
    if family.discrete:
        return data.assign(y=[0, 0, 0, 0, 0, 0, 1, 0, 0, 3])
    return data.assign(y=[0.02, 0.9, 0.1, 0.3, 25, 0.5, 0.05, 2, 1, 60])


@pytest.mark.parametrize("family", DEFAULTS, ids=get_family_id)
def test_default_priors_give_a_finite_posterior_on_sparse_data(family):
    fit = glm_bayes(
        formula(family, "x + g"), make_sparse_data(family), copy_without_levels(family), draws=1000
    )
    low, high = fit.credible_interval(0.99).to_numpy().T
    assert np.isfinite(fit.draws).all(axis=None)
    assert (np.abs(fit.params) < 100).all() and (low < high).all()


@pytest.mark.parametrize("family", DEFAULTS, ids=get_family_id)
def test_default_priors_are_invariant_to_units(family):
    data, _ = simulate_data(family, np.linspace(0, 1, 30))
    y_unit = 1 if family.discrete or isinstance(family, BetaFamily) else 1000
    changed = data.assign(x=data.x * 1e4 + 5e4, t=365.0)
    if y_unit != 1:
        changed["y"] *= y_unit
    exposure = "t" if family.offset_is_exposure else None
    first = glm_bayes(formula(family), data, copy_without_levels(family))
    second = glm_bayes(formula(family), changed, copy_without_levels(family), exposure=exposure)
    assert_allclose(second.fittedvalues, y_unit * first.fittedvalues, rtol=1e-4)
    for name in first.params.index[first.params.index.str.endswith("x")]:
        z = first.draws[name] / first.params[name], second.draws[name] / second.params[name]
        assert stats.ks_2samp(*z, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("method", ["exact", "closed_form"])
def test_multinomial_is_invariant_to_the_reference_level(method):
    data, _ = simulate_data(Multinomial().with_levels(tuple("abc"), True), np.linspace(0, 1, 25))
    a, c = (glm_bayes("y ~ x", data, Multinomial(reference=r), method=method) for r in "ac")
    assert_allclose(a.fittedvalues, c.fittedvalues, rtol=1e-5)
    assert_allclose(a.params["b:x"], c.params["b:x"] - c.params["a:x"], rtol=1e-5)
    assert stats.ks_2samp(a.draws["b:x"], c.draws["b:x"] - c.draws["a:x"]).pvalue > 1e-3
    assert stats.ks_2samp(a.draws["c:x"], -c.draws["a:x"]).pvalue > 1e-3


@pytest.mark.parametrize("link", Ordinal.links)
def test_two_levels_are_the_binomial(link):
    model, data = "y ~ log(Rate) + log(Volume)", datasets.finney()
    intercept, *slopes = glm_bayes(model, data, Binomial(link=link)).params
    assert_allclose(glm_bayes(model, data, Ordinal(link=link)).params, [*slopes, -intercept], 1e-5)
    if link == "logit":
        expected = fit_jeffreys(model, data, "binomial").params
        assert_allclose(glm_bayes(model, data, Multinomial()).params, expected, 1e-5)


@pytest.fixture(scope="module")
def manual():
    """The names that the page on extending defines."""
    names = {}
    page = (TEST_DIRECTORY.parent / "docs" / "extending.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    return names


def test_the_manuals_family(manual):
    assert_allclose(manual["waits"].params, load_reference("clotting_log")["coef"], rtol=1e-5)
    y = np.array([0.3, 2.0, 1.1, 0.05, 4.2])
    fit = glm_bayes("y ~ 1", pd.DataFrame({"y": y}), manual["Exponential"]())
    rate = stats.gamma(len(y), scale=1 / y.sum())
    assert stats.kstest(np.exp(-fit.draws["Intercept"]), rate.cdf).pvalue > 1e-3
    with pytest.raises(ValueError, match="row 1"):
        glm_bayes("y ~ 1", pd.DataFrame({"y": [1.0, -1, 2]}), manual["Exponential"]())


@pytest.mark.parametrize("method", ["exact", "closed_form"])
def test_the_manuals_link(manual, method):
    data, _ = simulate_data(Binomial(), np.linspace(0, 1, 30))
    actual, cauchit = (
        glm_bayes("cbind(y, 4 - y) ~ x", data, Binomial(link=link), method=method)
        for link in (manual["Robit"](1), "cauchit")
    )
    assert_allclose(actual.params, cauchit.params, rtol=1e-5)
    assert stats.ks_2samp(actual.draws["x"], cauchit.draws["x"], method="asymp").pvalue > 1e-3
