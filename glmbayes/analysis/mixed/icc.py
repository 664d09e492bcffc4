"""The variances in an intraclass correlation on the link scale (Nakagawa et al. 2017)."""

import numpy as np

from ...arrays import FloatArray
from ...design.latent_terms import GroupSpec
from ...errors import UnsupportedError
from ...families import BetaBinomial, Binomial, Rows
from ...families.censored import CensoredFamily
from ...families.links import Identity, MeanLink
from ...inference.latent import GroupTerm
from ...inference.latent.estimation import LatentEstimation
from ...inference.latent.level_algebra import build_covariance_factors

LATENT_ERRORS = {
    "logit": (np.pi**2 / 3, "pi^2 / 3, that of the logistic"),
    "probit": (1.0, "1, that of the normal"),
    "cloglog": (np.pi**2 / 6, "pi^2 / 6, that of the extreme-value"),
    "loglog": (np.pi**2 / 6, "pi^2 / 6, that of the extreme-value"),
}
"""For a thresholded latent variable: each link's error variance, and its description."""


def compute_group_variances(estimation: LatentEstimation) -> dict[str, FloatArray]:
    """Draws of the variance that each grouping factor adds to a row, averaged over the rows."""
    parameters, rows = estimation.result.parameters, estimation.latent_model.rows
    weights = np.broadcast_to(rows.copies, rows.y.shape) / rows.count
    variances: dict[str, FloatArray] = {}
    for index, (spec, term) in enumerate(zip(estimation.specs, estimation.terms, strict=True)):
        if isinstance(spec, GroupSpec) and isinstance(term, GroupTerm):
            factors = build_covariance_factors(
                estimation.select_draws(parameters.sds[index]),
                estimation.select_draws(parameters.correlations[index]),
            )
            second_moments = (term.values.T * weights) @ term.values
            variance = np.sum(factors * (second_moments @ factors), axis=(1, 2))
            variances[spec.group] = variances.get(spec.group, 0) + variance
    return variances


def compute_residual_variance(estimation: LatentEstimation) -> tuple[FloatArray | float, str]:
    """Draws of one observation's variance on the link scale, and its definition in words."""
    family, model = estimation.model.family, estimation.latent_model
    link, rows = family.link, model.rows
    if model.extra_designs or isinstance(family, BetaBinomial):
        raise UnsupportedError(
            f"icc() needs one residual variance on the link's scale, and this {family.name} model "
            "has none. variance_components() gives the groups' sds."
        )
    extras = estimation.posterior.points[:, estimation.model.layout.extras]
    if family.linear_normal:
        return np.exp(extras[:, 0]), "the square of the residual sd"
    if isinstance(family, CensoredFamily):
        variance = family.errors.variance
        return variance * np.exp(2 * extras[:, 0]), f"{variance:.3g} times the square of the scale"
    if isinstance(family, Binomial) or family.categorical:
        if link.name not in LATENT_ERRORS:
            raise UnsupportedError(
                f"icc() needs the variance of the latent error, and the {link.name} link has none. "
                "Use the logit, probit or cloglog link."
            )
        variance, description = LATENT_ERRORS[link.name]
        return variance, f"{description} error behind the {link.name} link"

    weights = np.broadcast_to(rows.copies * rows.weight, rows.y.shape)
    exposure = np.average(np.broadcast_to(rows.exposure, rows.y.shape), weights=weights)
    mean = np.array([np.average(rows.y, weights=weights)])
    if isinstance(link, MeanLink):
        predictor = link.from_log_mean(np.log(mean / exposure))
    else:
        fitted = model.design @ model.initial_point[: model.design.shape[1]] + model.offset
        predictor = np.array([np.average(fitted, weights=weights)])
    local = [np.tile(predictor, (len(extras), 1)), *extras.T[:, :, None]]
    if isinstance(link, Identity):
        return family.variance(local, Rows(mean))[:, 0], f"that of the {family.name} errors"
    variance = 1 / family.information(local, Rows(mean, exposure=exposure))[0][0][:, 0]
    location = f"at the average outcome, {mean[0]:.3g}"
    if link.name == "log":
        return np.log1p(variance), (
            f"log(1 + variance / mean^2) of the {family.name} family {location}"
        )
    return variance, f"that of the {family.name} family by the delta method, {location}"
