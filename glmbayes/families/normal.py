"""Outcomes that are normal, or whose logs are."""

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, multiply
from ..errors import check_choice
from ..priors import NormalInverseGamma
from .base import Family, Gradient, require
from .curvature import Curvature
from .links import Identity, Link
from .row_posteriors import StudentRows
from .rows import Piece, RowParameters, Rows


class Gaussian(Family):
    """The linear model.

    Args:
        prior: A `NormalInverseGamma` prior on each row's mean and the error variance. The default
            is flat, with 1/sigma^2: least squares with the classical t intervals.
        link: `"identity"`.
    """

    name = "Gaussian"
    links = ("identity",)
    prior_type = NormalInverseGamma
    n_extras = 1
    dispersion_name = "variance"
    weights_are_precisions = True
    linear_normal = True

    @property
    def variance_prior(self) -> tuple[float, float]:
        """The inverse gamma's shape and scale; zeros stand for 1/sigma^2."""
        prior = self.stated_prior
        return (prior.a, prior.b) if isinstance(prior, NormalInverseGamma) else (0.0, 0.0)

    def describe_extra_prior(self) -> str | None:
        return None if self.stated_prior else "1/sigma^2 on the variance"

    @property
    def has_proper_dispersion(self) -> bool:
        return self.stated_prior is not None

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        a, b = self.variance_prior
        scale_term = b * np.exp(-extras)
        return -a * extras - scale_term, scale_term - a, scale_term

    def suggest_remedy(self, check_name: str) -> str | None:
        if check_name != "kurtosis":
            return super().suggest_remedy(check_name)
        outcome = " for the log of the outcome" * (self.link.name == "log")
        return f"Try family=StudentTFamily(){outcome}"

    def observed_predictor(self, rows: Rows) -> Array:
        return rows.y

    def _compute_residuals(
        self, u: RowParameters, rows: Rows, share: PerRow
    ) -> list[tuple[Array, PerRow]]:
        """The data's and the prior's residuals, each with its weight."""
        residuals = [(self.observed_predictor(rows) - u[0], multiply(rows.weight, rows.copies))]
        if rows.prior:
            residuals.append((rows.prior[0] - u[0], share / rows.prior[1]))
        return residuals

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        precision, residuals = np.exp(-u[1]), self._compute_residuals(u, rows, share)
        terms = [Piece(r * r * precision, -w / 2) for r, w in residuals]
        return [*terms, Piece(u[1], -(rows.copies + (share if rows.prior else 0)) / 2)]

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        precision, residuals = np.exp(-u[1]), self._compute_residuals(u, rows, share)
        score = sum(w * r for r, w in residuals) * precision
        half_square = sum(w * r * r for r, w in residuals) * (precision / 2)
        gradient = [score, half_square - (rows.copies + (share if rows.prior else 0)) / 2]
        if not second:
            return gradient, []
        eta_curvature = np.broadcast_to(precision * sum(w for _, w in residuals), score.shape)
        return gradient, [[eta_curvature], [score, half_square]]

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        return [[np.broadcast_to(rows.weight * np.exp(-u[1]), u[0].shape)]]

    def row_mode(self, rows: Rows) -> Array:
        observed = self.observed_predictor(rows)
        if not rows.prior:
            return observed
        mu, tau = rows.prior[0], rows.prior[1] * rows.weight
        return (mu + tau * observed) / (1 + tau)

    def row_posterior(self, rows: Rows) -> StudentRows | None:
        if not rows.prior:
            return None
        mu, tau, a, b = rows.prior
        squared_error = (self.observed_predictor(rows) - mu) ** 2 / (tau + 1 / rows.weight)
        variance = (2 * b + squared_error) / (2 * a + 1) / (1 / tau + rows.weight)
        return StudentRows(2 * a + 1, self.row_mode(rows), np.sqrt(variance))

    def row_covariance(self, rows: Rows) -> Array:
        student = self.row_posterior(rows)
        assert student is not None
        return (student.scale**2 * student.df / (student.df + 1))[None, None]

    def log_constant(self, rows: Rows) -> PerRow:
        return np.log(rows.weight / (2 * np.pi)) / 2

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        return np.broadcast_to(np.exp(u[1]) / rows.weight, u[0].shape)

    def pearson_residual(self, u: RowParameters, rows: Rows) -> Array:
        return np.sqrt(rows.weight) * (self.observed_predictor(rows) - u[0])

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        return self.pearson_residual(u, rows) ** 2

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        return u[0] + np.sqrt(np.exp(u[1]) / rows.weight) * rng.standard_normal(u[0].shape)

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        cumulative = special.ndtr(self.pearson_residual(u, rows) * np.exp(-u[1] / 2))
        return cumulative, cumulative


class LogNormal(Gaussian):
    """A positive outcome whose log follows the linear model.

    The linear predictor is the log of the median. Predictions are means, exp(eta + sigma^2 / 2).

    Args:
        prior: A `NormalInverseGamma` prior on the log scale. The default is flat, with 1/sigma^2.
        link: `"log"`.
    """

    name = "log-normal"
    links = ("log",)
    prior_subject = "log median"

    def _find_link(self, link: str | Link) -> Link:
        check_choice("link", link, self.links)
        return _LogOfMedian()

    @property
    def ratio_name(self) -> str | None:
        """The mean depends on the variance too, so its ratio needs a constant one."""
        return "ratio of medians" if self.with_shared_dispersion else self.link.ratio_name

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        values, weight = super().read(values, weight)
        require(values > 0, "is not positive", "A log-normal outcome must be above zero.")
        return values, weight

    def observed_predictor(self, rows: Rows) -> Array:
        return np.log(rows.y)

    def log_constant(self, rows: Rows) -> PerRow:
        return super().log_constant(rows) - np.log(rows.y)

    def mean(self, u: RowParameters, rows: Rows) -> Array:
        return np.exp(u[0] + np.exp(u[1]) / (2 * rows.weight))

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        log_variance = super().variance(u, rows)
        return np.expm1(log_variance) * np.exp(2 * u[0] + log_variance)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        return np.exp(super().sample(rng, u, rows))


class _LogOfMedian(Identity):
    """The model is exactly quadratic in log y, so it has the identity's infinite `reach`."""

    name = "log"
    ratio_name = "ratio of means"

    def inverse(self, eta: Array) -> Array:
        return np.exp(eta)
