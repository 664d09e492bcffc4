"""The posterior beside the closed form and the matching frequentist estimate."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..analysis.frequentist import clustered
from ..analysis.frequentist.mle import LikelihoodMaximum, find_mle
from ..analysis.frequentist.reference import fit_robust_glm, fit_statsmodels, matches_mle
from ..analysis.matched import fit_conditional_logit
from ..arrays import Array
from ..blocks import build_block
from ..design.latent_terms import SmoothSpec
from ..errors import ConvergenceError, DataError, PriorError, UnsupportedError
from ..inference.conditional.estimation import ConditionalEstimation
from ..inference.latent.estimation import LatentEstimation
from ..names import Name, Text, format_names, join_parts
from ..presentation.table import format_number
from .estimates import compute_mean, compute_sd, get_dispersion, get_estimate, get_mode
from .mixed.components import RESIDUAL_SD, get_component_draws
from .mixed.grouping import list_group_terms
from .state import FitState, computation, get_closed_form, get_exact, memoize
from .tables import GLMComparison

MIN_CLUSTER_COUNT = 30  # with fewer, cluster-robust standard errors are noticeably too small


class MaximumLikelihood(NamedTuple):
    estimates: Array
    se: Array
    statsmodels_result: object
    notes: list[str]
    is_from_statsmodels: bool = False
    heading: str = "Maximum likelihood"


@memoize
@computation("Maximum likelihood", long_steps=True)
def get_mle(state: FitState) -> MaximumLikelihood:
    state.require_memory("A comparison with statsmodels")
    model, latent = state.model, state.latent
    if latent and (smooths := [s.term for s in latent.specs if isinstance(s, SmoothSpec)]):
        raise UnsupportedError(
            f"{smooths[0]} is penalized, so it has no maximum likelihood estimate to compare with. "
            "For a spline that has one, fit the model with bs(x, df=5) in its place."
        )
    if model.aliased:
        aliased = (model.columns[j] for j in model.aliased)
        cause = format_names("No MLE exists: the data cannot tell {} from other columns.", aliased)
        undefined = np.full(len(model.names), np.nan)
        return MaximumLikelihood(undefined, undefined, None, [cause])
    if latent:
        return _fit_latent_counterpart(state, latent)
    if state.matched:
        return _fit_conditional(state, state.matched)
    maximum = find_mle(state.estimation, state.design.arrays)
    if not state.sandwich:
        return _fit_glm(state, maximum)
    units = state.sandwich.units
    se = np.sqrt(clustered.compute_sandwich_variances(model, maximum.theta, units))
    glm = _fit_glm(state, maximum._replace(se=se))
    note = (
        f'The SEs are those of cov_type="{"HC0" if units.codes is None else "cluster"}". The '
        "posterior SDs also allow for leverage, and for the error in the sandwich itself."
    )
    return glm._replace(notes=[note, *glm.notes])


def _fit_conditional(state: FitState, estimation: ConditionalEstimation) -> MaximumLikelihood:
    (estimates, se), heading = estimation.mle, "Conditional likelihood"
    if result := fit_conditional_logit(estimation, state.design.arrays):
        estimates, se = np.array([result.params, result.bse])
        notes = ["The MLE is that of statsmodels' ConditionalLogit."]
    elif infinite := list(state.coefficient_index[np.isnan(se)]):
        notes = [format_names("No MLE exists for {}, as under separation within sets.", infinite)]
    else:
        notes = ["statsmodels is too slow or imprecise on these sets, so the MLE is glmbayes' own."]
    bounds = np.exp(estimates + np.outer([0, -1, 1], special.ndtri(0.975) * se))
    ratios = [
        Text(
            Name(name),
            " {} ({} to {})".format(*(format_number(v, 3 + int(v >= 10)) for v in values)),
        )
        for name, values in zip(state.model.names, bounds.T, strict=True)
        if not np.isnan(values[0])
    ]
    notes += [format_names("Its odds ratios, with 95% Wald intervals: {}.", ratios)] * bool(ratios)
    return MaximumLikelihood(estimates, se, result, notes, bool(result), heading)


def _fit_glm(state: FitState, maximum: LikelihoodMaximum) -> MaximumLikelihood:
    model, family, design_arrays = state.model, state.family, state.design.arrays
    arguments = family, design_arrays, model.columns, maximum
    if state.sandwich:
        reference = fit_robust_glm(*arguments, state.sandwich.units)
    else:
        reference = fit_statsmodels(*arguments, state.design.spec.parameters)
    estimates, se, is_finite, notes = maximum.estimates, maximum.se, ~maximum.is_infinite, []
    agrees = reference is not None and matches_mle(family, reference, maximum)
    if reference and agrees:
        estimates, se = reference.estimates, reference.se
        if reference.dispersion is not None and not state.latent:
            notes.append(
                f"{str(family.dispersion_name).capitalize()}: "
                f"{format_number(get_dispersion(get_exact(state)))} at the posterior mode, "
                f"{format_number(reference.dispersion)} in statsmodels."
            )
    elif is_finite.any():
        cause = "did not find the maximum" if reference else "has no fit of this model"
        notes.append(f"statsmodels {cause}, so the MLE here is glmbayes' own.")
    if maximum.is_flat:
        notes.append(
            "The data are nearly separated. The MLE exists, but the likelihood is flat to "
            "rounding error around it, so estimates with a huge SE are not precise."
        )
    if infinite := list(state.coefficient_index[~is_finite]):
        limit = "the boundary of the link's range" if family.link.bounded else "infinity"
        note = (
            f"No MLE exists: the likelihood keeps rising as {{}} go{'es' * (len(infinite) == 1)} "
            f"to {limit}, as under separation or in a cell with no events."
        )
        note += " The other MLEs are limits." * bool(is_finite.any())
        notes.append(format_names(note, infinite))
    estimates, se = np.where(is_finite, [estimates, se], np.nan)
    return MaximumLikelihood(estimates, se, reference and reference.result, notes, agrees)


def _fit_latent_counterpart(state: FitState, latent: LatentEstimation) -> MaximumLikelihood:
    """The first note says which estimate this is."""
    family, terms, notes = state.family, list_group_terms(state), []
    is_ridge = latent.theta_map is not None
    ridge_notes = ["Unlike the posterior under Ridge(), it is not shrunk."] * is_ridge
    if terms and family.linear_normal:
        block = build_block(state.design.arrays, slice(0, state.row_count))
        if mixed := clustered.fit_mixed_lm(family, block, state.model.columns, terms):
            notes = ["The frequentist fit is statsmodels' MixedLM, by REML.", *ridge_notes]
            notes += _describe_mixed_lm(latent, mixed)
            estimates, se = mixed.estimates, mixed.se
            return MaximumLikelihood(estimates, se, mixed.result, notes, True, "MixedLM")
        notes.append("statsmodels' MixedLM failed, or would be too slow for so many effects.")
    maximum = find_mle(latent.without_latent_terms, state.design.arrays)
    glm = _fit_glm(state, maximum)
    if not terms:
        return glm._replace(notes=["The MLE is that of the GLM.", *ridge_notes, *glm.notes])
    specs, clusters = zip(*clustered.find_outermost(terms), strict=True)
    codes = [cluster.codes for cluster in clusters]
    se = clustered.compute_cluster_robust_se(state.model, maximum.theta, codes)
    note = (
        "The MLE is that of the GLM without group terms, with standard errors that are robust to "
        "clustering by {}."
    )
    if not family.linear_normal:
        note += (
            " It is a different estimand: a population-averaged effect, where the posterior's is "
            "conditional on the group. Under a logit or probit link it is nearer to zero."
        )
    estimand = format_names(note, (spec.group for spec in specs))
    if (count := clusters[0].level_count) < MIN_CLUSTER_COUNT:
        notes.append(f"With only {count} clusters, those standard errors tend to be too small.")
    # statsmodels' result is withheld, since its standard errors ignore the clusters.
    return glm._replace(
        se=np.where(np.isnan(glm.estimates), np.nan, se),
        statsmodels_result=None,
        notes=[estimand, *ridge_notes, *notes, *glm.notes],
        heading="Population-averaged GLM",
    )


def _describe_mixed_lm(latent: LatentEstimation, mixed: clustered.MixedFit) -> list[str]:
    medians = get_component_draws(latent).median()
    sds = mixed.sds | {RESIDUAL_SD: mixed.residual_sd}
    pairs = (
        Text(Name(str(label)), f" {format_number(median)} and {format_number(sds[label])}")
        for label, median in medians.items()
        if label in sds
    )
    notes: list[str] = [Text("Posterior median and REML estimate: ", join_parts("; ", pairs), ".")]
    if mixed.omitted_correlations:
        note = (
            "Beside the other terms, MixedLM cannot estimate the correlations of {}, so it takes "
            "them as zero."
        )
        notes.append(format_names(note, mixed.omitted_correlations))
    if not mixed.converged:
        notes.append("MixedLM did not converge, so its estimates are unreliable.")
    return notes


def _add_closed_form(state: FitState, frame: pd.DataFrame) -> list[str]:
    """Add its columns to `frame`, and return notes on them."""
    frame["closed_form"] = frame["closed_form_sd"] = np.nan
    with suppress(PriorError, DataError, ConvergenceError):
        frame["closed_form"] = get_mode(get_closed_form(state))
        frame["closed_form_sd"] = compute_sd(get_closed_form(state))
    if frame["closed_form"].isna().any():
        return ["This model and prior have no closed form."]
    note = (
        "The closed form is over one SD from the mode. It is biased when rows carry little "
        "information beside the prior, so report the exact posterior."
    )
    return [note] * bool(((frame["closed_form"] - frame["mode"]).abs() > frame["sd"]).any())


def compare_with_glm(state: FitState) -> GLMComparison:
    mle, exact = get_mle(state), get_exact(state)
    frame = pd.concat([get_estimate(exact), compute_mean(exact), compute_sd(exact)], axis=1)
    group = "Adjusted posterior" if state.sandwich else "Exact posterior"
    headings = [(group, name) for name in (frame.columns[0].capitalize(), "Mean", "SD")]
    subject, notes = "frequentist fit" if state.latent else "MLE", list(mle.notes)
    if state.family.has_closed_form and not (state.latent or state.sandwich):
        subject, notes = "frequentist GLM", notes + _add_closed_form(state, frame)
        headings += [("Closed form", "Estimate"), ("Closed form", "SD")]
    frame["mle"], frame["mle_se"] = mle.estimates, mle.se
    headings += [(mle.heading, "Estimate" if state.latent else "MLE"), (mle.heading, "SE")]
    return GLMComparison(
        frame,
        mle.statsmodels_result,
        title=f"Comparison with the {subject}",
        notes=notes,
        shown=frame.set_axis(pd.MultiIndex.from_tuples(headings), axis=1),
        formats={name: "spread" if name in ("SD", "SE") else "estimate" for _, name in headings},
    )
