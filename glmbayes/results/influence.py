"""Outliers, influential rows, and refits without them."""

from collections.abc import Iterable
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..analysis import influence
from ..arrays import Array
from ..blocks import Block
from ..design.data.frames import align_values
from ..errors import ConvergenceError, DataError, InputError, check_level, format_list, format_rows
from ..inference.deletion import refit_without
from ..presentation.table import Table, format_number
from .estimates import tabulate_estimates
from .inputs.types import DataFrameLike
from .leave_out import tabulate_divergences
from .mixed.influence import GroupInfluence, build_group_influence
from .state import FitState, computation, get_exact, memoize
from .tables import format_percent

_VERDICTS = np.array(["neither", "outlier", "influential", "both"])
SHOWN_RESIDUAL_COUNT = 4
"""The rows with the largest residuals are printed whatever their verdict."""


class Influence(Table):
    """What `influence` returns. Printing or exporting it shows the few rows that matter.

    A row with a frequency weight is measured by deleting one of its copies. The deletion measures
    of a row with leverage 1 are NaN.
    """

    facts = ()

    def __init__(self, state: FitState, level: float) -> None:
        check_level(level)
        self._state, self._level = state, level

    def to_frame(self) -> DataFrameLike:
        """A row for each observation, under the data's own labels; lazy for a Dask frame.

        Of the closed form: `leverage`, `resid_epsilon`, `resid_chi`, `resid_standardized`,
        `resid_studentized`, `gen_cooks_d`, `modified_cooks_d`, `dffits`, `covratio`,
        `andrews_pregibon` and `hadi`. Of the reported fit: `cooks_d`. Then the flags `outlier`
        and `influential`, and the predictive `tail_prob` of each flagged row. `outlier` marks every
        row outside `interval`; the printed verdict also needs a `tail_prob` under 0.025 / n.

        For a family without a closed form, the measures are one-step approximations at the exact
        mode: `leverage`, `resid_epsilon` (here the deviance residual), `resid_chi`,
        `resid_standardized`, and `gen_cooks_d`, which equals `cooks_d`.
        """
        return tabulate_measures(self._state, self._level).copy(deep=False)

    @property
    def interval(self) -> tuple[float, float]:
        """The highest residual density interval of `resid_epsilon`."""
        lower, upper = get_measures(self._state, self._level).interval
        return float(lower), float(upper)

    @property
    def influence_function(self) -> DataFrameLike:
        """The closed-form estimate less that without the row, for each coefficient (DFBETA)."""
        return _tabulate_changes(self._state)

    @property
    def gsic(self) -> DataFrameLike:
        """The generalized sample influence curve: n - 1 times the influence function."""
        return _tabulate_changes(self._state, _get_deletion(self._state).count - 1)

    @property
    def gsc(self) -> DataFrameLike:
        """The generalized sensitivity curve: n times the influence function."""
        return _tabulate_changes(self._state, _get_deletion(self._state).count)

    @property
    def dfbetas(self) -> DataFrameLike:
        """The influence function, in standard errors that are estimated without the row."""
        return _tabulate_changes(self._state, in_sds=True)

    def norm(self, M: ArrayLike, c: float = 1.0) -> DataFrameLike:
        """Das & Dey's D(M, c): the influence function's squared length under `M`, over `c`.

        `M` is a square matrix in the coefficients' order, or a frame that is labelled by them.
        """
        return _compute_norm(self._state, M, c)

    def divergences(self) -> Table:
        """How far the exact posterior moves when each row is deleted (Peng & Dey 1995).

        `to_frame()` has the columns `kl`, `hellinger`, `l1`, `pareto_k` and `refitted`. A row is
        refitted where its importance weights are unreliable.
        """
        return tabulate_divergences(self._state)

    def delete(self, rows: object) -> Table:
        """Refit without a row or a group, and show how each coefficient moves.

        The prior stays as it was. `to_frame()` has the columns `mode`, `mode_without`, `change`,
        `change_in_sd`, `mean`, `mean_without`, `sd` and `sd_without`.

        Args:
            rows: A label of the data's index, a list of them, or a boolean Series.
        """
        return _tabulate_deletion(self._state, rows)

    @property
    def title(self) -> str:  # type: ignore[override]
        return summarize_influence(self._state, self._level).title

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return summarize_influence(self._state, self._level).notes

    def _get_printed(self) -> Table:
        return summarize_influence(self._state, self._level)


