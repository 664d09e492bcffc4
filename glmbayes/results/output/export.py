"""Exports to ArviZ and maketables."""

from typing import Any

import numpy as np
import pandas as pd

from ...analysis.leave_out import compute_log_likelihoods
from ...analysis.mixed.predictor import build_predictor
from ...analysis.prediction import evaluate_draws
from ...arrays import Array
from ...blocks.example import build_example_latent
from ...errors import InputError, UnsupportedError
from ...extras import import_extra
from .. import estimates
from ..mixed.components import collect_group_effects, get_component_draws
from ..mixed.grouping import find_sets
from ..state import FitState, computation

MAX_POINTWISE_VALUES = 500_000_000
CHUNK_ROWS = 256


def _build_row_coordinate(labels: pd.Index) -> Array:
    """Labels of a type that netCDF lacks become text, and ambiguous ones become row numbers."""
    values = np.asarray(labels.to_flat_index().infer_objects())
    if values.dtype.kind not in "iufMm":
        values = np.array([*map(str, labels)], object)
    is_usable = labels.nlevels == 1 and pd.Index(values).is_unique
    return values if is_usable else np.arange(len(labels))


def _is_thinned(state: FitState) -> bool:
    """Whether the draws of the group effects do not pair one to one with the coefficients'."""
    latent = build_example_latent(state.design.spec)
    indices = build_predictor(state.estimation, latent=latent).draw_indices
    return not np.array_equal(indices, np.arange(len(state.estimation.posterior.points)))


def _check_pointwise_export(state: FitState, option: str) -> None:
    state.require_memory(option)
    state.require_no_sandwich(option, "Use loo() or check().")
    total = np.broadcast_to(state.design.arrays.rows.copies, state.row_count).sum()
    if total * state.call.draws > MAX_POINTWISE_VALUES:
        raise InputError(
            f"{option} would give {state.call.draws:,} draws of {total:,.0f} observations, past "
            f"the limit of {MAX_POINTWISE_VALUES:,} values. Use loo() or plot_check(), which do "
            "not store them, or fewer draws."
        )
    if _is_thinned(state):
        raise UnsupportedError(
            f"{option} needs every draw of the group effects, and this model has too many to "
            "keep. Use loo() or plot_check(), or fewer draws."
        )


@computation("Exporting")
def convert_to_arviz(state: FitState, log_likelihood: bool, posterior_predictive: bool) -> Any:
    arviz = import_extra("arviz", "arviz")
    if log_likelihood or posterior_predictive:
        option = "log_likelihood=True" if log_likelihood else "posterior_predictive=True"
        _check_pointwise_export(state, option)
    points, sampling = state.estimation.posterior.points, state.estimation.posterior.diagnostics

    def split_chains(draws: Array) -> Array:
        return draws.reshape(sampling.chains, -1, *draws.shape[1:])

    groups = {"posterior": {"beta": split_chains(estimates.get_draws(state).T.copy())}}
    coords: dict[str, list[str] | Array] = {"coefficient": list(state.model.names)}
    dims = {"beta": ["coefficient"]}
    if name := state.family.dispersion_name:
        groups["posterior"][name] = split_chains(estimates.get_dispersion_draws(state).to_numpy())
    for name, draws in state.family.describe_shapes(points).items():
        groups["posterior"][name] = split_chains(draws)
    if latent := state.latent:
        components = get_component_draws(latent)
        groups["posterior"]["variance_components"] = split_chains(components.to_numpy(copy=True))
        coords["component"], dims["variance_components"] = list(components), ["component"]
        by_group = {} if _is_thinned(state) else collect_group_effects(latent, None)
        for group, effects in by_group.items():
            name = f"effects_{group}".replace("/", "_")  # netCDF reads a slash as a path
            groups["posterior"][name] = split_chains(effects.draws)
            dims[name] = [f"{name}_level", f"{name}_component"]
            coords[f"{name}_level"] = _build_row_coordinate(effects.levels)
            coords[f"{name}_component"] = effects.components
    if log_likelihood or posterior_predictive:
        count, family = state.row_count, state.family
        copies = np.broadcast_to(state.design.arrays.rows.copies, count).astype(np.intp)
        predictor = build_predictor(state.estimation)
        block = predictor.extend_source(state.model.source).sample(count)
        block, draws = block.take(np.repeat(np.arange(count), copies)), predictor.draws
        as_counts = state.design.spec.counts_successes
        observed = np.rint(block.rows.y * block.rows.weight) if as_counts else block.rows.y
        outcomes = {"observed_data": observed}
        coords["row"], dims["y"] = _build_row_coordinate(block.labels), ["row"]
        if block.rows.censoring:  # 1 for an exact value, as ArviZ's plot_ppc_censored reads it
            side, width = block.rows.censoring
            groups["constant_data"] = {"y": 1 * ((side == 0) & (width == 0))}
        if log_likelihood and state.matched:
            values = state.matched.likelihood.evaluate_sets(draws)
            groups["log_likelihood"], dims["cases"] = {"cases": split_chains(values.T)}, ["set"]
            coords["set"] = _build_row_coordinate(find_sets(state).levels)
        elif log_likelihood:
            values = np.empty((block.n, len(points)))
            for start in range(0, block.n, CHUNK_ROWS):
                chunk = slice(start, start + CHUNK_ROWS)
                values[chunk] = compute_log_likelihoods(family, draws, block.take(chunk))
            groups["log_likelihood"] = {"y": split_chains(values.T)}
        if posterior_predictive:
            rng = state.estimation.create_rng("posterior predictive")
            if state.matched:
                replicates = state.matched.likelihood.compute_means(draws, rng).T
            else:
                replicates = evaluate_draws(family, draws, "observation", as_counts, rng, block)[0]
            outcomes["posterior_predictive"] = split_chains(replicates)
        # ArviZ selects its plots for discrete outcomes by their dtype.
        is_integer = family.discrete and (as_counts or not np.any(block.rows.weight != 1))
        dtype = np.int64 if is_integer else float
        for group, y in outcomes.items():
            groups[group] = {"y": y.astype(dtype, copy=is_integer or y.ndim == 1)}
    if arviz.__version__.startswith("0."):
        data = arviz.from_dict(**groups, coords=coords, dims=dims)
    else:
        data = arviz.from_dict(groups, coords=coords, dims=dims)
    # netCDF attributes cannot be None.
    diagnostics = {
        name: np.copy(value) if np.ndim(value) else value
        for name in ("route", "ess", "rhat", "tail_ess", "divergences")
        if (value := getattr(sampling, name)) is not None
    }
    data["posterior"].attrs.update(diagnostics)
    return data


def build_maketables_frame(state: FitState) -> pd.DataFrame:
    """There are no p-values, and a NaN gives no significance stars."""
    bounds = estimates.tabulate_interval(state, 0.95).set_axis(["ci95l", "ci95u"], axis=1)
    columns = {"b": estimates.compute_median(state), "se": estimates.compute_sd(state), "p": np.nan}
    return pd.DataFrame(columns).join(bounds).rename_axis("Coefficient")
