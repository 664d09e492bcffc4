"""Robust regression. `u` is the mean, the log of the squared scale, and any log(df - 2)."""

from numbers import Real

import numpy as np
from scipy import special

from ..arrays import Array, PerRow, multiply
from ..errors import InputError
from .base import Family, Gradient
from .curvature import Curvature
from .links import Link
from .numerics import log1p_in_place
from .rows import Piece, RowParameters, Rows

MIN_ESTIMATED_DF = 2.0
"""Above it the variance is finite, and a scale of zero needs two thirds of the rows to be tied."""
DF_PRIOR_RATE = 0.1
"""Of the Gamma(2, rate) prior on df - 2 (Juárez & Steel 2010)."""


class StudentTFamily(Family):
    """The linear model with t errors, whose estimates resist outlying outcomes.

    The prior is flat on the coefficients and on the log of the scale. The dispersion is the
    squared scale.

    Args:
        df: The degrees of freedom. By default they are estimated, with Gamma(2, rate=0.1) on
            df - 2.
        link: `"identity"`.
    """

    name = "Student t"
    links = ("identity",)
    dispersion_name = "squared scale"
    weights_are_precisions = True
    has_closed_form = False
    resists_outliers = True

    def __init__(self, df: float | None = None, link: str | Link | None = None) -> None:
        if df is not None and not (isinstance(df, Real) and 0 < df < np.inf):
            raise InputError(f"df must be a positive number, or None to estimate it; got {df!r}.")
        super().__init__(None, link)
        self.df, self.n_extras = df and float(df), 1 if df else 2

    @property
    def extra_names(self) -> list[str]:
        return ["dispersion", "df"][: self.n_extras]

    def describe_extra_prior(self) -> str:
        df = f"{self.df:g} df" if self.df else f"Gamma(2, rate={DF_PRIOR_RATE:g}) on df - 2"
        return f"flat on the log of the scale; {df}"

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        is_df = np.arange(extras.shape[-1]) == 1
        decay = DF_PRIOR_RATE * np.exp(extras * is_df) * is_df
        return 2 * extras * is_df - decay, 2 * is_df - decay, decay

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        squares = self.pearson_residual(eta, rows) ** 2
        return np.log([max(np.median(squares) or squares.mean(), 1e-300), 3.0][: self.n_extras])

    def describe_shapes(self, theta: Array) -> dict[str, Array]:
        return {} if self.df else {"degrees of freedom": self._get_df([theta[:, -1]])}

    def compute_parts(self, u: RowParameters, rows: Rows) -> dict[str, Array]:
        return super().compute_parts(u, rows) | {"df": self._get_df(u) + 0 * u[0]}

    def _get_df(self, u: RowParameters) -> PerRow:
        return self.df or MIN_ESTIMATED_DF + np.exp(u[-1])

    def _standardize(self, u: RowParameters, rows: Rows) -> Array:
        return self.pearson_residual(u, rows) * np.exp(u[1] / -2)

    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        df, ratio = self._get_df(u), rows.y - u[0]
        ratio = multiply(ratio * ratio, rows.weight) * (np.exp(-u[1]) / df)
        wide_df = np.atleast_1d(np.float64(df))  # the sum over rows magnifies its rounding error
        normaliser = -special.betaln(wide_df / 2, 0.5) - np.log(wide_df) / 2
        return [
            Piece(log1p_in_place(ratio) * (df + 1), rows.copies / -2),
            Piece(u[1], rows.copies / -2),
            Piece(normaliser, rows.copies),
        ]

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        df, residual, precision = self._get_df(u), rows.y - u[0], rows.weight * np.exp(-u[1])
        square = residual * residual * precision
        inverse = 1 / (df + square)
        weight, fraction = (df + 1) * inverse, square * inverse
        score = weight * precision * residual
        gradient, curvature = [score, (weight * square - 1) / 2], []
        if second:
            curvature = [
                [weight * precision * (1 - 2 * fraction)],
                [score * df * inverse, weight * df * fraction / 2],
            ]
        if not self.df:
            excess = df - MIN_ESTIMATED_DF  # the derivative of df in its parameter
            digamma = special.digamma((df + 1) / 2) - special.digamma(df / 2) - 1 / df
            by_df = (digamma - np.log1p(square / df) + (df + 1) / df * fraction) / 2
            gradient.append(excess * by_df)
            if second:
                trigamma = (special.zeta(2, (df + 1) / 2) - special.zeta(2, df / 2)) / 2 + df**-2
                by_df_twice = (trigamma + fraction / df * (1 - 1 / df - weight)) / 2
                cross = excess * (1 - weight) * inverse
                curvature.append(
                    [
                        -cross * precision * residual,
                        -cross * square / 2,
                        -gradient[2] - excess**2 * by_df_twice,
                    ]
                )
        copies = rows.copies
        return [multiply(g, copies) for g in gradient], [
            [multiply(c, copies) for c in row] for row in curvature
        ]

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        df = self._get_df(u)
        return [[rows.weight * np.exp(-u[1]) * (df + 1) / (df + 3) + 0 * u[0]]]

    def row_mode(self, rows: Rows) -> Array:
        return rows.y

    def log_constant(self, rows: Rows) -> PerRow:
        return np.log(rows.weight) / 2

    def variance(self, u: RowParameters, rows: Rows) -> Array:
        df = self._get_df(u)
        ratio = np.inf if np.all(df <= 2) else df / (df - 2)
        return ratio * np.exp(u[1]) / rows.weight + 0 * u[0]

    def pearson_residual(self, u: RowParameters, rows: Rows) -> Array:
        return np.sqrt(rows.weight) * (rows.y - u[0])

    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        df = self._get_df(u)
        return np.exp(u[1]) * (df + 1) * np.log1p(self._standardize(u, rows) ** 2 / df)

    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        errors = rng.standard_t(self._get_df(u), u[0].shape)
        return u[0] + np.sqrt(np.exp(u[1]) / rows.weight) * errors

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        cumulative = special.stdtr(self._get_df(u), self._standardize(u, rows))
        return cumulative, cumulative

    def __repr__(self) -> str:
        return f"{type(self).__name__}(df={self.df!r})"
