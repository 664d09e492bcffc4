"""Results by row for a model with `strata()`: each is given its set's number of cases."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from ..analysis.goodness import Totals
from ..analysis.mixed.predictor import select_indices
from ..analysis.quantiles import select_quantiles
from ..arrays import Array
from ..blocks import build_block, track_progress
from ..blocks.aliasing import Aliasing
from ..design import ModelFrame, build_new_rows
from ..design.data.frames import get_column_names, is_dask, normalize_column_name
from ..design.data.numeric import get_dtype_kind
from ..design.groups import encode_strata
from ..errors import DataError, InputError, UnsupportedError
from ..families import Rows
from ..families.conditional import refuse_rows
from ..inference.conditional.estimation import ConditionalEstimation
from ..inference.conditional.likelihood import SetLikelihood, centre_within_sets, count_choices
from .inputs.types import DataFrameLike, Roles
from .state import FitState

CHUNK_VALUES = 2**21
"""Rows times draws that are held at once."""
MAX_CHECKED_PREDICTORS = 20


def describe_sets(estimation: ConditionalEstimation) -> str:
    cases, sizes = estimation.likelihood.case_counts, np.bincount(estimation.codes)
    is_used = (cases > 0) & (cases < sizes)

    def describe_range(counts: Array, noun: str) -> str:
        low, high = counts[is_used].min(), counts[is_used].max()
        return f"{low} to " * int(low < high) + f"{high} {noun}" + "s" * int(high > 1)

    shape = f"{describe_range(cases, 'case')} and {describe_range(sizes - cases, 'control')}"
    unused = f"; {np.sum(~is_used):,} without both a case and a control, which add no information"
    return f"{is_used.sum():,} with {shape}" + unused * (not is_used.all())


def list_measurements(state: FitState, codes: Array) -> dict[str, Array]:
    """The numeric predictors that have a shape to check, by the name of that check."""
    measurements = {}
    for name in state.design.spec.formula.predictors[:MAX_CHECKED_PREDICTORS]:
        values = state.design.frame.variables[name].values
        is_measurement = get_dtype_kind(values) in "iuf" and len(pd.unique(values)) > 2
        if is_measurement and centre_within_sets(np.array([values], float), codes).any():
            measurements[f"shape in {name}"] = np.asarray(values)
    return measurements


def _scatter(frame: ModelFrame, values: Array) -> Array:
    """From the complete rows to all rows, with NaN for the others."""
    result = np.full((len(frame.all_labels), *values.shape[1:]), np.nan)
    result[slice(None) if frame.row_mask is None else frame.row_mask] = values
    return result


def _read_outcome(state: FitState, new: DataFrameLike, frame: ModelFrame, codes: Array) -> Array:
    """For the rows of `frame`. If `new` has no outcome, the first row of each set is its case."""
    spec = state.design.spec
    assert spec.outcome and state.matched
    names = spec.formula.find_variables([spec.formula.response])
    if set(names) <= {*map(normalize_column_name, get_column_names(new))}:
        known = spec.schema.read_frame(new, names, {})
        if len(known.labels):
            y = _scatter(known, spec.outcome.read_rows(spec.evaluator, known)[1].y)
            return y if frame.row_mask is None else y[frame.row_mask]
    if state.matched.max_case_count > 1:
        raise DataError(
            f"The new data lack {state.outcome_label}, which gives each set's number of cases. Add "
            'it, or pass which="linear" to predict() for the log odds.'
        )
    return 1.0 * ~pd.Index(codes).duplicated()


def evaluate_rows(
    state: FitState,
    new: DataFrameLike,
    roles: Roles,
    theta: Array,
    kind: str,
    rng: np.random.Generator | None = None,
    summarize: Callable[[Array], Array] = np.asarray,
) -> pd.DataFrame:
    """(row, point): the `"linear"` predictor, the `"mean"`, or a new `"observation"`.

    `summarize` reduces each row's points. Incomplete rows and sets that are not estimable get NaN.
    """
    assert state.matched
    design, aliasing = state.design, cast(Aliasing, state.model.aliasing)
    if new is None:
        if passed := [role for role, value in roles.items() if value is not None]:
            raise InputError(f"{passed[0]}= describes new rows, so pass those rows too.")
        state.call.checksums.verify()
        arrays, codes, y = design.arrays, state.matched.codes, design.arrays.rows.y
    elif is_dask(new) or roles.get("var_weights") is not None:
        raise UnsupportedError("With strata(), new rows must be in memory and have no var_weights.")
    else:
        design.require_row_wise()
        with_sets = kind != "linear" or bool(state.omitted_columns)
        schema, labels = design.spec.schema, design.spec.formula.identifier_variables
        # The sets' labels are new, so their spellings are merged as in a new fit.
        schema = replace(schema, kinds={k: v for k, v in schema.kinds.items() if k not in labels})
        frame, arrays = build_new_rows(replace(design.spec, schema=schema), new, roles, with_sets)
        codes, y = np.arange(len(frame.labels)), np.zeros(len(frame.labels))
        if with_sets and len(y):
            codes = encode_strata(design.spec.evaluator, frame)[0]
            y = y if kind == "linear" else _read_outcome(state, new, frame, codes)
            violations = aliasing.compute_violations(arrays)  # a set's intercept absorbs their mean
            varies = np.abs(centre_within_sets(violations[None], codes)[0]) > 1e-8 * abs(violations)
            y = np.where(np.isin(codes, codes[varies]), np.nan, y)
        arrays = aliasing.reduce_arrays(arrays)
    points, usable = theta @ state.model.coefficient_map.T, np.flatnonzero(~np.isnan(y))
    values = np.full((len(y), summarize(np.zeros((1, len(points)))).shape[1]), np.nan)
    usable = usable[np.argsort(codes[usable], kind="stable")]
    starts = np.searchsorted(codes[usable], codes[usable][:: CHUNK_VALUES // len(points) + 1])
    for rows in track_progress(np.split(usable, np.unique(starts))[1:]):
        block = build_block(arrays, rows)
        if kind == "linear":
            values[rows] = summarize((block.X.dot(points) + block.offset).T)
        else:
            sets = SetLikelihood.from_block(replace(block, rows=Rows(y[rows])), codes[rows])
            values[rows] = summarize(
                sets.compute_means(points, rng if kind == "observation" else None)
            )
    if new is None:
        return pd.DataFrame(values, arrays.labels, copy=False)
    return pd.DataFrame(_scatter(frame, values), frame.all_labels, copy=False)


def predict(
    state: FitState, new: DataFrameLike, roles: Roles, which: str, name: str = "predicted"
) -> pd.Series:
    values = evaluate_rows(state, new, roles, state.estimation.theta[None], which)[0]
    return values.rename(name if which == "mean" else which)


def predict_intervals(
    state: FitState, new: DataFrameLike, roles: Roles, level: float, kind: str
) -> pd.DataFrame:
    probabilities = [(1 - level) / 2, (1 + level) / 2]

    def compute_bounds(means: Array) -> Array:
        if kind == "observation":
            return 1.0 * (1 - means.mean(1, keepdims=True) < probabilities)
        return select_quantiles(means, probabilities)

    draws = state.estimation.posterior.points
    bounds = evaluate_rows(state, new, roles, draws, "mean", summarize=compute_bounds)
    return bounds.set_axis(["lower", "upper"], axis=1)


def simulate_outcomes(
    state: FitState,
    new: DataFrameLike,
    roles: Roles,
    size: int,
    rng: np.random.Generator,
    draws: Array | None,
) -> pd.DataFrame:
    draws = state.estimation.posterior.points if draws is None else draws
    selected = draws[select_indices(len(draws), size, rng)]
    outcomes = evaluate_rows(state, new, roles, selected, "observation", rng)
    return outcomes.rename(columns=lambda index: f"sim_{index + 1}")


def compute_residuals(state: FitState, name: str) -> pd.Series:
    if name not in ("resid_response", "resid_pearson"):
        refuse_rows(name, "Use resid_pearson, or loo().pointwise for each set's fit.")
    fitted = predict(state, None, {}, "mean", name)
    residuals = state.design.arrays.rows.y - fitted
    if name == "resid_pearson":
        return residuals.mask(residuals != 0, residuals / np.sqrt(fitted * (1 - fitted)))
    return residuals


def compute_deviance(estimation: ConditionalEstimation, theta: Array) -> float:
    """The saturated model gives each set's cases probability 1."""
    return -2 * float(estimation.likelihood.evaluate_sets(theta[None]).sum())


def compute_totals(state: FitState, estimation: ConditionalEstimation) -> Totals:
    deviance = compute_deviance(estimation, estimation.theta)
    pearson = float(np.square(compute_residuals(state, "resid_pearson")).sum())
    return Totals(deviance, pearson, -deviance / 2, state.row_count, np.nan, 0)


def compute_residual_df(state: FitState, estimation: ConditionalEstimation) -> int:
    """The rows of the informative sets, less one for each such set and each coefficient."""
    is_informative = count_choices(state.design.arrays.rows.y, estimation.codes) > 0
    return int(is_informative[estimation.codes].sum() - is_informative.sum()) - state.model.rank
