"""Properties that every family must have, with every link."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from family_cases import (
    FAMILIES,
    build_scipy_distribution,
    compute_level_probabilities,
    compute_scipy_log_likelihood,
    compute_scipy_log_prior,
    get_family_id,
    get_outcome_bounds,
    is_censored,
    make_case,
    map_into_range,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from glmbayes.errors import InputError, PriorError
from glmbayes.families import (
    BetaBinomial,
    BetaFamily,
    Binomial,
    GammaFamily,
    Hurdle,
    InverseGaussian,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Rows,
    as_family,
    numerics,
)
from glmbayes.families.numerics import scaled_normal_tail, trigamma
from glmbayes.families.rows import find_distinct_rows, sum_over_rows, sum_pieces
from glmbayes.priors import Beta, Gamma


def parametrize_families(predicate=lambda family: True):
    return pytest.mark.parametrize("family", list(filter(predicate, FAMILIES)), ids=get_family_id)


@pytest.fixture(autouse=True)
def ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def shift_parameter(u, j, step):
    return [item + step * (i == j) for i, item in enumerate(u)]


def differentiate(function, u, j, step=1e-5):
    return (function(shift_parameter(u, j, step)) - function(shift_parameter(u, j, -step))) / (
        2 * step
    )


def flatten(gradient, curvature):
    return [*gradient, *(entry for row in curvature for entry in row)]


def cast_to_float32(values):
    return values.astype(np.float32)


@parametrize_families()
@pytest.mark.parametrize("draws", [None, 3])
@pytest.mark.parametrize("shared", [False, True])
def test_derivatives_are_those_of_the_pieces(family, draws, shared):
    case = make_case(family, draws=draws, weighted=bool(draws) != shared)
    u, rows, share = case.u, case.rows, case.share if shared else 0.0
    gradient, curvature = family.derivatives(u, rows, share)
    gradient_only, no_curvature = family.derivatives(u, rows, share, second=False)
    assert no_curvature == []
    assert [len(row) for row in curvature] == list(range(1, len(u) + 1))
    assert {item.shape for item in flatten(gradient, curvature)} == {u[0].shape}
    for i in range(len(u)):
        expected = differentiate(lambda v: sum_pieces(family.pieces(v, rows, share)), u, i)
        assert_allclose(gradient[i], expected, rtol=1e-6, atol=1e-6)
        assert_allclose(gradient_only[i], gradient[i], rtol=1e-12)
        second_derivatives = differentiate(
            lambda v: np.array(family.derivatives(v, rows, share)[0]), u, i
        )
        assert_allclose(curvature[i], -second_derivatives[: i + 1], rtol=1e-6, atol=1e-6)


@parametrize_families()
def test_pieces_are_the_likelihood_and_the_stated_prior(family):
    case = make_case(family, draws=4)
    u, rows, share = case.u, case.rows, case.share
    expected = rows.copies * compute_scipy_log_likelihood(family, u, rows)
    expected += share * compute_scipy_log_prior(family, u, rows)
    pieces = family.pieces(u, rows, share)
    assert np.ptp(sum_pieces(pieces) - expected, axis=0).max() < 1e-6
    assert_allclose(sum_over_rows(pieces, 12), sum_pieces(pieces).sum(-1))


@parametrize_families()
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("n", [12, 3000])
def test_float32_results_keep_their_dtype_and_accuracy(family, shared, n):
    case = make_case(family, n, draws=3, weighted=shared)
    share = case.share if shared else 0.0
    rounded = [cast_to_float32(item) for item in case.u], case.rows.map(cast_to_float32)
    rounded += (cast_to_float32(share) if shared else 0.0,)
    pieces, derivatives = family.pieces(*rounded), flatten(*family.derivatives(*rounded))
    large = [p.values for p in pieces if p.values.shape == (3, n) and p.index is None]
    assert {item.dtype for item in large + derivatives} == {np.dtype(np.float32)}
    exact = sum_pieces(family.pieces(case.u, case.rows, share))
    assert_allclose(sum_pieces(pieces), exact, rtol=1e-4, atol=1e-4)
    assert_allclose(derivatives, flatten(*family.derivatives(case.u, case.rows, share)), 2e-4, 2e-4)


@parametrize_families()
def test_arguments_are_not_mutated(family):
    case = make_case(family, draws=2)
    for values in [*case.u, case.share]:
        values.flags.writeable = False
    before = pickle.dumps(case.rows.map(np.copy))
    for share in (0.0, case.share):
        family.pieces(case.u, case.rows, share)
        family.derivatives(case.u, case.rows, share)
    family.information(case.u, case.rows)
    assert pickle.dumps(case.rows.map(np.copy)) == before


def compute_score_variance(family, u, rows):
    distribution, _ = build_scipy_distribution(family, u, rows)

    def compute_square(y):
        return family.derivatives(u, replace(rows, y=y + 0 * u[0]), 0.0)[0][0] ** 2

    if family.discrete:
        return sum(np.exp(distribution.logpmf(k)) * compute_square(k) for k in range(600))
    return integrate.quad_vec(lambda p: compute_square(distribution.ppf(p)), 0, 1, epsrel=1e-10)[0]


# The beta-binomial's is a quasi-likelihood's, and a censored row's is the observed one.
@parametrize_families(lambda family: type(family) is not BetaBinomial and not is_censored(family))
def test_information_is_the_expected_curvature(family):
    case = make_case(family, n=4)
    rows, m = case.rows.single(), family.n_predictors
    if family.categorical:
        outcomes = [np.full(4, float(k)) for k in range(len(family.levels))]
        masses = compute_level_probabilities(family, case.u)
        second_derivatives = [
            family.derivatives(case.u, replace(rows, y=y), 0.0)[1][:m] for y in outcomes
        ]
        expected = sum(
            p * np.array(flatten([], b)) for p, b in zip(masses, second_derivatives, strict=True)
        )
    elif not family.has_closed_form:
        expected = [compute_score_variance(family, case.u, rows)]
    else:  # the curvature in the predictor is linear in y, or free of it
        distribution, multiplier = build_scipy_distribution(family, case.u, rows)
        average = replace(rows, y=distribution.mean() / multiplier)
        expected = family.derivatives(case.u, average, 0.0)[1][0]
    assert_allclose(flatten([], family.information(case.u, rows)), expected, rtol=1e-8)


@parametrize_families()
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("repeats", [1, 400])
def test_extreme_predictors_give_no_nan(family, dtype, repeats):
    sizes = np.array([1e-8, 1e-3, 10, 30])
    if family.categorical or isinstance(family, Binomial):
        sizes = np.append(sizes, [100, 800, 1e4])
    eta = np.tile(sizes if family.link.bounded else np.append(sizes, -sizes), repeats)
    if isinstance(family, Binomial) and family.link.bounded:
        eta = map_into_range(family.link, eta.clip(1e-8, 1e3))  # float32 rounds a larger risk to 1
    case = make_case(family, len(eta))
    u = [item.astype(dtype) for item in [eta, *case.u[1:]]]
    rows = case.rows.map(lambda values: values.astype(dtype))
    for share in (0.0, case.share.astype(dtype)):
        assert np.isfinite(sum_pieces(family.pieces(u, rows, share))).all()
        assert np.isfinite(flatten(*family.derivatives(u, rows, share))).all()
    information = family.information(u, rows)[0][0]
    assert np.isfinite(information).all() and (information >= 0).all()


@parametrize_families(
    lambda family: family.link.name in ("logit", "probit", "cloglog", "loglog", "cauchit")
)
def test_derivatives_hold_far_in_the_tails(family):
    eta = np.repeat([-25.0, -12, -7, 7, 12, 25], 8)
    case = make_case(family, len(eta))
    u, rows = [eta, *case.u[1:]], case.rows
    for share in (0.0, case.share):
        gradient, curvature = family.derivatives(u, rows, share)
        expected = differentiate(
            lambda v, s=share: sum_pieces(family.pieces(v, rows, s)), u, 0, 1e-4
        )
        assert_allclose(gradient[0], expected, rtol=1e-6, atol=1e-7)
        expected = differentiate(
            lambda v, s=share: family.derivatives(v, rows, s)[0][0], u, 0, 1e-4
        )
        assert_allclose(curvature[0][0], -expected, rtol=1e-5, atol=1e-6)


@parametrize_families()
def test_extreme_draws_never_have_a_large_density(family):
    case = make_case(family, draws=6)
    extreme = np.array([-1e30, -1e4, -800, 800, 1e4, 1e30])[:, None]
    baseline = sum_over_rows(family.pieces(case.u, case.rows, case.share), 12)
    for j in range(len(case.u)):
        u = [np.broadcast_to(extreme, v.shape) if i == j else v for i, v in enumerate(case.u)]
        total = sum_over_rows(family.pieces(u, case.rows, case.share), 12)
        assert (total < baseline + 1e3).all()


@parametrize_families(
    lambda family: family.link.bounded or (type(family) is Ordinal and family.n_extras)
)
def test_draws_out_of_range_have_no_density(family):
    case = make_case(family, draws=2)
    case.u[-1 if family.categorical else 0][1, 0] = -0.1 if family.link.bounds[0] == 0 else 0.1
    for share in (0.0, case.share):
        total = sum_over_rows(family.pieces(case.u, case.rows, share), 12)
        assert np.isfinite(total[0]) and total[1] == -np.inf
    assert family.log_likelihood(case.u, case.rows)[1, 0] == -np.inf


@parametrize_families()
def test_copies_are_repeated_rows(family):
    case = make_case(family)
    copies, k = case.rows.copies.astype(int), family.n_predictors
    indices = np.repeat(np.arange(12), copies)
    u = [item[indices] for item in case.u[:k]] + case.u[k:]
    repeated = u, case.rows.take(indices).single(), (case.share / copies)[indices]
    grouped = case.u, case.rows, case.share
    assert_allclose(
        sum_over_rows(family.pieces(*repeated), len(indices)),
        sum_over_rows(family.pieces(*grouped), 12),
    )
    sums = [np.sum(flatten(*family.derivatives(*item)), axis=1) for item in (repeated, grouped)]
    assert_allclose(*sums, atol=1e-9)


@parametrize_families(lambda family: family.has_closed_form and not family.categorical)
def test_a_weighted_row_is_an_average(family):
    case = make_case(family, weighted=False)
    u, y = [np.full(12, case.u[0][0]), *case.u[1:]], case.rows.y
    average = np.exp(np.log(y).mean()) if family.name == "log-normal" else y.mean()
    pooled = [u[0][:1], *u[1:]], replace(case.rows, y=np.array([average]), weight=12.0), 0.0
    (separate, *_), ((second_derivatives,), *_) = family.derivatives(u, case.rows, 0.0)
    (combined, *_), ((second_derivative,), *_) = family.derivatives(*pooled)
    assert_allclose([combined[0], second_derivative[0]], [separate.sum(), second_derivatives.sum()])


@parametrize_families()
@pytest.mark.parametrize("weighted", [False, True])
def test_the_distribution_matches_scipy(family, weighted):
    case = make_case(family, n=40, draws=2, weighted=weighted)
    u, rows = case.u, case.rows
    assert_allclose(
        family.log_likelihood(u, rows), compute_scipy_log_likelihood(family, u, rows), 1e-7, 1e-15
    )
    if family.categorical:
        p = compute_level_probabilities(family, u)
        assert_allclose(family.mean(u, rows), p)
        if isinstance(family, Ordinal):
            below = sum(item * (k < rows.y) for k, item in enumerate(p))
            cumulative = sum(item * (k <= rows.y) for k, item in enumerate(p))
            assert_allclose(family.cdf(u, rows), [below, cumulative], atol=1e-12)
        return
    distribution, multiplier = build_scipy_distribution(family, u, rows)
    at = np.rint(multiplier * rows.y) if family.discrete else rows.y
    expected = distribution.cdf(at - family.discrete), distribution.cdf(at)
    if rows.censoring:
        expected = distribution.cdf(np.array(get_outcome_bounds(family, rows))[:, None])
    assert_allclose(family.cdf(u, rows), expected, atol=1e-10)
    assert_allclose(family.variance(u, rows), distribution.var() / multiplier**2)
    assert_allclose(family.mean(u, rows), distribution.mean() / multiplier)


@parametrize_families(lambda family: not family.stated_prior)
@pytest.mark.parametrize("weighted", [False, True])
def test_samples_follow_the_distribution(family, weighted):
    case = make_case(family, n=5000, weighted=weighted)
    if family.categorical:
        p = compute_level_probabilities(family, case.u)
        excess = np.bincount(case.rows.y.astype(int)) - p.sum(1)
        assert (np.abs(excess) < 4 * np.sqrt((p * (1 - p)).sum(1))).all()
    else:
        below, cumulative = family.cdf(case.u, case.rows)
        uniform = np.random.default_rng(1).uniform(below, cumulative)
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3


def _has_saturated_maximum(family):
    """For the others, a mean that equals the outcome is only near the likelihood's maximum."""
    return not (family.categorical or isinstance(family, BetaBinomial | BetaFamily | Hurdle))


