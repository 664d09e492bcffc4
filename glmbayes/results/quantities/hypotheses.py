"""The table of `hypothesis()`, and the parameters that its statements may name."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ...analysis.hypotheses import evaluate_statement
from ...arrays import Array
from ...errors import InputError, check_level
from ..estimates import get_dispersion_draws, get_draws
from ..mixed.components import get_component_draws
from ..state import FitState, computation
from ..tables import DrawsTable, build_estimate_headings
from .summaries import summarize_draws

SHORT_NAMES = {"degrees of freedom": "df"}

type Statements = str | Sequence[str] | Mapping[str, str]


def _collect_parameters(state: FitState) -> dict[str, Array]:
    """Draws by name. A coefficient takes precedence over another parameter with its name."""
    parameters = dict(zip(state.model.names, get_draws(state), strict=True))
    others: dict[str, pd.Series] = {}
    if name := state.family.dispersion_name:
        others = dict.fromkeys(["dispersion", name], get_dispersion_draws(state))
        if state.family.linear_normal:
            others["sigma"] = others[name] ** 0.5
    for name, draws in state.family.describe_shapes(state.estimation.posterior.points).items():
        others |= dict.fromkeys([name, SHORT_NAMES.get(name, name)], pd.Series(draws))
    if state.latent:
        others |= dict(get_component_draws(state.latent))
    return parameters | {k: draws.to_numpy() for k, draws in others.items() if k not in parameters}


@computation("Hypotheses", reads_rows=False)
def evaluate_hypotheses(
    state: FitState, statements: Sequence[Statements], level: float
) -> DrawsTable:
    check_level(level)
    rows: list[tuple[object, object]] = []
    for item in statements:
        texts = item if isinstance(item, list | tuple) else [item]
        rows += item.items() if isinstance(item, Mapping) else zip(texts, texts, strict=True)
    if not rows:
        raise InputError('Give a statement, as in hypothesis("a > b").')
    parameters, family = _collect_parameters(state), state.family
    aliased = sorted(set(family.coefficient_names(state.design.spec.columns)) - parameters.keys())
    results = [evaluate_statement(text, parameters, aliased) for _, text in rows]
    labels = [label for label, _ in rows]
    columns = [each.holds if each.quantity is None else each.quantity for each in results]
    draws = pd.DataFrame(dict(enumerate(columns))).set_axis(labels, axis=1)
    frame = pd.DataFrame(summarize_draws(np.array(columns, float), level), labels)
    frame.loc[[each.quantity is None for each in results]] = np.nan
    frame["probability"] = [np.nan if each.holds is None else each.holds.mean() for each in results]
    notes = [f"{label}: {text}." for label, text in rows if label != text]
    notes += dict.fromkeys(note for each in results for note in each.notes)
    headings, formats = build_estimate_headings(level)
    return DrawsTable(
        frame,
        draws,
        title="Hypotheses",
        notes=notes,
        shown=frame.drop(columns="mean")
        .dropna(axis=1, how="all")
        .rename(columns=headings | {"probability": "Probability"}),
        formats=formats | {"Probability": "probability"},
    )
