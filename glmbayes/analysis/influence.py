"""Each row's influence on the closed form, by Das & Dey and Turkan & Ozel, and on the mode."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Array, PerRow
from ..blocks import Block
from ..blocks.solve import compute_inverse_factor, invert
from ..families import Family
from ..inference import Estimation
from ..inference.analytic.conjugate import SumOfSquares
from ..inference.analytic.projection import Projection, compute_row_modes
from ..inference.intervals import compute_hpd, compute_weighted_hpd
from ..model import compute_predictors
from .goodness import compute_leverage_complement, compute_projection_residuals, compute_row_squares
from .one_step import RowFit

TOP_ROW_COUNT = 5
"""The number of rows that each measure adds to the printed candidates."""
OUTLIER_ERROR_RATE = 0.05
"""The familywise rate of false outliers, by Bonferroni's bound on both tails."""


@dataclass(frozen=True)
class Deletion:
    """Deletion of one copy of a row from the projection, which may hold a conjugate prior."""

    family: Family
    projection: Projection
    has_prior: bool
    """Whether the prior is in the projection, which makes these Turkan & Ozel's measures."""
    theta: Array
    rank: int
    basis: Array
    """From the projection's basis to the columns of X."""

    @classmethod
    def from_estimation(cls, estimation: Estimation) -> Deletion:
        model, projection = estimation.model, estimation.projection
        family, prior = model.family, model.coefficient_priors.conjugate
        # With several predictors or thresholds, a prior couples what the projection keeps apart.
        has_prior = prior is not None and len(projection.theta) == len(projection.gram)
        if has_prior:
            squares = SumOfSquares.from_projection(projection).add_prior(prior)
            centre, factor = squares.centre, compute_inverse_factor(squares.precision)
            shift = centre - projection.theta
            error = projection.error + shift @ projection.gram @ shift
            projection = replace(projection, coefficients=centre[None], factor=factor, error=error)
        theta = np.append(projection.theta, estimation.theta[len(projection.theta) :])
        basis = np.eye(len(projection.gram)) if model.basis is None else model.basis
        return cls(family, projection, has_prior, theta, model.rank, basis)

    @property
    def count(self) -> float:
        return self.projection.count

    @property
    def error(self) -> float:
        return self.projection.pool_squares(self.projection.error)

    @property
    def df(self) -> float:
        return self.family.n_predictors * (self.projection.count - self.rank)

    def _reduce_residuals(self, residuals: Array, weight: PerRow) -> Array:
        """Several predictors' residuals have a length, but no sign."""
        if len(residuals) == 1:
            return residuals[0] * np.sqrt(weight)
        return np.sqrt(weight * compute_row_squares(self.projection.metric, residuals))

    def compute_residuals(self, block: Block) -> Array:
        modes, weights = compute_row_modes(self.family, block)
        residuals = modes[: self.family.n_predictors] - block.X.dot(self.projection.coefficients)
        return self._reduce_residuals(residuals, weights / block.rows.copies)

    def _compute_deleted_mean_square(self, e: Array, complement: Array) -> Array:
        df = self.df - self.family.n_predictors
        return np.maximum(self.error - e * e / complement, 0) / (df if df > 0 else np.nan)

    def compute_measures(self, block: Block) -> dict[str, Array]:
        family, projection = self.family, self.projection
        residuals, leverage, weight = compute_projection_residuals(family, projection, block)
        e = self._reduce_residuals(residuals, weight)
        complement, error_fraction = compute_leverage_complement(leverage), e * e / self.error
        k, size = len(residuals), len(residuals) * self.rank
        deleted = self._compute_deleted_mean_square(e, complement)
        mean_square = self.error / self.df if self.df > 0 else np.nan
        internal = e / np.sqrt(mean_square * complement)
        external = e / np.sqrt(deleted * complement)
        hat_squares, u = leverage, compute_predictors(family, block, self.theta)
        if self.has_prior:  # the sum of the row's squared entries of H
            covariance = projection.factor @ projection.factor.T
            product = covariance @ projection.gram @ covariance
            hat_squares = weight * block.X.compute_quadratic_forms(product)
        dffits = (internal if self.has_prior else external) * np.sqrt(leverage / complement)
        return {
            "leverage": leverage,
            "resid_epsilon": e,
            "resid_chi": family.pearson_residual(u, block.rows),
            "resid_standardized": internal,
            "resid_studentized": external,
            "gen_cooks_d": internal * internal * hat_squares / (size * complement),
            "modified_cooks_d": np.abs(dffits) * np.sqrt(max(self.df, 0) / size),
            "dffits": dffits,
            "covratio": (deleted / mean_square) ** size / complement**k,
            "andrews_pregibon": np.maximum(complement - error_fraction, 0) * complement ** (k - 1),
            "hadi": (size * error_fraction / (1 - error_fraction) + leverage) / complement,
        }

    def compute_changes(self, block: Block, standardized: bool = False) -> Array:
        """The estimate less that without the row: (coefficients, n)."""
        projection = self.projection
        residuals, leverage, weight = compute_projection_residuals(self.family, projection, block)
        complement = compute_leverage_complement(leverage)
        factor_matrix = self.basis @ projection.factor
        directions = block.X.dot(factor_matrix @ projection.factor.T)
        scales = residuals * (weight / complement)
        if standardized:
            e = self._reduce_residuals(residuals, weight)
            deleted = self._compute_deleted_mean_square(e, complement)
            between = np.diag(np.linalg.inv(projection.metric))[:, None]
            directions /= np.linalg.norm(factor_matrix, axis=1, keepdims=True)
            scales /= np.sqrt(deleted * between)
        return (scales[:, None] * directions).reshape(-1, block.n)


