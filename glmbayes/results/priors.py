"""What the prior implies, and how sensitive the posterior is to it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..analysis.evidence import compute_conflict_probability
from ..arrays import Array
from ..design.latent_terms import SmoothSpec
from ..errors import ConvergenceError, PriorError, check_level, format_list
from ..inference.intervals import compute_quantiles
from ..inference.prior_only import count_thinned_rows, draw_prior, require_proper_prior
from ..names import Text, list_names
from ..presentation.table import Table, format_number
from ..priors import LKJ, ConjugateNormal, HalfNormal, HalfStudentT, RowPrior
from . import estimates
from .fitting import refit_model
from .inputs.types import DataFrameLike, Priors, Roles
from .mixed.components import get_component_draws, summarize_draws
from .prediction import simulate_outcomes
from .state import FitState, computation, get_exact, memoize
from .summary import describe_prior
from .tables import InducedPrior, build_estimate_headings, format_percent

CONFLICT_PROBABILITY = 0.01
"""Below this tail probability, a prior-data conflict is reported."""
MAX_IGNORED_SHIFT = 0.25
"""In posterior sds. A larger shift of the mode is reported."""
MEDIAN_SHIFT_ERROR = np.pi**0.5
"""Of the difference of two normal samples' medians, in sds, times the square root of the ESS."""
LATENT_REMEDY = "prior_sensitivity() shows how much the priors matter."


def convert_to_prior(state: FitState) -> ConjugateNormal:
    evaluator, is_normal = state.design.spec.evaluator, state.family.linear_normal
    stateful = [evaluator.formula.get_label(key) for key in evaluator.data_dependent_calls]
    stateful += [s.label for s in state.design.spec.latent_terms if isinstance(s, SmoothSpec)]
    if stateful:
        raise PriorError(
            f"{format_list(stateful)} is learnt from the data, so its coefficients would change "
            "meaning in another fit. Use a fixed transform in both, such as I((x - 50) / 10)."
        )
    if is_normal and (student_t := estimates.get_student_t(state)):
        index = state.coefficient_index
        covariance = pd.DataFrame(student_t.factor @ student_t.factor.T, index, index)
    else:
        scale = estimates.get_dispersion_draws(state).mean() if is_normal else 1.0
        covariance = estimates.compute_covariance(state) / scale
    return ConjugateNormal(estimates.compute_mean(state), covariance)


@memoize
@computation("Sampling the prior")
def get_prior_draws(state: FitState) -> Array:
    """Of `theta`."""
    state.require_no_latent_terms("The induced prior", LATENT_REMEDY)
    require_proper_prior(state.model, "An induced prior", include_dispersion=False)
    try:
        estimation = state.sandwich.unadjusted if state.sandwich else get_exact(state).estimation
        return draw_prior(estimation)
    except ConvergenceError as error:
        raise PriorError(f"The prior's tails are too heavy to sample. {error}") from None


def build_induced_prior(state: FitState, level: float) -> InducedPrior:
    check_level(level)
    exact, draws = get_exact(state), state.model.compute_coefficients(get_prior_draws(state))
    names, levels = ["median", "lower", "upper"], [0.5, (1 - level) / 2, (1 + level) / 2]
    quantiles = [compute_quantiles(d, levels) for d in (draws, estimates.get_draws(exact))]
    columns = names + [f"posterior_{name}" for name in names]
    frame = pd.DataFrame(np.hstack(quantiles), state.coefficient_index, columns)
    headings, formats = build_estimate_headings(level)
    groups = pd.MultiIndex.from_product([["Prior", "Posterior"], [headings[n] for n in names]])
    shown = frame.set_axis(groups, axis=1)
    frame.insert(0, "mean", draws.mean(1))
    frame.insert(2, "sd", draws.std(1, ddof=1))
    notes = []
    if state.family.has_row_prior:
        notes.append("The row prior is shared out by the rows' leverages in this fit.")
    if size := count_thinned_rows(exact.estimation):
        notes.append(f"A weighted sample of about {size:,} rows represents all of them.")
    return InducedPrior(
        frame,
        draws=pd.DataFrame(draws.T, columns=state.coefficient_index),
        title="The prior on the coefficients",
        facts=[("Prior", describe_prior(exact))],
        notes=notes,
        shown=shown,
        formats=formats,
    )


@computation("Simulating")
def simulate_prior(
    state: FitState, new: DataFrameLike, roles: Roles, size: int, seed: int | None
) -> DataFrameLike:
    state.require_no_latent_terms("simulate_prior()", LATENT_REMEDY)
    require_proper_prior(state.model, "Prior predictive simulation", include_dispersion=True)
    return simulate_outcomes(state, new, roles, size, seed, draws=get_prior_draws(state))


