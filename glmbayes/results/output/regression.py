"""The regression table of one or more fits, as a journal prints it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...design import GroupSpec, SmoothSpec, Term
from ...design.factors import CategoricalFactor, Factor, count_levels
from ...names import Name, Text, join_parts, list_names
from ...presentation.labels import Labels
from ...presentation.layout import Interval
from ...presentation.regression import RegressionTable, RowName
from ...presentation.table import format_number
from ..mixed.components import describe_scale, get_component_draws, summarize_draws
from ..quantities.outcome import name_outcome
from ..state import FitState, computation
from ..summary import (
    collect_warnings,
    describe_facts,
    describe_parameter,
    describe_rows,
    has_risk_differences,
    list_thresholds,
    require_ratio,
    tabulate_coefficients,
)
from ..tables import format_percent
from .counts import count_observations

REFERENCE, SMOOTH, ALIASED = "Reference", "Smooth curve", "Not estimable"
_ESTIMATES = ["median", "lower", "upper", "prob_positive"]
_COUNT_HEADINGS = {"count": "N", "events": "Events", "exposure": "Exposure"}
_TOTAL = RowName("", ("All observations",))

type Columns = dict[tuple[str, str], dict[RowName, object]]


class Predictor(NamedTuple):
    """A linear predictor, which is one section of the table."""

    heading: str
    prefix: str
    """Of its coefficients' names."""
    terms: Sequence[Term]
    columns: Sequence[str]
    events: str = ""
    """The name of its events in `count_observations`."""


class Row(NamedTuple):
    name: RowName
    label: str
    """In `to_frame()`: the coefficient's name, if the row has one."""
    column: str = ""
    status: str = ""
    """What is printed in place of an estimate."""
    counts: Mapping[str, float] = {}


def _list_predictors(state: FitState, is_ratio: bool) -> list[Predictor]:
    spec, family = state.design.spec, state.family
    mean = Predictor("", "", spec.terms, spec.columns, "events")
    others = [
        Predictor(describe_parameter(state, p.name, is_ratio), f"{p.name}:", p.terms, p.columns)
        for p in spec.parameters
    ]
    if not family.categorical or family.n_ordered:
        return [mean, *others]
    names = set(family.coefficient_names(["x"]))
    reference = next(level for level in family.levels if f"{level}:x" not in names)
    return [
        mean._replace(
            heading=f"{level} vs {reference}",
            prefix=f"{level}:",
            events=f"{level}:events",
        )
        for level in family.levels
        if level != reference
    ]


def _list_levels(factor: Factor, is_reduced: bool) -> Sequence[str | None]:
    """The level, or the suffix, of each of the factor's columns."""
    if isinstance(factor, CategoricalFactor):
        if (coding := factor.get_coding(is_reduced)).ndim == 1:
            return [str(level) for level, j in zip(factor.levels, coding, strict=True) if j >= 0]
        names: Sequence[str] = factor.get_column_names(is_reduced)
    elif factor.is_boolean and not is_reduced:
        return ["False", "True"]
    else:
        names = factor.names
    return [name.removeprefix(factor.label) or None for name in names]


def _generate_term_rows(state: FitState, predictor: Predictor, term: Term) -> Iterator[Row]:
    factors = state.design.spec.factors
    heading = RowName(predictor.heading, tuple(factors[key].label for key in term.factors))
    cells = [
        dict(zip([key for key, _ in scope], levels[::-1], strict=True))
        for scope in term.scopes
        for levels in product(*(_list_levels(factors[key], flag) for key, flag in scope[::-1]))
    ]
    rows = {}
    for cell, j in zip(cells, term.columns, strict=True):
        levels = tuple(cell.get(key) for key in term.factors)
        name = heading._replace(levels=levels if any(levels) else ())
        label = predictor.prefix + predictor.columns[j]
        rows[levels] = Row(name, label, predictor.columns[j])
    by_factor = count_observations(state)["factors"]
    counted = by_factor[heading.factors[0]] if len(term.factors) == 1 else {"levels": []}
    all_levels = counted["levels"]
    if all_levels and (None,) in rows:
        rows = {(all_levels[1],): rows[None,]}
    if not rows.keys() <= {(level,) for level in all_levels}:
        yield from rows.values()
        return
    keys = {"count": "count", "events": predictor.events, "exposure": "exposure"}
    totals = {name: counted["counts"][k] for name, k in keys.items() if k in counted["counts"]}
    for code, level in enumerate(all_levels):
        reference = Row(heading, f"{predictor.prefix}{term.name}[{level}]", status=REFERENCE)
        yield rows.get((level,), reference)._replace(
            name=heading._replace(levels=(level,)),
            counts={name: values[code] for name, values in totals.items()},
        )


def spans_constant(state: FitState, term: Term) -> bool:
    """Whether the term's coefficients are baselines, as in `0 + g`, and not comparisons."""
    factors = state.design.spec.factors
    return any(
        all(count_levels(factors[key]) and not is_reduced for key, is_reduced in scope)
        for scope in term.scopes
    )


