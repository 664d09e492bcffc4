"""Checks, and a default prior on the dispersion, that keep a latent model's posterior proper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...arrays import FloatArray
from ...design.latent_terms import GroupSpec, LatentSpec
from ...errors import DataError, PriorError
from ...families.rows import sum_pieces
from ...model.priors import CoefficientPriors
from ...priors import Gamma
from .model import BasisTerm, GroupTerm, LatentModel, compute_row_extras

PROBE_DISTANCES = (30.0, 60.0)  # log units from the fit, where a bounded prior no longer grows
MAX_PRIOR_GROWTH = 1e-3  # in one row's log prior, between those distances


@dataclass(frozen=True)
class FixedLogPrior:
    """The stated `coef_prior`, and any exponential prior on the square root of the dispersion."""

    coefficient_priors: CoefficientPriors
    root_dispersion_mean: float | None
    dispersion_index: int

    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        stated = self.coefficient_priors.expand(points)
        value, gradient = stated.value + np.zeros(len(points)), np.zeros(points.shape)
        gradient += stated.gradient
        if self.root_dispersion_mean:
            ratio = np.exp(points[:, self.dispersion_index] / 2) / self.root_dispersion_mean
            value += points[:, self.dispersion_index] / 2 - ratio
            gradient[:, self.dispersion_index] += (1 - ratio) / 2
        return value, gradient


def needs_dispersion_prior(model: LatentModel) -> bool:
    """Whether the coefficients may fit every row, so that a flat log dispersion is improper."""
    sizes = (
        term.basis.shape[1]
        if isinstance(term, BasisTerm)
        else term.level_count * term.values.shape[1]
        for term in model.terms
    )
    is_saturated = model.design.shape[1] + sum(sizes) >= len(model.design)
    return is_saturated and not model.family.has_proper_dispersion


def check_variation_within_groups(model: LatentModel, specs: Sequence[LatentSpec]) -> None:
    """Refuse a continuous outcome that random intercepts fit exactly, leaving no dispersion."""
    if model.family.has_proper_dispersion:
        return
    for spec, term in zip(specs, model.terms, strict=False):
        if isinstance(spec, GroupSpec) and isinstance(term, GroupTerm):
            by_level = np.empty(term.level_count)
            by_level[term.codes] = model.rows.y
            if "Intercept" in spec.components and np.all(by_level[term.codes] == model.rows.y):
                raise DataError(
                    f"The outcome is constant within every level of {spec.group}, so {spec.label} "
                    f"fits it exactly and the {model.family.dispersion_name} cannot be estimated. "
                    f"Keep one row for each level of {spec.group}, and remove that term."
                )


def check_row_prior_is_bounded(model: LatentModel) -> None:
    """Random intercepts cancel any intercept at a polynomial cost, so its prior must be bounded."""
    family = model.family
    if np.any(model.share) and _is_unbounded(model):
        remedy = (
            "Give it a positive rate, or use the default"
            if isinstance(family.prior, Gamma)
            else "State a bounded prior in the family, or a coef_prior on every coefficient"
        )
        raise PriorError(
            f"The prior {family.describe_prior()} is unbounded, which makes the posterior improper "
            f"in a model with group terms, smooths or Ridge(). {remedy}."
        )


def _is_unbounded(model: LatentModel) -> bool:
    """Whether the row prior still grows far from the initial point, in either direction."""
    family, rows = model.family, replace(model.rows, copies=0.0)
    fixed, extras = np.split(model.initial_point, [model.design.shape[1]])
    predictor = model.design @ fixed + model.offset

    def evaluate(shift: float) -> float:
        shifted = predictor * np.exp(shift) if family.link.bounded else predictor + shift
        u = [shifted, *compute_row_extras(model.extra_designs, extras)]
        pieces = family.pieces(u, rows, model.share)
        return float(sum_pieces(pieces).sum() / np.sum(model.share))

    near, far = PROBE_DISTANCES
    return any(evaluate(s * far) - evaluate(s * near) > MAX_PRIOR_GROWTH for s in (1, -1))