@parametrize_families(lambda family: _has_saturated_maximum(family) and not family.stated_prior)
def test_deviance_is_twice_the_log_likelihood_ratio_to_the_saturated_model(family):
    case = make_case(family, draws=2)
    u = [case.u[0], *(np.broadcast_to(extra[:1], (2, 1)) for extra in case.u[1:])]
    scale = family.pearson_scale(u)
    total = family.deviance(u, case.rows) / scale + 2 * family.log_likelihood(u, case.rows)
    assert_allclose(total[0], total[1], atol=1e-9)
    assert (family.deviance(u, case.rows) >= 0).all()


def _has_conjugate_mode(family):
    return family.has_closed_form and not isinstance(
        family, NegativeBinomial | InverseGaussian | Ordinal
    )


@parametrize_families(lambda family: family.has_dispersion and not family.stated_prior)
def test_each_row_may_have_its_own_extras(family):
    case = make_case(family, draws=2)
    u = [case.u[0], *(extra + np.linspace(-1, 1, 12) for extra in case.u[1:])]
    assert_allclose(
        family.log_likelihood(u, case.rows),
        compute_scipy_log_likelihood(family, u, case.rows),
        1e-7,
        1e-15,  # the log of a probability that rounds to 1
    )
    gradient, curvature = family.derivatives(u, case.rows, case.share)
    for i in range(len(u)):
        expected = differentiate(
            lambda v: sum_pieces(family.pieces(v, case.rows, case.share)), u, i
        )
        assert_allclose(gradient[i], expected, rtol=1e-6, atol=1e-6)
        expected = differentiate(
            lambda v: np.array(family.derivatives(v, case.rows, case.share)[0]), u, i
        )
        assert_allclose(curvature[i], -expected[: i + 1], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("log_dispersion", [-12.0, -7.0, -3.0, 0.0])
def test_beta_binomial_tails_with_many_trials(log_dispersion):
    family, u = BetaBinomial(), [np.linspace(-3, 3, 40), np.array([log_dispersion])]
    rows = Rows(np.zeros(40), 3000.0, prior=(0.5, 0.5))
    rows = replace(rows, y=family.sample(np.random.default_rng(0), u, rows))
    expected = build_scipy_distribution(family, u, rows)[0].cdf(np.rint(3000 * rows.y))
    assert_allclose(family.cdf(u, rows)[1], expected, atol=3e-3)  # a logit-normal stands for a beta


@parametrize_families(_has_conjugate_mode)
def test_row_mode_has_zero_gradient_and_covariance_inverts_curvature(family):
    case = make_case(family, n=40)
    rows = case.rows.single()
    m, mode = family.n_predictors, np.atleast_2d(family.row_mode(rows))
    gradient, curvature = family.derivatives([*mode, *case.u[m:]], rows, 1.0)
    assert_allclose(gradient[:m], 0, atol=1e-8)
    if not family.n_extras:
        full = [[curvature[max(i, j)][min(i, j)] for j in range(m)] for i in range(m)]
        product = np.einsum("ijn,jkn->nik", full, family.row_covariance(rows))
        assert_allclose(product, np.broadcast_to(np.eye(m), product.shape), atol=1e-6)


@pytest.mark.parametrize("link", Binomial.links)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    a=st.floats(0.02, 50), b=st.floats(0.02, 50), trials=st.integers(1, 10**6), y=st.floats(0, 1)
)
def test_binomial_row_mode_is_a_maximum_for_any_counts(link, a, b, trials, y):
    family = Binomial(link=link)
    prior = (a + family.link.bounded, b + family.link.bounded)
    rows = Rows(np.array([0, y, 1]), float(trials), prior=prior)
    (gradient,), ((curvature,),) = family.derivatives([family.row_mode(rows)], rows, 1.0)
    assert (curvature > 0).all() and (np.abs(gradient) < 1e-6 * np.sqrt(curvature)).all()


