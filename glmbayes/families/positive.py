"""Positive, right-skewed outcomes whose variance is a dispersion times a power of the mean."""

from abc import abstractmethod

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, multiply
from ..priors import PriorMean
from .base import Family, Gradient, apply_link_chain_rule, require
from .curvature import Curvature
from .links import LINKS, Link
from .numerics import softplus, trigamma
from .rows import Piece, RowParameters, Rows, add_prior_share, find_distinct_rows, sum_pieces


class PositiveFamily(Family):
    """The log likelihood is -weight * deviance / (2 dispersion), plus a normaliser."""

    prior_type = PriorMean
    n_extras = 1
    dispersion_name = "dispersion"
    weights_are_precisions = True
    variance_power: int

    @abstractmethod
    def _compute_half_deviance(self, y: Array, log_mean: Array) -> Array: ...

    @abstractmethod
    def _differentiate_deviance(self, y: Array, log_mean: Array) -> list[Array]:
        """`_compute_half_deviance`, minus its first derivative in log(mean), and its second."""

    @abstractmethod
    def _compute_normaliser(self, log_dispersion: Array, rows: Rows, order: int) -> Piece:
        """The part that is constant in the mean, or its derivative of this order."""

    _tilt = 0.0
    """The prior's factor on log(mean), beside any pseudo-observations."""
    _damping = 0.0
    """Its factor on -log(1 + dispersion * mean)."""

    @property
    def has_row_prior(self) -> bool:
        return not self.flat and bool(self.stated_prior or self._tilt or self._damping)

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        values, weight = super().read(values, weight)
        require(values > 0, "is not positive", f"A {self.name} outcome must be above zero.")
        return values, weight

    def _get_observations(self, rows: Rows, share: PerRow) -> list[tuple[PerRow, PerRow]]:
        """The data and the prior's pseudo-data, each with its weight."""
        pseudo = [(rows.prior[0], share * rows.prior[1])] if rows.prior else []
        return [(rows.y, multiply(rows.weight, rows.copies)), *pseudo]

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        log_mean, precision = self.link.log_mean(u[0]), np.exp(-u[1])
        pieces = [
            Piece(self._compute_half_deviance(y, log_mean) * precision, -weight)
            for y, weight in self._get_observations(rows, share)
        ]
        if self._tilt:
            pieces.append(Piece(log_mean, share * self._tilt))
        if self._damping:
            pieces.append(Piece(softplus(log_mean + u[1]), -share * self._damping))
        return [*pieces, self._compute_normaliser(u[1], rows, 0)]

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        log_mean, precision = self.link.log_mean(u[0]), np.exp(-u[1])
        parts = []
        for y, weight in self._get_observations(rows, share):
            scale = weight * precision
            terms = self._differentiate_deviance(y, log_mean)[: 2 + second]
            parts.append([term * scale for term in terms])
        half_deviance, score, *second_derivative = (
            sum(others, first) for first, *others in zip(*parts, strict=True)
        )

        def differentiate_normaliser(order: int) -> Array:
            values = sum_pieces([self._compute_normaliser(u[1], rows, order)])
            return values.astype(half_deviance.dtype, copy=False)

        dispersion_gradient = half_deviance + differentiate_normaliser(1)
        gradient = [add_prior_share(score, share, self._tilt), dispersion_gradient]
        curvature = []
        if second:
            curvature = [second_derivative, [score, half_deviance - differentiate_normaliser(2)]]
        if self._damping:
            fraction = LINKS["logit"].inverse(log_mean + u[1])
            damping = share * self._damping * fraction
            gradient = [term - damping for term in gradient]
            curvature = [[term + damping * (1 - fraction) for term in row] for row in curvature]
        return apply_link_chain_rule(self.link, u[0], gradient, curvature)

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        relative = np.exp((2 - self.variance_power) * self.link.log_mean(u[0]) - u[1])
        return [[rows.weight * self.link.slopes(u[0])[0] ** 2 * relative]]

    def row_mode(self, rows: Rows) -> Array:
        observations = self._get_observations(rows.single(), 1.0)
        pooled = sum(y * w for y, w in observations) / sum(w for _, w in observations)
        return self.link.from_log_mean(np.log(pooled))

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        return np.exp(u[1] + self.variance_power * self.link.log_mean(u[0])) / rows.weight

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        return 2 * rows.weight * self._compute_half_deviance(rows.y, self.link.log_mean(u[0]))


