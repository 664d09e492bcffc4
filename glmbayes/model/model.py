"""A model ready to fit: a family, rows in a well-conditioned basis, and priors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Array, PerRow
from ..blocks import Block, Source
from ..blocks.aliasing import Aliasing
from ..blocks.solve import invert
from ..families import Family
from .default_prior import PriorCorrection
from .layout import ParameterLayout
from .leverage import LeverageWeights, sum_information
from .priors import CoefficientPriors, ExtraTerm, PriorTerm, expand_terms
from .quadratic import Quadratic


@dataclass(frozen=True)
class Model:
    family: Family
    layout: ParameterLayout
    source: Source
    """The rows, as X T if there is a basis T. They hold no shares of the row prior."""
    pilot_rows: Block
    """A sample of `source` for starting values and heuristics; all of its rows if they are few."""
    columns: list[str]
    names: list[str]
    """Of the reported coefficients."""
    coefficient_map: Array
    """The matrix from `theta` to the reported coefficients."""
    coefficient_priors: CoefficientPriors
    basis: Array | None = None
    aliased: tuple[int, ...] = ()
    """Aliased columns that are kept, since the prior identifies them. They are zero in `source`."""
    aliasing: Aliasing | None = None
    """The formula's aliased columns that are omitted from `columns` and `source`."""
    prior_correction: PriorCorrection | None = None
    """The default prior's correction, once the mode has determined it."""
    parameter_priors: tuple[PriorTerm, ...] = ()
    """The default priors on the family's extras, if any of those has a design."""

    @property
    def dimension(self) -> int:
        """The length of `theta`."""
        return self.coefficient_map.shape[1]

    @property
    def rank(self) -> int:
        return len(self.columns) - len(self.aliased)

    @property
    def has_intercept(self) -> bool:
        """Whether the first column of `source` is constant."""
        return self.columns[0] == "Intercept"

    @property
    def extra_priors(self) -> tuple[PriorTerm, ...]:
        selection = np.eye(self.family.n_extras, self.dimension, self.layout.extras.start)
        return self.parameter_priors or (ExtraTerm(self.family, selection),)

    def transform_rows(self, function: Callable[[Block], Block]) -> Model:
        source = self.source.transform(function)
        return replace(self, source=source, pilot_rows=function(self.pilot_rows))

    def compute_coefficients(self, draws: Array) -> Array:
        """(coefficient, draw), from draws of `theta`."""
        matrix = self.coefficient_map
        if np.array_equal(matrix, np.eye(*matrix.shape)):
            return np.ascontiguousarray(draws.T[: len(matrix)])
        return matrix @ draws.T

    def expand_coefficient_prior(self, theta: Array) -> Quadratic:
        correction = [self.prior_correction] if self.prior_correction else []
        return expand_terms([*self.coefficient_priors.terms, *correction], theta)

    def expand_prior(self, theta: Array) -> Quadratic:
        """Every term of the log posterior that is not a sum over `source`."""
        prior = self.expand_coefficient_prior(theta)
        return prior.plus(expand_terms(self.extra_priors, theta)) if self.family.n_extras else prior

    def expand_mode_prior(self, theta: Array) -> Quadratic:
        """The same without the prior on ordered extras, which is a Jacobian that a mode omits."""
        if self.family.n_ordered:
            return self.expand_coefficient_prior(theta)
        return self.expand_prior(theta)

    def compute_information(self, theta: Array) -> Array:
        """The expected information on the mean's coefficients."""
        return self.source.sum(partial(sum_information, self.family, theta))

    def compute_leverage(self, theta: Array) -> LeverageWeights:
        covariance = invert(self.compute_information(theta))
        return LeverageWeights(self.family, theta, covariance, use_cache=self.source.in_memory)


def get_projection_weights(family: Family, block: Block) -> PerRow:
    """Each row's weight in the closed form's least squares."""
    rows = block.rows
    return rows.copies * rows.weight if family.weights_are_precisions else rows.copies
