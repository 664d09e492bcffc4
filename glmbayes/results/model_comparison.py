"""Tables of more than one fit: a ranking, or their coefficients side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ..analysis.leave_out import MAX_PARETO_K, sum_pointwise, sum_with_se
from ..arrays import Array, PerRow
from ..errors import PriorError, UnsupportedError, check_choice
from ..names import Name, Text, find_names, join_parts
from ..presentation.table import Table, format_number
from . import leave_out
from .anova import FIT_HEADINGS, MIXED_GR2_NOTE, NO_GPRESS_NOTE
from .comparability import require_comparable
from .glm_comparison import get_mle
from .mixed.components import get_component_draws, summarize_draws
from .mixed.grouping import find_grouping, find_sets
from .residuals import compute_gr2, compute_projection_measures, spans_constant
from .sandwich import require_same_units
from .state import FitState, get_exact
from .summary import explain_ratios, list_thresholds, tabulate_coefficients
from .tables import build_estimate_headings

_CRITERION_COLUMNS = {"gpress": "gpress", "gr2": "gr2", "loo": "elpd_loo", "waic": "elpd_waic"}
_ELPD_HEADINGS = {
    "elpd_loo": "LOO",
    "elpd_waic": "WAIC",
    "elpd_diff": "Difference",
    "diff_se": "SE",
}
_ELPD_NOTE = (
    "LOO and WAIC are expected log predictive densities of the exact posterior, so higher is "
    "better. The difference is from the best {}."
)


def label_models(
    unnamed: Sequence[FitState], named: Mapping[str, FitState], numbered: bool
) -> dict[str, FitState]:
    """Unless `numbered`, an unnamed model is labelled by the attributes in which they differ."""
    rows = [(s.formula, s.family.name, s.family.link.name, s.estimation.method) for s in unnamed]
    differing = [j for j in range(4) if len({row[j] for row in rows}) > 1] or [0]
    names = ["" if numbered else ", ".join(row[j] for j in differing) for row in rows]
    counts = Counter([*names, *named, ""])
    names = [f"{n} ({i})".lstrip() if counts[n] > 1 else n for i, n in enumerate(names, 1)]
    return {**dict(zip(names, unnamed, strict=True)), **named}


def rank_models(models: Mapping[str, FitState], by: str | None, group: str | None = None) -> Table:
    with next(iter(models.values())).computing("Comparing"):  # one progress bar for all the fits
        return _build_ranking(models, by, group)


def _has_projection(state: FitState) -> bool:
    return state.family.has_closed_form and not (state.latent or state.call.is_robust)


def _build_ranking(models: Mapping[str, FitState], by: str | None, group: str | None) -> Table:
    first, *_ = states = list(models.values())
    same_row_prior = require_comparable(states)
    if group is None and first.matched:
        group = find_sets(first).name
    require_same_units(states)
    has_projections = group is None and all(map(_has_projection, states))
    scales = [(type(s.family), s.family.link, s.model.coefficient_priors.stated) for s in states]
    same_scale = has_projections and same_row_prior and all(s == scales[0] for s in scales[1:])
    by = by or ("gpress" if same_scale and first.family.linear_normal else "loo")
    check_choice("by", by, _CRITERION_COLUMNS)
    if by in ("gpress", "gr2") and not has_projections:
        raise UnsupportedError(
            f"{by.upper()} treats the rows as independent and the terms as unpenalized, so it "
            "cannot be used with group=, group terms, smooths, Ridge(), a sandwich or a family "
            'without a closed form. Use by="loo".'
        )
    if by in ("gpress", "gr2") and not same_scale:
        raise PriorError(
            f"{by.upper()} cannot be compared across different priors, exposures, families or "
            'links, since they change its scale. Use by="loo".'
        )
    frame = pd.DataFrame({"coefficients": [len(s.model.names) for s in states]}, list(models))
    notes = []
    if same_scale:
        frame = frame.join(pd.DataFrame(map(compute_projection_measures, states), frame.index))
        notes += [NO_GPRESS_NOTE] * bool(frame["gpress"].isna().any())
    criterion = "waic" if by == "waic" else "loo"
    if group is not None or all(state.model.source.in_memory for state in states):
        notes += [_ELPD_NOTE.format(criterion.upper()), *_add_elpd(frame, states, criterion, group)]
    elif by == criterion:
        notes += [_ELPD_NOTE.format(by.upper()), *_add_partitioned_elpd(frame, states, by)]
    if by == "gr2":
        projections = [state.estimation.projection for state in states]
        keys = np.array([projection.pool_squares(projection.error) for projection in projections])
        notes += [MIXED_GR2_NOTE] * (len(set(map(spans_constant, states))) > 1)
    else:
        keys = frame[_CRITERION_COLUMNS[by]].to_numpy() * (1 if by == "gpress" else -1)
    frame = frame.iloc[np.argsort(keys, kind="stable")]
    headings = {k: v for k, v in (FIT_HEADINGS | _ELPD_HEADINGS).items() if k in frame}
    if "elpd_loo" in frame:
        headings.pop("gr2_uncentered", None)
    return Table(
        frame.rename_axis("model"),
        title=f"Model comparison, best first by {by.upper()}",
        notes=notes,
        shown=frame[list(headings)].rename(columns=headings),
        formats={"Difference": "estimate", "SE": "spread"},
    )


def _add_elpd(
    frame: pd.DataFrame, states: list[FitState], criterion: str, group: str | None
) -> list[str]:
    """Add the LOO and WAIC columns to `frame`, and return notes on them."""
    if group is None:
        units = [leave_out.get_refitted_pointwise(state) for state in states]
    else:
        grouping = find_grouping(states, group)
        units = [leave_out.compute_group_pointwise(state, grouping) for state in states]
    copies = units[0]["copies"].to_numpy()
    loo, waic = ([leave_out.select_accuracy(each, by) for each in units] for by in ("loo", "waic"))
    # A row that one model cannot predict is left out for all.
    mask = np.where(np.isnan([rows["elpd"] for rows in loo]).any(0), np.nan, 1)

    def sum_column(tables: list[pd.DataFrame], column: str, baseline: PerRow = 0.0) -> Array:
        differences = ((table[column].to_numpy() - baseline) * mask for table in tables)
        return np.array([sum_with_se(values, copies) for values in differences])

    frame[["elpd_loo", "loo_se"]] = sum_column(loo, "elpd")
    frame["p_loo"], frame["elpd_waic"] = sum_column(loo, "p")[:, 0], sum_column(waic, "elpd")[:, 0]
    tables = loo if criterion == "loo" else waic
    best = tables[int(np.argmax(frame[f"elpd_{criterion}"].to_numpy()))]["elpd"].to_numpy()
    frame[["elpd_diff", "diff_se"]] = sum_column(tables, "elpd", best)
    notes = leave_out.describe_target(states, group)
    if count := int(np.isnan(mask).sum()):
        subject = "Rows" if group is None else "Groups"
        notes.append(f"{subject} left out, as some model is improper without them: {count:,}.")
    for name, state, each in zip(frame.index, states, units, strict=True):
        if state.latent or state.matched:
            notes += leave_out.describe_unreliable(each, group, f"the LOO of {name}")
    return notes


def _add_partitioned_elpd(frame: pd.DataFrame, states: list[FitState], criterion: str) -> list[str]:
    """`_add_elpd` for Dask fits."""
    with states[0].computing("Leaving rows out"):
        sums = [sum_pointwise(get_exact(state).estimation) for state in states]
    totals, row = np.array([item.totals for item in sums]), int(criterion == "waic")
    frame["elpd_loo"], frame["loo_se"] = totals[:, 0], [item.estimate_se(0) for item in sums]
    frame["p_loo"], frame["elpd_waic"] = totals[:, 2] - totals[:, 0], totals[:, 1]
    best = sums[int(np.argmax(totals[:, row]))]
    frame["elpd_diff"] = totals[:, row] - best.totals[row]
    frame["diff_se"] = [item.estimate_se(row, best) for item in sums]
    return [
        f"Rows of {name} with a Pareto k over {MAX_PARETO_K}: {item.unreliable_count:,}. Dask "
        "fits are not refitted, so its LOO may be too high."
        for name, item in zip(frame.index, sums, strict=True)
        if item.unreliable_count
    ]


def _tabulate_components(
    models: Mapping[str, FitState], columns: pd.Index, level: float
) -> pd.DataFrame:
    """The variance components under those of `columns` that apply. They are never ratios."""
    parts = {
        name: summarize_draws(get_component_draws(state.latent), level)
        for name, state in models.items()
        if state.latent
    }
    return pd.concat(parts, axis=1, sort=False).reindex(columns=columns).astype(object)


def tabulate_side_by_side(
    models: Mapping[str, FitState],
    mle: bool,
    rename: Mapping[str, str],
    digits: int | None,
    columns: Sequence[str] | None,
    exponentiate: bool,
    level: float,
) -> Table:
    headings, formats = build_estimate_headings(level, int(exponentiate))
    has_latent_terms = any(state.latent for state in models.values())
    default = ("median" if has_latent_terms else "mode", "sd")
    columns = list(columns or (("median", "lower", "upper") if exponentiate else default))
    for column in columns:
        check_choice("columns", column, headings)
    parts, notes, thresholds = {}, list[str](), []
    for name, state in models.items():
        if "mode" in columns:
            state.require_no_latent_terms("The column 'mode'", "Use 'median' or 'mean'.")
        parts[name] = part = tabulate_coefficients(state, exponentiate, level)[columns]
        family = state.family
        link = f"{family.link.name} link" + "; sandwich-adjusted" * state.call.is_robust
        sentences: list[str] = [Text(Name(name), f": {state.formula}; {family.name}, {link}.")]
        if exponentiate:
            sentences += explain_ratios(state)
            thresholds += list_thresholds(state)
        if mle:
            reference = get_mle(state)
            estimates, se = reference.estimates, reference.se
            part["mle"] = np.exp(estimates) if exponentiate else estimates
            if not exponentiate:
                part["mle_se"] = se
            if state.latent:
                sentences.append(reference.notes[0])
            sentences += ["A blank MLE does not exist."] * bool(part["mle"].isna().any())
        notes.append(join_parts(" ", sentences))
    frame = pd.concat(parts, axis=1, sort=False)
    is_shown = ~frame.index.isin(thresholds)
    indices = find_names(rename, frame.index, "rename names {}, which no model has.")
    frame = frame.rename(index=dict(zip(frame.index[indices], rename.values(), strict=True)))
    footer = pd.DataFrame("", ["Rows", "GR2"], frame.columns)
    for name, state in models.items():
        gr2 = format_number(compute_gr2(state)) if _has_projection(state) else ""
        footer[name, columns[0]] = [f"{state.row_count:,}", gr2]
    if has_latent_terms:  # GR2 ignores them
        footer = pd.concat([_tabulate_components(models, frame.columns, level), footer.iloc[:1]])
    headings |= {"mle": "MLE", "mle_se": "SE"}
    notes += ["Variance components are on the link's scale."] * (exponentiate and has_latent_terms)
    shown = pd.concat([frame[is_shown].astype(object), footer]).rename(columns=headings, level=1)
    return Table(
        frame,
        title="Ratios" if exponentiate else "Coefficients",
        notes=notes,
        shown=shown.rename_axis(columns=["model", None]),
        formats=formats | {"MLE": "estimate", "SE": "spread"},
        digits=digits,
    )