class GammaFamily(PositiveFamily):
    """A positive outcome with a constant coefficient of variation; its shape is 1 / dispersion.

    Args:
        prior: A `PriorMean`. The default is flat on the coefficients and on the log dispersion.
        link: `"log"` or `"inverse"`. R and statsmodels default to the inverse.
    """

    name = "gamma"
    links = ("log", "inverse")
    variance_power = 2

    def _compute_half_deviance(self, y: Array, log_mean: Array) -> Array:
        log_ratio = self._compute_log_ratio(y, log_mean)
        return np.expm1(log_ratio) - log_ratio

    @staticmethod
    def _compute_log_ratio(y: PerRow, log_mean: Array) -> Array:
        return np.log(y).astype(log_mean.dtype, copy=False) - log_mean

    def _differentiate_deviance(self, y: Array, log_mean: Array) -> list[Array]:
        log_ratio = self._compute_log_ratio(y, log_mean)
        excess = np.expm1(log_ratio)
        return [excess - log_ratio, excess, np.exp(log_ratio)]

    def _compute_normaliser(self, log_dispersion: Array, rows: Rows, order: int) -> Piece:
        is_shared = log_dispersion.shape[-1] == 1
        weight, index = rows.remember(_find_distinct_weights) if is_shared else (rows.weight, None)
        shape = weight * np.exp(-log_dispersion.astype(float))
        # Stirling's series replaces differences that cancel when the shape is large.
        if order == 0:
            direct = shape * (np.log(shape) - 1) - special.gammaln(shape)
            series = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
        else:
            direct = shape * (special.digamma(shape) - np.log(shape))
            series = -0.5 - 1 / (12 * shape)
        if order == 2:
            direct = shape * (1 - shape * trigamma(shape)) - direct
            series = -1 / (12 * shape)
        return Piece(np.where(shape > 1e3, series, direct), rows.copies, index)

    def log_constant(self, rows: Rows) -> PerRow:
        return -np.log(rows.y)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        mean, shape = self.mean(u, rows), rows.weight * np.exp(-u[1])
        return mean * rng.standard_gamma(shape, mean.shape) / shape

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        shape = rows.weight * np.exp(-u[1])
        cumulative = special.gammainc(shape, shape * rows.y / self.mean(u, rows))
        return cumulative, cumulative


def _find_distinct_weights(rows: Rows) -> tuple[PerRow, Array | None]:
    if not isinstance(rows.weight, np.ndarray):
        return rows.weight, None
    (weight,), index = find_distinct_rows(rows.weight)
    return weight, index


class InverseGaussian(PositiveFamily):
    """A positive outcome whose variance grows as the cube of its mean.

    Args:
        prior: A `PriorMean`. The default is flat on the log dispersion. Flat coefficients can be
            improper, so each row has Jeffreys' mean^-1/2 under the log link, and a power of
            1 / (1 + dispersion * mean) under the others.
        link: `"log"`, `"inverse"` or `"inverse_squared"`. R and statsmodels default to the last.
    """

    name = "inverse Gaussian"
    links = ("log", "inverse", "inverse_squared")
    variance_power = 3

    def __init__(self, prior: PriorMean | None = None, link: str | Link | None = None) -> None:
        super().__init__(prior, link)
        # The likelihood stays finite as the mean grows, and falls slowly as the dispersion does.
        # This much damping keeps the mode inside the link's range, and the posterior proper.
        if self.link.bounded:
            self._damping = max(0.5, (self.link.jacobian_power - 1) / 2)
        else:
            self._tilt = -0.5

    def describe_prior(self) -> str:
        if self.stated_prior:
            return super().describe_prior()
        if self._tilt:
            return "Jeffreys' prior on each row's mean (the default)"
        return f"(1 + dispersion * mean)^-{self._damping:g} on each row (the default)"

    def _compute_half_deviance(self, y: Array, log_mean: Array) -> Array:
        return (y * np.exp(-log_mean) - 1) ** 2 * (0.5 / y)

    def _differentiate_deviance(self, y: Array, log_mean: Array) -> list[Array]:
        inverse = np.exp(-log_mean)
        ratio = y * inverse
        excess = ratio - 1
        return [excess * excess * (0.5 / y), excess * inverse, (ratio + excess) * inverse]

    def _compute_normaliser(self, log_dispersion: Array, rows: Rows, order: int) -> Piece:
        values = [log_dispersion, np.ones_like(log_dispersion), np.zeros_like(log_dispersion)]
        return Piece(values[order], -rows.copies / 2)

    def log_constant(self, rows: Rows) -> PerRow:
        return (np.log(rows.weight / (2 * np.pi)) - 3 * np.log(rows.y)) / 2

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        return rng.wald(self.mean(u, rows), rows.weight * np.exp(-u[1]))

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        mean, shape = self.mean(u, rows), rows.weight * np.exp(-u[1])
        sqrt_precision, ratio = np.sqrt(shape / rows.y), rows.y / mean
        reflected = np.exp(2 * shape / mean + special.log_ndtr(-sqrt_precision * (ratio + 1)))
        cumulative = np.minimum(special.ndtr(sqrt_precision * (ratio - 1)) + reflected, 1)
        return cumulative, cumulative