@dataclass(frozen=True)
class OneStepDeletion:
    """For a family without a closed form: one Newton step from the exact mode (Pregibon 1981).

    The deviance residual replaces the projection's residual.
    """

    family: Family
    theta: Array
    covariance: Array
    """Of the coefficients, given the other parameters."""
    full_covariance: Array
    coefficient_map: Array
    count: float
    has_prior = False

    @classmethod
    def from_estimation(cls, estimation: Estimation) -> OneStepDeletion:
        model, size = estimation.model, len(estimation.model.names)
        precision, count = estimation.precision, estimation.projection.count
        covariances = invert(precision[:size, :size]), invert(precision)
        return cls(model.family, estimation.theta, *covariances, model.coefficient_map, count)

    @property
    def df(self) -> float:
        return self.count - len(self.covariance)

    def compute_residuals(self, block: Block) -> Array:
        u = compute_predictors(self.family, block, self.theta)
        return self.family.deviance_residual(u, block.rows) / np.sqrt(self.family.pearson_scale(u))

    def compute_measures(self, block: Block) -> dict[str, Array]:
        fit = RowFit(self.family, self.theta, self.covariance, block)
        residuals, leverage = self.compute_residuals(block), np.clip(fit.hat[0, 0], 0, 1)
        return {
            "leverage": leverage,
            "resid_epsilon": residuals,
            "resid_chi": self.family.pearson_residual(fit.u, block.rows),
            "resid_standardized": residuals / np.sqrt(compute_leverage_complement(leverage)),
            "gen_cooks_d": fit.cooks_distance,
        }

    def compute_changes(self, block: Block, standardized: bool = False) -> Array:
        matrix = self.coefficient_map
        if standardized:
            matrix = matrix / np.sqrt(np.vecdot(matrix @ self.full_covariance, matrix))[:, None]
        row_fit = RowFit(self.family, self.theta, self.full_covariance, block)
        return matrix @ row_fit.compute_changes()


type AnyDeletion = Deletion | OneStepDeletion


def compute_residual_interval(estimation: Estimation, deletion: AnyDeletion, level: float) -> Array:
    """The highest residual density interval; of a sample, if the rows are distributed."""

    def collect(block: Block) -> list[tuple[Array, PerRow]]:
        return [(deletion.compute_residuals(block), block.rows.copies)]

    source = estimation.model.source
    parts = source.sum(collect) if source.in_memory else collect(source.sample(source.n))
    values = np.concatenate([part[0] for part in parts])
    if np.ndim(parts[0][1]):
        bounds = compute_weighted_hpd(values, np.concatenate([part[1] for part in parts]), level)
    else:
        bounds = compute_hpd(values, level)
    # Ties at a bound stay inside it, whatever their rounding error.
    bounds += np.array([-1e-9, 1e-9]) * np.abs(values).max()
    return bounds if deletion.family.n_predictors == 1 else np.array([0, bounds[1]])