def _replace_prior(state: FitState, prior: object) -> FitState:
    """A refit with `prior` as the row prior, `sd_prior`, `correlation_prior` or `coef_prior`."""
    entries = prior.values() if isinstance(prior, Mapping) else [prior]
    if any(isinstance(entry, HalfStudentT | HalfNormal) for entry in entries):
        return refit_model(state, {"sd_prior": prior})
    if isinstance(prior, LKJ):
        return refit_model(state, {"correlation_prior": prior})
    if not isinstance(prior, RowPrior):
        return refit_model(state, {"coef_prior": prior})
    family = state.call.family
    type(family)(prior, family.link)  # the constructor validates the prior
    return refit_model(state, {}, family=family.replace(stated_prior=prior))


def _scale_prior(state: FitState, factor: float) -> FitState:
    family, coef_prior = state.call.family, state.call.coef_prior
    changes, has_strength = dict[str, object](), state.family.has_row_prior or not state.is_exact
    if latent := state.latent:
        changes["sd_prior"] = {each.label: each.prior.scaled(factor) for each in latent.priors.sds}
        # Stating the default would move it to a typical group.
        has_strength &= bool(family.stated_prior)
    if has_strength and (row_prior := state.family.prior):
        family = family.scale_prior(row_prior, factor)
    if isinstance(coef_prior, Mapping):
        coef_prior = {name: prior.scaled(factor) for name, prior in coef_prior.items()}
    elif coef_prior is not None:
        coef_prior = coef_prior.scaled(factor)
    return refit_model(state, changes | {"coef_prior": coef_prior}, family=family)


def _tabulate_parameters(state: FitState, level: float) -> pd.DataFrame:
    """The coefficients, then any variance components."""
    frame = estimates.tabulate_estimates(state).join(estimates.tabulate_interval(state, level))
    if not state.latent:
        return frame
    return pd.concat([frame, summarize_draws(get_component_draws(state.latent), level)])


@computation("Refitting")
def build_sensitivity(state: FitState, priors: Priors, level: float) -> Table:
    states = {"as fitted": state}
    has_strength = state.latent or state.family.prior or state.model.coefficient_priors.stated
    if priors is None and has_strength:
        states = {"weaker": _scale_prior(state, 0.5), **states, "stronger": _scale_prior(state, 2)}
    elif isinstance(priors, Mapping):
        states |= {str(name): _replace_prior(state, prior) for name, prior in priors.items()}
    elif priors is not None:
        numbered = enumerate(priors if isinstance(priors, list | tuple) else [priors], 1)
        states |= {f"prior {i}": _replace_prior(state, prior) for i, prior in numbered}
    centre = "median" if any(refit.latent for refit in states.values()) else "mode"
    parts = {name: _tabulate_parameters(refit, level) for name, refit in states.items()}
    fitted = _tabulate_parameters(state, level)
    for part in parts.values():
        part["shift"] = (part[centre] - fitted[centre]) / fitted["sd"]
    order = pd.MultiIndex.from_product([fitted.index, list(states)], names=[None, "prior"])
    frame = pd.concat(parts).swaplevel().reindex(order)
    if centre == "median":
        frame = frame.drop(columns="mode")
    headings, formats = build_estimate_headings(level)
    shown = frame.drop(columns="mean").rename(columns=headings | {"shift": "Shift, SDs"})
    return Table(
        frame,
        title="Sensitivity to the prior",
        facts=[(name, describe_prior(refit)) for name, refit in states.items()],
        notes=_describe_sensitivity(state, frame["shift"].abs(), centre, len(states) > 1),
        shown=shown.rename_axis([None, "Prior"]),
        formats=formats | {"Shift, SDs": "hundredths"},
    )


def _describe_sensitivity(
    state: FitState, shifts: pd.Series, centre: str, has_refits: bool
) -> list[str]:
    sensitive = shifts[shifts > MAX_IGNORED_SHIFT].index.unique(0)
    if not has_refits:
        notes = ["This prior has no strength to vary. List others to compare it with."]
    elif len(sensitive):
        names = list_names(sensitive)
        notes = [Text("The prior matters: ", names, f" can move by over {MAX_IGNORED_SHIFT} SD.")]
    else:
        notes = [f"No {centre} moves by more than {format_number(shifts.max(), 2)} SD."]
    if centre == "median":
        min_ess = min(state.estimation.posterior.diagnostics.ess.min(), state.call.draws)
        error = MEDIAN_SHIFT_ERROR / min_ess**0.5
        return [*notes, f"Shifts have a Monte Carlo error of up to about {error:.2f} SD."]
    stated = state.family.stated_prior or state.model.coefficient_priors.stated
    if not stated or state.matched or state.sandwich:
        return notes
    if compute_conflict_probability(get_exact(state).estimation) < CONFLICT_PROBABILITY:
        notes.append(
            f"The prior and the data conflict: were the prior right, under "
            f"{format_percent(CONFLICT_PROBABILITY)} of data sets would lie this far from it."
        )
    return notes
