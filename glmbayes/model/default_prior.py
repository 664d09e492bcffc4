"""The correction that keeps the default prior calibrated with many coefficients.

Jeffreys' prior removes the bias of the mode, but integrating out p - 1 other coefficients moves
the posterior's mass back toward the biased MLE. So an exponential tilt brings the prior's
gradient at the mode to nearly twice Jeffreys'. Its effect on the level, p / 2 events, is cancelled.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Array, Broadcastable
from ..blocks import Block, Source
from ..blocks.solve import invert, solve
from ..families import Family
from .likelihood import compute_predictors, sum_gradients
from .quadratic import Quadratic

MAX_TILT = 5.0
"""The bound on the tilt, in log density for each coefficient; in all, under power tails."""
DIFFERENCE_STEP = 1e-5
MAX_CANCELLED_FRACTION = 0.5
"""Of the posterior's curvature in the level. Under separation, nearly all of it is the prior's."""


def is_corrected(family: Family, rank: int) -> bool:
    """Only a default row prior is, and only if there is more than an intercept."""
    is_default = family.has_row_prior and family.stated_prior is None
    return is_default and family.default_prior_strength is not None and rank > 1


@dataclass(frozen=True)
class PriorCorrection:
    """A prior term that is bounded above, so that it leaves a posterior proper under every link."""

    origin: Array
    gradient: Array
    """At `origin`. The tilt is concave, and saturates at `max_tilt`."""
    max_tilt: float
    level_direction: Array
    """The overall level, in link widths, is `level_direction @ theta`."""
    level_convexity: float
    """The prior's curvature in the level, which is cancelled within about a link width."""

    def expand(self, theta: Array) -> Quadratic:
        directions = np.array([self.gradient, self.level_direction])
        tilt, level = directions @ (theta - self.origin).T
        saturation = np.exp(tilt / -self.max_tilt)
        convexity = self.level_convexity * np.exp(level * level / -2)
        gradient = (directions.T @ [saturation, level * convexity]).T
        curvature: Broadcastable = 0.0
        if theta.ndim == 1:
            weights = [saturation / self.max_tilt, (level * level - 1) * convexity]
            curvature = (directions.T * weights) @ directions
        return Quadratic(self.max_tilt * (1 - saturation) - convexity, gradient, curvature)


def _differentiate_jeffreys_prior(family: Family, u: list[Array], block: Block) -> list[Array]:
    """Each row's share times the derivatives of half its log information, numerically."""

    def differentiate(index: int) -> Array:
        above, below = (
            family.compute_jeffreys_information(
                [*u[:index], u[index] + step, *u[index + 1 :]], block.rows
            )
            for step in (DIFFERENCE_STEP, -DIFFERENCE_STEP)
        )
        derivatives = np.log(above / below) * (block.share / (4 * DIFFERENCE_STEP))
        return np.where(np.isfinite(derivatives), derivatives, 0)

    return list(map(differentiate, range(len(u))))


def _sum_prior_derivatives(family: Family, theta: Array, block: Block) -> tuple[Array, float]:
    """The gradients of the row prior and of Jeffreys', with the former's curvature times a unit
    shift of every predictor; and the sum of the shares."""
    u, rows = compute_predictors(family, block, theta), replace(block.rows, copies=0.0)
    gradients, curvatures = family.derivatives(u, rows, block.share)
    # Under a canonical link, the default row prior is Jeffreys'.
    jeffreys = gradients if family.canonical else _differentiate_jeffreys_prior(family, u, block)
    by_row = gradients, jeffreys, [c[0] for c in curvatures]
    sums = np.array([sum_gradients(family, block, each) for each in by_row])
    return sums, float(np.sum(block.share))


def build_correction(
    family: Family, rank: int, source: Source, pilot_rows: Block, theta: Array, curvature: Array
) -> PriorCorrection:
    """`theta` is the mode without it, where the posterior has this curvature.

    `source` holds the shares. The prior keeps 1 / rank of its effect on the level, as it has with
    an intercept alone.
    """
    sums, total_share = source.sum(partial(_sum_prior_derivatives, family, theta))
    # The factor 1 - 1 / rank, as a ratio estimate: a subsample's shares do not sum to the rank.
    prior_gradient, jeffreys_gradient, prior_curvature = sums * (rank - 1) / total_share
    tilt = (family.default_prior_strength or 1) * jeffreys_gradient - prior_gradient
    X, shift, covariance = pilot_rows.X, np.zeros(len(theta)), invert(curvature)
    column_sums = X.tdot(np.ones(X.n))
    shift[: X.width] = solve(X.gram(), column_sums)
    level_curvature = max(shift @ curvature @ shift, 1e-300)
    level_direction = curvature @ shift / level_curvature
    cancelled = min(max(prior_curvature @ shift / level_curvature, 0), MAX_CANCELLED_FRACTION)
    # The prior's derivative in the level, at the mode to which the tilt alone would lead.
    excess = (prior_gradient + tilt) @ shift - prior_curvature @ covariance @ tilt
    gradient = tilt - excess / (1 - cancelled) * level_direction
    # `shift` adds 1 to every predictor if the columns span a constant, and less otherwise.
    width = family.link.width / max(column_sums @ shift[: X.width] / X.n, 1e-12)
    return PriorCorrection(
        theta + covariance @ gradient,
        gradient,
        MAX_TILT * (rank if family.link.has_moments else 1),
        level_direction / width,
        cancelled * level_curvature * width**2 if width < 2 else 0.0,
    )
