"""Marginal likelihoods by importance sampling, and conflict between prior and data."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array
from ..blocks import Block
from ..blocks.solve import compute_inverse_factor
from ..errors import PriorError
from ..families import Family
from ..inference import Estimation
from ..inference.optimize import submodels
from ..inference.optimize.newton import maximize_newton, stop_below
from ..inference.prior_only import (
    build_prior_estimation,
    draw_ordered_prior,
    remove_likelihood,
    require_proper_prior,
    tabulate_dispersion_prior,
)
from ..inference.samplers.proposals import NormalProposal
from ..model.likelihood import build_objective
from ..model.whitened import WhiteningTransform

TARGET_ERROR = 0.005
MAX_POINTS, MAX_VALUES = 40_000, 30_000_000


class Estimate(NamedTuple):
    value: float
    error: float


def _estimate_log_integral(estimation: Estimation) -> Estimate:
    """Of the unnormalized posterior density, over `theta`."""
    model, posterior = estimation.model, estimation.posterior
    if posterior.normal:
        whitening = WhiteningTransform(posterior.normal.location, posterior.normal.factor)
    else:
        covariance = np.atleast_2d(np.cov(posterior.points.T))
        factor = covariance @ compute_inverse_factor(covariance)
        whitening = WhiteningTransform(posterior.points.mean(0), factor)
    size, defensive_fraction = model.dimension, 0.01 if posterior.normal else 0.1
    proposal = NormalProposal(np.zeros(size), np.eye(size), defensive_fraction)
    target, rng = estimation.build_density(whitening), estimation.create_rng("evidence")
    max_points = int(np.clip(MAX_VALUES // model.source.n, 100, MAX_POINTS))
    log_weights, error = np.empty(0), np.inf
    while len(log_weights) < max_points and error > TARGET_ERROR:
        z, log_proposal = proposal.draw(rng, min(max_points, 2000))
        log_weights = np.append(log_weights, target.evaluate(z) - log_proposal)
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / np.sqrt(len(log_weights))
    constant = np.linalg.slogdet(whitening.factor)[1] + size * np.log(2 * np.pi) / 2
    return Estimate(log_weights.max() + np.log(weights.mean()) + constant, error)


def sum_log_constants(family: Family, block: Block) -> float:
    constants = block.rows.copies * family.log_constant(block.rows)
    return float(np.broadcast_to(constants, block.n).sum())


def _shares_depend_on_outcome(estimation: Estimation) -> bool:
    """Whether the row prior changes with the point at which the leverages are evaluated."""
    model = estimation.model
    if not model.family.has_row_prior or model.family.linear_normal:
        return False
    theta = estimation.mode.theta
    factor, rng = compute_inverse_factor(estimation.precision, 1e-6), np.random.default_rng(0)
    perturbed, probe = theta + 0.3 * rng.standard_normal((2, model.dimension)) @ factor.T

    def compute_prior_gradient(anchor: Array) -> Array:
        shares = model.compute_leverage(anchor)
        source = model.source.transform(shares).transform(remove_likelihood)
        return build_objective(model.family, source)(probe).gradient @ factor

    at_mode, at_perturbed = compute_prior_gradient(theta), compute_prior_gradient(perturbed)
    return not np.allclose(at_mode, at_perturbed, rtol=0, atol=1e-9 * np.abs(at_mode).max())


def estimate_log_marginal_likelihood(
    estimation: Estimation, operation: str, include_dispersion: bool = True
) -> Estimate:
    """Without `include_dispersion`, that prior may be improper: the result lacks a constant."""
    model, family = estimation.model, estimation.model.family
    is_covered = len(model.coefficient_priors.covered) == len(model.names)
    if include_dispersion or family.has_row_prior or not is_covered:
        require_proper_prior(model, operation, include_dispersion)
    if _shares_depend_on_outcome(estimation):
        raise PriorError(
            f"{operation} needs a prior that does not depend on the outcome, and the rows' "
            "shares of this model's row prior do. State coef_prior=Normal(0, sd) on every "
            "coefficient, and leave the family's prior= out."
        )
    joint = _estimate_log_integral(estimation)
    if family.has_row_prior:
        prior = _estimate_log_integral(build_prior_estimation(estimation, thin=False))
    else:
        size = len(model.names)
        log_det_jacobian = np.linalg.slogdet(model.coefficient_map[:, :size])[1]
        value = -model.coefficient_priors.log_constant - log_det_jacobian
        if family.dispersion_name and family.has_proper_dispersion:
            value += np.log(tabulate_dispersion_prior(family)[1].sum())
        ordered = 0.0, 0.0
        if family.n_ordered > 1:
            ordered = draw_ordered_prior(model, estimation.create_rng("order"), 20_000)[1:]
        prior = Estimate(value + ordered[0], ordered[1])
    constant = model.source.sum(partial(sum_log_constants, family))
    error = float(np.hypot(joint.error, prior.error))
    return Estimate(float(joint.value - prior.value + constant), error)


def compute_conflict_probability(estimation: Estimation) -> float:
    """The prior probability that the modes of the prior and the likelihood lie as far apart.

    Each is below its maximum at the posterior mode, and twice the total drop is near chi-square.
    """
    model, family, mode = estimation.model, estimation.model.family, estimation.mode
    span = submodels.compute_column_span(model, np.eye(len(model.columns)))
    likelihood = submodels.maximize_likelihood(model, span, mode).quadratic.value
    rows = estimation.source_with_shares.transform(remove_likelihood)
    prior = build_objective(family, rows, model.expand_mode_prior)
    directions = submodels.build_free_directions(model, span)
    prior_maximum = maximize_newton(prior, mode.theta, stop_below(1e-4), directions)
    if not prior_maximum.converged:
        return np.nan
    joint = build_objective(family, estimation.source_with_shares, model.expand_mode_prior)
    drop = likelihood + prior_maximum.quadratic.value - joint(mode.theta).value
    df = len(model.names) if family.has_row_prior else len(model.coefficient_priors.covered)
    return float(special.chdtrc(df, max(2 * drop, 0)))
