"""Posterior predictive checks, with a verdict and advice for each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..analysis.censored.checks import compute_censored_discrepancies
from ..analysis.checks import compute_discrepancies
from ..analysis.matched import compute_set_discrepancies
from ..families import Family
from ..families.censored import CensoredFamily
from ..names import Name, Text, join_parts
from .leave_out import describe_exact_only
from .matched import list_measurements
from .mixed.group_checks import generate_group_checks
from .mixed.random_effects import list_group_specs
from .residuals import get_totals, has_label_outcome
from .sandwich import tabulate_link_test
from .state import FitState, computation, get_exact
from .tables import MIN_TAIL_PROBABILITY, Check

_CONDITIONING_NOTE = (
    "The checks that name a grouping factor replicate the data with new group effects. The others "
    "are conditional on the fitted groups."
)


class Messages(NamedTuple):
    definition: str
    too_small: str
    """Empty if a small discrepancy is no failure."""
    too_large: str


_MESSAGES = {
    "calibration": Messages(
        "chi-square over tenths of the fitted values",
        "",
        "The fitted means are off in some part of their range. Try another term, a transform, a "
        "spline, an interaction or another link.",
    ),
    "dispersion": Messages(
        "mean squared Pearson residual",
        "The data are under-dispersed, so the intervals are too wide. robust=True corrects them.",
        "The data are over-dispersed, so the intervals are too narrow.",
    ),
    "zeros": Messages(
        "share of outcomes that are zero",
        "There are fewer zeros than the model expects.",
        "There are more zeros than the model expects.",
    ),
    "skewness": Messages(
        "of the deviance residuals",
        "The residuals are more skewed to the left than the model expects.",
        "The residuals are more skewed to the right than the model expects. For a positive "
        "outcome, try LogNormal, GammaFamily or InverseGaussian.",
    ),
    "kurtosis": Messages(
        "of the deviance residuals",
        "The residuals have lighter tails than the model expects.",
        "The residuals have heavier tails than the model expects. influence() names the rows.",
    ),
    "spread": Messages(
        "residual sd, upper over lower half of fitted values",
        "The residuals shrink as the mean grows, more than the model expects.",
        "The residuals widen as the mean grows, more than the model expects.",
    ),
}
_CENSORED_MESSAGES = {
    "calibration": Messages(
        "chi-square of the generalized residuals over groups of fitted values",
        "",
        "The linear predictor is off in some part of its range. Try another term, a transform, a "
        "spline or an interaction.",
    ),
    "spread": Messages(
        "chi-square for one scale in the upper and lower half of fitted values",
        "",
        "The scale changes with the fitted value.",
    ),
    "distribution": Messages(
        "chi-square of observed less expected events over ranges of the cumulative hazard",
        "",
        "The outcome's distribution has another shape than this family's. See plot_survival().",
    ),
}


def _describe_failure(messages: Messages, p_value: float) -> str:
    """Empty if the check passes."""
    if p_value < MIN_TAIL_PROBABILITY:
        return messages.too_large
    return messages.too_small if p_value > 1 - MIN_TAIL_PROBABILITY else ""


def _add_remedy(family: Family, name: str, message: str, messages: Messages) -> str:
    is_too_large = name == "spread" or message == messages.too_large
    remedy = family.suggest_remedy(name if is_too_large else f"low {name}")
    return f"{message} {remedy}." if remedy else message


@computation("Checking")
def run_checks(state: FitState) -> Check:
    if state.sandwich:
        return tabulate_link_test(state.sandwich)
    messages = dict(_MESSAGES)
    if state.matched:
        covariates = list_measurements(state, state.matched.codes)
        discrepancies, replicate_count = compute_set_discrepancies(state.matched, covariates)
        advice = "The {} is not that of the model. Try a transform, a spline or an interaction."
        for name in covariates:
            messages[name] = Messages("likewise over its tenths", "", advice.format(name))
    elif isinstance(family := state.family, CensoredFamily) and family.is_censored:
        discrepancies, replicate_count = compute_censored_discrepancies(family, state.estimation)
        messages = dict(_CENSORED_MESSAGES)
    else:
        discrepancies, replicate_count = compute_discrepancies(
            get_exact(state).estimation, get_totals(state).count, has_label_outcome(state)
        )
    for name, definition, discrepancy, advice in generate_group_checks(state):
        discrepancies[name], messages[name] = discrepancy, Messages(definition, "", advice)
    frame = pd.DataFrame(discrepancies.values(), list(discrepancies))
    failures = {name: _describe_failure(messages[name], p) for name, p in frame["p_value"].items()}
    frame["passed"] = [not message for message in failures.values()]
    notes = [_add_remedy(state.family, k, v, messages[k]) for k, v in failures.items() if v]
    if failures.get("dispersion") == _MESSAGES["dispersion"].too_large:
        missing_term = "A missing term can inflate the dispersion."
        misfit = "A lack of fit in the mean also inflates the dispersion, so correct it first."
        notes.append(misfit if failures["calibration"] else missing_term)
    legend = [Text(Name(name), f": {messages[name].definition}") for name in discrepancies]
    legend[0] = Text(legend[0][0].upper(), legend[0][1:])
    headings = ["Data", "Replicated", "2.5%", "97.5%", "P(larger)", "Verdict"]
    shown = frame.assign(passed=np.where(frame["passed"], "ok", "FAILS")).set_axis(headings, axis=1)
    notes = notes or ["The model reproduces these features of the data."]
    notes += [Text(join_parts("; ", legend), ".")]
    notes += [_CONDITIONING_NOTE] * bool(list_group_specs(state)) + describe_exact_only(state)
    title = f"Posterior predictive checks, on {replicate_count:,} replicated data sets"
    formats = dict.fromkeys(headings[:4], "estimate") | {"P(larger)": "probability"}
    shown = shown[["Verdict", *headings[:-1]]]  # a narrow screen hides the last columns
    return Check(frame, title=title, notes=notes, shown=shown, formats=formats)
