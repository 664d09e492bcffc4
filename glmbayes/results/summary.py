"""The summary table, and the descriptions of a model that other tables share."""

import re

import numpy as np
import pandas as pd
from scipy import special

from ..analysis.effects import has_probability_mean
from ..design.factors import CategoricalFactor
from ..errors import UnsupportedError
from ..families import ZeroInflated
from ..inference.analytic.conjugate import needs_variance_prior
from ..inference.intervals import compute_equal_tailed
from ..model.default_prior import is_corrected
from ..names import Name, Text, format_names, join_parts, list_names
from ..presentation.table import Table, format_number
from ..priors import Ridge
from . import estimates, residuals
from .censored.survival import describe_censoring
from .matched import describe_sets
from .mixed.components import describe_scale, get_component_draws, summarize_draws
from .mixed.description import describe_terms, describe_variance_priors, explain_terms
from .quantities.outcome import name_outcome
from .sandwich import describe_adjustment
from .state import FitState, computation, memoize
from .tables import build_estimate_headings, format_percent

PROJECTION_HEADINGS = {"gr2": "GR2", "gr2_uncentered": "GR2 uncentred", "gpress": "GPRESS"}
_ROLE_LABELS = {
    "offset": "Offset",
    "exposure": "Exposure",
    "freq_weights": "Frequency weights",
    "var_weights": "Variance weights",
    "sampling_weights": "Sampling weights",
    "cluster": "Clusters",
}
_INTERVAL_NOTES = {"equal-tailed": "", "hpd": " HPD intervals.", "clt": " Normal-limit intervals."}
_ALIASED_NOTE = (
    "Aliased with earlier columns, and left out: {}. The coefficients of those earlier columns "
    "include their effects."
)
_ALIASED_WITH_SETS_NOTE = (
    "Aliased with the sets or with earlier columns, and left out: {}. What is constant within "
    "every set has no estimable effect, though its interactions may."
)
_HEAVY_TAILS_NOTE = (
    "A few extreme draws decide the mean and SD of {}, whose tails come from the t prior. Report "
    "the median and the interval."
)
MAX_TAIL_VARIANCE_FRACTION = 0.5
"""The most extreme 1% of draws hold 8% of a normal's variance, and 22% of an exponential's."""


def require_ratio(state: FitState) -> None:
    if not state.family.ratio_name:
        raise UnsupportedError(
            f"Under the {state.family.link.name} link, an exponentiated coefficient is not a "
            "ratio of anything. marginal_effects() gives effects on the outcome's scale."
        )


def has_risk_differences(state: FitState) -> bool:
    return has_probability_mean(state.family) and state.family.link.name == "identity"


def list_thresholds(state: FitState) -> list[str]:
    return state.model.names[len(state.model.names) - state.family.n_ordered :]


def describe_parameter(state: FitState, name: str, is_ratio: bool) -> str:
    family = state.family
    if name == "zero":
        event = "a structural zero" if isinstance(family, ZeroInflated) else "a zero"
        return f"{'Odds ratios' if is_ratio else 'Log odds'} of {event}"
    dispersion = (family.with_shared_dispersion or family).dispersion_name
    return f"{'Ratios' if is_ratio else 'Logarithm'} of the {dispersion}"


def explain_ratios(state: FitState) -> list[str]:
    """Notes on the coefficients whose exponentials are not the family's ratio."""
    notes = [
        f"Rows that begin with {name}: are {describe_parameter(state, name, True).lower()}."
        for name in state.design.spec.formula.parameter_terms
    ]
    has_thresholds = state.family.n_ordered > 0
    return notes + ["The thresholds are not ratios, and are omitted."] * has_thresholds


@computation("Summarising")
def tabulate_coefficients(
    state: FitState, exponentiate: bool, level: float, kind: str = "equal-tailed"
) -> pd.DataFrame:
    if exponentiate:
        require_ratio(state)
    lower, upper = estimates.compute_interval(state, level, kind, exponentiate).T
    frame = estimates.tabulate_estimates(state)
    if exponentiate:
        ratios = np.exp(estimates.get_draws(state))
        frame = np.exp(frame).assign(mean=ratios.mean(1), sd=ratios.std(1, ddof=1))
    if student_t := estimates.get_student_t(state):
        probability = special.stdtr(student_t.df, student_t.location / student_t.scale)
    else:
        probability = (estimates.get_draws(state) > 0).mean(1)
    values = np.column_stack([frame, lower, upper, probability])
    return pd.DataFrame(values, frame.index, [*frame, "lower", "upper", "prob_positive"])