def _find_smooths(state: FitState) -> set[str]:
    return {s.syntax.key for s in state.design.spec.latent_terms if isinstance(s, SmoothSpec)}


def _has_contrast_columns(factor: Factor) -> bool:
    if isinstance(factor, CategoricalFactor):
        return factor.get_coding(True).ndim > 1
    return len(factor.names) > 1


def _generate_rows(state: FitState, predictor: Predictor, intercept: bool) -> Iterator[Row]:
    is_empty = len(state.design.spec.terms) == 1 and predictor.terms is state.design.spec.terms
    for term in predictor.terms:
        name, label = RowName(predictor.heading, (term.name,)), predictor.prefix + term.name
        if _find_smooths(state).intersection(term.factors):
            yield Row(name, label, status=SMOOTH)
        elif term.factors:
            yield from _generate_term_rows(state, predictor, term)
        elif (intercept or is_empty) and label in state.model.names:
            yield Row(name, label)


class ModelPart(NamedTuple):
    """One model's columns of the table."""

    rows: list[Row]
    frame: pd.DataFrame
    """With a row for each of `rows`."""
    quantity: str
    is_ratio: bool
    notes: list[str]


def _sum_counts(state: FitState) -> dict[str, float]:
    totals = count_observations(state)["totals"]
    return {name: totals[name] for name in _COUNT_HEADINGS if name in totals}


def count_groups(state: FitState) -> dict[str, int]:
    specs = state.design.spec.latent_terms
    return {spec.group: len(spec.levels) for spec in specs if isinstance(spec, GroupSpec)}


@computation("Summarising")
def tabulate_model(
    state: FitState, exponentiate: bool | None, level: float, intercept: bool
) -> ModelPart:
    if exponentiate:
        require_ratio(state)
    ratio_name = state.family.ratio_name
    is_ratio = bool(ratio_name) and exponentiate is not False
    predictors = _list_predictors(state, is_ratio)
    estimates = tabulate_coefficients(state, False, level)[_ESTIMATES]
    rows, values = [], []
    for predictor in predictors:
        for row in _generate_rows(state, predictor, intercept):
            value = np.array([0.0 if row.status == REFERENCE else np.nan, *[np.nan] * 3])
            if not row.status and row.label in estimates.index:
                value = estimates.loc[row.label].to_numpy(copy=True)
            elif not row.status:
                row = row._replace(status=ALIASED)
            value[:3] = np.exp(value[:3]) if is_ratio else value[:3]
            rows.append(row)
            values.append(value)
    notes = _explain_rows(state, predictors, rows, is_ratio)
    others = {}  # which are never ratios
    if intercept or not rows:
        others["Thresholds"] = estimates.loc[list_thresholds(state)]
    if state.latent and count_groups(state):
        components = summarize_draws(get_component_draws(state.latent), level)
        others["Variance components"] = components.reindex(columns=_ESTIMATES)
    for heading, part in others.items():
        section = f"{heading}, {describe_scale(state)}" + " (not ratios)" * is_ratio
        rows += [Row(RowName(section, (label,), is_auxiliary=True), label) for label in part.index]
        values += list(part.to_numpy())
    frame = pd.DataFrame(values, [row.label for row in rows], _ESTIMATES)
    counts = pd.DataFrame([row.counts for row in rows], frame.index)
    frame = pd.concat([counts.filter(_COUNT_HEADINGS), frame], axis=1)
    quantity = "risk difference" if has_risk_differences(state) else "coefficient"
    return ModelPart(rows, frame, str(ratio_name) if is_ratio else quantity, is_ratio, notes)


def _explain_rows(
    state: FitState, predictors: list[Predictor], rows: list[Row], is_ratio: bool
) -> list[str]:
    """What a reader must know to interpret the estimates."""
    terms, labels = [term for each in predictors for term in each.terms], {r.label for r in rows}
    factors = [
        state.design.spec.factors[key]
        for term in terms
        for key in term.factors
        if key not in _find_smooths(state)
    ]
    baselines = [
        predictor.prefix + term.name
        for predictor in predictors
        for term in predictor.terms
        if spans_constant(state, term) and (term.factors or predictor.prefix + term.name in labels)
    ]
    comparison = "ratios" if is_ratio else "differences"
    conditions = {
        "A numeric variable's estimate is for one unit more, after any transform shown.": any(
            len(row.name.factors) == 1 and row.column and not row.name.levels for row in rows
        ),
        "A variable that is in an interaction has its own estimate where the other variables of "
        "that interaction are coded as zero, as a reference level is. The interaction's rows "
        f"{'multiply' if is_ratio else 'add to'} that estimate.": any(
            len(term.factors) > 1 for term in terms
        ),
        "Rows in square brackets are contrasts or basis functions, not comparisons with a "
        "reference level.": any(map(_has_contrast_columns, factors)),
        "A smooth curve has no single estimate.": any(row.status == SMOOTH for row in rows),
        Text(f"Baseline values, not {comparison}: ", list_names(baselines), "."): baselines
        and (is_ratio or has_risk_differences(state)),
    }
    return [note for note, applies in conditions.items() if applies]