@memoize
@computation("Influence")
def _get_deletion(state: FitState) -> influence.AnyDeletion:
    state.require_no_sandwich("That measure", "Use influence() or plot_influence().")
    kind = influence.Deletion if state.family.has_closed_form else influence.OneStepDeletion
    return kind.from_estimation(state.estimation)


@memoize
@computation("Influence")
def get_measures(state: FitState, level: float) -> influence.Measures:
    exact, deletion = get_exact(state).estimation, _get_deletion(state)
    return influence.Measures.from_estimation(state.estimation, exact, deletion, level)


@memoize
@computation("Influence")
def tabulate_measures(state: FitState, level: float) -> DataFrameLike:
    return state.model.source.frame(get_measures(state, level))


def _get_projection_names(state: FitState) -> list[str]:
    family, columns = state.family, state.model.columns
    if not family.has_closed_form:
        return state.model.names
    return columns if family.n_predictors == 1 else family.coefficient_names(columns)


@computation("Influence")
def _tabulate_changes(state: FitState, factor: float = 1, in_sds: bool = False) -> DataFrameLike:
    deletion, names = _get_deletion(state), _get_projection_names(state)
    return state.model.source.with_small_blocks().frame(
        lambda b: dict(zip(names, factor * deletion.compute_changes(b, in_sds), strict=True))
    )


@computation("Influence")
def _compute_norm(state: FitState, M: ArrayLike, c: float) -> DataFrameLike:
    names = _get_projection_names(state)
    if isinstance(M, pd.DataFrame) and set(M.index) == set(M.columns) == set(names):
        M = M.loc[names, names]
    matrix = np.asarray(M, dtype=float)
    if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
        raise InputError(
            f"M must be a finite {len(names)} x {len(names)} matrix, for {format_list(names)}."
        )
    if not 0 < c < np.inf:
        raise InputError(f"c must be a positive number; got {c!r}.")
    deletion = _get_deletion(state)

    def compute_norm(block: Block) -> dict[str, Array]:
        changes = deletion.compute_changes(block)
        return {"norm": np.einsum("jn,jn->n", matrix @ changes, changes) / c}

    return state.model.source.with_small_blocks().frame(compute_norm)["norm"]


@memoize
@computation("Influence")
def summarize_influence(state: FitState, level: float) -> Table:
    """The table that `Influence` prints."""
    measures = get_measures(state, level)
    top = state.model.source.sum(partial(influence.find_top_rows, measures))
    rows = pd.DataFrame(top.columns, top.labels)
    distances = np.fmax(top.columns["gen_cooks_d"], top.columns["cooks_d"])
    rows["verdict"] = _VERDICTS[rows["extreme"] + 2 * rows["influential"]]
    rows = rows.iloc[np.argsort(-distances, kind="stable")]
    is_shown = (rows["verdict"] != "neither").to_numpy() | (np.arange(len(rows)) == 0)
    sizes = rows["resid_epsilon"].abs().to_numpy()
    is_shown[np.argsort(-sizes, kind="stable")[:SHOWN_RESIDUAL_COUNT]] = True
    rows = rows[is_shown]
    for column in ("gen_cooks_d", "cooks_d"):  # a negligible value needs no exponent
        rows[column] = rows[column].mask(rows[column] < 1e-4 * rows[column].max(), 0.0)
    group = "Closed form with prior" if measures.deletion.has_prior else "Closed form"
    headings = {
        "verdict": ("", "Verdict"),
        "leverage": (group, "Leverage"),
        "resid_epsilon": (group, "Residual"),
        "gen_cooks_d": (group, "Cook's D"),
        **({"cooks_d": ("Exact posterior", "Cook's D")} if state.is_exact else {}),
        "tail_prob": ("Exact posterior", "Tail prob."),
    }
    if not state.family.has_closed_form:
        del headings["gen_cooks_d"]
        headings = {key: ("", name) for key, (_, name) in headings.items()}
        headings["resid_epsilon"] = "", "Deviance residual"
    return Table(
        rows[list(headings)].set_axis(pd.MultiIndex.from_tuples(headings.values()), axis=1),
        title="Influence: the rows that matter",
        notes=_describe_counts(state, level, top.counts),
        formats={"Verdict": "text", "Tail prob.": "probability"},
    )


