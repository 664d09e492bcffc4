"""Starting points from which to look for other modes, where there is a reason to expect some.

A t prior in conflict with the data leaves one mode near their estimate, and another near its own
centre. So can other priors, where a dispersion grows to absorb the conflict. Under the cauchit
link, a discordant outlier leaves a mode at which it is ignored, and a narrow one at zero slope.
A likelihood with a plateau has modes that fit the smallest outcomes, and leave the others on it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ...arrays import Array, normalize_rows
from ...blocks.block import join_blocks
from ...blocks.solve import compute_inverse_factor, invert, solve
from ...blocks.source import BlockSource
from ...model import Model
from ...model.likelihood import build_objective, compute_predictors
from .initialization import find_initial_point
from .mode import Mode
from .newton import maximize_newton, stop_below
from .outliers import OutlierFences

MIN_CONFLICT = 2.0
"""How far a coefficient must lie from its prior's centre, in units of that prior's scale."""
MIN_MODE_MASS = 0.002
"""The fraction of the posterior from which a mode counts."""
MAX_RESTARTS = 4
"""Of each kind."""
PLATEAU_PREDICTOR = 50.0
"""A linear predictor at which the log likelihood has reached its limit."""
PLATEAU_DRAW_COUNT, PLATEAU_START_COUNT = 300, 8
"""Of so many random coefficient vectors, the best few start a search for a mode on the plateau."""
PLATEAU_SPREAD = 15.0
"""The root mean square of their predictors, which leaves most rows on it."""


class Restart(NamedTuple):
    theta: Array
    directions: Array
    """As columns: those along which to maximize before all parameters are released."""


def propose_restarts(model: Model, mode: Mode) -> list[Restart]:
    proposers = (
        _start_at_prior,
        _start_at_likelihood,
        _start_at_row_prior,
        _start_without_outliers,
        _start_resistant,
        _start_on_plateau,
    )
    return [restart for propose in proposers for restart in propose(model, mode)]


def _select_promising(log_mass_ratios: Array) -> list[int]:
    order = np.argsort(-log_mass_ratios)[:MAX_RESTARTS]
    return [index for index in order if log_mass_ratios[index] > np.log(MIN_MODE_MASS)]


def _start_at_prior(model: Model, mode: Mode) -> list[Restart]:
    """Points with some coefficients at their priors' centres.

    They are those where a quadratic estimate says that the prior may gain what the rows lose.
    """
    priors, theta = model.coefficient_priors, mode.theta
    has_dispersion = model.family.dispersion_name
    if not (terms := [term for term in priors.terms if term is priors.student or has_dispersion]):
        return []
    matrix = np.concatenate([term.matrix for term in terms])
    deviations = np.concatenate([term.standardize(theta) for term in terms])
    if not len(conflicts := np.flatnonzero(np.abs(deviations) > MIN_CONFLICT)):
        return []
    factor = compute_inverse_factor(mode.row_sum.curvature, floor=1e-6)
    subsets = [*conflicts[:, None], conflicts] if len(conflicts) > 1 else [conflicts]
    z = [linalg.lstsq(matrix[subset] @ factor, -deviations[subset])[0] for subset in subsets]
    steps, unit_steps = np.array(z) @ factor.T, np.linalg.pinv(matrix)
    losses = mode.row_sum.value - mode.row_sum.extrapolate(steps).value
    if has_dispersion:
        losses = model.source.n / 2 * np.log1p(2 * losses.clip(0) / model.source.n)
    centred = np.array([theta - unit_steps[:, subset] @ deviations[subset] for subset in subsets])
    gains = priors.expand(centred).value - priors.expand(theta).value - losses / 2
    return [
        Restart(theta + steps[j], linalg.null_space(matrix[subsets[j]]))
        for j in _select_promising(gains)
    ]


def _start_at_likelihood(model: Model, mode: Mode) -> list[Restart]:
    """Points with one coefficient that a t prior shrinks at the estimate that it has without it."""
    priors = model.coefficient_priors
    if not (student := priors.student):
        return []
    theta, unit_steps = mode.theta, np.linalg.pinv(student.matrix).T
    prior = priors.expand(theta)
    covariances = student.matrix @ invert(mode.compute_precision(model))
    variances = np.vecdot(covariances, student.matrix)
    precisions = 1 / variances - np.vecdot(unit_steps @ prior.curvature, unit_steps)
    lengths = np.nan_to_num(-(unit_steps @ prior.gradient) / precisions)
    gains = priors.expand(theta + lengths[:, None] * unit_steps).value - prior.value
    gains += (precisions * lengths**2 - np.log(precisions * variances)) / 2
    is_near_centre = np.abs(student.standardize(theta)) <= MIN_CONFLICT
    is_shrunk = is_near_centre & (np.abs(lengths) > MIN_CONFLICT)
    steps = covariances * (lengths / variances)[:, None]
    return [
        Restart(theta + steps[j], linalg.null_space(student.matrix[[j]]))
        for j in _select_promising(np.where(is_shrunk, gains, -np.inf))
    ]


def _start_at_row_prior(model: Model, mode: Mode) -> list[Restart]:
    """The mode of a proper prior on the rate, with only the dispersion free at first."""
    family, block, layout = model.family, model.pilot_rows, model.layout
    if not (family.dispersion_may_vanish and family.stated_prior and family.stated_prior.proper):
        return []
    prior_rows = replace(block, rows=block.rows.repeated(0.0), share=model.rank / block.n)
    prior, axes = build_objective(family, BlockSource(prior_rows)), np.eye(model.dimension)
    free = axes[:, layout.coefficients]
    result = maximize_newton(prior, mode.theta, directions=free, max_iterations=20)
    if result.quadratic.value - prior(mode.theta).value > max(5, model.source.n / 100):
        return [Restart(result.theta, axes[:, layout.extras])]
    return []


def _start_without_outliers(model: Model, mode: Mode) -> list[Restart]:
    """Under a link with power tails: the fit without the outliers, and with their slopes zero."""
    if model.family.link.has_moments or (mode.max_relative_sd or np.inf) < 0.4:
        return []
    block, axes = model.pilot_rows, np.eye(model.dimension)
    fences = OutlierFences.from_rows(block)
    if not (outliers := model.source.sum(fences.gather_extremes)):
        return []
    typical = block.take(fences.compute_row_distances(block) == 1)
    trimmed = replace(model, source=BlockSource(typical), pilot_rows=typical)
    restarts = [Restart(find_initial_point(trimmed).theta, axes[:, :0])]
    has_outlier = fences.compute_value_distances(join_blocks(outliers)).max(1) > 1
    for j in block.X.dense_positions[has_outlier]:
        restarts.append(Restart(mode.theta * (1 - axes[j]), np.delete(axes, j, 1)))
    return restarts[: 1 + MAX_RESTARTS]


def _start_resistant(model: Model, mode: Mode) -> list[Restart]:
    """For t errors: the fit that discounts rows of high leverage (Mallows 1975), if it differs."""
    if not model.family.resists_outliers:
        return []
    block = model.pilot_rows
    leverages = block.X.compute_quadratic_forms(invert(block.X.gram()))
    discounted = block.reweight(np.fmin(np.median(leverages) / leverages, 1) ** 3)
    plain, resistant = (
        build_objective(model.family, BlockSource(rows), model.expand_mode_prior)
        for rows in (block, discounted)
    )
    starts = mode.theta, maximize_newton(resistant, mode.theta, stop_below(1e-2)).theta
    first, second = (maximize_newton(plain, start, stop_below(1e-4)) for start in starts)
    is_new = second.converged and abs(first.quadratic.value - second.quadratic.value) > 0.01
    return [Restart(second.theta, np.empty((model.dimension, 0)))] if is_new else []


def has_plateau(model: Model) -> bool:
    """A row prior removes it, and so does any link under which the mean cannot grow."""
    family = model.family
    if not (family.flat and family.dispersion_name and model.dimension == len(model.columns) + 1):
        return False
    if model.pilot_rows.rows.censoring:  # only its censored rows have a limit
        return False
    u = [PLATEAU_PREDICTOR * np.array([[1.0], [2.0]]), np.zeros((2, 1))]
    near, far = family.log_likelihood(u, model.pilot_rows.rows.take(slice(1)))[:, 0]
    return bool(abs(near - far) < 1e-6)


def _start_on_plateau(model: Model, mode: Mode) -> list[Restart]:
    """The pilot rows' other modes, from random starts with no mean below its outcome."""
    if not has_plateau(model):
        return []
    family, block, X = model.family, model.pilot_rows, model.pilot_rows.X
    rng = np.random.default_rng(0)  # the mode must not depend on the fit's seed
    directions = normalize_rows(rng.standard_normal((PLATEAU_DRAW_COUNT, X.width)))
    draws = PLATEAU_SPREAD * directions @ compute_inverse_factor(X.gram() / block.n).T
    margins = compute_predictors(family, block, draws)[0] - family.row_mode(block.rows)
    draws -= np.outer(margins.min(1), solve(X.gram(), X.tdot(np.ones(block.n))))
    u = compute_predictors(family, block, draws)
    deviances = np.sum(block.rows.copies * family.deviance(u, block.rows), 1)
    rows = BlockSource(block.reweight(np.full(block.n, model.source.n / block.n)))
    objective = build_objective(family, rows, model.expand_mode_prior)
    results = [maximize_newton(objective, mode.theta, stop_below(1e-4))]
    for index in np.argsort(deviances)[:PLATEAU_START_COUNT]:
        start = np.append(draws[index], family.initial_extras([u[0][index]], block.rows))
        result = maximize_newton(objective, start, stop_below(1e-4), max_iterations=60)
        gains = result.quadratic.value - np.array([each.quadratic.value for each in results])
        # A mode's width can make up for no more than this much of its height.
        if result.converged and np.abs(gains).min() > 0.01 and gains[0] > -10 * model.dimension:
            results.append(result)
    others = sorted(results[1:], key=lambda result: -result.quadratic.value)[:MAX_RESTARTS]
    return [Restart(result.theta, np.empty((model.dimension, 0))) for result in others]
