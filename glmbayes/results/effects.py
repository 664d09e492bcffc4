"""Marginal effects, adjusted means and their contrasts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, combinations
from typing import cast

import numpy as np
import pandas as pd

from ..analysis.effects import Averages, has_probability_mean
from ..analysis.matched import LogOddsPredictor
from ..analysis.mixed.predictor import build_predictor
from ..arrays import Array
from ..design import scenarios
from ..errors import DataError, InputError, UnsupportedError, check_choice, check_level
from ..families.censored import CensoredFamily
from ..families.conditional import refuse_rows
from ..names import Name, Text, format_names, join_parts
from ..presentation.labels import Labeller
from .inputs.types import Column, DataFrameLike, Names, Settings, Variables
from .mixed.random_effects import (
    describe_random_effects,
    list_grouping_variables,
    resolve_for_effects,
)
from .quantities.effect_table import (
    MAX_STORED_DRAWS,
    Effects,
    Estimand,
    Subject,
    format_contrast,
    format_value,
)
from .quantities.outcome import name_outcome
from .quantities.population import MAX_GROUPS, Population
from .quantities.summaries import summarize_estimands
from .state import FitState, computation
from .tables import build_estimate_headings

MAX_CONTRASTED_VALUES = 200
CENSORING_NOTE = "A mean includes the censored range, so it depends on the assumed distribution."
BATCH_ESTIMANDS = 32
"""How many estimands' draws are held at once, so that they stay in the CPU cache."""


@dataclass(frozen=True)
class Options:
    """The arguments that `marginal_effects`, `adjusted_means` and `pairwise_contrasts` share."""

    level: float
    kind: str = "mean"
    by: Names = None
    at: Settings = None
    random_effects: str | None = None
    data: DataFrameLike = None
    weights: Column = None


type EstimandGenerator = Callable[[Averages], Iterator[Estimand]]
type Values = Sequence[object] | None
type Resolved = Mapping[str, Values]


def _build_subject(state: FitState) -> Subject:
    family, outcome = state.family, name_outcome(state, with_event=True)
    if family.part:
        return Subject(family.describe_part(), outcome)
    if family.categorical:
        return Subject("the probability of each level of", outcome)
    if family.prior_subject != "probability":
        is_tobit = isinstance(family, CensoredFamily) and family.is_censored and not family.is_time
        return Subject("the latent mean of" if is_tobit else "the mean of", outcome)
    return Subject("the probability of", outcome)


def describe_mean(state: FitState, labeller: Labeller | None = None) -> str:
    return _build_subject(state).describe(labeller or Labeller())


def _resolve_variables(state: FitState, variables: Variables) -> dict[str, list[object] | None]:
    """Each variable, with any values that the user gave for it."""
    if not isinstance(variables, Mapping):
        names = state.design.spec.formula.predictors if variables is None else variables
        variables = dict.fromkeys(np.atleast_1d(names).tolist())
    if not variables:
        raise InputError("The model has no predictors, so there are no effects to average.")
    known = [*state.design.spec.formula.predictors, *list_grouping_variables(state)]
    find = partial(scenarios.find_variable, state.design)
    return {find(k, known): None if v is None else _to_list(v) for k, v in variables.items()}


def _to_list(values: object) -> list[object]:
    is_collection = pd.api.types.is_list_like(values)
    return list(cast(Iterable[object], values)) if is_collection else [values]