def _describe_counts(state: FitState, level: float, counts: Array) -> list[str]:
    outside_count, outlier_count, influential_count, undefined_count = counts
    measures = get_measures(state, level)
    lower, upper = map(format_number, measures.interval)
    notes = [
        f"Influential: {influential_count:,} of {state.row_count:,} rows, with a Cook's distance "
        f"over {format_number(measures.threshold)}.",
        f"Outliers: {outlier_count:,}. An outlier is outside the {format_percent(level)} highest "
        f"residual density interval, {lower} to {upper}, which leaves out {outside_count:,}, and "
        f"has a tail probability under {measures.tail_threshold:.2g}: the chance of so extreme "
        "an outcome, given the other rows.",
    ]
    if measures.deletion.has_prior:
        notes.append("With the conjugate prior, these are Turkan & Ozel's Bayesian measures.")
    if undefined_count:
        notes += [f"Rows with leverage 1: {undefined_count:,}. Their deletion measures are NaN."]
    return notes


def _build_row_mask(state: FitState, rows: object) -> Array:
    """Over the fitted rows, from a boolean vector, a label or a list of labels."""
    model_frame = state.design.frame
    is_list = pd.api.types.is_list_like(rows) and not isinstance(rows, tuple)
    if np.ndim(cast(ArrayLike, rows)) == 1 and pd.api.types.is_bool_dtype(pd.Series(rows)):
        mask = align_values(rows, model_frame.all_labels, "rows").to_numpy(bool, na_value=False)
        return mask if model_frame.row_mask is None else mask[model_frame.row_mask]
    labels = pd.Index(list(cast(Iterable[object], rows)) if is_list else [rows])
    if not (is_known := labels.isin(model_frame.labels)).all():
        unknown = format_list(map(repr, labels[~is_known]))
        raise InputError(f"No row of the fit has the label {unknown}.")
    return model_frame.labels.isin(labels)


@computation("Refitting")
def _tabulate_deletion(state: FitState, rows: object) -> Table:
    state.require_memory("Deleting rows")
    mask = _build_row_mask(state, rows)
    if mask.all() or not mask.any():
        raise InputError(f"rows must name some rows, but names {'all' if mask.all() else 'none'}.")
    description = format_rows(state.design.frame.labels, mask)
    try:
        estimation = refit_without(state.estimation, np.flatnonzero(mask))
        after = tabulate_estimates(FitState(state.call, state.design, estimation))
    except ConvergenceError as error:
        raise DataError(f"The model cannot be fitted without {description}. {error}") from None
    before = tabulate_estimates(state)
    change = after["mode"] - before["mode"]
    columns = {
        ("mode", "Mode", "With"): before["mode"],
        ("mode_without", "Mode", "Without"): after["mode"],
        ("change", "Mode", "Change"): change,
        ("change_in_sd", "Mode", "In SDs"): change / before["sd"],
        ("mean", "Mean", "With"): before["mean"],
        ("mean_without", "Mean", "Without"): after["mean"],
        ("sd", "SD", "With"): before["sd"],
        ("sd_without", "SD", "Without"): after["sd"],
    }
    frame = pd.DataFrame(columns)
    formats: dict[object, str] = dict.fromkeys(("With", "Without", "Change"), "estimate")
    formats |= {"In SDs": "hundredths", ("SD", "With"): "spread", ("SD", "Without"): "spread"}
    title = f"The {'exact posterior' if state.is_exact else 'closed form'} without {description}"
    frame, shown = frame.droplevel([1, 2], axis=1), frame.droplevel(0, axis=1)
    return Table(frame, title=title, shown=shown, formats=formats)


def build_influence(
    state: FitState, level: float, group: str | None = None
) -> Influence | GroupInfluence:
    state.require_rows()
    if group is None and not (state.latent or state.matched or state.sandwich):
        return Influence(state, level)
    check_level(level)
    return build_group_influence(state, group)
