"""Wald tests of fixed terms and smooths from posterior draws, with Satterthwaite's df.

Given the variance components, a contrast is about normal, so its posterior is a scale mixture of
normals. The df are those of the multivariate t whose precision has the same mean and variance. In
a balanced Gaussian design under the reference prior, this is the classical F test.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ...arrays import Array
from ...blocks.basis import sum_gram
from ...blocks.solve import compute_inverse_factor
from ...design import DesignSpec
from ...design.latent_terms import LatentSpec, SmoothSpec
from ...errors import UnsupportedError
from ...inference.latent import BasisTerm, ParameterDraws
from ...inference.latent.estimation import LatentEstimation
from ...model import Model
from ...model.layout import DISPERSION
from ..submodels.anova import Tests, find_added_directions, plan_tests
from ..submodels.parameters import plan_parameter_tests

SCALE_ITERATIONS = 12  # of reweighted least squares; the scales converge within about five
MIN_DRAWS_PER_DF = 20  # with fewer, the estimated covariance inflates F by more than 5%
MAX_DENOMINATOR_DF = 200  # larger estimates are mostly Monte Carlo error


class WaldTest(NamedTuple):
    df: int
    denominator_df: float
    F: float
    p_value: float


def compute_wald_test(contrasts: Array, variances: Array) -> WaldTest:
    """Test that the contrasts are zero, from draws of them and of the variance components.

    The model for the draws is N(mean, scale * covariance), with a scale that is linear in
    `variances`. It is fitted by maximum likelihood.
    """
    draw_count, df = contrasts.shape
    if not df:
        return WaldTest(0, np.nan, np.nan, np.nan)
    if draw_count < MIN_DRAWS_PER_DF * df:
        raise UnsupportedError(
            f"A Wald test on {df:,} degrees of freedom needs {MIN_DRAWS_PER_DF * df:,} draws, and "
            f"this fit has {draw_count:,}. Use update(draws={MIN_DRAWS_PER_DF * df})."
        )
    from scipy.optimize import nnls  # slow to import

    features = np.column_stack([np.ones(draw_count), variances / np.median(variances, axis=0)])
    precisions = 1 / features.sum(1)
    for _ in range(SCALE_ITERATIONS):
        precisions /= precisions.mean()
        mean = precisions @ contrasts / draw_count
        deviations = contrasts - mean
        whitening = compute_inverse_factor(deviations.T * precisions @ deviations / draw_count)
        squares = np.square(deviations @ whitening).mean(1)
        weights = nnls(features * precisions[:, None], squares * precisions)[0]
        precisions = 1 / (features @ weights)
    denominator_df = 2 * precisions.mean() ** 2 / precisions.var()
    statistic = float(np.square(mean @ whitening).mean())
    if not denominator_df < MAX_DENOMINATOR_DF:
        return WaldTest(df, np.inf, statistic, special.chdtrc(df, df * statistic))
    return WaldTest(df, denominator_df, statistic, special.fdtrc(df, denominator_df, statistic))


def _factorize_gram(gram: Array) -> Array:
    """R with R'R = `gram`, which may be singular."""
    return compute_inverse_factor(gram).T @ gram


def build_hypotheses(model: Model, tests: Tests, gram: Array) -> list[Array]:
    """For each term, the matrix from the coefficients in `theta` to the tested contrasts.

    As in lmerTest, they depend only on `gram`, which is X'WX, so they have no Monte Carlo error.
    """
    root = columns = _factorize_gram(gram)
    if model.basis is not None:
        columns = linalg.solve_triangular(model.basis, root.T, trans="T").T
    return [root.T @ each for each in find_added_directions(columns @ tests.coding, tests)]


def _get_variances(estimation: LatentEstimation, parameters: ParameterDraws) -> Array:
    """(draw, component), with the dispersion if there is one."""
    variances = [np.square(estimation.select_draws(sds)) for sds in parameters.sds]
    if estimation.model.family.dispersion_name:
        theta = estimation.convert_to_theta(estimation.select_draws(parameters.fixed))
        variances.append(estimation.model.layout.extract(DISPERSION, theta))
    return np.hstack(variances)


def _draw_curve_contrasts(estimation: LatentEstimation, index: int, spec: DesignSpec) -> Array:
    """The leading principal components of a whole curve: as many as its edf (Wood 2013)."""
    model, joint = estimation.model, estimation.joint
    smooth, term = estimation.specs[index], estimation.terms[index]
    assert isinstance(smooth, SmoothSpec) and isinstance(term, BasisTerm)
    names = {spec.columns[j] for j in smooth.fixed_columns}
    kept = [j for j, name in enumerate(model.columns) if name in names]
    basis = np.eye(len(model.columns)) if model.basis is None else model.basis
    unpenalized = model.source.sample(model.source.n).X.dot(np.linalg.inv(basis).T[kept])
    columns = np.vstack([unpenalized, term.basis.T])
    coefficients = [joint.theta[:, : len(basis)] @ basis[kept].T, joint.effects[index][..., 0]]
    curves = np.hstack(coefficients) @ _factorize_gram(columns @ columns.T).T
    rank = len(kept) + round(estimation.effective_df[index])
    return curves @ np.linalg.eigh(np.cov(curves.T))[1][:, ::-1][:, :rank]


def _find_smooths(specs: Sequence[LatentSpec], name: str, design_spec: DesignSpec) -> list[int]:
    """The curves whose unpenalized columns form the term `name`."""
    columns = next(term.columns for term in design_spec.terms if term.name == name)
    return [
        index
        for index, spec in enumerate(specs)
        if isinstance(spec, SmoothSpec) and spec.fixed_columns[0] in columns
    ]


def run_wald_tests(
    estimation: LatentEstimation, design_spec: DesignSpec, typ: int
) -> dict[str, WaldTest]:
    """By term. A smooth is tested whole, and after every other term whatever `typ` is."""
    model, result = estimation.model, estimation.result
    tests, results = plan_tests(model, design_spec, typ), {}
    coefficients = estimation.posterior.points[:, : len(model.columns)]
    hypotheses = build_hypotheses(model, tests, model.source.sum(sum_gram))
    for name, hypothesis in zip(tests.names, hypotheses, strict=True):
        contrasts, parameters = coefficients @ hypothesis, result.parameters
        if smooths := _find_smooths(estimation.specs, name, design_spec):
            curves = [_draw_curve_contrasts(estimation, index, design_spec) for index in smooths]
            contrasts, parameters = np.hstack(curves), result.effect_parameters
        results[name] = compute_wald_test(contrasts, _get_variances(estimation, parameters))
    for test in plan_parameter_tests(model, design_spec, typ):
        contrasts = estimation.posterior.points @ test.tested
        results[test.name] = compute_wald_test(
            contrasts, _get_variances(estimation, result.parameters)
        )
    return results
