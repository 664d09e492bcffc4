"""The sandwich covariance, its small-sample corrections, and its degrees of freedom.

Scores are corrected for leverage as in HC2 and CR2, and the degrees of freedom are Satterthwaite's
under the family's variance (Bell & McCaffrey 2002). The residuals say nothing of the variance along
a direction that one unit determines, or that has no events. There the family's variance is used.
"""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...blocks.solve import compute_inverse_factor
from ...model.likelihood import get_designs, get_parameter_slices
from .scores import MAX_LEVERAGE, UnitScores, compute_matrix_root

MIN_VARIANCE_RATIO = 1e-10
"""Of the scores to the unadjusted posterior. Below it, the scores do not vary in a direction."""


@dataclass(frozen=True)
class Sandwich:
    """The matrices are whitened, so that the unadjusted covariance is the identity."""

    factor: Array
    """From whitened coordinates to `theta`."""
    root: Array
    """The symmetric square root of the sandwich."""
    working: Array
    """The sandwich's expectation if the rows are independent and have the family's variance."""
    substituted: Array
    """The part of the sandwich that stands for units whose variance cannot be estimated."""
    shares: Array
    """Stacked factors of the parts of `working` that the units with most leverage contribute."""
    share_starts: Array
    """Each of those units' first row in `shares`."""
    share_counts: Array
    other_concentration: float
    """The sum of the other units' squared shares, in an average direction."""
    unit_count: float

    @property
    def covariance(self) -> Array:
        """Of `theta`."""
        factor = self.factor @ self.root
        return factor @ factor.T

    def _convert_to_df(self, concentration: Array) -> Array:
        """n equal shares have n - 1 degrees of freedom."""
        total = np.maximum(concentration + self.other_concentration, 1 / self.unit_count)
        return np.maximum(1 / total - 1, 1)

    def compute_df(self, contrasts: Array) -> Array:
        """For each row of `contrasts`, which is a linear function of `theta`."""
        directions = contrasts @ self.factor
        variances = np.vecdot(directions @ self.working, directions)
        shares = np.add.reduceat(np.square(self.shares @ directions.T), self.share_starts)
        return self._convert_to_df(self.share_counts @ np.square(shares / variances))

    def compute_joint_df(self, contrasts: Array) -> float:
        """Of the Wishart distribution that matches the contrasts' estimated covariance matrix."""
        directions, size = (contrasts @ self.factor).T, len(contrasts)
        directions = directions @ compute_inverse_factor(directions.T @ self.working @ directions)
        parts = np.split(self.shares @ directions, self.share_starts)[1:]
        squares = [np.sum(part**2) ** 2 + np.sum((part @ part.T) ** 2) for part in parts]
        return float(self._convert_to_df(self.share_counts @ squares / (size * (size + 1))))

    def compute_substituted_fractions(self, contrasts: Array) -> Array:
        directions = contrasts @ self.factor
        variances = np.square(directions @ self.root).sum(1)
        return np.vecdot(directions @ self.substituted, directions) / variances


def _sum_outer_products(rows: list[Array]) -> Array:
    stacked = np.vstack(rows)
    return stacked.T @ stacked


def _clip_eigenvalues(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(0, 1) @ vectors.T


def _compute_sparsity(scores: UnitScores) -> Array:
    """For each row: 1 if two events or fewer determine its predictor, and near 0 with many."""
    family, designs = scores.family, get_designs(scores.family, scores.block)
    variances = np.zeros(scores.block.n)
    for j, (X, indices) in enumerate(zip(designs, get_parameter_slices(designs), strict=True)):
        if X:
            factor = scores.factor[indices]
            reach = family.compute_reach(scores.u, j) if j < family.n_predictors else 1.0
            variances = np.fmax(variances, X.compute_quadratic_forms(factor @ factor.T) / reach**2)
    return np.minimum(2 * variances, 1) ** 2


def _raise_sparse_variances(scores: UnitScores, meat: Array) -> Array:
    """A level without events has scores near zero, although its posterior is wide."""
    sparsity = _compute_sparsity(scores)
    # A weight w lowers the upper limit of such a level by log(w), which this power makes up for.
    excess_weights = sparsity * np.maximum(scores.weights ** (2 / 3) - 1, 0)
    floor = np.eye(len(meat)) + scores.sum_matrices(scores.information, excess_weights)
    sparse = scores.sum_matrices(scores.derivatives[1], sparsity)
    sparse_root = compute_matrix_root(_clip_eigenvalues(sparse))
    shortfall = compute_matrix_root(sparse_root @ (floor - meat) @ sparse_root)
    return meat + shortfall @ shortfall


def estimate_sandwich(scores: UnitScores, coefficient_map: Array) -> Sandwich:
    units, hats, identity = scores.units, scores.hat_matrices, np.eye(len(scores.theta))
    counts = np.broadcast_to(units.counts, len(scores.mean_leverages))
    traces = units.sum_rows(scores.row_leverages * scores.weights)
    is_other = np.ones(len(counts), bool)
    is_other[[hat.unit for hat in hats]] = False
    meat = scores.sum_score_products(is_other / (1 - scores.mean_leverages))
    unit_weights = traces / np.maximum(units.sum_rows(scores.row_leverages), 1e-300)
    corrected, shares, missing = [identity[:0]], [identity[:0]], [identity[:0]]
    for hat in hats:
        complements = 1 - np.minimum(hat.leverages, MAX_LEVERAGE)
        score, weight = hat.scale_score(complements**-0.5), unit_weights[hat.unit]
        score[scores.mean_size :] /= complements[0] ** 0.5  # the extras take the largest leverage
        corrected.append(score[None] * counts[hat.unit] ** 0.5)
        estimated = hat.leverages * (1 - hat.leverages) / complements
        shares.append((hat.axes * np.sqrt(weight * estimated)).T)
        is_bounded = hat.leverages > MAX_LEVERAGE
        missing.append(
            (hat.axes * np.sqrt(weight * np.abs(hat.leverages - estimated))).T[is_bounded]
        )
    meat, substituted = meat + _sum_outer_products(corrected), _sum_outer_products(missing)

    # The prior counts as data whose variance is known, so that a coefficient that it alone
    # determines keeps its posterior.
    prior = _clip_eigenvalues(identity - scores.sum_matrices(scores.derivatives[1]))
    working = scores.sum_matrices(scores.information, scores.weights)
    working[scores.mean_size :, scores.mean_size :] = np.eye(len(identity) - scores.mean_size)
    directions = coefficient_map @ scores.factor
    design_effects = np.vecdot(directions @ meat, directions) / np.vecdot(
        directions @ (working + prior), directions
    )
    substituted *= max(design_effects.max(), 1)
    values, vectors = np.linalg.eigh(meat + substituted)
    null = vectors[:, values < MIN_VARIANCE_RATIO]
    substituted += null @ (null.T @ working @ null) @ null.T
    meat = _raise_sparse_variances(scores, meat + substituted + prior)
    return Sandwich(
        scores.factor,
        compute_matrix_root(meat),
        working + prior,
        substituted,
        np.vstack(shares),
        np.cumsum([*map(len, shares)])[:-1],
        np.array([counts[hat.unit] for hat in hats], float),
        float(counts * is_other @ traces**2 / (counts @ traces + np.trace(prior)) ** 2),
        float(counts.sum()),
    )