@computation("Summarising")
def build_summary(
    state: FitState, exponentiate: bool = False, level: float = 0.95, kind: str = "equal-tailed"
) -> Table:
    frame = tabulate_coefficients(state, exponentiate, level, kind)
    headings, formats = build_estimate_headings(level, int(exponentiate))
    columns = ["median" if state.latent else "mode", "mean", "sd"]
    if exponentiate:  # a ratio's mean and sd are dominated by its upper tail
        columns = ["mode" if kind == "clt" else "median"]  # the normal limit's median is the mode
        headings[columns[0]] = ratio = str(state.family.ratio_name).capitalize()
        formats[ratio] = "estimate"
    method = "exact posterior" if state.is_exact else "Das & Dey's closed form"
    method = "sandwich-adjusted posterior" if state.call.is_robust else method
    shown, notes = frame, []
    if not state.latent:
        notes = [*_describe_dispersion(state, level), _describe_goodness(state)]
    else:
        frame = frame.drop(columns="mode")
        components = summarize_draws(get_component_draws(state.latent), level, kind)
        if exponentiate:  # they are not ratios, so they do not belong under that heading
            notes = [_describe_components(state, components, level)]
        else:
            shown = pd.concat([frame, pd.DataFrame(index=[""]), components])
        if not state.family.linear_normal:
            notes += _describe_dispersion(state, level)
        notes += explain_terms(state.latent, _find_retained_columns(state))
    if exponentiate:
        shown, notes = shown.drop(list_thresholds(state)), explain_ratios(state) + notes
    return Table(
        frame,
        title=f"Bayesian {state.family.name} regression: {method}",
        facts=list(describe_facts(state)),
        notes=[*notes, _describe_sampling(state) + _INTERVAL_NOTES[kind], *collect_warnings(state)],
        shown=shown[[*columns, "lower", "upper", "prob_positive"]].rename(columns=headings),
        formats=formats,
    )


@memoize
def describe_facts(state: FitState) -> list[tuple[str, str]]:
    family, design_spec = state.family, state.design.spec
    scale = "; slopes are risk differences" * has_risk_differences(state)
    facts = [("Model", state.formula), ("Family", f"{family.name}, {family.link.name} link{scale}")]
    facts += _describe_outcome(state)
    facts += describe_censoring(state)
    facts += describe_arguments(state)
    references = [
        Text(Name(factor.label), " = ", Name(str(factor.reference), factor.label))
        for factor in design_spec.factors.values()
        if isinstance(factor, CategoricalFactor)
        and _has_reference_level(factor, design_spec.columns)
    ]
    if references:
        facts.append(("Reference", list_names(references)))
    facts.append(("Prior", describe_fixed_prior(state)))
    if not (latent := state.latent):
        sets = [("Sets", describe_sets(state.matched))] if state.matched else []
        return [*facts, ("Rows", describe_rows(state)), *sets]
    facts += [*describe_variance_priors(latent), ("Rows", describe_rows(state))]
    return facts + describe_terms(latent, _find_retained_columns(state))


def describe_arguments(state: FitState) -> list[tuple[str, str]]:
    """What defines the model beside its formula, family and priors."""
    formulas = {"Zeros": state.call.zero_formula, "Dispersion": state.call.dispersion_formula}
    facts = [(heading, " ".join(text.split())) for heading, text in formulas.items() if text]
    for role, name in state.design.spec.roles.items():
        is_column = isinstance(state.call.roles[role], str)
        facts.append((_ROLE_LABELS[role], Text(Name(name)) if is_column else "given as an array"))
    return facts


