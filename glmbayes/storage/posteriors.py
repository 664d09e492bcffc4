"""The estimate, the draws and their diagnostics, with the coordinates that they are in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..blocks.aliasing import Aliasing
from ..blocks.example import build_example_block
from ..design import DesignSpec, GroupSpec
from ..families.conditional import ConditionalLogit
from ..inference import Estimation, MultivariateT, Sampling
from ..inference.conditional.estimation import ConditionalEstimation
from ..inference.latent.components import ComponentPrior
from ..inference.latent.estimation import LatentEstimation, LatentPriors
from ..inference.latent.results import LatentResult, ParameterDraws
from ..inference.result import Posterior, Rejection
from ..inference.samplers.trace import HMCResult
from ..inference.sandwich.estimation import SandwichEstimation
from ..model import Model, ParameterLayout
from ..model.layout import DISPERSION
from .arguments import decode_argument, encode_argument
from .rows import AbsentRows
from .values import Record


def encode_model(model: Model) -> Record:
    aliasing, matrix = model.aliasing, model.coefficient_map
    return {
        "row_count": model.source.n,
        "coefficients": model.names,
        "uses_row_prior": not model.family.flat,
        "models_risk": getattr(model.family, "models_risk", False),
        "basis": model.basis,
        "coefficient_map": None if np.array_equal(matrix, np.eye(*matrix.shape)) else matrix,
        "identified_by_prior": list(model.aliased),
        "aliased": aliasing
        and {
            "indices": list(aliasing.aliased),
            "null_vectors": aliasing.null_vectors,
            "column_norms": aliasing.norms,
        },
    }


def decode_model(record: Record, spec: DesignSpec, path: str) -> Model:
    """A model that predicts new rows, and has none of its own."""
    aliased, row_count, names = record["aliased"], record["row_count"], record["coefficients"]
    aliasing = aliased and Aliasing(
        aliased["indices"], aliased["null_vectors"], aliased["column_norms"], row_count
    )
    columns = [spec.columns[j] for j in aliasing.retained] if aliasing else spec.columns
    family = spec.family if record["uses_row_prior"] else spec.family.replace(flat=True)
    family = ConditionalLogit.from_family(family) if spec.formula.strata else family
    family = family.replace(models_risk=True) if record.get("models_risk") else family
    layout = ParameterLayout.from_family(family, build_example_block(spec, len(columns)))
    absent: Any = AbsentRows(path, n=row_count, width=len(columns), in_memory=True)
    return Model(
        family=family,
        layout=layout,
        source=absent,
        pilot_rows=absent,
        columns=columns,
        names=names,
        coefficient_map=_get_coefficient_map(record, layout.dimension),
        coefficient_priors=absent,
        basis=record["basis"],
        aliased=tuple(record["identified_by_prior"]),
        aliasing=aliasing,
    )


def _get_coefficient_map(record: Record, dimension: int) -> Array:
    matrix = record["coefficient_map"]
    return np.eye(len(record["coefficients"]), dimension) if matrix is None else matrix


def encode_posterior(estimation: Estimation) -> Record:
    model, posterior = estimation.model, estimation.posterior
    sampling, has_dispersion = posterior.diagnostics, bool(model.family.dispersion_name)
    return {
        "coefficient_draws": model.compute_coefficients(posterior.points).T,
        "dispersion_draws": posterior.draws[DISPERSION].ravel() if has_dispersion else None,
        "estimate": estimation.theta,
        "parameter_draws": posterior.points,
        "student_t": _encode_student_t(estimation.student_t),
        "normal": _encode_student_t(posterior.normal),
        "sampling": {
            "route": sampling.route,
            "chains": sampling.chains,
            "ess": sampling.ess,
            "tail_ess": sampling.tail_ess,
            "rhat": sampling.rhat,
            "divergences": sampling.divergences,
            "error": sampling.error,
            "rejections": [[each.strategy, each.reason] for each in sampling.rejections],
        },
        "max_case_count": getattr(estimation, "max_case_count", None),
        "latent": _encode_latent(estimation) if isinstance(estimation, LatentEstimation) else None,
    }


def _encode_student_t(t: MultivariateT | None) -> Record | None:
    if t is None:
        return None
    return {"location": t.location, "factor": t.factor, "variance": t.variance, "df": t.df}


def _encode_latent(latent: LatentEstimation) -> Record:
    result, priors, select = latent.result, latent.priors, latent.select_draws

    def encode_components(draws: ParameterDraws) -> Record:
        return {
            "sds": list(map(select, draws.sds)),
            "correlations": list(map(select, draws.correlations)),
        }

    groups = {i for i, spec in enumerate(latent.specs) if isinstance(spec, GroupSpec)}
    is_thinned = not np.array_equal(latent.joint.theta, latent.posterior.points)
    thinned = {"parameter_draws": latent.joint.theta, **encode_components(result.effect_parameters)}
    return {
        **encode_components(result.parameters),
        "thinned": thinned if is_thinned else None,
        "effect_draws": list(map(select, result.effects)),
        "effect_means": list(result.effect_means),
        "effect_sds": list(result.effect_sds),
        "effective_df": [
            None if i in groups else latent.effective_df[i] for i in range(len(result.effects))
        ],
        "rhat": result.sampler.rhat,
        "ess": np.minimum(result.sampler.bulk_ess, latent.max_ess),
        "tail_ess": result.sampler.tail_ess,
        "sd_priors": [
            {"label": sd.label, "prior": encode_argument(sd.prior), "is_default": sd.is_default}
            for sd in priors.sds
        ],
        "correlation_prior": encode_argument(priors.correlation),
        "root_dispersion_mean": priors.root_dispersion_mean,
    }


def build_estimation(
    record: Record, model: Model, spec: DesignSpec, method: str, seed: int, is_robust: bool
) -> Estimation:
    """For a model without rows. `restore_posterior` gives it its results."""
    draw_count = len(record["parameter_draws"])
    absent: Any = model.source
    if is_robust:
        return SandwichEstimation(model, method, draw_count, seed, units=absent)
    if spec.formula.strata:
        conditional = ConditionalEstimation(model, draw_count=draw_count, seed=seed, codes=absent)
        conditional.cache["max_case_count"] = record["max_case_count"]
        return conditional
    if not (latent := record["latent"]):
        return Estimation(model, method, draw_count, seed)
    has_ridge = len(latent["sds"]) > len(spec.latent_terms)
    return LatentEstimation(
        model,
        draw_count=draw_count,
        seed=seed,
        specs=spec.latent_terms,
        latent_model=absent,
        priors=_decode_priors(latent),
        theta_map=np.eye(model.dimension) if has_ridge else None,
    )


def _decode_priors(record: Record) -> LatentPriors:
    sds = (
        ComponentPrior(sd["label"], decode_argument(sd["prior"]), sd["is_default"])
        for sd in record["sd_priors"]
    )
    correlation = decode_argument(record["correlation_prior"])
    return LatentPriors(tuple(sds), correlation, record["root_dispersion_mean"])


def restore_posterior(estimation: Estimation, record: Record, model_record: Record) -> None:
    """Fill the cache of `estimation` with the stored results, so that it samples nothing."""
    model, points = estimation.model, record["parameter_draws"]
    if points.shape[1:] != (model.dimension,) or record["estimate"].shape != (model.dimension,):
        raise ValueError(f"the draws do not have the model's {model.dimension} parameters")
    change = _find_basis_change(_get_coefficient_map(model_record, model.dimension), model)

    def convert(theta: Array) -> Array:
        return theta if change is None else theta @ change.T

    def decode_student_t(stored: Record | None) -> MultivariateT | None:
        if stored is None:
            return None
        t = MultivariateT(stored["location"], stored["factor"], stored["variance"], stored["df"])
        return t if change is None else t.transform(change[: len(t.location)])

    stored = record["sampling"]
    sampling = Sampling(
        **{name: stored[name] for name in ("route", "chains", "ess", "tail_ess", "rhat")},
        divergences=stored["divergences"],
        error=stored["error"],
        rejections=tuple(Rejection(*pair) for pair in stored["rejections"]),
    )
    normal = decode_student_t(record["normal"])
    estimation.cache["theta"] = convert(record["estimate"])
    estimation.cache["student_t"] = decode_student_t(record["student_t"])
    estimation.cache["posterior"] = Posterior(convert(points), sampling, model.layout, normal)
    if isinstance(estimation, LatentEstimation):
        latent = {**record["latent"], "parameter_draws": points}
        estimation.cache["result"] = _decode_result(latent, sampling, estimation.theta_map, convert)
        dfs = enumerate(latent["effective_df"])
        estimation.cache["effective_df"] = {i: df for i, df in dfs if df is not None}


def _find_basis_change(stored_map: Array, model: Model) -> Array | None:
    """From the stored parameters to those of a model that chose its basis again, from the rows."""
    if np.array_equal(stored_map, model.coefficient_map):
        return None
    unreported = np.eye(model.dimension)[~stored_map.any(0)]
    old, new = (np.vstack([matrix, unreported]) for matrix in (stored_map, model.coefficient_map))
    return np.linalg.solve(new, old)


def _decode_result(
    record: Record, sampling: Sampling, theta_map: Array | None, convert: Callable[[Array], Array]
) -> LatentResult:
    """The stored draws are already selected, so they make one chain of the result."""

    def add_chain_axis(arrays: list[Array]) -> tuple[Array, ...]:
        return tuple(array[None] for array in arrays)

    def decode_draws(draws: Record) -> ParameterDraws:
        theta = convert(draws["parameter_draws"])
        fixed = theta if theta_map is None else np.linalg.solve(theta_map, theta.T).T
        return ParameterDraws(
            fixed[None], *map(add_chain_axis, (draws["sds"], draws["correlations"]))
        )

    parameters = decode_draws(record)
    sampler = HMCResult(
        draws=parameters.fixed,
        rhat=record["rhat"],
        bulk_ess=record["ess"],
        tail_ess=record["tail_ess"],
        divergence_count=sampling.divergences or 0,
        transition_count=0,
        gradient_count=0,
        converged=True,
    )
    return LatentResult(
        parameters=parameters,
        algorithm=sampling.route,
        sampler=sampler,
        effects=add_chain_axis(record["effect_draws"]),
        effect_parameters=decode_draws(record["thinned"]) if record["thinned"] else parameters,
        effect_means=tuple(record["effect_means"]),
        effect_sds=tuple(record["effect_sds"]),
    )
