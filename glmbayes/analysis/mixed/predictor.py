"""Parameters and rows that are extended together, so that X theta includes the latent terms.

Code for models without latent terms then applies unchanged. The extended parameters are the
coefficients, the smooths' coefficients, the groups' effects and the family's extras. Where a mean
is averaged over groups, the entries of the effects' covariances follow, and give each row one more
entry of `u`: the variance that `compute_row_means` integrates over.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from ...arrays import Array
from ...blocks import Block, Source
from ...caching import Cacheable, cached
from ...design.latent_terms import BasisArrays, GroupArrays, GroupSpec, LatentArrays
from ...errors import UnsupportedError
from ...families import Family
from ...inference import Estimation
from ...inference.latent.estimation import LatentEstimation, build_covariance_factors
from ...inference.latent.model import GroupTerm
from ..row_means import has_linear_mean
from .matrix import GroupColumn, LatentColumns

type NewGroups = Literal["zero", "average", "shared", "distinct"]
"""For a row whose group is new, or any row under "marginal": no effect; the average over effects;
one draw for all such rows, which suits each row's own interval; or a draw for each group."""


@dataclass(frozen=True, eq=False)
class Predictor(Cacheable):
    """For a model without latent terms: the estimation's own parameters and rows."""

    estimation: Estimation

    @property
    def family(self) -> Family:
        return self.estimation.model.family

    @property
    def uses_groups(self) -> bool:
        """Whether a row's predictor depends on the labels of its groups."""
        return False

    @property
    def theta(self) -> Array:
        return self.estimation.theta

    @property
    def typical_theta(self) -> Array:
        """`theta` with every group's effect at zero."""
        return self.theta

    @property
    def draws(self) -> Array:
        return self.estimation.posterior.points

    @cached
    def points(self) -> Array:
        """`theta`, then `draws`."""
        return np.vstack([self.theta, self.draws])

    @property
    def draw_indices(self) -> Array:
        """Each of `draws`' index among the posterior's draws."""
        return np.arange(len(self.estimation.posterior.points))

    def take_draws(self, indices: Array, rng: np.random.Generator) -> Array:
        """Some of `draws`. `rng` gives the effects of any new groups."""
        return self.draws[indices]

    def sample_draws(self, size: int, rng: np.random.Generator) -> Array:
        return self.take_draws(select_indices(len(self.draw_indices), size, rng), rng)

    def extend_source(self, source: Source, latent: Sequence[LatentArrays] | None = None) -> Source:
        """`latent` holds the source's latent arrays; by default those given at construction."""
        return source

    def extend_block(self, block: Block) -> Block:
        """For a block of the rows whose latent arrays were given at construction."""
        return block


def select_indices(count: int, size: int, rng: np.random.Generator) -> Array:
    return rng.choice(count, size, replace=size > count)