def _describe_outcome(state: FitState) -> list[tuple[str, str]]:
    family, name = state.family, state.outcome_label
    if not (fact := family.describe_outcome(name, state.design.spec.counts_successes)):
        return []
    heading, text = fact
    if (level := text.removeprefix(f"{name} = ")) != text:
        is_comparison = (outcome := name_outcome(state)) == name_outcome(state, with_event=True)
        parts = outcome.parts if is_comparison else (Name(name), " = ", Name(level, name))
        return [(heading, Text(*parts))]
    levels = {str(level): Name(str(level), name) for level in family.levels}
    return [(heading, Text(*(levels.get(x, x) for x in re.split("(, | < | against )", text))))]


def _find_retained_columns(state: FitState) -> set[int]:
    aliasing = state.model.aliasing
    return set(aliasing.retained if aliasing else range(len(state.model.columns)))


def _has_reference_level(factor: CategoricalFactor, columns: list[str]) -> bool:
    first = factor.get_column_names(True)[0]
    return factor.get_coding(True).ndim == 1 and any(first in column for column in columns)


def describe_prior(state: FitState) -> str:
    variance_priors = describe_variance_priors(state.latent) if state.latent else []
    return join_parts("; ", [describe_fixed_prior(state), *(text for _, text in variance_priors)])


@memoize
def describe_fixed_prior(state: FitState) -> str:
    """The prior on the coefficients and on any dispersion."""
    family, model, latent = state.family, state.model, state.latent
    parts: list[str] = [
        Text(f"{prior!r} on ", Name(name) if name else "every coefficient")
        for name, prior in model.coefficient_priors.stated
    ]
    parts = [list_names(parts, 6)] if parts else []
    if family.has_row_prior or (not state.is_exact and family.prior) or not parts:
        description = family.describe_prior()
        is_adjusted = state.is_exact and not latent and is_corrected(family, model.rank)
        parts.insert(0, description + f", adjusted for {model.rank} coefficients" * is_adjusted)
    elif len(model.coefficient_priors.covered) < len(model.names):
        parts.append("flat on the others")
    extra = family.describe_extra_prior() if state.is_exact or family.linear_normal else None
    if latent:
        if mean := latent.priors.root_dispersion_mean:
            subject = "sigma" if family.linear_normal else f"the root {family.dispersion_name}"
            extra = f"exponential on {subject}, with mean {format_number(mean)}"
    elif family.linear_normal and needs_variance_prior(model, residuals.get_totals(state).count):
        extra = "exponential on sigma, with the outcome's sd as its mean"
    covered = {model.names[j] for j in model.coefficient_priors.covered}
    slopes = [
        f"a weak g-prior on the slopes of {design.name}_formula"
        for design in state.design.spec.parameters
        if len(design.columns) > 1 and not covered.issuperset(design.coefficient_names)
    ]
    return join_parts("; ", [*parts, *filter(None, [extra]), *slopes])


def describe_rows(state: FitState) -> str:
    dropped, count = state.design.dropped, round(residuals.get_totals(state).count)
    used = f"{state.row_count:,} used" + f" ({count:,} observations)" * (count != state.row_count)
    counts = {
        Text("missing ", list_names(dropped.columns, 4)): dropped.incomplete_count,
        "zero weight or no trials": dropped.zero_weight_count,
    }
    reasons = [Text(f"{count:,} dropped for ", reason) for reason, count in counts.items() if count]
    return join_parts(", ", [used, *(reasons or [Text("0 dropped")])])


def _describe_components(state: FitState, components: pd.DataFrame, level: float) -> str:
    parts = [
        Text(Name(label), " {} ({} to {})".format(*map(format_number, values)))
        for label, *values in components[["median", "lower", "upper"]].itertuples()
    ]
    intro = f"Variance components {describe_scale(state)}, with {format_percent(level)} intervals: "
    return Text(intro, join_parts("; ", parts), ".")


def _describe_dispersion(state: FitState, level: float) -> list[str]:
    family, notes = state.family, []
    parameters = family.describe_shapes(state.estimation.posterior.points)
    if name := family.dispersion_name:
        name, power = ("residual sd", 0.5) if family.linear_normal else (name, 1.0)
        parameters = {name: estimates.get_dispersion_draws(state).to_numpy() ** power} | parameters
    for name, draws in parameters.items():
        lower, upper = compute_equal_tailed(draws, level)
        bounds = f"{format_number(lower)} to {format_number(upper)}"
        interval = f" ({format_percent(level)} interval {bounds})" * bool(lower < upper)
        notes.append(f"{name.capitalize()} {format_number(np.median(draws))}{interval}.")
    return notes