@parametrize_families(lambda family: family.row_posterior(make_case(family).rows) is not None)
def test_row_posterior_moments_match_its_draws(family):
    size, rows = 20_000, make_case(family, n=6).rows
    posterior = family.row_posterior(rows)
    draws, moments = posterior.draw(np.random.default_rng(2), size), posterior.moments()
    assert draws.shape == (len(np.atleast_2d(family.row_mode(rows))), size, 6)
    finite = np.isfinite(moments.covariance).all((0, 1))
    centred = (draws - moments.mean[:, None])[..., finite]
    assert (np.abs(centred.mean(1)) < 4.5 * centred.std(1) / size**0.5).all()
    products = centred[:, None] * centred[None]
    error = np.abs(products.mean(2) - moments.covariance[..., finite])
    simulated = 8000 if isinstance(family, Ordinal) else np.inf  # its correlations are estimates
    assert (error < 4.5 * products.std(2) * (1 / size + 1 / simulated) ** 0.5).all()


@parametrize_families(lambda f: not f.n_extras and not f.categorical)
def test_row_posterior_draws_follow_likelihood_times_prior(family):
    rows = make_case(family, n=1).rows.single()
    draws = np.sort(family.row_posterior(rows).draw(np.random.default_rng(3), 8000)[0, :, 0])
    inner = draws[400:-400]
    density = np.exp(sum_pieces(family.pieces([inner[:, None]], rows, 1.0)))[:, 0]
    area = np.cumsum(np.diff(inner) * (density[1:] + density[:-1]))
    assert stats.kstest(area / area[-1], "uniform").pvalue > 1e-3


