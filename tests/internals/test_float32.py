"""Passes in float32."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from posterior_checks import simulated

from glmbayes import Binomial, NegativeBinomial, glm_bayes
from glmbayes.blocks import Matrix
from glmbayes.blocks.precision import Centring
from glmbayes.design import CodedColumns
from glmbayes.families import Rows
from glmbayes.families.rows import sum_over_rows, sum_pieces
from glmbayes.inference.fixed_effects import reduced_mode, warm_start


@pytest.fixture
def float32_flags(monkeypatch):
    """Whether each source of a subsample was in float32."""
    flags = []

    def spy(*arguments):
        source = warm_start.select_source_precision(*arguments)
        flags.append(source.sample(9).X.dense.dtype == np.float32)
        return source

    monkeypatch.setattr(reduced_mode, "select_source_precision", spy)
    monkeypatch.setattr(reduced_mode, "aggregate_duplicate_rows", lambda _: None)
    return flags


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 30, 2000]), st.integers(-6, 6), st.booleans())
def test_float32_sums_match_float64_in_whitened_coordinates(seed, shift, power, has_factor):
    rng, n, width = np.random.default_rng(seed), 3000, 3 + 4 * has_factor
    dense = np.vstack([np.ones(n), (rng.standard_normal((2, n)) + shift) * 10.0**power])
    coded = [CodedColumns(rng.integers(5, size=n), np.array([-1, 1, 2, 3, 4]), 1.0)] * has_factor
    X = Matrix(dense, width, np.array([0, 5, 6]) if has_factor else None, coded)
    weights, gradients = rng.random(n), rng.standard_normal(n)
    covariance_factor = np.linalg.inv(np.linalg.qr((X.columns() * np.sqrt(weights)).T, mode="r"))
    centred = Centring.from_gram(X, X.gram(weights), True).build_matrix(
        list(dense), n, X.positions, coded
    )
    assert_allclose(
        covariance_factor.T @ centred.gram(weights) @ covariance_factor, np.eye(width), atol=1e-4
    )
    assert_allclose(
        centred.tdot(gradients) @ covariance_factor,
        X.tdot(gradients) @ covariance_factor,
        atol=1e-4,
    )
    assert_allclose(
        centred.compute_quadratic_forms(covariance_factor @ covariance_factor.T),
        X.compute_quadratic_forms(covariance_factor @ covariance_factor.T),
        rtol=1e-4,
    )
    assert_allclose(
        centred.dot(30 * covariance_factor[:, -1]), X.dot(30 * covariance_factor[:, -1]), atol=1e-5
    )
    assert_allclose(centred.take(np.arange(9)).columns(), X.columns()[:, :9], rtol=1e-6)


@pytest.mark.parametrize(
    ("shift", "log_rate", "order", "is_float32"),
    [(0, 0, "x1", True), (2000, 0, "y", True), (0, 16, "x1", False)],
)
def test_dtype_selection(shift, log_rate, order, is_float32, float32_flags):
    formula, data, _ = simulated(60_000, 2, "poisson", log_rate)
    glm_bayes(formula, data.assign(x0=data.x0 + shift).sort_values(order), "poisson")
    assert set(float32_flags) == {is_float32}


@pytest.mark.parametrize("exposure", [1e-42, 1e42])
def test_extreme_exposures_select_float64(exposure, float32_flags):
    formula, data, _ = simulated(30_000, 2, "poisson")
    glm_bayes(formula, data, "poisson")
    glm_bayes(formula, data.assign(t=exposure), "poisson", exposure="t")
    assert float32_flags[0] and not float32_flags[-1]


@pytest.mark.parametrize(("dtype", "eta"), [(np.float32, 200), (float, 900)])
def test_dispersion_gradient_at_an_overflowing_predictor(dtype, eta):
    family, rows = NegativeBinomial(), Rows(np.array([3.0]), prior=(0.5, 0))
    with np.errstate(over="ignore"):
        gradient = family.derivatives([np.array([eta], dtype), np.ones(1, dtype)], rows, 0.0)[0][1]
    u = [[np.array([1.0 * eta]), np.array([log_alpha])] for log_alpha in (0.999, 1.001)]
    values = [sum_pieces(family.pieces(each, rows, 0.0)) for each in u]
    assert_allclose(gradient, (values[1] - values[0]) / 0.002, rtol=1e-4)


def test_separated_rows_keep_their_precision_in_float32():
    eta = np.linspace(-3000, 3000, 1000)
    rows = Rows(np.float32(eta > 0), prior=(0.5, 0.5))
    actual = sum_over_rows(Binomial().pieces([np.float32(eta)], rows, 0.0), 1000)
    assert actual == pytest.approx(-np.logaddexp(0, -np.abs(eta)).sum(), abs=1e-5)
