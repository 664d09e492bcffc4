"""Priors on blocks of `theta`. The row prior is not here: it is a sum over rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from ..arrays import Array
from ..families import Family
from ..priors import CoefficientPrior
from .quadratic import Quadratic


class PriorTerm(Protocol):
    """One additive term of the log prior."""

    def expand(self, theta: Array) -> Quadratic:
        """The log density less its constant. Only a single point gets a curvature."""


def expand_terms(terms: Sequence[PriorTerm], theta: Array) -> Quadratic:
    return reduce(Quadratic.plus, [term.expand(theta) for term in terms] or [Quadratic()])


@dataclass(frozen=True)
class NormalTerm:
    """Makes the deviations `matrix @ theta - target` independent standard normal variables."""

    matrix: Array
    target: Array

    def standardize(self, theta: Array) -> Array:
        return theta @ self.matrix.T - self.target

    def expand(self, theta: Array) -> Quadratic:
        deviations = self.standardize(theta)
        curvature = self.matrix.T @ self.matrix if theta.ndim == 1 else 0.0
        value = np.vecdot(deviations, deviations) / -2
        return Quadratic(value, -deviations @ self.matrix, curvature)


@dataclass(frozen=True)
class ScaledNormalTerm(NormalTerm):
    """The deviations' variance is a hyperparameter, whose log is an entry of `theta`."""

    log_variance_index: int

    def expand(self, theta: Array) -> Quadratic:
        unscaled = super().expand(theta)
        index = self.log_variance_index
        half_count = len(self.target) / 2
        precision = np.exp(-theta[..., index])
        value, gradient = unscaled.value * precision, unscaled.gradient * precision[..., None]
        curvature = unscaled.curvature
        if theta.ndim == 1:
            curvature = curvature * precision
            curvature[index] = curvature[:, index] = gradient
            curvature[index, index] = -value
        gradient[..., index] = -value - half_count
        return Quadratic(value - half_count * theta[..., index], gradient, curvature)


@dataclass(frozen=True)
class StudentTerm(NormalTerm):
    """The deviations are independent standard t variables."""

    df: Array

    def expand(self, theta: Array) -> Quadratic:
        deviations, df, curvature = self.standardize(theta), self.df, 0.0
        squares = deviations * deviations
        weights = (df + 1) / (df + squares)
        if theta.ndim == 1:
            curvature = (self.matrix.T * (weights * (df - squares) / (df + squares))) @ self.matrix
        value = np.log1p(squares / df) @ (df + 1) / -2
        return Quadratic(value, -(weights * deviations) @ self.matrix, curvature)


@dataclass(frozen=True)
class ExtraTerm:
    """The family's own prior on its extras, such as a dispersion."""

    family: Family
    matrix: Array
    """From `theta` to each extra, or to its mean over the rows if it has a design."""

    def expand(self, theta: Array) -> Quadratic:
        extras = theta @ self.matrix.T
        value, gradient, diagonal = (x + 0 * extras for x in self.family.extra_prior(extras))
        curvature = (self.matrix.T * diagonal) @ self.matrix if theta.ndim == 1 else 0.0
        return Quadratic(value.sum(-1), gradient @ self.matrix, curvature)


@dataclass(frozen=True)
class CoefficientPriors:
    """The user's `coef_prior`, as at most one term of each kind."""

    normal: NormalTerm | None = None
    conjugate: NormalTerm | None = None
    """From `GPrior` and `ConjugateNormal`. A normal family's variance scales it."""
    student: StudentTerm | None = None
    log_constant: float = 0.0
    """What normalizes the density of the covered coefficients."""
    covered: frozenset[int] = frozenset()
    stated: tuple[tuple[str, CoefficientPrior], ...] = ()
    """Each prior with the name of what it covers, which is empty for every coefficient."""

    @property
    def terms(self) -> list[NormalTerm]:
        return [term for term in (self.normal, self.conjugate, self.student) if term]

    @property
    def is_scaled(self) -> bool:
        return isinstance(self.conjugate, ScaledNormalTerm)

    def expand(self, theta: Array) -> Quadratic:
        return expand_terms(self.terms, theta)