def _tabulate_estimands(
    state: FitState, generate: EstimandGenerator, variables: Resolved, options: Options, title: str
) -> Effects:
    """A table of `generate(averages)` in each group.

    `variables` are those that `generate` sets to these values, or shifts if they have none. `title`
    may have {} for the first of them.
    """
    check_level(level := options.level)
    state.design.require_row_wise()
    known, at = state.design.spec.list_variables(include_outcome=False), options.at or {}
    fixed = {scenarios.find_variable(state.design, k, known): v for k, v in at.items()}
    by = [] if options.by is None else np.atleast_1d(options.by).tolist()
    population = Population(by, fixed, options.data, options.weights)
    family, kind = state.family, options.kind
    null = {"mean": None, "difference": 0}.get(kind, 1)
    random_effects = resolve_for_effects(state, options.random_effects, [*variables, *fixed], by)
    predictor = build_predictor(state.estimation, random_effects, "average")
    subject = _build_subject(state)
    if state.matched:
        if kind == "mean":
            refuse_rows("adjusted_means()", 'Use pairwise_contrasts() with kind="odds_ratio".')
        predictor, kind = LogOddsPredictor(state.estimation), "exp_difference" if null else kind
        subject = subject._replace(phrase=f"the within-set {'odds' if null else 'log odds'} of")
    assigned = list(variables) if len(variables) == 1 and all(variables.values()) else []
    model_frame = population.read_frame(state, assigned, predictor.uses_groups)
    outcomes = [(outcome,) for outcome in family.levels] if family.categorical else [()]
    labels, contrasts, summaries, is_estimable = [], [], [], []
    stored: list[Estimand] | None = []
    stored_sizes: dict[int, int] = {}

    def compute_values(estimands: Iterable[Estimand]) -> Array:
        return np.vstack([estimand.compute_values(kind) for estimand in estimands])

    for group, averages in population.generate_averages(state, model_frame, predictor):
        parts = []
        for batch in batched(generate(averages), BATCH_ESTIMANDS, strict=False):
            for label, contrast, *_ in batch:
                labels += [(*group, label, *outcome) for outcome in outcomes]
                contrasts += [contrast] * len(outcomes)
            parts.append(summarize_estimands(compute_values(batch), level, null))
            if stored is not None:
                stored += batch
                arrays = (x for each in batch for x in (each.mean, each.reference))
                stored_sizes |= {id(x): x.size for x in arrays if x is not None}
                stored = stored if sum(stored_sizes.values()) <= MAX_STORED_DRAWS else None
        sds = np.concatenate([part["sd"] for part in parts])
        is_estimable.append(averages.find_estimable(lambda a: compute_values(generate(a)), sds))
        summaries += parts
    names = [*by, None] + [state.outcome_label] * len(outcomes[0])
    index = pd.MultiIndex.from_tuples(labels, names=names)
    columns = {name: np.concatenate([part[name] for part in summaries]) for name in summaries[0]}
    frame = pd.DataFrame(columns, index if index.nlevels > 1 else index.get_level_values(0))
    frame.loc[~np.concatenate(is_estimable)] = np.nan
    if any(contrasts):
        frame.insert(0, "contrast", contrasts)
    settings = [Text(Name(k), " = ", Name(format_value(value), k)) for k, value in fixed.items()]
    rows = population.describe_rows(state, model_frame.dropped)
    notes: list[str] = [Text(rows, ", with " * bool(fixed), join_parts(", ", settings), ".")]
    if isinstance(family, CensoredFamily) and family.is_censored and not family.part:
        notes.append(CENSORING_NOTE)
    if kind == "odds_ratio":
        notes.append("These marginal odds ratios compare the odds of two average probabilities.")
    if random_effects:
        frame.attrs["random_effects"] = random_effects
        description = describe_random_effects(state, random_effects)
        notes.append(Text("Means are ", description, f' (random_effects="{random_effects}").'))
    if state.omitted_columns and frame["mode"].isna().any():
        note = "A blank row is not estimable: it depends on aliased columns ({})."
        notes.append(format_names(note, state.omitted_columns, 4))
    headings, formats = build_estimate_headings(level, null)
    shown = frame.drop(columns=["mode", "mean"]).rename(columns=headings | {"contrast": "Contrast"})
    estimands = stored, predictor.draw_indices, kind, subject
    heading = title, next(iter(variables))
    return Effects(frame, *estimands, level, heading, notes=notes, shown=shown, formats=formats)


