"""One-step deletion diagnostics under the posterior's normal limit, without refits or draws."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..arrays import Array, PerRow
from ..blocks import Block
from ..errors import UnsupportedError
from ..families import Family
from ..model import compute_predictors
from ..model.leverage import compute_relative_sd
from ..model.likelihood import compute_parameter_covariance, get_designs
from .goodness import compute_leverage_complement

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


def _build_symmetric(lower: Sequence[Sequence[PerRow]], n: int) -> Array:
    """(m, m, n), from the rows of a lower triangle."""
    matrix = np.empty((len(lower), len(lower), n))
    for i, row in enumerate(lower):
        for j, values in enumerate(row):
            matrix[i, j] = matrix[j, i] = values
    return matrix


@dataclass
class RowFit:
    """One copy of each row's log likelihood as a quadratic, under a normal posterior.

    Parameters that `covariance` leaves out, such as a dispersion, are held at `theta`.
    """

    family: Family
    theta: Array
    covariance: Array
    block: Block

    def __post_init__(self) -> None:
        family, X, k = self.family, self.block.X, self.family.n_predictors
        self.u = compute_predictors(family, self.block, self.theta)
        lower = compute_parameter_covariance(family, self.block, self.covariance)
        gradient, curvature = family.derivatives(self.u, self.block.rows.single(), 0.0)
        self.variance = _build_symmetric(lower, X.n)
        self.curvature = _build_symmetric(curvature[: len(lower)], X.n)
        self.score = np.array([np.broadcast_to(g, X.n) for g in gradient[: len(lower)]])
        self.hat = np.einsum("ijn,jkn->ikn", self.curvature, self.variance)
        self._lower = lower[:k]

    @property
    def relative_sd(self) -> Array:
        return compute_relative_sd(self.family, self.u, self._lower)

    def _compute_quadratic_forms(self, vectors: Array) -> Array:
        return np.einsum("in,ijn,jn->n", vectors, self.variance, vectors)

    def compute_log_likelihood_moments(self) -> tuple[Array, Array]:
        """The posterior mean and variance of the log likelihood."""
        centre = self.family.log_likelihood(self.u, self.block.rows)
        variance = self._compute_quadratic_forms(self.score)
        variance += np.einsum("ijn,jin->n", self.hat, self.hat) / 2
        return centre - np.einsum("iin->n", self.hat) / 2, variance

    def _compute_deletion_score(self) -> Array:
        """(I - W V)^-1 score: one Newton step on deleting the row is -V times this."""
        if len(self.score) == 1:
            return self.score / compute_leverage_complement(self.hat[0, 0])
        complement = (1 + 1e-13) * np.eye(len(self.score)) - self.hat.transpose(2, 0, 1)
        return np.linalg.solve(complement, self.score.T[..., None])[..., 0].T

    @property
    def cooks_distance(self) -> Array:
        return self._compute_quadratic_forms(self._compute_deletion_score()) / len(self.covariance)

    def compute_changes(self) -> Array:
        """`theta` less its estimate without the row: (parameters, n)."""
        designs, scores = get_designs(self.family, self.block), self._compute_deletion_score()
        pairs = zip(designs, scores, strict=False)
        return self.covariance @ np.vstack([s * X.columns() if X else s for X, s in pairs])

    def compute_tail_probability(self, df: float) -> Array:
        """Without the row, the probability of an outcome at least as far out on the same side."""
        family, complement = self.family, compute_leverage_complement(self.hat[0, 0])
        if family.linear_normal:
            squares = self.score[0] ** 2 / (self.curvature[0, 0] * complement)
            return special.stdtr(df - 1, -np.sqrt(squares * (df - 1) / np.maximum(df - squares, 0)))
        steps = np.einsum("ijn,jn->in", self.variance, self._compute_deletion_score())
        k, u = family.n_predictors, list(self.u)
        count = len(steps) if self.block.extra_designs else k
        u[:count] = map(np.subtract, u[:count], steps[:count], strict=True)
        sd = np.sqrt(self.variance[0, 0] / complement) * (k == 1)
        u[:k] = [u[0] + _NODES[:, None] * sd, *(eta + 0 * _NODES[:, None] for eta in u[1:k])]
        with suppress(UnsupportedError):
            below, at_or_below = family.cdf(u, self.block.rows)
            weights = _WEIGHTS[:, None] * np.isfinite(below)  # a node may leave the link's range
            tails = np.nansum(weights * np.array([at_or_below, 1 - below]), 1) / weights.sum(0)
            return tails.min(0)
        return np.full(self.block.n, np.nan)
