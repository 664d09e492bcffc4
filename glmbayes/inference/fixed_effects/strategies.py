"""The accelerated strategies, and the order in which their approximations are tried."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import hypot, sqrt

import numpy as np

from ...model import Model
from ..full_data import FullDataStrategy, sample_all_rows
from ..optimize.mode import Mode
from ..power_tails import find_recession
from ..problem import SamplingProblem
from ..result import Posterior, Rejection, accept_first
from ..strategy import SamplingOptions, Strategy, run_strategies
from .cells import SkewedCells, find_skewed_cells
from .control_variate import SubsampledModel, flatten_control_variate
from .coreset_sampling import get_coreset_sizes, sample_coreset
from .many_thresholds import has_many_thresholds, sample_many_thresholds
from .mean_field import select_mean_field_strategies
from .profiles import LONG_TAIL_SD, find_uncertain_extras, plan_with_profiles
from .reduced_mode import ReducedMode
from .splits import EXACT_ROW_THRESHOLDS, RowSplit, generate_splits
from .surrogate_sampling import ACCEPTED_BOUND, SurrogateSampler

MAX_EXACT_ROWS, MAX_EXACT_SKEWED_ROWS, MAX_EXACT_GROUPED_ROWS = 120, 160, 240
"""Up to here, evaluating every row is quicker than validating an approximation."""
MAX_EXACT_ROWS_PER_THRESHOLD = 100
"""Up to here, the gaps between many thresholds are too skewed for a surrogate."""
MAX_NORMAL_SD = 0.15
"""The largest relative sd of any row for which a surrogate is first tried without profiles."""


def select_strategies(model: Model, mode: Mode) -> list[Strategy]:
    reduced = [ReducedDataStrategy(mode)] if isinstance(mode, ReducedMode) else []
    return [*reduced, *_select_row_strategies(model, mode)]


def _select_row_strategies(model: Model, mode: Mode) -> list[Strategy]:
    return [*select_mean_field_strategies(model, mode), ApproximationStrategy(mode)]


@dataclass(frozen=True)
class ReducedDataStrategy(Strategy):
    """Sample on the subsample or the distinct rows on which the mode was found."""

    mode: ReducedMode

    def supports(self, model: Model) -> bool:
        return self.mode.reduction.error < ACCEPTED_BOUND

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        reduced, mode, error = self.mode.reduction
        options = replace(options, tolerance=sqrt(options.tolerance**2 - error**2))
        result = run_strategies(_select_row_strategies(reduced, mode), reduced, options)
        if not isinstance(reduced, SubsampledModel):
            return result
        if isinstance(result, Rejection):
            return replace(result, strategy=f"{result.strategy} on a subsample", is_final=False)
        route, own_error = result.diagnostics.route, result.diagnostics.error
        route += " on a subsample" * (own_error is None)
        return result.with_diagnostics(route=route, error=hypot(own_error or 0, error))


class ApproximationStrategy(Strategy):
    """Taylor surrogates with more and more exact rows, and a coreset; then every row."""

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        problem = SamplingProblem.from_mode(model, self.mode, options)
        if not (recession := find_recession(problem)):
            return accept_first(_generate_attempts(problem))
        # No approximation holds thousands of sds from the mode, unless it is constant there.
        flattened = flatten_control_variate(problem, recession.directions)
        if isinstance(flattened, Rejection):
            return flattened
        return FullDataStrategy(self.mode).sample(flattened, options)


class SurrogateStrategy(Strategy):
    """Taylor surrogates with more and more exact rows, which need only derivatives in `theta`."""

    def supports(self, model: Model) -> bool:
        return model.source.n > MAX_EXACT_GROUPED_ROWS and not model.coefficient_priors.student

    def sample(self, model: Model, options: SamplingOptions) -> Posterior | Rejection:
        problem = SamplingProblem.from_mode(model, self.mode, options)
        refined = (s for s in generate_splits(problem, SkewedCells(), np.inf) if s and s.exact)
        splits = chain([RowSplit(self.mode.source, self.mode.row_sum)], refined)
        return accept_first(SurrogateSampler(problem, s, SkewedCells()).sample() for s in splits)


def _generate_attempts(problem: SamplingProblem) -> Iterator[Posterior | Rejection]:
    model, mode, cells = problem.model, problem.mode, None
    if mode.source.n > _get_max_exact_rows(model, mode.max_relative_sd or 0):
        is_near_normal = (mode.max_relative_sd or np.inf) < MAX_NORMAL_SD
        # The cells' profiles cost three passes, so they are first omitted.
        has_cells = bool(model.pilot_rows.groupings)
        if is_near_normal and has_cells and not len(find_uncertain_extras(problem)):
            all_rows = RowSplit(mode.source, mode.row_sum)
            yield SurrogateSampler(problem, all_rows, SkewedCells()).sample(refine=False)
        cells = find_skewed_cells(problem, mode.source)
        coreset_sizes = [] if has_many_thresholds(model) else get_coreset_sizes(model)
        for split in generate_splits(problem, cells, min(coreset_sizes, default=np.inf)):
            if split:
                yield SurrogateSampler(problem, split, cells).sample()
            elif coreset_sizes:
                yield sample_coreset(problem, coreset_sizes)
                coreset_sizes = []
    if has_many_thresholds(model):
        yield sample_many_thresholds(problem)
    elif isinstance(model, SubsampledModel) and not model.family.link.has_moments:
        yield Rejection("sampling", "the control variate does not hold in the link's power tails")
    else:
        yield sample_all_rows(problem, partial(plan_with_profiles, problem, cells=cells))


def _get_max_exact_rows(model: Model, max_relative_sd: float) -> int:
    if has_many_thresholds(model):
        return MAX_EXACT_ROWS_PER_THRESHOLD * model.family.n_ordered
    if max_relative_sd > EXACT_ROW_THRESHOLDS[0] and model.pilot_rows.groupings:
        return MAX_EXACT_GROUPED_ROWS  # a surrogate would need both profiles and exact rows
    return MAX_EXACT_SKEWED_ROWS if max_relative_sd > LONG_TAIL_SD else MAX_EXACT_ROWS
