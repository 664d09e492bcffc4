"""A likelihood that stays positive as the mean grows without bound, as the inverse Gaussian's does.

Only the coefficients' prior then ends the posterior. The plateau is far below the mode, but can be
so much wider that it holds nearly all of the mass, and no sampler that starts at the mode finds it.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from ..arrays import Array
from ..model import Model
from .full_data import build_spanning_mixture, sample_from_mixture
from .optimize.restarts import PLATEAU_PREDICTOR, has_plateau
from .power_tails import build_arcsinh_transform
from .problem import SamplingProblem
from .result import Posterior, Rejection
from .samplers.bijectors import IDENTITY, Bijector, Identity, SinhArcsinh, TransformedDensity
from .samplers.mixture import COMPONENT_DF, StudentMixture
from .strategy import SamplingOptions, Strategy

MIN_PLATEAU_MASS = 1e-5
"""Relative to the mode's. It is low because a few points from the prior underestimate the mass."""
MIN_PLATEAU_DISTANCE = 6.0
"""In posterior sds beyond the typical set. Any sampler finds the mass that is nearer."""
PROBE_CELLS, PROBE_COUNT_RANGE = 4_000_000, (100, 6000)
"""Points times rows for the estimate of that mass, and the limits on the number of points."""
BRIDGE_COUNT = 4
"""Components whose scales lie between those of the mode and of the prior."""


class PlateauStrategy(Strategy):
    """Sampling on the prior's scale. It declines if the plateau's mass is negligible."""

    def supports(self, model: Model) -> bool:
        return has_plateau(model)

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        local = SamplingProblem.from_mode(model, self.mode, options)
        problem, bijector = _rescale_to_prior(local)
        mode_factor = np.linalg.solve(problem.whitening.factor, local.whitening.factor)
        mixture = _build_bridging_mixture(problem, mode_factor)
        if modes := self.mode.local_modes:
            spanning = build_spanning_mixture(modes, problem.whitening)
            return sample_from_mixture(problem, bijector, _add_modes(mixture, spanning, bijector))
        mass = _estimate_plateau_mass(problem, bijector, mixture, mode_factor)
        if mass > MIN_PLATEAU_MASS:
            return sample_from_mixture(problem, bijector, mixture)
        reason = f"the likelihood's plateau has only {mass:.1g} of the mode's mass"
        return Rejection("sampling on the prior's scale", reason)


def _rescale_to_prior(problem: SamplingProblem) -> tuple[SamplingProblem, SinhArcsinh | Identity]:
    """Coordinates z in which the prior has unit scale, and a bijector that shortens its tails."""
    model, indices = problem.model, problem.model.layout.coefficients
    priors = model.coefficient_priors
    matrix = np.concatenate([term.matrix for term in priors.terms])[:, indices]
    problem = problem.with_factor(linalg.block_diag(np.linalg.inv(matrix), 1.0))
    if not (student := priors.student):
        return problem, IDENTITY
    return problem, build_arcsinh_transform(student, problem.whitening, np.arange(len(student.df)))


def _build_bridging_mixture(problem: SamplingProblem, mode_factor: Array) -> StudentMixture:
    """Normal approximations under ever lower powers of the likelihood, and then the prior."""
    model, centre = problem.model, problem.whitening.centre
    rows, identity = model.pilot_rows.rows, np.eye(model.dimension)
    plateau_u = [np.full(model.pilot_rows.n, PLATEAU_PREDICTOR)]
    dispersion_shift = model.family.initial_extras(plateau_u, rows)[0] - centre[-1]
    dispersion_sd = np.linalg.norm(mode_factor[-1])
    deviations = [term.standardize(centre) for term in model.coefficient_priors.terms]
    prior_mean = np.append(-np.concatenate(deviations), dispersion_shift)
    axes, sds, _ = np.linalg.svd(mode_factor[:-1])

    def generate_components() -> Iterator[tuple[Array, Array]]:
        yield 0 * centre, mode_factor
        for power in np.geomspace(1, sds.min() ** 2, BRIDGE_COUNT + 2)[1:-1]:
            widths = (power / sds**2 + 1 - power) ** -0.5
            sd = np.hypot(dispersion_sd, dispersion_shift / 2)
            yield identity[-1] * dispersion_shift / 2, linalg.block_diag(axes * widths, sd)
        for scale in (1, 2):
            yield prior_mean, linalg.block_diag(identity[1:, 1:], scale * dispersion_sd)

    means, factors = map(np.array, zip(*generate_components(), strict=True))
    fractions = np.r_[0.1, np.full(BRIDGE_COUNT, 0.4 / BRIDGE_COUNT), 0.4, 0.1]
    dfs = np.append(np.full(BRIDGE_COUNT + 2, COMPONENT_DF), 1.0)
    return StudentMixture(fractions, means, factors, dfs)


def _add_modes(
    bridging: StudentMixture, spanning: StudentMixture, bijector: SinhArcsinh | Identity
) -> StudentMixture:
    """`spanning` is in z. Its defensive component gives way to that of `bridging`."""
    means, factors = spanning.means[:-1], spanning.factors[:-1]
    if isinstance(bijector, SinhArcsinh):
        means, jacobians = bijector.invert(means)
        factors = jacobians @ factors
    fractions = np.append(spanning.fractions[:-1], bridging.fractions)
    return StudentMixture(
        fractions / fractions.sum(),
        np.vstack([means, bridging.means]),
        np.concatenate([factors, bridging.factors]),
        np.append(spanning.dfs[:-1], bridging.dfs),
    )


def _estimate_plateau_mass(
    problem: SamplingProblem, bijector: Bijector, mixture: StudentMixture, mode_factor: Array
) -> float:
    """The mass far from the mode by importance sampling, over the mode's by Laplace's method."""
    density = TransformedDensity(problem.meter(problem.build_density()), bijector)
    count = int(np.clip(PROBE_CELLS // problem.model.source.n, *PROBE_COUNT_RANGE))
    points, log_proposal = mixture.draw(problem.rng, count)
    values = density.evaluate(np.pad(points, [(1, 0), (0, 0)]))
    distances = np.linalg.norm(np.linalg.solve(mode_factor, points.T), axis=0)
    is_far = distances > np.sqrt(density.dimension) + MIN_PLATEAU_DISTANCE
    log_weights = np.where(is_far, values[1:] - log_proposal, -np.inf)
    # The mixture's log density omits the factor pi^(-d/2).
    log_mode_mass = values[0] + np.linalg.slogdet(np.sqrt(2) * mode_factor)[1]
    return float(np.exp(special.logsumexp(log_weights) - np.log(count) - log_mode_mass))
