"""Refine a Taylor surrogate until its estimated error is within tolerance, and sample it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...arrays import Array, normalize_rows, to_float32
from ...blocks.source import BlockSource
from ...model.quadratic import Objective
from ...model.whitened import RowDensity
from ..power_tails import add_tail_transform
from ..problem import SamplingProblem
from ..result import Draws, MultivariateT, Posterior, Rejection, Sampling
from ..samplers.bijectors import Bijector, Tilted
from ..samplers.cascade import SamplingPlan
from ..samplers.pilot import Pilot, build_pilot_from_gradients
from ..samplers.proposals import NormalProposal, draw_standard_normal
from ..strategy import APPROXIMATION_TOLERANCE
from .cells import SkewedCells
from .control_variate import separate_control_variate
from .profiles import build_quantile_transform, find_outlier_directions, tabulate_profiles
from .splits import RowSplit
from .surrogate import TaylorSurrogate, add_cubic_terms, match_mean_curvature
from .validation import (
    TAIL_DISTANCE,
    ValidationSet,
    compute_error_bound,
    draw_antithetic_points,
    estimate_error,
    estimate_tail_error,
    find_leading_axes,
    fit_linear_residual,
)

NAME = "Taylor surrogate"
ACCEPTED_BOUND = 0.022
"""A quadratic's error bound, in posterior sds, that needs no estimate. A cubic must do better."""
SMALL_BOUND, MODERATE_BOUND, LARGE_BOUND = 0.05, 0.08, 0.13
"""A quadratic's error bounds. Below the first, the tails need no check, and the cubic terms along
the mean residual are tried alone; with profiles, below the second. Above the third, all at once."""
MIN_ESTIMATION_PAIRS = 32
"""Of validation points: enough to estimate an error, and not only to bound it."""
MAX_EXACT_ROWS_WITHOUT_PILOT = 100
"""More exact rows need a pilot run, since validation points would not show their shape."""
SMALL_DIMENSION, MAX_FULL_CUBIC_DIMENSION = 8, 24
"""Up to the first, a surrogate holds every cubic term. Up to the second, it may."""
LARGE_DIMENSION = 64
"""Beyond it, only the cubic terms along the mean residual are worth their cost, and a pass gives
the mean curvature more cheaply than validation points do."""
HMC_BUDGET_FRACTION = 0.1
"""Slow mixing on an approximation suggests a false mode, which more exact rows remove."""