def _explain_model(state: FitState, is_ratio: bool) -> list[str]:
    """Notes that may be false of another model in the same table."""
    conditions = {
        "The first estimates describe the count, apart from the model for its zeros.": (
            "zero" in state.family.extra_names
        ),
        "Counts ignore the sampling weights.": "sampling_weights" in state.design.spec.roles,
        f"An estimate above {int(is_ratio)} favours higher levels of the outcome.": (
            state.family.n_ordered
        ),
        "Estimates compare observations within a matched set.": state.matched,
        "Estimates compare observations with the same group effects.": count_groups(state),
    }
    return [note for note, applies in conditions.items() if applies]


def describe_model(state: FitState) -> Text:
    family, events = state.family, _sum_counts(state).get("events")
    method = ", by the closed form" * (not state.is_exact)
    parts: list[str] = [Text("Rows: ", describe_rows(state))]
    parts += [f"{format_number(events)} events"] if events is not None else []
    parts += [Text(f"{n:,} levels of ", Name(name)) for name, n in count_groups(state).items()]
    if isinstance(state.call.roles.get("cluster"), str):
        parts.append(Text("clustered by ", Name(state.design.spec.roles["cluster"])))
    parts += [f"matched sets: {dict(describe_facts(state))['Sets']}"] if state.matched else []
    return Text(
        f"Bayesian {family.name} regression of ",
        name_outcome(state, with_event=True),
        f", with the {family.link.name} link{method}. ",
        join_parts("; ", parts),
        ".",
    )


def _collect_counts(models: Mapping[str, FitState], parts: Mapping[str, ModelPart]) -> Columns:
    """Under each model's name, or only once if the models agree."""
    totals = {name: _sum_counts(state) for name, state in models.items()}
    separate: Columns = {
        (name, heading): {row.name: row.counts[key] for row in part.rows if key in row.counts}
        | ({_TOTAL: totals[name][key]} if key in totals[name] else {})
        for name, part in parts.items()
        for key, heading in _COUNT_HEADINGS.items()
        if key in part.frame
    }
    shared: Columns = {}
    for (_, heading), column in separate.items():
        merged = shared.setdefault(("", heading), {})
        if any(merged.setdefault(row, value) != value for row, value in column.items()):
            return separate
    first, *others = totals.values()
    return shared if all(other == first for other in others) else separate


def build_regression_table(
    models: Mapping[str, FitState],
    labels: Labels = None,
    exponentiate: bool | None = None,
    level: float = 0.95,
    digits: int | None = None,
    intercept: bool = False,
    counts: bool = True,
    probability: bool = False,
) -> RegressionTable:
    """A single model without a name has no heading above its columns."""
    percent = format_percent(level)
    parts = {name: tabulate_model(s, exponentiate, level, intercept) for name, s in models.items()}
    columns = _collect_counts(models, parts) if counts else {}
    rows = {_TOTAL: ""} if columns else {}
    formats = dict.fromkeys(("N", "Events"), "integer")
    for name, part in parts.items():
        rows |= {row.name: row.column or rows.get(row.name, "") for row in part.rows}
        pairs = list(zip(part.rows, part.frame[_ESTIMATES].to_numpy(), strict=True))
        heading, tail = f"{part.quantity.capitalize()} ({percent} CrI)", f"P(> {part.is_ratio:d})"
        columns[name, heading] = {row.name: row.status or Interval(*v[:3]) for row, v in pairs}
        if probability:
            columns[name, tail] = {row.name: values[3] for row, values in pairs}
        formats |= {heading: "text", tail: "probability"}
    order = sorted(columns, key=lambda key: ["", *models].index(key[0]))
    legend = [f"Posterior medians, with equal-tailed {percent} credible intervals (CrI)."]
    legend += dict.fromkeys(note for part in parts.values() for note in part.notes)
    descriptions: dict[str, list[str]] = {}
    for name, state in models.items():
        text = join_parts(
            " ",
            [
                describe_model(state),
                *_explain_model(state, parts[name].is_ratio),
                *collect_warnings(state),
            ],
        )
        descriptions.setdefault(text, []).append(name)
    notes = [
        Text(list_names(names), ": ", text) if len(descriptions) > 1 else text
        for text, names in descriptions.items()
    ]
    outcomes = dict.fromkeys(name_outcome(state) for state in models.values())
    frames = {name: part.frame for name, part in parts.items()}
    table = RegressionTable(
        frames[""] if list(frames) == [""] else pd.concat(frames, axis=1, sort=False),
        rows,
        {key: columns[key] for key in order},
        Text("Regression of ", join_parts(", ", outcomes)),
        [join_parts(" ", legend), *notes],
        formats,
    )
    return table.format(digits, labels=labels)