@dataclass(frozen=True)
class Measures:
    """Every column of the influence table, as a function of a block."""

    deletion: AnyDeletion
    interval: Array
    mode: Array
    covariance: Array
    """Of the exact posterior's normal limit, given any dispersion."""
    df: float
    exact: bool
    """Whether the reported fit is the exact posterior."""

    @classmethod
    def from_estimation(
        cls, estimation: Estimation, exact: Estimation, deletion: AnyDeletion, level: float
    ) -> Measures:
        size = len(estimation.model.names)
        interval = compute_residual_interval(estimation, deletion, level)
        if student := exact.student_t:
            covariance, df = exact.clt_covariance, student.df
        else:
            covariance, df = invert(exact.precision[:size, :size]), deletion.df
        return cls(deletion, interval, exact.theta, covariance, df, estimation.method == "exact")

    @property
    def threshold(self) -> float:
        """Of Cook's distance: above the usual 4/n, and a move of half a standard deviation."""
        return max(4 / self.deletion.count, 0.25 / len(self.covariance))

    @property
    def tail_threshold(self) -> float:
        return OUTLIER_ERROR_RATE / (2 * self.deletion.count)

    def _fit_rows(self, block: Block) -> RowFit:
        return RowFit(self.deletion.family, self.mode, self.covariance, block)

    def compute_tail_probability(self, block: Block) -> Array:
        return self._fit_rows(block).compute_tail_probability(self.df)

    def __call__(self, block: Block) -> dict[str, Array]:
        columns: dict[str, Array] = self.deletion.compute_measures(block)
        closed_form_distance, e = columns["gen_cooks_d"], columns["resid_epsilon"]
        columns["cooks_d"] = closed_form_distance
        if self.exact:  # NaN where the closed form's distance is
            columns["cooks_d"] = self._fit_rows(block).cooks_distance + 0 * closed_form_distance
        columns["outlier"] = outside = (e < self.interval[0]) | (e > self.interval[1])
        columns["influential"] = np.fmax(closed_form_distance, columns["cooks_d"]) > self.threshold
        flagged = np.flatnonzero(outside | columns["influential"])
        columns["tail_prob"] = np.full(block.n, np.nan)
        if len(flagged):
            columns["tail_prob"][flagged] = self.compute_tail_probability(block.take(flagged))
        return columns


@dataclass(frozen=True)
class TopRows:
    """The top rows by each measure, and counts over all rows. `+` merges two blocks."""

    columns: dict[str, Array]
    labels: pd.Index
    counts: Array
    """Rows outside the interval, those of them in an extreme tail, influential rows, and rows with
    leverage 1."""

    @classmethod
    def select(cls, columns: dict[str, Array], labels: pd.Index, counts: Array) -> TopRows:
        extremeness = np.where(columns["extreme"], -np.nan_to_num(columns["tail_prob"]), -np.inf)
        candidates, sizes = [], np.abs(columns["resid_epsilon"])
        for key in (columns["gen_cooks_d"], columns["cooks_d"], extremeness, sizes):
            key = np.nan_to_num(key, nan=-np.inf, neginf=-np.inf)
            top = np.argpartition(-key, min(TOP_ROW_COUNT, len(key) - 1))[:TOP_ROW_COUNT]
            candidates.append(top[key[top] > -np.inf])
        indices = np.unique(np.concatenate([[0], *candidates]))
        selected = {name: values[indices] for name, values in columns.items()}
        return cls(selected, labels[indices], counts)

    def __add__(self, other: TopRows) -> TopRows:
        columns = {k: np.concatenate([v, other.columns[k]]) for k, v in self.columns.items()}
        return TopRows.select(columns, self.labels.append(other.labels), self.counts + other.counts)


def find_top_rows(measures: Measures, block: Block) -> TopRows:
    columns = measures(block)
    columns["extreme"] = columns["outlier"] & (columns["tail_prob"] < measures.tail_threshold)
    flags = [columns[name] for name in ("outlier", "extreme", "influential")]
    flags.append(np.isnan(compute_leverage_complement(columns["leverage"])))
    columns["index"] = np.arange(block.n)
    top_rows = TopRows.select(columns, block.labels, np.array([*map(np.count_nonzero, flags)]))
    rows = block.take(top_rows.columns.pop("index"))
    top_rows.columns["tail_prob"] = measures.compute_tail_probability(rows)
    return top_rows