def _check_contrast_kind(state: FitState, kind: str) -> None:
    check_choice("kind", kind, ("difference", "ratio", "odds_ratio"))
    if kind == "odds_ratio" and not has_probability_mean(state.family):
        raise UnsupportedError(
            f'kind="odds_ratio" needs a probability, and the mean of the {state.family.name} '
            'family is not one. Use kind="ratio" or kind="difference".'
        )
    response = state.design.spec.formula.response
    if kind == "ratio" and not state.family.discrete and scenarios.is_transformed(response):
        raise UnsupportedError(
            f'kind="ratio" would divide two means of the transformed outcome {state.outcome_label}'
            ", which is not a ratio on the outcome's own scale. Fit the untransformed outcome "
            'with family=LogNormal() or GammaFamily(), or use kind="difference".'
        )


@computation("Marginal effects")
def compute_marginal_effects(state: FitState, variables: Variables, options: Options) -> Effects:
    _check_contrast_kind(state, kind := options.kind)
    state.require_memory("marginal_effects()")
    design, resolved = state.design, _resolve_variables(state, variables)
    for name, values in resolved.items():
        if values is not None and len(set(values)) < 2:
            raise InputError(f"Give two or more values of {name} to compare; got {values!r}.")
        resolved[name] = values or scenarios.select_contrast_values(design, name)

    def generate(averages: Averages) -> Iterator[Estimand]:
        for name, values in resolved.items():
            if values is None:
                try:
                    if kind == "difference":
                        yield Estimand(name, "slope", name, (), averages.compute_slope(name))
                    else:
                        increased = {name: averages.variables[name].values + 1.0}
                        shifted, mean = map(averages.compute_mean, (increased, {}))
                        yield Estimand(name, "one more unit", name, (), shifted, mean)
                    continue
                except DataError:  # as for a square root at zero, which has no derivative
                    values = scenarios.compute_quartiles(design.frame.variables[name])
            reference = averages.compute_mean({name: values[0]})
            is_numeric_pair = len(values) == 2 and design.spec.schema.kinds[name].name != "label"
            for value in values[1:]:
                label = name if is_numeric_pair else f"{name}[T.{format_value(value)}]"
                texts = format_value(value), format_value(values[0])
                mean = averages.compute_mean({name: value})
                yield Estimand(label, format_contrast(kind, texts), name, texts, mean, reference)

    return _tabulate_estimands(state, generate, resolved, options, "Average effects on")


def _resolve_values(state: FitState, variable: str, values: Values) -> tuple[str, list[object]]:
    """The variable's name, and `values` or else all of its distinct values."""
    state.require_memory("Averaging over rows")
    ((name, resolved),) = _resolve_variables(state, {variable: values}).items()
    limit = scenarios.MAX_DISTINCT_VALUES
    resolved = resolved or scenarios.get_distinct_values(state.design.frame.variables[name], limit)
    return name, scenarios.require_few_values(name, resolved, MAX_GROUPS if resolved else limit)


@computation("Adjusted means")
def compute_adjusted_means(state: FitState, name: str, values: Values, options: Options) -> Effects:
    name, values = _resolve_values(state, name, values)

    def generate(averages: Averages) -> Iterator[Estimand]:
        for value in values:
            text = format_value(value)
            yield Estimand(text, None, name, (text,), averages.compute_mean({name: value}))

    return _tabulate_estimands(state, generate, {name: values}, options, "Adjusted by {}:")


@computation("Contrasts")
def compute_contrasts(state: FitState, name: str, values: Values, options: Options) -> Effects:
    _check_contrast_kind(state, kind := options.kind)
    name, values = _resolve_values(state, name, values)
    if len(set(scenarios.require_few_values(name, values, MAX_CONTRASTED_VALUES))) < 2:
        raise InputError(f"Give two or more values of {name} to compare; got {values!r}.")

    def generate(averages: Averages) -> Iterator[Estimand]:
        means = [(format_value(v), averages.compute_mean({name: v})) for v in dict.fromkeys(values)]
        for (reference_text, reference), (text, mean) in combinations(means, 2):
            texts = text, reference_text
            yield Estimand(format_contrast(kind, texts), None, name, texts, mean, reference)

    return _tabulate_estimands(state, generate, {name: values}, options, "Contrasts of {} in")
