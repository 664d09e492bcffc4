"""Pilot runs that adapt a normal proposal to a density. Efficiency is Kish's ESS per point."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...blocks.solve import compute_inverse_factor, invert
from ...model import LogDensity
from .proposals import NormalProposal, Proposal

MAX_PILOT_ROUNDS = 6
MIN_SUPPORTED_FRACTION = 0.93
"""With fewer of its points in the support, a density counts as truncated."""


@dataclass(frozen=True)
class Pilot[P: Proposal]:
    proposal: P
    efficiency: float
    points: Array
    weights: Array


def normalize_weights(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def compute_efficiency(weights: Array) -> float:
    return float(1 / (weights @ weights) / len(weights))


def temper_weights(log_weights: Array, min_efficiency: float) -> Array:
    while compute_efficiency(weights := normalize_weights(log_weights)) < min_efficiency:
        log_weights = log_weights * 0.6
    return weights


def fit_normal(points: Array, gradients: Array | None, weights: Array) -> NormalProposal:
    """Match the density's mean and covariance, from weighted points and their gradients.

    By Stein's identity, regressing the gradient on the points gives minus the inverse covariance.
    Unlike sample moments, that has no Monte Carlo error for a normal density. It fails for a
    truncated one, so there pass no gradients.
    """
    weights = weights.astype(points.dtype)
    mean, scale = weights @ points, np.sqrt(weights)[:, None]
    centred = (points - mean) * scale
    covariance = (centred.T @ centred).astype(float)
    whitening = compute_inverse_factor(covariance)
    if gradients is None:
        return NormalProposal(mean, covariance @ whitening)
    mean_gradient = weights @ gradients
    precision = ((mean_gradient - gradients) * scale).T @ centred @ (whitening @ whitening.T)
    factor = compute_inverse_factor((precision + precision.T) / 2, floor=0.02)
    return NormalProposal(mean + factor @ (factor.T @ mean_gradient), factor)


def build_pilot_from_gradients(points: Array, gradients: Array) -> Pilot[NormalProposal]:
    """For a density near the standard normal, from its gradients at standard normal points.

    The efficiency is predicted from the residual gradients, taken as those of a cubic.
    """
    (count, dimension), mean = points.shape, gradients.mean(0)
    weights = np.full(count, 1 / count)
    proposal, residuals = NormalProposal(mean, np.eye(dimension)), gradients + points - mean
    if count > 2.5 * dimension:
        proposal = fit_normal(points, gradients, weights)
        precision = invert(proposal.factor @ proposal.factor.T)
        residuals = gradients + (points - proposal.mean) @ precision
    efficiency = 0.98 * float(np.exp(-np.vdot(residuals, residuals) / count / 3))
    return Pilot(proposal, efficiency, points, weights)


def _predict_efficiency(
    proposal: NormalProposal, points: Array, values: Array, weights: Array
) -> float:
    """Of a new proposal, from the variance of its log weights at the old points."""
    scores = (points - proposal.mean) @ np.linalg.inv(proposal.factor).T
    log_weights = values + np.vecdot(scores, scores) / 2
    return 0.98 * float(np.exp(-weights @ (log_weights - weights @ log_weights) ** 2))


def run_pilot(
    density: LogDensity, rng: np.random.Generator, start: Array, has_light_tails: bool = False
) -> Pilot[NormalProposal]:
    """Adapt a proposal in a few small rounds, from a standard normal at `start`."""
    dimension, previous, is_truncated = density.dimension, 0.0, False
    proposal, count = NormalProposal(start, np.eye(dimension)), max(384, 6 * dimension)
    for _ in range(MAX_PILOT_ROUNDS):
        points, log_proposal = proposal.draw(rng, count)
        values, gradients = density.evaluate_with_gradient(points)
        is_valid = np.isfinite(values + gradients.sum(1))
        is_truncated = is_truncated or bool(is_valid.mean() < MIN_SUPPORTED_FRACTION)
        count = max(count, 100 * dimension * is_truncated)  # sample moments need more points
        if is_valid.sum() < 2 * dimension + 2:
            proposal = NormalProposal(proposal.mean, proposal.factor / 3)
            points, weights, efficiency = np.zeros((1, dimension)), np.ones(1), 0.0
            continue
        log_weights = (values - log_proposal)[is_valid]
        if not is_valid.all():
            points, gradients = points[is_valid], gradients[is_valid]
        weights = normalize_weights(log_weights)
        efficiency = compute_efficiency(weights) * is_valid.mean()
        tempered = temper_weights(log_weights, 0.45)
        proposal = fit_normal(points, None if is_truncated else gradients, tempered)
        if has_light_tails and efficiency > 0.55 and is_valid.all():
            efficiency = max(efficiency, _predict_efficiency(proposal, points, values, weights))
        if efficiency > 0.4 or efficiency < min(1.2 * previous, 0.1):
            break
        previous = efficiency
    return Pilot(proposal, efficiency, points, weights)