@parametrize_families(lambda family: family.n_extras)
def test_extra_prior_derivatives(family):
    extras = np.linspace(0.3, 1.2, family.n_extras)
    _, first, second = family.extra_prior(extras)
    assert_allclose(
        first, differentiate(lambda v: family.extra_prior(v[0])[0], [extras], 0), atol=1e-7
    )
    assert_allclose(
        -second, differentiate(lambda v: family.extra_prior(v[0])[1], [extras], 0), atol=1e-7
    )


@pytest.mark.parametrize("family", [NegativeBinomial(), GammaFamily()], ids=get_family_id)
@pytest.mark.parametrize("log_dispersion", [-6.8, -7.0, -11.0])
def test_series_for_a_small_dispersion(family, log_dispersion):
    case = make_case(family, weighted=False)
    u = [case.u[0], np.array([log_dispersion])]
    rows = replace(case.rows, y=family.sample(np.random.default_rng(0), u, case.rows))
    assert_allclose(
        family.log_likelihood(u, rows), compute_scipy_log_likelihood(family, u, rows), 0, 1e-8
    )
    gradient, curvature = family.derivatives(u, rows, 0.0)
    expected = differentiate(lambda v: family.log_likelihood(v, rows), u, 1, 1e-3)
    assert_allclose(gradient[1], expected, rtol=1e-5, atol=1e-8)
    expected = differentiate(lambda v: family.derivatives(v, rows, 0.0)[0][1], u, 1, 1e-3)
    assert_allclose(curvature[1][1], -expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("scale", [1, 1000])
def test_negative_binomial_with_small_and_large_counts(scale):
    family, rng = NegativeBinomial(), np.random.default_rng(4)
    u = [np.log(scale) + rng.normal(size=400), np.array([-1.0])]
    rows = Rows(family.sample(rng, u, Rows(np.zeros(400))), prior=(0.5, 0.0))
    assert_allclose(family.log_likelihood(u, rows), compute_scipy_log_likelihood(family, u, rows))
    gradient, curvature = family.derivatives(u, rows, 0.0)
    expected = differentiate(lambda v: compute_scipy_log_likelihood(family, v, rows), u, 1, 1e-4)
    assert_allclose(gradient[1], expected, atol=1e-6)
    expected = differentiate(lambda v: family.derivatives(v, rows, 0.0)[0][1], u, 1, 1e-4)
    assert_allclose(curvature[1][1], -expected, atol=1e-6)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 5e-14), (np.float32, 6e-7)])
