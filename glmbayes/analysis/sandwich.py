"""Tests and cross-validation that assume only that the clusters, or the rows, are independent."""

import numpy as np
import pandas as pd
from scipy import special

from ..arrays import Array
from ..blocks import Matrix
from ..blocks.solve import invert, solve
from ..design import DesignSpec
from ..inference.sandwich.estimation import SandwichEstimation
from ..inference.sandwich.scores import Units, UnitScores
from ..model.likelihood import get_designs, get_parameter_slices, sum_gradients
from .checks import Discrepancy
from .mixed.wald import WaldTest, build_hypotheses
from .submodels.anova import plan_tests
from .submodels.parameters import plan_parameter_tests


def _compute_wald_test(estimation: SandwichEstimation, contrasts: Array) -> WaldTest:
    """Hotelling's approximation (Pustejovsky & Tipton 2018). It needs more units than contrasts."""
    df, sandwich = len(contrasts), estimation.sandwich
    is_estimated = df and sandwich.compute_substituted_fractions(contrasts).mean() < 0.5
    sandwich_df = sandwich.compute_joint_df(contrasts) if is_estimated else -1
    if (denominator_df := sandwich_df - df + 1) < 0.5:
        return WaldTest(df, np.nan, np.nan, np.nan)
    estimate = contrasts @ estimation.theta
    statistic = estimate @ solve(contrasts @ estimation.clt_covariance @ contrasts.T, estimate)
    statistic *= denominator_df / (sandwich_df * df)
    return WaldTest(df, denominator_df, statistic, special.fdtrc(df, denominator_df, statistic))


def run_wald_tests(
    estimation: SandwichEstimation, design_spec: DesignSpec, typ: int
) -> dict[str, WaldTest]:
    model, width = estimation.model, estimation.model.source.width
    tests, information = (
        plan_tests(model, design_spec, typ),
        model.compute_information(estimation.theta)[:width, :width],
    )
    embedding = np.eye(model.dimension)[model.layout.coefficients]
    contrasts = {
        name: np.kron(np.eye(model.family.n_predictors), hypothesis.T) @ embedding
        for name, hypothesis in zip(
            tests.names, build_hypotheses(model, tests, information), strict=True
        )
    }
    contrasts |= {
        each.name: each.tested.T for each in plan_parameter_tests(model, design_spec, typ)
    }
    return {name: _compute_wald_test(estimation, matrix) for name, matrix in contrasts.items()}


def run_link_test(estimation: SandwichEstimation) -> Discrepancy:
    """The generalized score test (Boos 1992) of adding the predictor's square and cube.

    Its p is NaN if the model spans them already, or if there are too few units.
    """
    scores, units = UnitScores.from_estimation(estimation, estimation.units), estimation.units
    X, (gradients, curvatures) = scores.block.X, scores.derivatives
    eta = X.dot(estimation.theta[: X.width])
    eta = (eta - eta.mean()) / (eta.std() or 1)
    powers = np.array([eta**2, eta**3])
    powers -= X.dot(X.tdot(powers) @ invert(X.gram()))
    _, sizes, added = np.linalg.svd(powers, full_matrices=False)
    added, count = added[sizes > 1e-6 * X.n**0.5], estimation.sandwich.unit_count
    if not 0 < len(added) < count - 1:
        return Discrepancy(*[np.nan] * 5)
    products = [added * (row[0] * units.counts) for row in curvatures]
    cross_curvature = sum_gradients(scores.family, scores.block, products) @ scores.factor
    efficient = scores.sum_by_unit(Matrix.from_columns(added), gradients[0])
    efficient -= scores.compute_scores() @ cross_curvature.T
    weighted = efficient.T * units.counts
    statistic = weighted.sum(1) @ solve(weighted @ efficient, weighted.sum(1))
    shapes = len(added) / 2, (count - len(added)) / 2  # of statistic / count, for normal scores
    median, lower, upper = count * special.betaincinv(*shapes, [0.5, 0.025, 0.975])
    return Discrepancy(
        statistic, median, lower, upper, special.betaincc(*shapes, statistic / count)
    )


def compute_sandwich_influence(estimation: SandwichEstimation, units: Units) -> tuple[Array, Array]:
    """The coefficients less those without each unit, in one Newton step; and Cook's distances."""
    matrix = estimation.model.coefficient_map
    changes = UnitScores.from_estimation(estimation, units).compute_deletion_changes() @ matrix.T
    precision = invert(matrix @ estimation.clt_covariance @ matrix.T)
    return changes, np.vecdot(changes @ precision, changes) / len(matrix)


def cross_validate(estimation: SandwichEstimation, units: Units) -> pd.DataFrame:
    """Each unit's weighted log likelihood at the mode, and after one Newton step without it.

    To first order this is the design-based AIC of Lumley & Scott (2015).
    """
    scores = UnitScores.from_estimation(estimation, units)
    family, block, changes = scores.family, scores.block, scores.compute_deletion_changes()
    changes = changes if units.codes is None else changes[units.codes]
    designs, deleted, linear_loss = get_designs(family, block), list(scores.u), np.zeros(block.n)
    for j, (X, indices) in enumerate(zip(designs, get_parameter_slices(designs), strict=True)):
        if X:
            deleted[j] = deleted[j] - np.vecdot(X.columns().T, changes[:, indices])
        else:  # a shared extra cannot differ by row, so its effect is taken to first order
            linear_loss += scores.derivatives[0][j] * changes[:, indices.start]
    scale = np.average(scores.weights, weights=np.broadcast_to(units.frequencies, block.n))
    lppd, elpd = (
        units.sum_rows(family.log_likelihood(u, block.rows) * block.rows.copies - loss) / scale
        for u, loss in ((scores.u, 0.0), (deleted, linear_loss))
    )
    penalties = np.square(scores.compute_scores()).sum(1) / scale
    columns = {"lppd": lppd, "p_waic": penalties, "elpd_loo": elpd, "copies": units.counts}
    return pd.DataFrame(columns).assign(pareto_k=np.nan, refitted=False)
