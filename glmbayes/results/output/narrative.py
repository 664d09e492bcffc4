"""A fit's main results on the outcome's scale, as a table and as sentences.

A sentence about an average prediction holds for any link, transform and interaction. One about a
coefficient is written only for a variable that enters the model once, untransformed.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...analysis.effects import has_probability_mean
from ...arrays import Array
from ...design import scenarios
from ...presentation.labels import Labeller, strip_factor_call
from ...presentation.layout import Interval
from ...presentation.numbers import format_estimates, format_interval
from ...presentation.plots.canvas import label_level
from ...presentation.regression import RegressionTable, RowName
from ..effects import Options, compute_adjusted_means, format_value
from ..quantities.outcome import name_outcome
from ..state import FitState
from .regression import REFERENCE, Columns, ModelPart

LEVEL = 0.95
MAX_VARIABLES, MAX_VALUES, MAX_SENTENCES = 8, 12, 6


class Means(NamedTuple):
    """The average prediction at some values of one variable."""

    values: list[str]
    """The first is the reference."""
    draws: Array
    """(value, outcome level, draw)."""
    notes: Sequence[str]


def compute_means(state: FitState) -> dict[str, Means]:
    """For the first variables that have few enough levels."""
    design, means = state.design, {}
    for name in design.spec.formula.predictors[:MAX_VARIABLES]:
        values = scenarios.select_contrast_values(design, name)
        values = values or scenarios.compute_quartiles(design.frame.variables[name])
        texts = [*map(format_value, values)]
        if 1 < len(set(texts)) == len(texts) <= MAX_VALUES:
            table = compute_adjusted_means(state, name, values, Options(LEVEL))
            draws = table.draws.to_numpy().T
            draws = draws.reshape(len(values), -1, draws.shape[1])
            if np.ptp(draws, axis=0).any():  # a variable of dispersion_formula may have no effect
                means[name] = Means(texts, draws, table.notes)
    return means


def _summarize(draws: Array) -> Interval | None:
    interval = Interval(*np.quantile(draws, [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist())
    return interval if np.isfinite(interval).all() else None


def _describe_means(state: FitState, labeller: Labeller) -> list[str]:
    """What is predicted, for each level of a categorical outcome."""
    family, outcome = state.family, labeller.render(name_outcome(state, with_event=True))
    if not (has_probability_mean(family) and family.discrete):
        return [f"mean of {outcome}"]
    if not family.categorical:
        return [f"probability of {outcome}"]
    return [
        f"probability of {outcome} = {label_level(labeller, state.outcome_label, level)}"
        for level in family.levels
    ]


def tabulate_means(
    state: FitState, means: Mapping[str, Means], labeller: Labeller
) -> RegressionTable:
    is_percent, subjects = has_probability_mean(state.family), _describe_means(state, labeller)
    percent_heading = "Probability, %" if state.family.discrete else "Mean, %"
    headings = (percent_heading, "Difference, points") if is_percent else ("Mean", "Difference")
    columns: Columns = {("", f"{heading} (95% CrI)"): {} for heading in headings}
    predictions, differences = columns.values()
    for j, subject in enumerate(subjects):
        section = subject[0].upper() + subject[1:] if len(subjects) > 1 else ""
        for name, (values, draws, _) in means.items():
            for i, value in enumerate(values):
                row = RowName(section, (name,), (value,))
                predictions[row] = _summarize(draws[i, j]) or "Not estimable"
                differences[row] = _summarize(draws[i, j] - draws[0, j]) if i else REFERENCE
    notes = list(dict.fromkeys(note for each in means.values() for note in each.notes))
    if omitted_count := len(state.design.spec.formula.predictors) - len(means):
        notes.append(f"Variables not shown: {omitted_count:,}. marginal_effects() gives them all.")
    subject = subjects[0] if len(subjects) == 1 else "probability of each outcome"
    rows = dict.fromkeys(predictions, "")
    formats = {heading: "percent" if is_percent else "text" for _, heading in columns}
    return RegressionTable(pd.DataFrame(), rows, columns, f"Predicted {subject}", notes, formats)


def _find_ratios(state: FitState, part: ModelPart, name: str) -> dict[str | None, Interval]:
    """The variable's ratio at each level, or for one unit; nothing if no one ratio describes it."""
    spec, formula = state.design.spec, state.design.spec.formula
    slopes = [key for group in formula.groups for key in group.slopes]
    terms = [*formula.terms, *chain(*formula.parameter_terms.values()), formula.offsets, slopes]
    uses = [term for term in terms if name in formula.find_variables(term)]
    rows = [
        (row, Interval(*values))
        for row, values in zip(
            part.rows, part.frame[["median", "lower", "upper"]].values, strict=True
        )
        if len(row.name.factors) == 1 and strip_factor_call(row.name.factors[0]) == name
    ]
    has_reference = any(row.status == REFERENCE for row, _ in rows)
    is_plain = len(rows) == 1 and not rows[0][0].name.levels
    if len(uses) != 1 or state.omitted_columns or any(row.name.section for row, _ in rows):
        return {}
    if not part.is_ratio or not (has_reference or is_plain) or name in spec.roles.values():
        return {}
    # The reference comes first.
    rows.sort(key=lambda pair: pair[0].status != REFERENCE)
    return {(row.name.levels or (None,))[0]: interval for row, interval in rows}


def _compare_values(means: Means, index: int) -> list[Interval]:
    """For the last outcome level: the mean at a value, at the reference, and their difference."""
    after, before = means.draws[[index, 0], -1]
    intervals = [*filter(None, map(_summarize, (after, before, after - before)))]
    return intervals if len(intervals) == 3 else []


def generate_findings(
    state: FitState,
    part: ModelPart,
    means: Mapping[str, Means],
    labeller: Labeller,
    digits: int | None,
) -> Iterator[str]:
    """A sentence for each comparison, in formula order, so that none is chosen for its size."""
    family, subject = state.family, _describe_means(state, labeller)[-1]
    percent, points = ("%", " percentage points") if has_probability_mean(family) else ("", "")
    quantity = part.quantity + " of a higher level" * bool(family.n_ordered)
    quantity += " of the count, apart from the model for its zeros," * (
        "zero" in family.extra_names
    )
    quantity += " within a matched set" * bool(state.matched)
    quantity += " within a group" * bool(state.design.spec.formula.groups)
    for name in state.design.spec.formula.predictors[:MAX_VARIABLES]:
        label, ratios = labeller.apply(name), _find_ratios(state, part, name)
        values = means[name].values if name in means else [*filter(None, ratios)] or ["", ""]
        reference = label_level(labeller, name, values[0])
        for i, value in enumerate(values[1:], 1):
            level, sentences = label_level(labeller, name, value), []
            if name in means and (intervals := _compare_values(means[name], i)):
                (after, *_), (before, *_), texts = format_estimates(
                    intervals, [False] * 3, digits, bool(percent)
                )
                sentences.append(
                    f"The predicted {subject} is {after}{percent} when {label} is {level}, and "
                    f"{before}{percent} when it is {reference}: a difference of {texts[0]}{points} "
                    f"(95% CrI {texts[1]} to {texts[2]})."
                )
            if None in ratios:
                ratio = format_interval(*ratios[None], digits)
                sentences.append(f"For one unit more of {label}, the {quantity} is {ratio}.")
            elif value in ratios and next(iter(ratios)) == values[0]:
                comparison = "" if sentences else f" for {label} = {level} against {reference}"
                ratio = format_interval(*ratios[value], digits)
                sentences.append(f"The {quantity}{comparison} is {ratio}.")
            if sentences:
                yield " ".join(sentences)
