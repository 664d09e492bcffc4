"""Bijectors, which must keep a density exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmbayes.inference.fixed_effects.profiles import Profiles, build_quantile_transform
from glmbayes.inference.samplers.bijectors import (
    IDENTITY,
    Composition,
    CubeRootScale,
    Funnel,
    LogScale,
    SinhArcsinh,
    Tilted,
)
from glmbayes.inference.samplers.splines import KNOTS, QuadraticSplines

AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((3, 3)))[0].astype(np.float32)
OBLIQUE_RATES = np.array([0.5 * AXES[0], 0.3 * AXES[0] + 0.4 * AXES[1]], float)
SINH_ARCSINH = SinhArcsinh(OBLIQUE_RATES, np.linalg.pinv(OBLIQUE_RATES).T, np.array([5, -0.2]))


def build_log_gamma_transform(*shapes):
    """Along each axis, the log of a gamma variable, in units of its sd at the mode."""
    roots = np.sqrt(shapes)[:, None]
    derivatives = np.clip(-roots * np.expm1(KNOTS / roots) + KNOTS, -1e4, 1e4)
    return build_quantile_transform(Profiles(AXES[: len(shapes)], QuadraticSplines(derivatives)))


@pytest.mark.parametrize(
    "bijector",
    [
        IDENTITY,
        LogScale(0.4 * AXES[:2].astype(float), AXES[:2] / 0.4),
        CubeRootScale(OBLIQUE_RATES, np.linalg.pinv(OBLIQUE_RATES).T),
        build_log_gamma_transform(0.5, 3),
        SINH_ARCSINH,
        Funnel.from_mean(np.array([0.5, -0.3, 0.2])),
        Composition(build_log_gamma_transform(3), Funnel.from_mean(np.array([0.5, -0.3, 0.2]))),
    ],
    ids=lambda bijector: type(bijector).__name__,
)
def test_log_det_jacobian_and_gradient_match_finite_differences(bijector):
    def evaluate_normal(w):
        z, log_det_jacobian, _ = bijector.forward(w)
        return log_det_jacobian - (z * z).sum(1) / 2

    w, steps = np.random.default_rng(2).standard_normal((20, 3)), 3e-3 * np.eye(3)
    z, log_det_jacobian, pull_back = bijector.forward(w)
    columns = [bijector.forward(w + h).z - bijector.forward(w - h).z for h in steps]
    expected = np.log(np.linalg.det(np.stack(columns, 2) / 6e-3))
    assert_allclose(log_det_jacobian + np.zeros(20), expected, atol=2e-3)
    differences = np.column_stack([evaluate_normal(w + h) - evaluate_normal(w - h) for h in steps])
    assert_allclose(pull_back(-z), differences / 6e-3, rtol=0.01, atol=0.02)


@pytest.mark.parametrize("bijector", [build_log_gamma_transform(0.5), SINH_ARCSINH])
def test_points_that_overflow_float32_have_zero_density(bijector):
    with np.errstate(all="ignore"):
        log_dets = bijector.forward(np.outer([-3, -1e12], AXES[0])).log_det_jacobian
    assert np.isfinite(log_dets[0]) and log_dets[1] == -np.inf


def test_tilt_adds_its_quadratic_to_the_log_density():
    bijector, w = build_log_gamma_transform(0.5), np.random.default_rng(3).normal(size=(9, 3))
    intercept, slope = np.array([0.1, -0.2, 0.3]), np.outer(AXES[1], AXES[1])
    base, tilted = bijector.forward(w), Tilted(bijector, intercept, slope).forward(w)
    assert_allclose(tilted.z, base.z)
    added = w @ intercept + (w @ AXES[1]) ** 2 / 2
    assert_allclose(tilted.log_det_jacobian - base.log_det_jacobian, added, atol=1e-5)
    change = tilted.vector_jacobian_product(w) - base.vector_jacobian_product(w)
    assert_allclose(change, intercept + w @ slope, atol=1e-5)


@pytest.mark.parametrize("shape", [0.5, 2, 8])
def test_transform_maps_normal_quantiles_to_profile_quantiles(shape):
    scores = stats.norm.ppf([0.005, 0.025, 0.5, 0.975, 0.995])
    z = build_log_gamma_transform(shape).forward(np.outer(scores, AXES[0])).z
    actual = stats.gamma(shape).cdf(shape * np.exp(z @ AXES[0] / np.sqrt(shape)))
    assert_allclose(stats.norm.ppf(actual), scores, atol=0.05)