def test_vectorised_special_functions(dtype, error):
    z = np.concatenate([np.linspace(0, 10, 2000), np.geomspace(1e-9, 1e9, 2000)]).astype(dtype)
    assert_allclose(scaled_normal_tail(z), special.erfcx(z.astype(float) / 2**0.5) / 2, error)
    x = z[1:].astype(float)
    assert_allclose(trigamma(x), special.polygamma(1, x), 1e-14)
    eta = np.linspace(-30, 30, 3001).astype(dtype)
    expected = special.log_ndtr([eta.astype(float), -eta.astype(float)])
    assert_allclose(Binomial(link="probit").link.log_tails(eta), expected, 30 * error, 1e-30)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_negative_binomial_tends_to_the_poisson(dtype):
    case = make_case(Poisson())
    u = [case.u[0].astype(dtype), np.array([-30], dtype)]
    expected = Poisson().log_likelihood(case.u, case.rows)
    assert_allclose(NegativeBinomial().log_likelihood(u, case.rows), expected, atol=2e-4)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2.5, 7, 1e9])] * 3), min_size=1, max_size=20))
def test_distinct_rows_rebuild_the_columns(table):
    columns = list(np.array(table, dtype=float).T)
    values, index = find_distinct_rows(*columns, 3.0)
    assert_allclose([item[index] for item in values], [*columns, np.full(len(table), 3.0)])
    assert len(values[0]) == len(set(table))


