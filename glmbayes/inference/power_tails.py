"""The power tails that a t prior leaves where the data constrain a coefficient weakly.

A recession direction is one in which the likelihood never decreases, as for a level with no
events. A covariate in tiny units keeps its prior's tails too, until the likelihood ends them.
Either is sampled on the arcsinh scale of the prior's standardized coefficient. A link with power
tails leaves them too, and there the rows' predictors are sampled on that scale.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..arrays import Array, normalize_rows
from ..model.likelihood import build_objective, compute_predictors
from ..model.priors import StudentTerm
from ..model.whitened import RowDensity, WhiteningTransform
from .optimize.newton import maximize_newton
from .problem import SamplingProblem
from .samplers.bijectors import IDENTITY, Bijector, Composition, QuantileTransform, SinhArcsinh
from .samplers.cascade import SamplingPlan
from .samplers.mixture import MAX_MIXTURE_DIMENSION

PROBE_DISTANCE, MAX_RECESSION_DROP = 40.0, 25.0
"""So many posterior sds along a recession direction, the log density has dropped by less."""
MIN_RECESSION_SD = 0.02
"""A coefficient's posterior sd over its prior's scale, below which the prior is negligible."""
MIN_HEAVY_TAIL_SD = 0.15
"""The same ratio, from which a tail that the likelihood ends can show."""
HEAVY_TAIL_DISTANCE, MIN_HEAVY_TAIL_EXCESS = 4.5, 1.0
"""So many sds from the mode, a heavy tail's log density exceeds a normal's by this much."""
POWER_LINK_SCALE = 5.0
"""In link widths: the predictor from which its transform is logarithmic."""
MIN_POWER_LINK_SD = 1.2
"""The relative sd of some row from which a link's power tails show in the posterior."""


class Recession(NamedTuple):
    directions: Array
    """Unit vectors in z, as rows. Each moves one coefficient, or else it is the only one."""
    is_cone: bool
    """Whether the posterior widens along them, as under complete separation."""


def compute_log_density_changes(problem: SamplingProblem, z: Array) -> Array:
    """From the mode, in the rows and the coefficients' priors."""
    density = replace(problem.build_density(), prior=problem.model.coefficient_priors.expand)
    values = density.evaluate(np.pad(z, [(0, 1), (0, 0)]))
    return values[:-1] - values[-1]


def _filter_receding(problem: SamplingProblem, directions: Array) -> Array:
    changes = compute_log_density_changes(problem, PROBE_DISTANCE * directions)
    return directions[changes > -MAX_RECESSION_DROP]


def _compute_newton_direction(problem: SamplingProblem) -> Array:
    """The step on the rows alone, once every direction that has a maximum is near it; or none."""
    objective = build_objective(problem.model.family, problem.mode.source)
    result = maximize_newton(objective, problem.whitening.centre, max_iterations=6)
    steps = np.linalg.solve(problem.whitening.factor, result.step)[None]
    return normalize_rows(steps) if result.decrement > 1e-9 else steps[:0]


def _compute_coefficient_directions(problem: SamplingProblem, student: StudentTerm) -> Array:
    """Those that move one weakly determined coefficient away from its prior's centre."""
    model, whitening = problem.model, problem.whitening
    unit_steps = np.linalg.pinv(model.coefficient_map)
    directions = normalize_rows(np.linalg.solve(whitening.factor, unit_steps).T)
    prior_gradient = model.coefficient_priors.expand(whitening.centre).gradient @ whitening.factor
    directions *= np.copysign(1, -directions @ prior_gradient)[:, None]
    rates = student.matrix @ whitening.factor @ directions.T
    return directions[np.abs(rates).max(0) > MIN_RECESSION_SD]


def _is_cone(problem: SamplingProblem, direction: Array) -> bool:
    """Whether, far along `direction`, the rows constrain no direction at all."""
    objective = build_objective(problem.model.family, problem.mode.source)
    theta = problem.whitening.forward(10 * PROBE_DISTANCE * direction)
    _, curvature = problem.whitening.whiten(objective(theta))
    return bool(np.abs(curvature).max() < 1e-3)


def find_recession(problem: SamplingProblem) -> Recession | None:
    if not (student := problem.model.coefficient_priors.student):
        return None
    rates = student.matrix @ problem.whitening.factor
    if np.linalg.norm(rates, axis=1).max() < MIN_RECESSION_SD:
        return None
    directions = _filter_receding(problem, _compute_coefficient_directions(problem, student))
    if len(directions) > 1:
        return Recession(directions, _is_cone(problem, directions.sum(0)))
    # Separated data let the few largest coefficients grow in proportion.
    deviations = student.standardize(problem.whitening.centre)
    is_among_largest = np.abs(deviations) >= np.sort(np.abs(deviations))[::-1, None]
    rays = normalize_rows((is_among_largest * deviations) @ np.linalg.pinv(rates).T)
    if len(rays := _filter_receding(problem, rays)) and _is_cone(problem, rays[0]):
        return Recession(rays[:1], True)
    if not len(directions):
        directions = _filter_receding(problem, _compute_newton_direction(problem))
    return Recession(directions, _is_cone(problem, directions[0])) if len(directions) else None