class SurrogateSampler:
    """One attempt, on one split of the rows. Each refinement updates its state."""

    def __init__(self, problem: SamplingProblem, split: RowSplit, cells: SkewedCells) -> None:
        model, whitening, dimension = problem.model, problem.whitening, problem.model.dimension
        self.problem, self.split, self.dimension = problem, split, dimension
        exact, row_sum = None, split.row_sum
        prior: Objective = model.expand_prior
        exact_prior = None
        if split.exact:
            prior, exact_prior = separate_control_variate(model)
        gradient, curvature = whitening.whiten(row_sum.plus(prior(whitening.centre)))
        self.approximated = RowDensity(model.family, split.approximated, whitening, prior)
        profiles = total = tabulate_profiles(problem, self.approximated, cells, curvature)
        self.has_light_tails = True
        """Whether no exact row adds a boundary or a long tail that validation points could miss."""
        if split.exact:
            exact = RowDensity(model.family, BlockSource(split.exact), whitening, exact_prior)
            outliers = find_outlier_directions(problem, exact.source, cells)
            is_small = split.exact.n <= MAX_EXACT_ROWS_WITHOUT_PILOT
            self.has_light_tails = problem.has_light_tails and is_small and not len(outliers)
            exact_curvature = np.eye(dimension) - curvature
            total = tabulate_profiles(problem, exact, cells, exact_curvature, outliers)
            total = total.plus(profiles) if total and profiles else total
        self.bijector = add_tail_transform(problem, build_quantile_transform(total))
        self.is_truncated = bool(profiles and total and profiles.is_truncated(total))
        self.surrogate = TaylorSurrogate(gradient, curvature, profiles, None, exact)
        self.corrected: Bijector = self.bijector
        """The bijector, with the correction that the latest residuals add to the surrogate."""
        self.mean_residual = np.zeros(dimension)
        self.pilot: Pilot[NormalProposal] | None = None
        self.monitored = self.parameter_directions = problem.compute_parameter_directions()
        slope_pairs = 3 * dimension // 2 if dimension <= LARGE_DIMENSION else 0
        self.estimation_pairs = max(MIN_ESTIMATION_PAIRS, slope_pairs)

    def sample(self, refine: bool = True) -> Posterior | Rejection:
        if self.is_truncated:
            return Rejection(NAME, "the posterior extends beyond the profiles")
        affordable = (150_000 if self.surrogate.profiles else 30_000) // self.split.approximated.n
        pair_count = self.estimation_pairs
        if affordable < pair_count:
            pair_count = min(max(affordable, 8), 24)
        transformed = self.bijector.forward(w := self._draw_points(pair_count, None))
        self.approximated, gradients = self.approximated.select_gradient_dtype(
            transformed.z, self.surrogate.gradient
        )
        points = ValidationSet(w, transformed, transformed.vector_jacobian_product(gradients))
        bound, exact = self._compute_bound(points), self.surrogate.exact
        if bound < ACCEPTED_BOUND and not exact:
            return self._draw(points, bound)
        if not (refine and bound < 1):
            return self._reject(bound)
        if exact:
            exact = exact.select_value_dtype(self.problem.rng)
            self.surrogate = replace(self.surrogate, exact=exact)
        return self._sample_with_cubic_terms(points, bound)

    def _sample_with_cubic_terms(
        self, points: ValidationSet, bound: float
    ) -> Posterior | Rejection:
        has_exact = self.surrogate.exact is not None
        for axes, is_last in self._generate_cubic_axes(points, first_bound := bound):
            # Exact rows skew the posterior, and an estimate then understates missing cubic terms.
            tolerance = self.problem.tolerance * (0.6 if has_exact and not is_last else 1)
            self.monitored = np.vstack([self.monitored, axes])
            self.surrogate = add_cubic_terms(self.surrogate, self.approximated, axes)
            self.corrected = self.bijector
            if len(axes) > 1 and points.pair_count < self.estimation_pairs:  # it may save points
                if (bound := self._compute_bound(points)) < ACCEPTED_BOUND / 2.5 and not has_exact:
                    return self._draw(points, bound)
                if not bound < 8 * APPROXIMATION_TOLERANCE:
                    return self._reject(bound)
            points, error = self._estimate_error(points, bound)
            is_marginal = first_bound > SMALL_BOUND and error > tolerance / 2.5
            if error <= tolerance and (has_exact or is_marginal):
                error = max(error, self._estimate_tail_error())
            if error <= tolerance:
                return self._draw(points, error)
            if not error < 3 * APPROXIMATION_TOLERANCE:
                break
        return self._reject(error)

    def _generate_cubic_axes(
        self, points: ValidationSet, bound: float
    ) -> Iterator[tuple[Array, bool]]:
        """The fewest axes that may be accurate enough, and then the most that are affordable."""
        dimension, quadratic = self.dimension, self.surrogate
        mean_axis = normalize_rows(self.mean_residual[None])
        self.monitored = np.vstack([self.monitored, mean_axis])
        if dimension > LARGE_DIMENSION:
            yield mean_axis, True
        elif dimension > (MAX_FULL_CUBIC_DIMENSION if bound > LARGE_BOUND else SMALL_DIMENSION):
            if is_small := bound < (MODERATE_BOUND if quadratic.profiles else SMALL_BOUND):
                yield mean_axis, False
            if not is_small or dimension > MAX_FULL_CUBIC_DIMENSION:
                axes = find_leading_axes(points.compute_residuals(quadratic))
                yield axes, dimension > MAX_FULL_CUBIC_DIMENSION
        if dimension <= MAX_FULL_CUBIC_DIMENSION:
            yield np.eye(dimension), True

    def _reject(self, error: float) -> Rejection:
        count = self.split.exact.n if self.split.exact else 0
        return Rejection(NAME, f"with {count:,} exact rows, the error is about {error:.2g} sd")

    def _draw_points(self, pair_count: int, pilot: Pilot[NormalProposal] | None) -> Array:
        scores = draw_antithetic_points(self.problem.rng, pair_count, self.dimension)
        return pilot.proposal.transform(scores) if pilot else scores

    def _draw_validation_set(self, pair_count: int, pilot: Pilot[NormalProposal]) -> ValidationSet:
        w = self._draw_points(pair_count, pilot)
        return ValidationSet.from_points(w, self.approximated, self.bijector)

    def _cover_posterior(self, points: ValidationSet) -> ValidationSet:
        """Enough points for an estimate, which span the posterior; `points`, if they do."""
        pilot, cubic = self._get_pilot(points), self.surrogate.cubic
        mean, max_variance = pilot.proposal.mean, np.sum(pilot.proposal.factor**2, 1).max()
        # A shift along a cubic axis changes the residuals only through terms beyond the cubic.
        off_axis = mean - (cubic.axes @ mean) @ cubic.axes if cubic else mean
        is_standard = mean @ mean < 1.5 and off_axis @ off_axis < 0.1 and max_variance < 1.35
        if is_standard and points.pair_count >= self.estimation_pairs:
            return points
        return self._draw_validation_set(self.estimation_pairs, pilot)

    def _correct(self, residuals: Array, slope: Array | None = None) -> None:
        self.mean_residual = to_float32(residuals.mean(0))
        self.corrected = Tilted(self.bijector, self.mean_residual, slope)

    def _compute_bound(self, points: ValidationSet) -> float:
        self._correct(residuals := points.compute_residuals(self.surrogate))
        mean_axis = normalize_rows(self.mean_residual[None])
        return compute_error_bound(residuals, np.vstack([self.monitored, mean_axis]))

    def _estimate_error(self, points: ValidationSet, bound: float) -> tuple[ValidationSet, float]:
        """Correct the surrogate where the posterior lies, and then estimate its error."""
        pilot = self._get_pilot(points)
        if self.dimension > LARGE_DIMENSION:
            z = self.bijector.forward(self._draw_points(16, pilot)).z
            self.surrogate = match_mean_curvature(self.surrogate, self.approximated, z)
        points = self._cover_posterior(points)
        residuals, noise = self._fit_correction(points)
        if bound > APPROXIMATION_TOLERANCE:
            bound = compute_error_bound(residuals, self.monitored)
            if not bound < 3 * APPROXIMATION_TOLERANCE:
                return points, bound
            # The larger the residuals, the more points their mean and their slope need.
            required = min(max((bound / 0.005) ** 2, points.pair_count * (noise / 0.008) ** 2), 320)
            if (missing := int(required) - points.pair_count) > 8:
                points = points.merge(self._draw_validation_set(missing, pilot), self.bijector)
                residuals, noise = self._fit_correction(points)
        return points, estimate_error(residuals, points.w, self.monitored) + noise

    def _fit_correction(self, points: ValidationSet) -> tuple[Array, float]:
        """Absorb the residuals' mean and slope; return what remains, and the slope's own error."""
        residuals, cubic = points.compute_residuals(self.surrogate), self.surrogate.cubic
        assert cubic
        is_large = self.dimension > LARGE_DIMENSION
        axes = cubic.axes if is_large else np.eye(self.dimension, dtype=np.float32)
        projected = (each @ axes.T for each in (residuals, points.w, self.monitored))
        slope, noise = fit_linear_residual(*projected)
        slope = axes.T @ slope @ axes
        residuals -= points.w @ slope
        self._correct(residuals, slope)
        return residuals, noise

    def _estimate_tail_error(self) -> float:
        """Residuals can grow beyond the validation points, so probe each parameter's tails."""
        assert self.pilot
        proposal, axes = self.pilot.proposal, self.parameter_directions
        if self.surrogate.cubic and self.dimension > MAX_FULL_CUBIC_DIMENSION:
            axes = self.surrogate.cubic.axes
        directions = normalize_rows(axes @ proposal.factor)
        directions = np.vstack([directions, -directions])
        w = proposal.transform(TAIL_DISTANCE * directions)
        probes = ValidationSet.from_points(w, self.approximated, self.bijector)
        probes = probes._replace(transformed=self.corrected.forward(w))
        residuals = probes.compute_residuals(self.surrogate)
        return estimate_tail_error(residuals @ proposal.factor, directions)

    def _get_pilot(self, points: ValidationSet) -> Pilot[NormalProposal]:
        """From the validation set alone, where that is accurate enough. It is computed once."""
        if self.pilot:
            return self.pilot
        w, (z, _, pull_back), gradients = points
        cubic, exact = self.surrogate.cubic, self.surrogate.exact
        if exact and self.has_light_tails:
            gradients = gradients + pull_back(exact.evaluate_gradient(z)) - pull_back(0 * z)
        mean = gradients.mean(0)
        if self.has_light_tails and not (cubic and self.dimension > LARGE_DIMENSION):
            if cubic:  # the proposal needs the curvature at the mean, not at the mode
                gradients = gradients - w @ cubic.compute_curvature(mean)
            self.pilot = build_pilot_from_gradients(w, gradients)
        if not self.pilot or self.pilot.efficiency < 0.8:
            start = None if exact else mean
            self.pilot = self.problem.build_plan(self.surrogate, self.corrected, start).pilot
        return self.pilot

    def _draw(self, points: ValidationSet, error: float) -> Posterior | Rejection:
        if self.surrogate.is_quadratic:
            return self._draw_normal(error)
        plan, split = SamplingPlan(self.corrected, self._get_pilot(points)), self.split
        draws = self.problem.sample(self.surrogate, plan, HMC_BUDGET_FRACTION)
        if isinstance(draws, Rejection):
            return draws
        route = f"{draws.diagnostics.route} on a {NAME}"
        if split.exact and not split.approximated.in_memory:
            route += f", with {split.exact.n:,} rows gathered in memory"
        return self.problem.build_posterior(draws.with_diagnostics(route=route, error=error))

    def _draw_normal(self, error: float) -> Posterior:
        request, whitening = self.problem.request, self.problem.whitening
        mean = self.surrogate.gradient + self.mean_residual
        z = draw_standard_normal(request.rng, request.draw_count, self.dimension)
        z += to_float32(mean - z.mean(0))
        ess = np.full(len(request.monitored), float(request.draw_count))
        normal = MultivariateT(whitening.forward(mean), whitening.factor, 1, np.inf)
        draws = Draws(z, Sampling("verified normal approximation", ess, error))
        return self.problem.build_posterior(draws, normal)
