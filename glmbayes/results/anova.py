"""The generalized ANOVA, and the ranking of sub-models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from ..analysis.goodness import compute_gr2
from ..analysis.mixed.wald import MAX_DENOMINATOR_DF, WaldTest, run_wald_tests
from ..analysis.submodels import anova, parameters, subsets
from ..analysis.submodels.likelihood import SubModelLikelihood
from ..analysis.submodels.search import TOP_MODEL_COUNT, Ranking, rank_submodels
from ..design.latent_terms import SmoothSpec
from ..errors import check_choice
from ..inference.latent.estimation import LatentEstimation
from ..names import find_names
from ..presentation.table import Table, format_number
from . import sandwich
from .residuals import detect_overdispersion
from .state import FitState, computation
from .summary import PROJECTION_HEADINGS

_TYPES = {
    1: "each term after those above it",
    2: "each term after all that do not contain it",
    3: "each term after all others, under contrasts that sum to zero",
}
_NUMERALS = {"I": 1, "II": 2, "III": 3}

FIT_HEADINGS = {"coefficients": "Coefficients"} | PROJECTION_HEADINGS
NO_GPRESS_NOTE = "GPRESS is undefined for a model in which a row has leverage 1."
MIXED_GR2_NOTE = (
    "GR2 is uncentred for a model whose columns span no constant, so the order is that of GSSE."
)


@computation("ANOVA")
def build_anova(state: FitState, typ: int | str, deviance: bool) -> Table:
    check_choice("typ", typ, (*_TYPES, *_NUMERALS))
    number = _NUMERALS[typ] if isinstance(typ, str) else typ
    if state.latent:
        return _tabulate_wald_tests(state, state.latent, number)
    if state.sandwich:
        return sandwich.tabulate_wald_tests(state, number, f"type {number}: {_TYPES[number]}")
    if not state.family.has_closed_form:
        return _tabulate_likelihood_ratios(state, number)
    model, projection, k = state.model, state.estimation.projection, state.family.n_predictors
    tests = anova.plan_tests(model, state.design.spec, number)
    df = k * np.array([*map(len, tests.columns), round(projection.count) - model.rank])
    error, total = map(projection.pool_squares, (projection.error, projection.total))
    squares = np.append(anova.compute_sums_of_squares(model, projection, tests), error)
    means = np.where(df > 0, squares / df, np.nan)
    columns = {"df": df, "gss": squares, "gms": means}
    columns["F"] = np.append(means[:-1] / means[-1], np.nan)
    p_heading = "p (F)" if state.family.linear_normal else "p (LR)"
    sums = {"GSST": total, "GSSR": total - error, "GSSE": error, "GMSE": means[-1]}
    defined = (f"{k} {format_number(v, 4)}" for k, v in sums.items() if not np.isnan(v))
    notes = [", ".join(defined) + "."]
    if deviance:
        deviances = anova.compute_deviances(state.estimation, tests, df[:-1], float(df[-1]))
        columns["deviance"] = np.append(deviances.by_term, deviances.residual)
        columns["p_value"] = np.append(deviances.p_values, np.nan)
        notes += _describe_deviances(state, bool(np.isnan(deviances.by_term).any()))
    frame = pd.DataFrame(columns, [*tests.names, "Residual"])
    headings = [("", "df"), *(("Generalized", name) for name in ("GSS", "GMS", "F"))]
    headings += [("Likelihood ratio", name) for name in ("Deviance", p_heading)] * deviance
    shown = frame.set_axis(pd.MultiIndex.from_tuples(headings), axis=1)
    return _build_table("Generalized ANOVA", number, frame, shown, notes)


def _build_table(
    name: str, typ: int, frame: pd.DataFrame, shown: pd.DataFrame, notes: list[str]
) -> Table:
    formats = dict.fromkeys(["df", "Denominator df"], "integer")
    formats |= dict.fromkeys(["p", "p (F)", "p (LR)"], "probability")
    title = f"{name}, type {typ}: {_TYPES[typ]}"
    return Table(frame, title=title, notes=notes, shown=shown, formats=formats)


def _tabulate_likelihood_ratios(state: FitState, typ: int) -> Table:
    tests = anova.plan_tests(state.model, state.design.spec, typ)
    others = list(parameters.plan_parameter_tests(state.model, state.design.spec, typ))
    df = np.array([*map(len, tests.columns), *(test.tested.shape[1] for test in others)], int)
    ratios = np.append(
        anova.compute_likelihood_ratios(state.estimation, tests)[0],
        [parameters.compute_likelihood_ratio(state.estimation, test) for test in others],
    )
    names = [*tests.names, *(test.name for test in others)]
    p_values = np.where(df > 0, special.chdtrc(df, ratios), np.nan)
    frame = pd.DataFrame({"df": df, "deviance": ratios, "p_value": p_values}, names)
    notes = ["Each statistic is twice the gain in maximum log likelihood, without the prior."]
    notes += ["The likelihood is conditional on each set's number of cases."] * bool(state.matched)
    notes += ["It is blank where a sub-model has no maximum."] * bool(np.isnan(ratios).any())
    shown = frame.set_axis(["df", "Likelihood ratio", "p"], axis=1)
    return _build_table("Likelihood ratio tests", typ, frame, shown, notes)


def _tabulate_wald_tests(state: FitState, latent: LatentEstimation, typ: int) -> Table:
    tests = run_wald_tests(latent, state.design.spec, typ)
    frame = pd.DataFrame(list(tests.values()), list(tests), WaldTest._fields)
    notes = [
        "F is the squared distance of a term from zero, in the metric of its posterior, for each "
        "df. p is the posterior probability of a greater distance from the estimate, under a "
        "multivariate t. It is close to a p-value if the priors are weak.",
        "The denominator df allow for the uncertain variance components, as Satterthwaite's do. "
        f"They are estimated from the draws, and are infinite above {MAX_DENOMINATOR_DF}.",
    ]
    if any(isinstance(spec, SmoothSpec) for spec in latent.specs):
        notes.append(
            "A smooth's row tests the whole curve against zero, after all other terms and on its "
            "rounded effective df. Its p is approximate."
        )
    if latent.theta_map is not None:
        notes.append("Ridge() shrinks the slopes toward zero, so p is not a p-value here.")
    shown = frame.round({"denominator_df": 0}).set_axis(["df", "Denominator df", "F", "p"], axis=1)
    return _build_table("Posterior Wald tests", typ, frame, shown, notes)


def _describe_deviances(state: FitState, has_failures: bool) -> list[str]:
    if state.family.linear_normal:
        return ["p is from the deviance's F test, without the prior."] * bool(state.family.prior)
    is_scaled = state.family.weights_are_precisions and state.family.dispersion_name
    notes = [
        "The generalized F describes h(y), and has no p-value. p is from the likelihood ratio "
        f"(LR), without the prior{', against F for the estimated dispersion' * bool(is_scaled)}."
    ]
    if has_failures:
        notes.append("A deviance is blank where a sub-model has no maximum in the link's range.")
    if detect_overdispersion(state):
        notes.append("The data are over-dispersed, so these p-values are too small.")
    return notes


@computation("Searching")
def rank_subsets(state: FitState, by: str | None, keep: str | Sequence[str]) -> Table:
    state.require_no_latent_terms("all_subsets()", "Fit the candidates, and use compare().")
    state.require_no_sandwich("all_subsets()", "Fit the candidates, and use compare().")
    state.family.require_closed_form("all_subsets()", "Fit the candidates, and use compare().")
    model, family, design_spec = state.model, state.family, state.design.spec
    by = by or ("gpress" if family.linear_normal else "aic")
    check_choice("by", by, ("aic", "bic", "gpress", "gr2"))
    terms, projection = [term.name for term in design_spec.terms], state.estimation.projection
    kept = find_names(keep, terms, "keep= names {}, which is not a term.")
    submodels = subsets.enumerate_submodels(design_spec, kept)
    fits = subsets.fit_least_squares(model, projection, submodels)
    parameter_counts = family.n_predictors * fits.rank + family.n_extras
    centred, uncentred = (compute_gr2(projection, flag, fits.error) for flag in (True, False))
    columns = {
        "coefficients": parameter_counts - bool(family.dispersion_name),
        "gr2": np.where(fits.spans_constant, centred, uncentred),
        "gr2_uncentered": uncentred,
        "gpress": fits.press,
    }
    notes = [NO_GPRESS_NOTE] * bool(np.isnan(fits.press).any())
    headings = dict(FIT_HEADINGS)
    first = int(not submodels.required_terms)  # a model needs at least one term
    if by in ("aic", "bic"):
        penalties = parameter_counts * (2 if by == "aic" else np.log(projection.count))
        likelihood = SubModelLikelihood.build(model, projection, submodels)
        ranking = rank_submodels(likelihood, penalties, first)
        columns |= {by: ranking.criterion, "exact": ranking.is_exact}
        notes = _describe_ranking(state, by.upper(), ranking) + notes
        headings = {"coefficients": "Coefficients", by: by.upper(), "exact": "Exact"} | headings
        del headings["gr2_uncentered"]
        if ranking.is_exact[first:].all():
            del headings["exact"]
    elif by == "gr2" and len(set(fits.spans_constant[first:])) > 1:
        notes.append(MIXED_GR2_NOTE)
    order = first + np.argsort((fits.error if by == "gr2" else columns[by])[first:], kind="stable")
    formula = design_spec.formula
    term_lists = ([formula.terms[j] for j in submodels.get_terms(i)] for i in order)
    names = map(formula.format_with_terms, term_lists)
    frame = pd.DataFrame(columns).iloc[order].set_axis(pd.Index(names, name="model"))
    shown = frame[list(headings)].rename(columns=headings).rename_axis(None)
    if "Exact" in shown:
        shown["Exact"] = np.where(shown["Exact"], "yes", "no")
    title = f"All {len(frame):,} sub-models, best first by {by.upper()}"
    formats = {"AIC": "hundredths", "BIC": "hundredths"}
    return Table(frame, title=title, notes=notes, shown=shown, formats=formats)


def _describe_ranking(state: FitState, name: str, ranking: Ranking) -> list[str]:
    notes = [f"{name} is from maximum likelihood, without the prior. Lower is better."]
    if ranking.approximated_count:
        notes.append(
            f"Approximated: {ranking.approximated_count:,} models, whose bounds exclude them "
            f"from the best {TOP_MODEL_COUNT}."
        )
    if ranking.failure_count:
        notes.append(
            f"Models whose fit did not converge: {ranking.failure_count:,}. Their "
            f"{name} is an upper bound, so they may rank too low."
        )
    if state.is_exact and detect_overdispersion(state):
        notes.append(f"The data are over-dispersed, so {name} favours too many terms.")
    return notes
