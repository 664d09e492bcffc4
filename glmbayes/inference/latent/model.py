"""The specification of a latent Gaussian model, on plain arrays.

The linear predictor is `offset + X beta + Z u`. The effects `u` are normal with mean zero, and
their standard deviations and correlations are estimated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, zip_longest

import numpy as np
from numpy.typing import NDArray

from ...arrays import FloatArray, PerRow
from ...families import Family
from ...families.rows import Rows
from ...model.priors import PriorTerm

type LogPrior = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""From (batch, parameter) to the log density, (batch,), and its gradient, (batch, parameter)."""


@dataclass(frozen=True)
class ScalePrior:
    """A half-t prior on a standard deviation; half-normal if `df` is infinite."""

    scale: float
    df: float = np.inf


@dataclass(frozen=True)
class GroupTerm:
    """One effect for each level and component. A row has its level's effects times its `values`."""

    codes: NDArray[np.integer]
    """Each row's level, from 0 to `level_count - 1`. A level may have no rows."""
    level_count: int
    values: FloatArray
    """(row, component). A column of ones is a random intercept."""
    sd_priors: Sequence[ScalePrior]
    """One for each component."""
    correlated: bool = True
    lkj_eta: float = 2.0
    """The shape of the LKJ prior on the components' correlation matrix, if `correlated`."""

    def __post_init__(self) -> None:
        expected = len(self.codes), len(self.sd_priors)
        if self.values.shape != expected:
            raise ValueError(
                f"values must have one row per code and one column per sd prior, {expected}; "
                f"got {self.values.shape}."
            )
        if self.codes.min() < 0 or self.codes.max() >= self.level_count:
            raise ValueError(
                f"codes must lie in 0 to {self.level_count - 1}; "
                f"got {self.codes.min()} to {self.codes.max()}."
            )


@dataclass(frozen=True)
class BasisTerm:
    """Independent coefficients of a dense basis that share one sd: a smooth, or a ridge penalty."""

    basis: FloatArray
    """(row, basis function), scaled so that the penalty is the identity."""
    sd_prior: ScalePrior
    is_reported: bool = False
    """Whether its coefficients are recorded with the fixed parameters, and so never thinned."""


type LatentTerm = GroupTerm | BasisTerm


def compute_row_extras(
    designs: Sequence[FloatArray | None], extras: FloatArray
) -> list[FloatArray]:
    """The family's `u` after the linear predictor, from the parameters on the last axis."""
    sizes = [1 if Z is None else len(Z) for Z in designs] or [1] * extras.shape[-1]
    parts = (extras[..., start:stop] for start, stop in pairwise(accumulate(sizes, initial=0)))
    return [part if Z is None else part @ Z for part, Z in zip_longest(parts, designs)]


@dataclass(frozen=True)
class LatentModel:
    """A generalized linear model with one linear predictor and at least one latent term.

    The fixed parameters are the coefficients of `design`, then the family's extras.
    """

    family: Family
    rows: Rows
    design: FloatArray
    """The fixed-effects matrix X, (row, coefficient); of full rank unless `log_prior` is proper."""
    terms: Sequence[LatentTerm]
    initial_point: FloatArray
    """Fixed parameters with a positive density, such as the mode without the latent terms."""
    offset: PerRow = 0.0
    share: PerRow = 0.0
    """The weights of a row prior that acts on `offset + X beta`, the mean of a typical group.

    With `log_prior` it must be bounded above. Random intercepts can cancel any intercept at only a
    polynomial cost, so a Poisson prior with a rate of zero makes the posterior improper.
    """
    conditional_share: PerRow = 0.0
    """The weights of a row prior that acts on the whole predictor, as pseudo-observations."""
    log_prior: LogPrior | None = None
    """On the fixed parameters. It multiplies the row prior and the family's `extra_prior`."""
    extra_designs: Sequence[FloatArray | None] = ()
    """If any has one: for each of the family's extras, its (column, row) matrix or None."""
    parameter_priors: Sequence[PriorTerm] = ()
    """With `extra_designs`, these replace the family's `extra_prior`."""

    @property
    def extra_count(self) -> int:
        """The number of fixed parameters after the coefficients."""
        sizes = [1 if Z is None else len(Z) for Z in self.extra_designs]
        return sum(sizes) or self.family.n_extras

    def __post_init__(self) -> None:
        if self.family.n_predictors != 1 or not self.terms:
            raise ValueError(
                "A latent model needs one linear predictor and at least one term; got "
                f"{self.family.n_predictors} and {len(self.terms)}."
            )
        expected = self.design.shape[1] + self.extra_count
        if self.initial_point.shape != (expected,):
            raise ValueError(
                f"initial_point must hold {expected} coefficients and extras; "
                f"got the shape {self.initial_point.shape}."
            )
