"""From a design and the user's priors to a `LatentEstimation`."""

from dataclasses import replace

import numpy as np

from ...blocks import Source
from ...design import Design
from ...errors import PriorError, UnsupportedError
from ...model import Model
from ...model.layout import DISPERSION
from ...priors import LKJ
from ...priors.variance import SdPriors
from ..estimation import Estimation
from .components import (
    DEFAULT_CORRELATION_PRIOR,
    RIDGE_KEYS,
    ComponentPrior,
    build_term,
    check_sd_prior,
    compute_component_sizes,
    compute_link_unit,
    convert_prior,
    list_correlation_labels,
    list_sd_keys,
    select_sd_prior,
)
from .estimation import LatentEstimation, LatentPriors
from .limits import check_size
from .model import BasisTerm, LatentModel
from .propriety import (
    FixedLogPrior,
    check_row_prior_is_bounded,
    check_variation_within_groups,
    needs_dispersion_prior,
)
from .ridge import StandardizedSlopes, build_intercept_model


def check_latent_design(design: Design, source: Source, method: str) -> None:
    """Refuse what the engine cannot fit, before any model is built."""
    subject, family = "Group terms, smooths and Ridge()", design.spec.family
    if method != "exact":
        raise UnsupportedError(
            f'{subject} have no closed form, since their sds are estimated. Use method="exact".'
        )
    if family.n_predictors != 1:
        raise UnsupportedError(
            f"{subject} need a family with one linear predictor, and this {family.name} model has "
            f"{family.n_predictors}. Use Ordinal if the levels have an order, or fit a Binomial "
            "model for each level."
        )
    if not source.in_memory:
        raise UnsupportedError(
            f"{subject} need the rows in memory, and the data are a Dask frame. Fit the model to "
            "data.compute(), or to a sample."
        )
    check_size(design.spec.latent_terms, design.arrays.latent, source.n, source.width)


def build_latent_estimation(
    design: Design,
    source: Source,
    model: Model | None,
    sd_prior: SdPriors,
    correlation_prior: LKJ | None,
    draw_count: int,
    seed: int,
) -> LatentEstimation:
    """`model` is the one without latent terms, or None if the slopes have the prior `Ridge()`."""
    specs, arrays = design.spec.latent_terms, design.arrays.latent
    keys = [list_sd_keys(spec) for spec in specs]
    check_sd_prior(sd_prior, [key for each in keys for key in each] + [RIDGE_KEYS] * (not model))
    _check_correlation_prior(correlation_prior, design)
    slopes = None if model else StandardizedSlopes.from_source(design, source)

    unpenalized = Estimation(model or build_intercept_model(design), "exact", draw_count, seed)
    block, initial_point = unpenalized.source_with_shares.sample(source.n), unpenalized.theta
    family, predictor = unpenalized.model.family, block.X.dot(initial_point[: block.X.width])
    unit = compute_link_unit(family, block, predictor + block.offset)

    sd_priors: list[ComponentPrior] = []
    terms, lkj = [], correlation_prior or DEFAULT_CORRELATION_PRIOR
    for spec, values, term_keys in zip(specs, arrays, keys, strict=True):
        sizes = zip(term_keys, compute_component_sizes(values, block), strict=True)
        components = [select_sd_prior(sd_prior, key, unit / size) for key, size in sizes]
        terms.append(build_term(spec, values, components, lkj))
        sd_priors += components
    theta_map = None
    if slopes:
        # Together the slopes then add about the same variance to the rows as one group term.
        ridge = select_sd_prior(sd_prior, RIDGE_KEYS, unit / len(slopes.sds) ** 0.5)
        terms.append(BasisTerm(slopes.basis, convert_prior(ridge), is_reported=True))
        sd_priors.append(ridge)
        model = slopes.build_model(design, source, ridge.prior.scale)
        theta_map = slopes.build_theta_map(model)

    latent_model = LatentModel(
        family,
        block.rows,
        block.X.columns().T,
        terms,
        initial_point,
        block.offset,
        extra_designs=[Z.columns() if Z else None for Z in block.extra_designs],
        parameter_priors=unpenalized.model.parameter_priors,
    )
    # On a typical group, the default would outweigh a few groups and bias the intercept.
    if family.stated_prior:
        latent_model = replace(latent_model, share=block.share)
    else:
        latent_model = replace(latent_model, conditional_share=block.share)
    check_row_prior_is_bounded(latent_model)
    check_variation_within_groups(latent_model, specs)
    coefficient_priors, root_dispersion = unpenalized.model.coefficient_priors, None
    index = unpenalized.model.layout.get_index(DISPERSION) if family.dispersion_name else 0
    if needs_dispersion_prior(latent_model):
        root_dispersion = float(np.exp(initial_point[index] / 2))
    if coefficient_priors.terms or root_dispersion:
        log_prior = FixedLogPrior(coefficient_priors, root_dispersion, index)
        latent_model = replace(latent_model, log_prior=log_prior)
    return LatentEstimation(
        model or unpenalized.model,
        draw_count=draw_count,
        seed=seed,
        specs=specs,
        latent_model=latent_model,
        priors=LatentPriors(tuple(sd_priors), lkj, root_dispersion),
        theta_map=theta_map,
    )


def _check_correlation_prior(prior: LKJ | None, design: Design) -> None:
    if not isinstance(prior, LKJ | None):
        raise PriorError(f"correlation_prior takes LKJ(eta); got {prior!r}.")
    if prior and not any(map(list_correlation_labels, design.spec.latent_terms)):
        raise PriorError(
            "correlation_prior= needs a group term with correlated effects, such as (x | g), and "
            f"{design.spec.formula.text} has none. Remove it, or add such a term."
        )