def _find_heavy_tails(student: StudentTerm, whitening: WhiteningTransform) -> Array:
    """A mask over the prior's coefficients. It takes the rows as quadratic, so it costs no pass."""
    rates = student.matrix @ whitening.factor
    steps = HEAVY_TAIL_DISTANCE * normalize_rows(rates) @ whitening.factor.T
    steps = np.array([-steps, steps])
    quadratic = student.expand(whitening.centre).extrapolate(steps)
    excess = (student.expand(whitening.centre + steps).value - quadratic.value).max(0)
    return (excess > MIN_HEAVY_TAIL_EXCESS) & (np.linalg.norm(rates, axis=1) > MIN_HEAVY_TAIL_SD)


def build_arcsinh_transform(
    student: StudentTerm,
    whitening: WhiteningTransform,
    indices: Array,
    directions: Array | None = None,
) -> SinhArcsinh:
    """The first of the coefficients move along `directions`; the others as their regressions do."""
    scales = np.sqrt(student.df[indices])
    rates = student.matrix[indices] @ whitening.factor / scales[:, None]
    axes = np.linalg.pinv(rates).T
    if directions is not None:
        axes[: len(directions)] = directions
    origins = student.standardize(whitening.centre)[indices] / scales
    return SinhArcsinh(rates, np.linalg.solve(axes @ rates.T, axes), origins)


def add_tail_transform(problem: SamplingProblem, bijector: Bijector) -> Bijector:
    """For the heavy tails that `bijector` does not already follow."""
    student, whitening = problem.model.coefficient_priors.student, problem.whitening
    if not student:
        return bijector
    is_heavy = _find_heavy_tails(student, whitening)
    if isinstance(bijector, QuantileTransform):
        overlaps = normalize_rows(student.matrix @ whitening.factor) @ bijector.axes.T
        is_heavy &= np.linalg.norm(overlaps, axis=1) < 0.5
    if not is_heavy.any():
        return bijector
    transform = build_arcsinh_transform(student, whitening, np.flatnonzero(is_heavy))
    return transform if bijector is IDENTITY else Composition(bijector, transform)


def plan_recession(
    problem: SamplingProblem, recession: Recession, density: RowDensity
) -> SamplingPlan:
    """Transform the receding coefficients; in a cone, or if that is not enough, all of them."""
    student, whitening = problem.model.coefficient_priors.student, problem.whitening
    assert student
    if not recession.is_cone:
        rates = student.matrix @ whitening.factor
        changes = np.abs(normalize_rows(recession.directions @ rates.T))
        others = np.flatnonzero(_find_heavy_tails(student, whitening) & (changes.max(0) < 1e-3))
        indices = np.append(changes.argmax(1), others)
        transform = build_arcsinh_transform(student, whitening, indices, recession.directions)
        plan = problem.build_plan(density, transform)
        # Only a mixture gains from transforming them all. It curves the ridges that HMC follows.
        if plan.pilot.efficiency > 0.15 or density.dimension > MAX_MIXTURE_DIMENSION:
            return plan
    transform = build_arcsinh_transform(student, whitening, np.arange(len(student.df)))
    return problem.build_plan(density, transform)._replace(needs_mixture=True)


def plan_power_link(problem: SamplingProblem, density: RowDensity) -> SamplingPlan | None:
    """Under such a link and a row prior: transform the predictors of a basis of rows.

    The basis prefers rows that the data determine well. A recession direction, which leaves those
    fixed, then changes only the predictors of the remaining few.
    """
    family, block, whitening = problem.model.family, problem.model.pilot_rows, problem.whitening
    if family.link.has_moments or not family.has_row_prior or family.n_predictors > 1:
        return None
    if not (problem.mode.max_relative_sd or 0) > MIN_POWER_LINK_SD:
        return None
    scale = POWER_LINK_SCALE * family.link.width
    origins = compute_predictors(family, block, whitening.centre)[0] / scale
    rates = block.X.dot(whitening.factor[: block.X.width].T).T / scale
    sds = np.linalg.norm(rates, axis=1).clip(1e-300)
    basis = linalg.qr(rates.T / sds**3, mode="r", pivoting=True)[1][: block.X.width]
    transform = SinhArcsinh(rates[basis], np.linalg.pinv(rates[basis]).T, origins[basis])
    return problem.build_plan(density, transform)._replace(needs_mixture=True)
