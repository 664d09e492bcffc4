"""Priors on the coefficients themselves. Nothing is centred or rescaled."""

from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import special

from ..arrays import Array, Broadcastable
from ..errors import PriorError
from .rows import FINITE, POSITIVE, check_number, compute_tail, is_out_of_range


class CoefficientPrior:
    """Base of the coefficient priors."""

    def _validate_fields(self, **constraints: str) -> None:
        """Replace each named field by a checked, private array, and store any labels."""
        labels = {}
        for name, constraint in constraints.items():
            argument = getattr(self, name)
            if hasattr(argument, "keys"):  # a Series, a frame or a dict is matched by name
                keys = list(argument.keys())
                if all(isinstance(key, str) for key in keys):
                    labels[name] = tuple(keys)
                argument = list(argument.values()) if isinstance(argument, dict) else argument
            try:
                values = np.array(argument, dtype=float)
            except TypeError, ValueError:
                values = np.array(np.nan)
            if np.any(is_out_of_range(values, constraint)):
                raise PriorError(
                    f"{type(self).__name__}'s {name} must be numbers that are {constraint}; "
                    f"got {argument!r}."
                )
            object.__setattr__(self, name, values if values.ndim else float(values))
        object.__setattr__(self, "labels", labels)

    labels: dict[str, tuple[str, ...]]
    _scale_field: ClassVar[tuple[str, float]]
    """The field that sets the prior's scale, and the power of the precision in it."""

    def scaled(self, factor: float) -> Self:
        """The prior with the same centre and `factor` times the precision."""
        scaled_prior, (name, power) = copy(self), self._scale_field
        object.__setattr__(scaled_prior, name, getattr(self, name) * factor**power)
        return scaled_prior

    def __eq__(self, other: object) -> bool:
        is_equal = (np.array_equal(v, getattr(other, name)) for name, v in vars(self).items())
        return type(other) is type(self) and all(is_equal)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        listed = (f"{k}={_format_values(v)}" for k, v in vars(self).items() if k != "labels")
        return f"{type(self).__name__}({', '.join(listed)})"


def _format_values(values: float | Array) -> str:
    if np.ndim(values) == 0:
        return f"{values:.4g}"
    flat = np.ravel(values)
    return f"[{', '.join(f'{v:.4g}' for v in flat[:6])}{', ...' if flat.size > 6 else ''}]"


@dataclass(frozen=True, repr=False, eq=False)
class Normal(CoefficientPrior):
    """Independent normal priors. `mean` and `sd` are numbers, or hold one value a coefficient."""

    mean: Broadcastable
    sd: Broadcastable
    _scale_field = "sd", -0.5

    def __post_init__(self) -> None:
        self._validate_fields(mean=FINITE, sd=POSITIVE)

    @classmethod
    def from_interval(
        cls, low: float, high: float, level: float = 0.95, *, ratio: bool = False
    ) -> Self:
        """The prior that puts `level` between two values, and equal tails outside them.

        With `ratio`, they are odds, rate or time ratios, and the prior is on the ratio's log.
        """
        caller, allowed = "Normal.from_interval", POSITIVE if ratio else FINITE
        low = check_number(caller, "low", low, allowed)
        high = check_number(caller, "high", high, allowed)
        z_score = -special.ndtri(compute_tail(caller, low, high, level))
        low, high = np.log([low, high]) if ratio else (low, high)
        return cls((low + high) / 2, (high - low) / (2 * z_score))


@dataclass(frozen=True, repr=False, eq=False)
class StudentT(CoefficientPrior):
    """Independent Student t priors; `df=1` is the Cauchy."""

    df: Broadcastable
    mean: Broadcastable
    scale: Broadcastable
    _scale_field = "scale", -0.5

    def __post_init__(self) -> None:
        self._validate_fields(df=POSITIVE, mean=FINITE, scale=POSITIVE)


@dataclass(frozen=True, repr=False, eq=False)
class GPrior(CoefficientPrior):
    """Zellner's prior, Normal(`mean`, `g` sigma^2 (X'X)^-1): Das & Dey's Results 1 and 3.

    sigma^2 is the error variance of `Gaussian` and `LogNormal`, and 1 for other families.
    """

    g: float
    mean: Broadcastable = 0.0
    _scale_field = "g", -1

    def __post_init__(self) -> None:
        check_number("GPrior", "g", self.g, POSITIVE)
        self._validate_fields(mean=FINITE)


@dataclass(frozen=True, repr=False, eq=False)
class ConjugateNormal(CoefficientPrior):
    """Turkan & Ozel's prior, Normal(`b`, sigma^2 `V`). `V` is a matrix, a diagonal or a number.

    sigma^2 is the error variance of `Gaussian` and `LogNormal`, and 1 for other families.
    """

    b: Broadcastable
    V: Broadcastable
    _scale_field = "V", -1

    def __post_init__(self) -> None:
        self._validate_fields(b=FINITE, V=FINITE if np.ndim(self.V) == 2 else POSITIVE)
        if np.ndim(self.V) == 2 and not _is_covariance(self.V):
            raise PriorError("ConjugateNormal's V must be a symmetric, positive definite matrix.")

    def __repr__(self) -> str:
        is_matrix = np.ndim(self.V) == 2
        text = "{} x {} matrix".format(*self.V.shape) if is_matrix else _format_values(self.V)
        return f"ConjugateNormal(b={_format_values(self.b)}, V={text})"


def _is_covariance(matrix: Array) -> bool:
    if matrix.shape[0] != matrix.shape[1] or np.any(np.diag(matrix) <= 0):
        return False
    sd = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(sd, sd)
    is_symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=1e-6)
    return bool(is_symmetric and np.linalg.eigvalsh(correlation)[0] > 0)