@dataclass(frozen=True, eq=False)
class LatentPredictor(Predictor):
    """It holds the effects of only the groups in `latent`, so a few new rows cost little."""

    estimation: LatentEstimation
    latent: Sequence[LatentArrays]
    random_effects: str
    new_groups: NewGroups

    @cached
    def _level_counts(self) -> dict[int, int]:
        """For the index of each group term that contributes."""
        specs = enumerate(self.estimation.specs if self.random_effects != "zero" else ())
        return {i: len(spec.levels) for i, spec in specs if isinstance(spec, GroupSpec)}

    @cached
    def _smooths(self) -> list[int]:
        return [i for i, arrays in enumerate(self.latent) if isinstance(arrays, BasisArrays)]

    @property
    def _averages(self) -> bool:
        is_requested = self.new_groups == "average" and bool(self._level_counts)
        return is_requested and not has_linear_mean(self.family)

    @property
    def uses_groups(self) -> bool:
        return bool(self._level_counts) and self.random_effects == "conditional"

    def _recode(self, term: int, latent: Sequence[LatentArrays]) -> Array:
        """Each row's level: from the level count upward if it is drawn, and -1 if it has none."""
        codes, count = cast(GroupArrays, latent[term]).codes, self._level_counts[term]
        if self.random_effects == "marginal":  # without a label, a row is its own group
            codes = count + np.where(codes < 0, np.arange(len(codes)), codes)
        if self.family.link.bounded and self.new_groups != "zero" and (codes >= count).any():
            raise UnsupportedError(
                f"The {self.family.link.name} link has a bounded range, and a normal "
                "population of groups exceeds it, so new groups have no mean. Use fitted "
                'groups, random_effects="zero", or a link without bounds.'
            )
        if self.new_groups == "distinct":
            return codes
        return np.where(codes < count, codes, count if self.new_groups == "shared" else -1)

    @cached
    def _levels(self) -> dict[int, Array]:
        """For each group term, the sorted levels that have effects among the parameters."""
        codes = {term: self._recode(term, self.latent) for term in self._level_counts}
        return {term: np.unique(values[values >= 0]) for term, values in codes.items()}

    def _build_columns(self, latent: Sequence[LatentArrays], row_count: int) -> LatentColumns:
        bases = [cast(BasisArrays, latent[term]).basis.T for term in self._smooths]
        basis = np.vstack([np.empty((0, row_count)), *bases])
        width, groups, products = self.estimation.model.source.width + len(basis), [], []
        for term, levels in self._levels.items():
            codes, values = self._recode(term, latent), cast(GroupArrays, latent[term]).values.T
            if len(levels):
                starts = width + len(values) * np.searchsorted(levels, codes)
                groups += [GroupColumn(starts + j, v * (codes >= 0)) for j, v in enumerate(values)]
                width += len(values) * len(levels)
            if self._averages:
                rows, columns = np.tril_indices(len(values))
                multiplicity = np.where(rows == columns, 1, 2)[:, None]
                products.append(multiplicity * values[rows] * values[columns] * (codes < 0))
        variance_design = np.vstack(products) if products else None
        return LatentColumns(width, basis, tuple(groups), variance_design, self.family.n_extras)

    @cached
    def _own_columns(self) -> LatentColumns:
        first = self.latent[0]
        row_count = len(first.basis if isinstance(first, BasisArrays) else first.codes)
        return self._build_columns(self.latent, row_count)

    def extend_source(self, source: Source, latent: Sequence[LatentArrays] | None = None) -> Source:
        columns = self._own_columns if latent is None else self._build_columns(latent, source.n)
        return source.transform(columns)

    def extend_block(self, block: Block) -> Block:
        return self._own_columns(block)

    def _join(self, theta: Array, effects: Sequence[Array], covariances: Sequence[Array]) -> Array:
        """Each array has a leading axis of draws."""
        width = self.estimation.model.source.width
        entries = [matrix[:, *np.tril_indices(matrix.shape[1])] for matrix in covariances]
        flat = [values.reshape(len(theta), -1) for values in effects]
        return np.hstack([theta[:, :width], *flat, theta[:, width:], *entries])

    def _build_estimate(self, group_scale: float) -> Array:
        estimates, parameters = self.estimation.effect_estimates, self.estimation.result.parameters
        effects, covariances = [estimates[term][None] for term in self._smooths], []
        for term, levels in self._levels.items():
            values = np.zeros((1, len(levels), estimates[term].shape[1]))
            is_fitted = levels < self._level_counts[term]
            values[0, is_fitted] = group_scale * estimates[term][levels[is_fitted]]
            effects.append(values)
            if self._averages:
                sds, correlations = (
                    np.median(self.estimation.select_draws(draws[term]), axis=0)
                    for draws in (parameters.sds, parameters.correlations)
                )
                matrix = np.eye(len(sds))  # only its lower triangle is read
                matrix[np.tril_indices(len(sds), -1)] = correlations if correlations.size else 0
                covariances.append((matrix * np.outer(sds, sds))[None])
        return self._join(self.estimation.theta[None], effects, covariances)[0]

    @cached
    def theta(self) -> Array:  # type: ignore[override]
        return self._build_estimate(1.0)

    @property
    def typical_theta(self) -> Array:
        return self._build_estimate(0.0)

    @cached
    def _paired_draws(self) -> tuple[Array, Sequence[Array]]:
        """Of `theta` and each term's covariance factor; thinned only if effects are needed."""
        estimation = self.estimation
        if self._smooths or self.uses_groups:
            return estimation.joint.theta, estimation.joint.factors
        parameters = estimation.result.parameters
        pairs = zip(parameters.sds, parameters.correlations, strict=True)
        factors = [build_covariance_factors(*map(estimation.select_draws, pair)) for pair in pairs]
        return estimation.posterior.points, factors

    @property
    def draw_indices(self) -> Array:
        """A thinned draw that is not among the posterior's gets an index past their last."""
        theta, points = self._paired_draws[0], self.estimation.posterior.points
        if np.array_equal(theta, points):
            return np.arange(len(points))
        indices = {point.tobytes(): i for i, point in enumerate(points)}
        return np.array([indices.pop(row.tobytes(), i) for i, row in enumerate(theta, len(points))])

    def take_draws(self, indices: Array, rng: np.random.Generator) -> Array:
        theta, factors = self._paired_draws
        effects = [self.estimation.joint.effects[term][indices] for term in self._smooths]
        covariances, streams = [], rng.spawn(len(self._levels))
        for (term, levels), stream in zip(self._levels.items(), streams, strict=True):
            factor, fitted = factors[term][indices], levels[levels < self._level_counts[term]]
            if len(fitted):
                effects.append(self.estimation.joint.effects[term][np.ix_(indices, fitted)])
            shape = len(indices), len(levels) - len(fitted), factor.shape[1]
            effects.append(stream.standard_normal(shape) @ factor.mT)
            if self._averages:
                covariances.append(factor @ factor.mT)
        return self._join(theta[indices], effects, covariances)

    @cached
    def points(self) -> Array:  # type: ignore[override]
        # The first row is a placeholder, which saves a copy of every effect's draws.
        indices = np.arange(-1, len(self._paired_draws[0]))
        points = self.take_draws(indices, self.estimation.create_rng("new groups"))
        points[0] = self.theta
        return points

    @property
    def draws(self) -> Array:
        return self.points[1:]


def get_fitted_arrays(estimation: LatentEstimation) -> list[LatentArrays]:
    return [
        GroupArrays(term.codes.astype(np.intp, copy=False), term.values)
        if isinstance(term, GroupTerm)
        else BasisArrays(term.basis)
        for term in estimation.terms
    ]


def build_predictor(
    estimation: Estimation,
    random_effects: str | None = None,
    new_groups: NewGroups = "zero",
    latent: Sequence[LatentArrays] | None = None,
) -> Predictor:
    """By default it is for the fitted rows, conditional on their groups."""
    if not isinstance(estimation, LatentEstimation) or not estimation.specs:
        return Predictor(estimation)
    latent = get_fitted_arrays(estimation) if latent is None else latent
    return LatentPredictor(estimation, latent, random_effects or "conditional", new_groups)