@parametrize_families()
def test_a_used_family_survives_pickling(family):
    case = make_case(family)
    family.derivatives(case.u, case.rows, case.share)
    copy = pickle.loads(pickle.dumps(family))
    assert copy == family and hash(copy) == hash(family)


def test_families_by_name():
    assert as_family("Negative-Binomial") == NegativeBinomial()
    assert as_family(Poisson) == Poisson()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: as_family("binomal"), InputError, "binomial"),
        (lambda: as_family(Gamma(1, rate=1)), InputError, "GammaFamily"),
        (lambda: Binomial(link="probt"), InputError, "probit"),
        (lambda: Poisson(link="logit"), InputError, "no link"),
        (lambda: Poisson(Beta(1, 1)), PriorError, "Gamma prior"),
        (lambda: Poisson(Gamma(0.2, rate=1), "sqrt"), PriorError, "shape below 0.5"),
    ],
)
def test_bad_arguments_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("use_simd", [False, True])
def test_log1p_keeps_its_digits_on_any_processor(dtype, use_simd, monkeypatch):
    monkeypatch.setattr(numerics, "_VECTOR_LOG1P", use_simd)
    sizes = np.exp(np.linspace(-80, 80, 20_001))
    x = np.concatenate([[0], sizes, -sizes[sizes < 0.999]]).astype(dtype)
    actual = numerics.log1p_in_place(x.copy())
    assert actual.dtype == dtype
    assert_allclose(actual, special.log1p(x.astype(float)), rtol=5 * np.finfo(dtype).eps)
