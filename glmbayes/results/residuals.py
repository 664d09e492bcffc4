"""Residuals, and the goodness-of-fit statistics that sum them."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from ..analysis import goodness, prediction
from ..analysis.mixed.predictor import build_predictor
from ..arrays import Array
from ..blocks import Block, Source
from ..inference.optimize import submodels
from ..model import compute_predictors
from . import matched
from .inputs.types import DataFrameLike
from .mixed.random_effects import resolve_random_effects
from .prediction import record_random_effects
from .state import FitState, computation, get_exact, memoize


def _condition_on_groups(state: FitState) -> tuple[Source, Array]:
    """The fitted rows and the estimate, with any group effects and smooths."""
    predictor = build_predictor(state.estimation)
    return predictor.extend_source(state.model.source), predictor.theta


def _record_conditioning(state: FitState, result: DataFrameLike) -> DataFrameLike:
    return record_random_effects(result, resolve_random_effects(state, None))


@computation("Residuals")
def compute_residuals(state: FitState, kind: str) -> DataFrameLike:
    """`kind` is "response", "pearson" or "deviance"."""
    name, residual = f"resid_{kind}", getattr(state.family, f"{kind}_residual")
    if state.matched:
        return matched.compute_residuals(state, name)
    source, theta = _condition_on_groups(state)
    predict = partial(compute_predictors, state.family)
    frame = source.frame(lambda block: {name: residual(predict(block, theta), block.rows)})
    return _record_conditioning(state, frame[name])


@computation("Residuals")
def compute_quantile_residuals(state: FitState) -> DataFrameLike:
    """Dunn & Smyth's (1996) randomized quantile residuals, at the estimate."""
    if state.matched:
        return matched.compute_residuals(state, "resid_quantile")
    family, (source, theta) = state.family, _condition_on_groups(state)
    seed = int(state.estimation.create_rng("quantile residuals").integers(2**63))

    def compute(block: Block) -> dict[str, Array]:
        below, at_or_below = family.cdf(compute_predictors(family, block, theta), block.rows)
        uniform = below + block.create_rng(seed).random(block.n) * (at_or_below - below)
        return {"resid_quantile": special.ndtri(np.clip(uniform, 1e-16, 1 - 1e-16))}

    return _record_conditioning(state, source.frame(compute)["resid_quantile"])


@computation("Fitted values")
def compute_fitted_values(state: FitState) -> DataFrameLike:
    if state.matched:
        return matched.predict(state, None, {}, "mean", "fitted")
    source, theta = _condition_on_groups(state)
    frame = source.frame(partial(prediction.compute_means, state.family, theta, "fitted"))
    return _record_conditioning(state, frame if state.family.categorical else frame["fitted"])


@memoize
@computation("Deviance")
def get_totals(state: FitState) -> goodness.Totals:
    if state.matched:
        return matched.compute_totals(state, state.matched)
    source, theta = _condition_on_groups(state)
    model = state.model if source is state.model.source else replace(state.model, source=source)
    totals = goodness.compute_totals(model, theta)
    if state.sandwich:  # sampling weights add no observations
        return totals._replace(count=state.sandwich.units.count_observations(state.row_count))
    return totals


def has_label_outcome(state: FitState) -> bool:
    """Whether each outcome is one category or one binary event.

    Counts are if none exceeds 1 and follow-up times vary, as when the event ends follow-up.
    """
    family, rows = state.family, state.model.pilot_rows.rows
    if family.categorical or not family.discrete or get_totals(state).non_binary_count:
        return family.categorical
    return not family.takes_exposure or bool(np.ptp(rows.exposure * rows.weight) > 0)


@memoize
@computation("Null deviance")
def compute_null_deviance(state: FitState) -> float:
    state.require_no_latent_terms("null_deviance")
    if state.matched:
        return matched.compute_deviance(state.matched, np.zeros(state.model.dimension))
    has_intercept = state.design.spec.has_intercept
    return submodels.compute_null_deviance(state.model, state.estimation.mode, has_intercept)


def compute_model_df(state: FitState) -> int:
    if state.matched:
        return state.model.rank
    spec = state.design.spec
    others = sum(name != "Intercept" for design in spec.parameters for name in design.columns)
    return state.family.n_predictors * (state.model.rank - spec.has_intercept) + others


@memoize
def compute_residual_df(state: FitState) -> int:
    remedy = "Shrunken effects use no whole number of degrees of freedom; see loo().p."
    state.require_no_latent_terms("df_resid", remedy)
    if state.matched:
        return matched.compute_residual_df(state, state.matched)
    aliased_count = state.family.n_predictors * len(state.model.aliased)
    return round(get_totals(state).count) - len(state.model.names) + aliased_count


@memoize
@computation("Projecting")
def spans_constant(state: FitState) -> bool:
    return state.design.spec.has_intercept or goodness.project_constant(state.model) is not None


@memoize
@computation("Projecting")
def compute_gr2(state: FitState, centred: bool = True) -> float:
    """It is `centred` only if X spans a constant."""
    state.require_no_latent_terms("GR2")
    state.family.require_closed_form("GR2", "Use loo().")
    return goodness.compute_gr2(state.estimation.projection, centred and spans_constant(state))


@memoize
@computation("GPRESS")
def compute_gpress(state: FitState) -> float:
    state.require_no_latent_terms("GPRESS", "Use loo().")
    state.require_no_sandwich("GPRESS", "Use loo().")
    state.family.require_closed_form("GPRESS", "Use loo().")
    return goodness.compute_gpress(state.model, state.estimation.projection)


def compute_projection_measures(state: FitState) -> dict[str, float]:
    if state.call.is_robust or not state.family.has_closed_form:
        return {}
    centred, uncentred = compute_gr2(state), compute_gr2(state, centred=False)
    return {"gr2": centred, "gr2_uncentered": uncentred, "gpress": compute_gpress(state)}


@memoize
@computation("Dispersion")
def detect_overdispersion(state: FitState) -> float | None:
    """Pearson's chi-square over its degrees of freedom, where that is clearly too large."""
    if state.latent or state.matched or not goodness.can_be_overdispersed(state.family):
        return None
    totals, df = get_totals(get_exact(state)), compute_residual_df(state)
    return totals.pearson / df if goodness.is_overdispersed(totals, df) else None
