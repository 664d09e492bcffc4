"""A posterior whose draws are mapped to the sandwich covariance (Williams & Savitsky 2021)."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from ...arrays import Array
from ...caching import cached
from ...errors import UnsupportedError
from ...model import Model
from ..estimation import Estimation
from ..result import Posterior
from .covariance import Sandwich, estimate_sandwich
from .scores import Units, UnitScores

ARGUMENTS = "sampling_weights=, cluster= or robust=True"
CLOSED_FORM_ERROR = (
    "The sandwich adjustment corrects the spread of the exact posterior, and cannot correct the "
    f'closed form\'s bias. A fit with {ARGUMENTS} needs method="exact".'
)
BOUNDARY_MARGIN = 1e-3
"""A draw outside a link's range returns to this fraction of the mean's distance from the bound."""


@dataclass(frozen=True, eq=False)
class SandwichEstimation(Estimation):
    """`posterior` and `clt_covariance` are adjusted. The rest are of the pseudo-posterior."""

    units: Units = field(kw_only=True)

    @cached
    def unadjusted(self) -> Estimation:
        estimation = Estimation(self.model, "exact", self.draw_count, self.seed, self.base_mode)
        estimation.cache.update(mode=self.mode, conjugate=self.conjugate)
        return estimation

    def with_method(self, method: str) -> Estimation:
        if method != self.method:
            raise UnsupportedError(CLOSED_FORM_ERROR)
        return self

    @cached
    def sandwich(self) -> Sandwich:
        scores = UnitScores.from_estimation(self, self.units)
        return estimate_sandwich(scores, self.model.coefficient_map)

    @property
    def student_t(self) -> None:
        return None

    @cached
    def clt_covariance(self) -> Array:
        return self.sandwich.covariance

    @cached
    def posterior(self) -> Posterior:
        posterior, is_positive = self.unadjusted.posterior, np.zeros(self.model.dimension, bool)
        for block in self.model.layout.blocks:
            is_positive[block.indices] = block.is_positive
        points, scales = posterior.points.copy(), self.theta[is_positive]
        # Logs keep thresholds in order, and have the same scale as `theta` at the mode.
        points[:, is_positive] = scales * np.log(points[:, is_positive] / scales)
        centre = points.mean(0)
        points = centre + _limit_to_range(self.model, centre, self._adjust(points - centre))
        points[:, is_positive] = scales * np.exp(np.clip(points[:, is_positive] / scales, -20, 20))
        return replace(posterior, points=points, normal=None)

    def _adjust(self, deviations: Array) -> Array:
        """Give them the sandwich's scale, and each coefficient t tails for its own df."""
        sandwich, matrix = self.sandwich, self.model.coefficient_map
        contrasts = np.vstack([matrix, np.eye(self.model.dimension)[~matrix.any(0)]])
        inverse_df = 1 / sandwich.compute_df(contrasts)
        if student_t := self.unadjusted.student_t:  # the draws have those tails already
            inverse_df = np.maximum(inverse_df - 1 / student_t.df, 1e-9)
        # The orthogonal axes that lie nearest to the coefficients' directions.
        directions = contrasts @ sandwich.factor @ sandwich.root
        axes = linalg.polar(directions / np.linalg.norm(directions, axis=1, keepdims=True))[0]
        whitened = linalg.solve_triangular(sandwich.factor, deviations.T).T @ axes.T
        precisions = self.create_rng("sandwich").chisquare(1 / inverse_df, whitened.shape)
        whitened /= np.sqrt(precisions * inverse_df)
        return whitened @ (axes @ sandwich.root @ sandwich.factor.T)


def _limit_to_range(model: Model, centre: Array, deviations: Array) -> Array:
    """Shorten each deviation that would move some row's predictor out of the link's range."""
    if not (link := model.family.link).bounded:
        return deviations
    block = model.source.sample(model.source.n)
    steps, eta = deviations[:, : block.X.width], block.X.dot(centre[: block.X.width]) + block.offset
    below, above = link.bounds[0] - eta, link.bounds[1] - eta
    gram = steps.T @ steps
    radius = np.sqrt(np.vecdot(np.linalg.solve(gram, steps.T).T, steps).max())
    max_changes = radius * np.sqrt(block.X.compute_quadratic_forms(gram))
    near, ratios = np.flatnonzero(max_changes > np.minimum(-below, above)), np.zeros(len(steps))
    for indices in np.split(near, range(256, len(near), 256)):
        changes = block.X.take(indices).dot(steps)
        fractions = np.maximum(changes / below[indices], changes / above[indices])
        ratios = np.maximum(ratios, fractions.max(1, initial=0))
    return deviations / np.maximum(ratios / (1 - BOUNDARY_MARGIN), 1)[:, None]
