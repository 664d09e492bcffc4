"""The standardized error z of a location-scale family."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from ...arrays import Array, PerRow
from ..links import CLogLog, Probit

type Expansion = list[Array]
"""A function of z, then its first two derivatives if they were requested."""

MAX_EXTREME_VALUE = 50.0
"""Where z is clipped, so that z^2 exp(z) stays finite in float32. The log density is then -5e21."""


class ErrorDistribution(ABC):
    variance: float
    log_constant: float
    """What `expand_density` leaves out."""
    is_symmetric: bool
    max_lower_bound = np.inf
    """Where an interval's lower bound is clipped, so that its two bounds stay distinct."""

    @abstractmethod
    def expand_density(self, z: Array, with_derivatives: bool = False) -> Expansion:
        """The log density, less a constant."""

    @abstractmethod
    def expand_upper_tail(self, z: Array, with_derivatives: bool = False) -> Expansion:
        """log P(Z > z)."""

    @abstractmethod
    def expand_lower_tail(self, z: Array, with_derivatives: bool = False) -> Expansion:
        """log P(Z <= z)."""

    @abstractmethod
    def invert_upper_tail(self, log_probability: Array) -> Array:
        """The z with this log P(Z > z)."""

    @abstractmethod
    def locate_best_interval(self, width: Array) -> PerRow:
        """The lower bound of the most probable interval of this width."""


class NormalErrors(ErrorDistribution):
    variance, log_constant, is_symmetric = 1.0, -np.log(2 * np.pi) / 2, True
    _link = Probit()

    def expand_density(self, z: Array, with_derivatives: bool = False) -> Expansion:
        value = z * z
        value *= -0.5
        return [value, -z, np.full_like(z, -1)] if with_derivatives else [value]

    def expand_upper_tail(self, z: Array, with_derivatives: bool = False) -> Expansion:
        value = self._link.log_tails(z)[1]
        if not with_derivatives:
            return [value]
        hazard = self._link.hazards(z)[1]
        return [value, -hazard, (hazard * (z - hazard)).clip(-1, 0)]

    def expand_lower_tail(self, z: Array, with_derivatives: bool = False) -> Expansion:
        terms = self.expand_upper_tail(-z, with_derivatives)
        return [terms[0], -terms[1], terms[2]] if with_derivatives else terms

    def invert_upper_tail(self, log_probability: Array) -> Array:
        return -special.ndtri_exp(log_probability)

    def locate_best_interval(self, width: Array) -> Array:
        return width / -2


class ExtremeValueErrors(ErrorDistribution):
    """The log of a unit exponential variable: P(Z > z) = exp(-exp(z))."""

    variance, log_constant, is_symmetric = np.pi**2 / 6, 0.0, False
    max_lower_bound = MAX_EXTREME_VALUE - 1
    _link = CLogLog()

    @staticmethod
    def _clip(z: Array) -> Array:
        """Testing is several times cheaper than clipping."""
        is_safe = np.maximum.reduce(z, None, initial=0) < MAX_EXTREME_VALUE
        return z if is_safe else np.minimum(z, MAX_EXTREME_VALUE)

    def expand_density(self, z: Array, with_derivatives: bool = False) -> Expansion:
        hazard = np.exp(z := self._clip(z))
        return [z - hazard, 1 - hazard, -hazard] if with_derivatives else [z - hazard]

    def expand_upper_tail(self, z: Array, with_derivatives: bool = False) -> Expansion:
        return [-np.exp(self._clip(z))] * (3 if with_derivatives else 1)

    def expand_lower_tail(self, z: Array, with_derivatives: bool = False) -> Expansion:
        value = self._link.log_tails(z)[0]
        if not with_derivatives:
            return [value]
        slope, hazard = self._link.hazards(z)
        return [value, slope, np.minimum(slope * (1 - slope - hazard), 0)]

    def invert_upper_tail(self, log_probability: Array) -> Array:
        return np.log(-log_probability)

    def locate_best_interval(self, width: Array) -> Array:
        return np.log(width / -np.expm1(-width)) - width
