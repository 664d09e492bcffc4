"""Prediction and simulation, for the fitted rows or for new ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ..analysis import prediction
from ..analysis.mixed.predictor import NewGroups, Predictor, build_predictor, select_indices
from ..analysis.prediction import compute_observation_interval, compute_student_interval
from ..arrays import Array
from ..blocks import Block, MemorySource, Source
from ..blocks.aliasing import Aliasing, take_design_rows
from ..blocks.example import build_example_block, build_example_latent
from ..blocks.source import BlockSource, apply_basis, build_empty_frame
from ..design import DesignSpec, DroppedRows, build_new_rows
from ..design.data.frames import count_rows, get_column_names, is_dask, normalize_column_name
from ..design.latent_terms import LatentArrays
from ..errors import DataError, InputError, UnsupportedError, check_count, check_level, format_list
from ..families import Family
from ..model import compute_predictors
from . import matched
from .inputs.types import DataFrameLike, Roles
from .mixed.random_effects import list_grouping_variables, resolve_random_effects
from .state import FitState, computation

MAX_SIMULATED_VALUES = 500_000_000
MAX_RETURNED_DRAWS = 100_000_000
"""Values in one frame of draws, which take 800 MB."""

type BlockFunction = Callable[[Block], prediction.Columns]
type SourceFunction = Callable[[Source, Sequence[LatentArrays]], pd.DataFrame]


@dataclass(frozen=True)
class _Request:
    """What to compute for each row, and how to treat its groups."""

    build_function: Callable[[Predictor], BlockFunction]
    random_effects: str | None
    new_groups: NewGroups
    collect: Callable[[Source, BlockFunction], pd.DataFrame] | None = None
    """In place of `Source.frame`."""


def _apply_request(
    state: FitState, request: _Request, source: Source, latent: Sequence[LatentArrays] | None
) -> pd.DataFrame:
    estimation, collect = state.estimation, request.collect
    predictor = build_predictor(estimation, request.random_effects, request.new_groups, latent)
    source, function = predictor.extend_source(source), request.build_function(predictor)
    return collect(source, function) if collect else source.frame(function)


def _evaluate_new_rows(
    design_spec: DesignSpec,
    basis: Array | None,
    aliasing: Aliasing | None,
    apply: SourceFunction,
    roles: Roles,
    with_groups: bool,
    build_empty: Callable[[], pd.DataFrame],
    new: DataFrameLike,
    steps: tuple[Callable[[Block], Block], ...] = (),
) -> pd.DataFrame:
    model_frame, design_arrays = build_new_rows(design_spec, new, roles, with_groups)
    latent = design_arrays.latent
    if aliasing:
        is_estimable = aliasing.compute_violations(design_arrays) == 0
        if not is_estimable.all():
            model_frame = model_frame.filter_rows(is_estimable, DroppedRows())
            design_arrays = take_design_rows(design_arrays, np.flatnonzero(is_estimable))
            latent = tuple(arrays.take(np.flatnonzero(is_estimable)) for arrays in latent)
        design_arrays = aliasing.reduce_arrays(design_arrays)
    source = apply_basis(basis, MemorySource(design_arrays, steps))
    frame = apply(source, latent) if len(model_frame.labels) else build_empty()
    if (mask := model_frame.row_mask) is not None:
        frame = frame.set_axis(np.flatnonzero(mask)).reindex(range(len(mask)))
    return frame.set_axis(model_frame.all_labels)


def _reads_groups(state: FitState, request: _Request, new: DataFrameLike) -> bool:
    """Whether to read the grouping columns of `new`. A simulation reads them if they are there."""
    if request.random_effects is None:
        return True
    present = {*map(normalize_column_name, get_column_names(new))}
    absent = [name for name in list_grouping_variables(state) if name not in present]
    if request.random_effects != "conditional":
        is_distinct = request.new_groups == "distinct"
        return not absent and request.random_effects == "marginal" and is_distinct
    if absent:
        raise DataError(
            f"The new data lack the grouping column {format_list(absent)}, which "
            'random_effects="conditional" needs. Add it, with an unseen label for a new group; or '
            'pass random_effects="marginal" for the population average, or "zero" for a typical '
            "group."
        )
    return True


def _build_example(state: FitState) -> Block:
    return build_example_block(state.design.spec, state.model.source.width)


def _build_empty_result(state: FitState, request: _Request) -> pd.DataFrame:
    source, latent = BlockSource(_build_example(state)), build_example_latent(state.design.spec)
    return _apply_request(state, request, source, latent).iloc[:0]


def _evaluate_rows(
    state: FitState, request: _Request, new: DataFrameLike, roles: Roles
) -> DataFrameLike:
    """For the fitted rows, or for `new`: NaN if incomplete or not estimable."""
    design_spec, model = state.design.spec, state.model
    if new is None:
        if passed := [role for role, value in roles.items() if value is not None]:
            raise InputError(f"{passed[0]}= describes new rows, so pass those rows too.")
        state.call.checksums.verify()
        return _apply_request(state, request, model.source, None)
    state.design.require_row_wise()
    evaluate = partial(_evaluate_new_rows, design_spec, model.basis, model.aliasing)
    if not is_dask(new):
        apply = partial(_apply_request, state, request)
        build_empty = partial(_build_empty_result, state, request)
        return evaluate(apply, roles, _reads_groups(state, request, new), build_empty, new)
    if design_spec.latent_terms:
        raise UnsupportedError(
            "A model with group terms or smooths predicts only for rows in memory, and new is a "
            "Dask frame. Pass new.compute()."
        )
    from ..partitions import map_new_rows

    # What is sent to the workers must not hold the state.
    function = request.build_function(Predictor(state.estimation))
    build_empty = partial(build_empty_frame, function, _build_example(state))
    evaluate = partial(evaluate, lambda source, _: source.frame(function), roles, True, build_empty)
    return map_new_rows(evaluate, new, design_spec, roles, build_empty())


def record_random_effects(result: DataFrameLike, random_effects: str | None) -> DataFrameLike:
    if random_effects:
        result.attrs["random_effects"] = random_effects
    return result


def _name_predictors(family: Family) -> list[str]:
    if family.n_predictors == 1:
        return ["linear"]
    return [name.removesuffix(":") for name in family.coefficient_names([""])]


@computation("Predicting", reads_rows=False)
def predict_rows(
    state: FitState, new: DataFrameLike, roles: Roles, which: str, random_effects: str | None = None
) -> DataFrameLike:
    family, random_effects = state.family, resolve_random_effects(state, random_effects)
    if state.matched:
        return matched.predict(state, new, roles, which)

    def build_function(predictor: Predictor) -> BlockFunction:
        theta, names = predictor.theta, _name_predictors(family)
        if which == "mean":
            return partial(prediction.compute_means, family, theta, "predicted")
        return lambda b: dict(zip(names, compute_predictors(family, b, theta), strict=False))

    request = _Request(build_function, random_effects, "average" if which == "mean" else "zero")
    frame = _evaluate_rows(state, request, new, roles)
    result = frame[frame.columns[0]] if len(frame.columns) == 1 else frame
    return record_random_effects(result, random_effects)


@computation("Prediction intervals")
def predict_intervals(
    state: FitState,
    new: DataFrameLike,
    roles: Roles,
    level: float,
    kind: str,
    random_effects: str | None = None,
) -> DataFrameLike:
    check_level(level)
    random_effects = resolve_random_effects(state, random_effects)
    if state.matched:
        return matched.predict_intervals(state, new, roles, level, kind)
    family, estimation, is_observation = state.family, state.estimation, kind == "observation"
    if is_observation and family.categorical:
        raise UnsupportedError(
            f"A new {family.name} observation is a label, not a number with an interval. "
            "predict() gives each level's probability."
        )
    roles = _select_roles(state, new, roles, is_observation)
    student_t = estimation.student_t if is_observation and family.linear_normal else None
    example = _build_example(state)
    if not is_observation and prediction.mean_follows_predictor(family, estimation.theta, example):
        student_t = estimation.student_t or estimation.posterior.normal

    def build_function(predictor: Predictor) -> BlockFunction:
        if student_t:
            return partial(compute_student_interval, family, student_t, level, is_observation)
        draws, as_counts = predictor.draws, state.design.spec.counts_successes
        if not is_observation:
            return partial(prediction.compute_mean_interval, family, draws, level)
        seed = _derive_seed(state, "observations")
        return partial(compute_observation_interval, family, draws, level, seed, as_counts)

    is_average = random_effects == "marginal" and not is_observation
    request = _Request(build_function, random_effects, "average" if is_average else "shared")
    return record_random_effects(_evaluate_rows(state, request, new, roles), random_effects)


@computation("Simulating")
def simulate_outcomes(
    state: FitState,
    new: DataFrameLike,
    roles: Roles,
    size: int,
    seed: int | None,
    random_effects: str | None = None,
    draws: Array | None = None,
) -> DataFrameLike:
    """`draws` of `theta` are by default the posterior's."""
    check_count("size", size, 1, min(MAX_SIMULATED_VALUES // state.row_count, 1_000_000) or 1)
    rng = _create_rng(state, "simulate", seed)
    if draws is not None and state.design.spec.latent_terms:
        state.require_no_latent_terms("Simulation from the prior")
    random_effects = resolve_random_effects(state, random_effects)
    if state.matched:
        return matched.simulate_outcomes(state, new, roles, size, rng, draws)

    def build_function(predictor: Predictor) -> BlockFunction:
        as_counts = state.design.spec.counts_successes
        if draws is None:
            selected = predictor.sample_draws(size, rng)
        else:
            selected = draws[select_indices(len(draws), size, rng)]
        block_seed = int(rng.integers(2**63))
        return partial(prediction.simulate_outcomes, state.family, selected, block_seed, as_counts)

    request = _Request(build_function, random_effects, "distinct")
    frame = _evaluate_rows(state, request, new, _select_roles(state, new, roles, True))
    return record_random_effects(frame, random_effects)


def _check_draw_count(row_count: int, draw_count: int, component_count: int) -> None:
    if (total := row_count * draw_count * component_count) > MAX_RETURNED_DRAWS:
        max_size = MAX_RETURNED_DRAWS // (row_count * component_count)
        raise InputError(
            f"{draw_count:,} draws for {row_count:,} rows are {total:,} values, and the limit of "
            f"predict_draws() is {MAX_RETURNED_DRAWS:,}. Pass fewer rows"
            + f", or size={max_size}" * (max_size > 0)
            + ". predict_interval() and adjusted_means() summarize any number of rows."
        )


@computation("Predicting", reads_rows=False)
def predict_draws(
    state: FitState,
    new: DataFrameLike,
    roles: Roles,
    kind: str,
    size: int | None,
    seed: int | None,
    random_effects: str | None,
) -> pd.DataFrame:
    family, random_effects = state.family, resolve_random_effects(state, random_effects)
    if size is not None:
        check_count("size", size, 1, state.call.draws)
    if new is None:
        state.require_memory("predict_draws() for the fitted rows")
    elif is_dask(new):
        raise UnsupportedError("predict_draws() needs the rows in memory. Pass new.compute().")
    components = {"mean": family.levels * family.categorical, "linear": _name_predictors(family)}
    names = components.get(kind) or [kind]
    size, rng = size or state.call.draws, _create_rng(state, "predict_draws", seed)
    _check_draw_count(state.row_count if new is None else count_rows(new) or 0, size, len(names))
    latent = build_example_latent(state.design.spec)
    available = build_predictor(state.estimation, random_effects, latent=latent).draw_indices
    selected = np.linspace(0, len(available) - 1, min(size, len(available))).round().astype(np.intp)
    if state.matched:
        draws = state.estimation.posterior.points[selected]
        return matched.evaluate_rows(state, new, roles, draws, kind, rng).T.set_axis(selected)

    def build_function(predictor: Predictor) -> BlockFunction:
        draws, as_counts = predictor.take_draws(selected, rng), state.design.spec.counts_successes
        evaluate = partial(prediction.evaluate_draws, family, draws, kind, as_counts, rng)
        return lambda block: {kind: evaluate(block)}

    def collect(source: Source, function: BlockFunction) -> pd.DataFrame:
        """As one array, since thousands of separate columns would be slow to build and to use."""
        _check_draw_count(source.n, size, len(names))
        block = source.sample(source.n)
        values = function(block)[kind].reshape(-1, source.n).T
        if kind == "observation":
            values = prediction.decode_outcomes(family, values)
        return pd.DataFrame(values, block.labels, dtype=values.dtype, copy=False)

    new_groups: NewGroups = "distinct"
    if random_effects == "marginal" and kind != "observation":
        new_groups = "average" if kind == "mean" else "zero"
    roles = _select_roles(state, new, roles, kind == "observation")
    request = _Request(build_function, random_effects, new_groups, collect)
    stacked, count = _evaluate_rows(state, request, new, roles).T, len(selected)
    frames = {
        name: stacked.iloc[i * count : (i + 1) * count].set_axis(available[selected])
        for i, name in enumerate(names)
    }
    frame = pd.concat(frames, axis=1) if len(names) > 1 else frames[names[0]]
    return record_random_effects(frame, random_effects)


def _create_rng(state: FitState, purpose: str, seed: int | None) -> np.random.Generator:
    if seed is not None:
        check_count("seed", seed, 0, 2**128)
    entropy = [] if seed is None else [seed, 1]
    return np.random.default_rng([_derive_seed(state, purpose), *entropy])


def _derive_seed(state: FitState, purpose: str) -> int:
    return int(state.estimation.create_rng(purpose).integers(2**63))


def _select_roles(state: FitState, new: DataFrameLike, roles: Roles, is_observation: bool) -> Roles:
    """Only an observation has `var_weights`; by default, its cbind(successes, failures)."""
    if not is_observation:
        return {role: value for role, value in roles.items() if role != "var_weights"}
    design_spec = state.design.spec
    if new is None or roles["var_weights"] is not None or not design_spec.counts_successes:
        return roles
    names = design_spec.formula.find_variables([design_spec.formula.response])
    if not isinstance(new, pd.DataFrame | Mapping) or not set(names) <= set(get_column_names(new)):
        raise InputError("Give the number of trials in each new row as var_weights=.")
    model_frame = design_spec.schema.read_frame(new, names, {})
    trials = np.full(len(model_frame.all_labels), np.nan)
    counts = design_spec.evaluator.evaluate(design_spec.formula.response, model_frame.variables)
    trials[slice(None) if model_frame.row_mask is None else model_frame.row_mask] = counts.sum(1)
    return {**roles, "var_weights": trials}
