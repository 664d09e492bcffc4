"""Marginal likelihoods and Bayes factors."""

import numpy as np

from ..analysis.evidence import estimate_log_marginal_likelihood
from ..presentation.table import format_number
from .comparability import require_comparable
from .state import FitState, computation, get_exact
from .summary import describe_prior
from .tables import Evidence

LATENT_REMEDY = "Compare such models by cross-validation, with compare()."


@computation("Marginal likelihood")
def compute_marginal_likelihood(state: FitState) -> Evidence:
    state.require_no_latent_terms("marginal_likelihood()", LATENT_REMEDY)
    state.require_no_sandwich("marginal_likelihood()", LATENT_REMEDY)
    exact = get_exact(state)
    log, error = estimate_log_marginal_likelihood(exact.estimation, "A marginal likelihood")
    facts = [("Model", state.formula), ("Prior", describe_prior(exact))]
    return Evidence("log marginal likelihood", log, error, title="Marginal likelihood", facts=facts)


@computation("Bayes factor")
def compute_bayes_factor(state: FitState, other: FitState) -> Evidence:
    for each in (state, other):
        each.require_no_latent_terms("bayes_factor()", LATENT_REMEDY)
        each.require_no_sandwich("bayes_factor()", LATENT_REMEDY)
    require_comparable([state, other])
    constant_cancels = type(state.family) is type(other.family) and not (
        state.family.has_proper_dispersion or other.family.has_proper_dispersion
    )
    numerator, denominator = (
        estimate_log_marginal_likelihood(exact.estimation, "A Bayes factor", not constant_cancels)
        for exact in map(get_exact, (state, other))
    )
    log = numerator.value - denominator.value
    ratio = format_number(np.exp(abs(log))) if abs(log) < 700 else "over 1e300"
    notes = [f"The data are {ratio} times as likely under the {'first' if log > 0 else 'second'}."]
    facts = [("For", state.formula), ("Against", other.formula)]
    error = float(np.hypot(numerator.error, denominator.error))
    return Evidence("log Bayes factor", log, error, title="Bayes factor", facts=facts, notes=notes)