def _describe_goodness(state: FitState) -> str:
    deviance, df = residuals.get_totals(state).deviance, residuals.compute_residual_df(state)
    if state.call.is_robust:
        return f"Deviance {format_number(deviance)} on {df:,} df."
    if not state.family.has_closed_form:
        log_likelihood = residuals.get_totals(state).log_likelihood
        return f"Log likelihood {log_likelihood:,.1f} at the mode; {df:,} residual df."
    measures = ", ".join(
        f"{PROJECTION_HEADINGS[key]} {'undefined' if np.isnan(value) else format_number(value)}"
        for key, value in residuals.compute_projection_measures(state).items()
    )
    return f"Deviance {format_number(deviance)} on {df:,} df; {measures}."


def _describe_sampling(state: FitState) -> str:
    estimation, sampling = state.estimation, state.estimation.posterior.diagnostics
    ess, rhat = sampling.ess, sampling.rhat
    if latent := state.latent:  # over the variance components too
        sampler = latent.result.sampler
        ess, rhat = np.minimum(sampler.bulk_ess, latent.max_ess), sampler.rhat
    parts = [f"{estimation.draw_count:,} draws", f"smallest ESS {ess.min():,.0f}"]
    if rhat is not None:
        parts[0] += f" in {sampling.chains:,} chains"
        parts.append(f"largest R-hat {rhat.max():.3f}")
    if (count := sampling.divergences) is not None:
        parts.append(f"{count:,} divergence{'s' * (count != 1)}")
    return f"Sampling: {sampling.route}; {', '.join(parts)}, seed {estimation.seed}."


def _find_heavy_tails(state: FitState) -> list[str]:
    """The coefficients that may have no variance, under a t prior with df <= 2."""
    prior = state.model.coefficient_priors.student
    if not prior or prior.df.min() > 2:
        return []
    draws = estimates.get_draws(state)
    squares = (draws - draws.mean(1, keepdims=True)) ** 2
    tails = np.sort(squares)[:, -(squares.shape[1] // 100 + 1) :]
    return list(state.coefficient_index[tails.sum(1) > MAX_TAIL_VARIANCE_FRACTION * squares.sum(1)])


@memoize
def collect_warnings(state: FitState) -> list[str]:
    model, estimation = state.model, state.estimation
    notes = [note for kind in state.design.spec.schema.kinds.values() for note in kind.notes]
    if state.sandwich:
        notes += describe_adjustment(state.sandwich)
    elif not state.latent and (ratio := residuals.detect_overdispersion(state)):
        remedy = state.family.suggest_remedy("dispersion") or "Try robust=True"
        notes.append(
            f"The data are over-dispersed: they vary {ratio:,.1f} times as much as this "
            f"family allows, so the intervals are too narrow. {remedy}."
        )
    if state.omitted_columns:
        note = _ALIASED_WITH_SETS_NOTE if state.matched else _ALIASED_NOTE
        notes.append(format_names(note, state.omitted_columns))
    is_ridge = isinstance(state.call.coef_prior, Ridge)  # which is chosen for such columns
    if not is_ridge and (aliased := [model.columns[j] for j in model.aliased]):
        note = "Aliased with other columns, and identified only by the prior: {}."
        notes.append(format_names(note, aliased))
    has_mode_search = state.is_exact and not (estimation.conjugate or state.latent or state.matched)
    if has_mode_search and (modes := estimation.mode.local_modes):
        notes.append(
            f"The posterior has {len(modes)} modes, and the one with most mass is reported. The "
            "prior conflicts with the data, or some rows are outliers."
        )
    if heavy_tailed := _find_heavy_tails(state):
        notes.append(format_names(_HEAVY_TAILS_NOTE, heavy_tailed))
    if not state.is_exact and not state.family.linear_normal:
        notes.append(
            "The closed form is biased when rows carry little information, as 0/1 outcomes and "
            'small counts do. For inference on the coefficients, use method="exact".'
        )
    return notes
