"""Priors on each row's probability, rate or mean. A parameter may be a column's name."""

from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays import PerRow
from ..errors import PriorError, check_level, format_list
from .elicit import solve_beta_parameters, solve_gamma_parameters

type Parameter = float | str

POSITIVE, NON_NEGATIVE, FINITE = "positive", "zero or more", "finite"


def is_out_of_range(values: PerRow, constraint: str) -> PerRow:
    """A mask of the values that violate `constraint`."""
    is_too_low = {POSITIVE: values <= 0, NON_NEGATIVE: values < 0, FINITE: False}[constraint]
    return ~np.isfinite(values) | is_too_low


def check_number(caller: str, name: str, value: object, constraint: str) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if is_out_of_range(number, constraint):
        raise PriorError(f"{caller}'s {name} must be a number that is {constraint}; got {value!r}.")
    return number


def _check_probability(caller: str, name: str, value: object) -> float:
    number = check_number(caller, name, value, FINITE)
    if not 0 < number < 1:
        hint = f" For {number:g}%, write {number / 100:g}." if 1 < number < 100 else ""
        raise PriorError(
            f"{caller}'s {name} must be a probability above 0 and below 1; got {value!r}.{hint}"
        )
    return number


def compute_tail(caller: str, low: float, high: float, level: float) -> float:
    """The probability on each side of an interval."""
    check_level(level)
    if low >= high:
        raise PriorError(f"{caller}'s low must be below its high; got {low!r} and {high!r}.")
    return (1 - level) / 2


class ScaledColumn(str):
    """A column's name, which stands for its values times a factor."""

    factor: float

    def __new__(cls, name: str, factor: float = 1.0) -> Self:
        column = super().__new__(cls, name)
        column.factor = factor
        return column


def _scale_parameter(value: Parameter, factor: float) -> Parameter:
    if not isinstance(value, str):
        return value * factor
    return ScaledColumn(value, factor * getattr(value, "factor", 1))


def _format_value(value: Parameter) -> str:
    if isinstance(value, ScaledColumn):
        return f"{value.factor:.4g} * {value!r}"
    return repr(value) if isinstance(value, str) else f"{value:.4g}"


@dataclass(frozen=True, repr=False)
class RowPrior:
    """Base of the row priors. `ranges` holds each parameter's constraint, in order."""

    ranges: ClassVar[dict[str, str]] = {}
    powers: ClassVar[dict[str, int]] = {}
    """The power of the prior's strength in each parameter that carries it."""

    def __post_init__(self) -> None:
        for name, constraint in self.ranges.items():
            value = getattr(self, name)
            if not isinstance(value, str):
                number = check_number(type(self).__name__, name, value, constraint)
                object.__setattr__(self, name, number)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(getattr(self, name) for name in self.ranges)

    @property
    def columns(self) -> dict[str, str]:
        """The data columns that the parameters name, each with its constraint."""
        pairs = zip(self.parameters, self.ranges.values(), strict=False)
        return {str(value): constraint for value, constraint in pairs if isinstance(value, str)}

    def per_row(self, columns: dict[str, PerRow]) -> tuple[PerRow, ...]:
        """The parameters, with each column's name replaced by its values."""
        values = (columns[p] if isinstance(p, str) else p for p in self.parameters)
        pairs = zip(self.parameters, values, strict=True)
        return tuple(v * p.factor if isinstance(p, ScaledColumn) else v for p, v in pairs)

    @property
    def proper(self) -> bool:
        return True

    def scaled(self, factor: float) -> Self:
        """The prior with the same centre that is worth `factor` times as much data."""
        scaled_prior = copy(self)
        for name, power in self.powers.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(scaled_prior, name, _scale_parameter(value, factor**power))
        return scaled_prior

    def __repr__(self) -> str:
        listed = ", ".join(f"{f.name}={_format_value(getattr(self, f.name))}" for f in fields(self))
        return f"{type(self).__name__}({listed})"


@dataclass(frozen=True, repr=False)
class Beta(RowPrior):
    """A prior on a probability, worth `a` earlier successes and `b` earlier failures."""

    a: Parameter
    b: Parameter
    ranges: ClassVar[dict[str, str]] = {"a": POSITIVE, "b": POSITIVE}
    powers: ClassVar[dict[str, int]] = {"a": 1, "b": 1}

    @classmethod
    def from_interval(cls, low: float, high: float, level: float = 0.95) -> Self:
        """The prior that puts `level` between two probabilities, and equal tails outside them."""
        caller = "Beta.from_interval"
        low, high = _check_probability(caller, "low", low), _check_probability(caller, "high", high)
        return cls(*solve_beta_parameters(low, high, compute_tail(caller, low, high, level)))

    @classmethod
    def from_mean(cls, mean: float, size: float) -> Self:
        """The prior worth `size` earlier trials, of which the proportion `mean` succeeded."""
        mean = _check_probability("Beta.from_mean", "mean", mean)
        size = check_number("Beta.from_mean", "size", size, POSITIVE)
        return cls(mean * size, (1 - mean) * size)

    def __repr__(self) -> str:
        return f"Beta({_format_value(self.a)}, {_format_value(self.b)})"


@dataclass(frozen=True, repr=False, init=False)
class Gamma(RowPrior):
    """A prior on a rate per unit exposure, worth `shape` earlier events in exposure `rate`.

    Give either `rate=` or `scale=` (its reciprocal, Das & Dey's b). `rate=0` is improper.
    """

    shape: Parameter
    rate: Parameter | None
    scale: str | None  # stored only when it names a column; a number becomes a rate
    powers: ClassVar[dict[str, int]] = {"shape": 1, "rate": 1, "scale": -1}

    def __init__(
        self,
        shape: Parameter,
        *ambiguous: Parameter,
        rate: Parameter | None = None,
        scale: Parameter | None = None,
    ) -> None:
        if ambiguous or (rate is None) == (scale is None):
            value = repr(ambiguous[0]) if ambiguous else "..."
            raise PriorError(
                f"Name exactly one second parameter: Gamma({shape!r}, rate={value}) has mean "
                f"shape / rate, and Gamma({shape!r}, scale={value}) has mean shape * scale."
            )
        if scale is not None and not isinstance(scale, str):
            rate, scale = 1 / check_number("Gamma", "scale", scale, POSITIVE), None
        for name, argument in (("shape", shape), ("rate", rate), ("scale", scale)):
            object.__setattr__(self, name, argument)
        self.__post_init__()

    @classmethod
    def from_interval(cls, low: float, high: float, level: float = 0.95) -> Self:
        """The prior that puts `level` between two rates, and equal tails outside them."""
        caller = "Gamma.from_interval"
        low = check_number(caller, "low", low, POSITIVE)
        high = check_number(caller, "high", high, POSITIVE)
        shape, rate = solve_gamma_parameters(low, high, compute_tail(caller, low, high, level))
        return cls(shape, rate=rate)

    @classmethod
    def from_mean(cls, mean: float, size: float) -> Self:
        """The prior worth `size` earlier units of exposure, with `mean` events in each.

        Without an exposure, a unit is one row.
        """
        mean = check_number("Gamma.from_mean", "mean", mean, POSITIVE)
        size = check_number("Gamma.from_mean", "size", size, POSITIVE)
        return cls(mean * size, rate=size)

    @property
    def ranges(self) -> dict[str, str]:  # type: ignore[override]
        second = {"rate": NON_NEGATIVE} if self.scale is None else {"scale": POSITIVE}
        return {"shape": POSITIVE, **second}

    @property
    def proper(self) -> bool:
        return self.rate != 0

    def per_row(self, columns: dict[str, PerRow]) -> tuple[PerRow, ...]:
        shape, second = super().per_row(columns)
        return shape, second if self.scale is None else 1 / second

    def __repr__(self) -> str:
        (_, name), (shape, second) = self.ranges, self.parameters
        return f"Gamma({_format_value(shape)}, {name}={_format_value(second)})"


@dataclass(frozen=True, repr=False)
class NormalInverseGamma(RowPrior):
    """Each row's mean is Normal(`mu`, `tau` sigma^2), and sigma^2 is InverseGamma(`a`, `b`).

    For `LogNormal`, the mean is that of log y. All rows share sigma^2, so `a` and `b` are numbers.
    """

    mu: Parameter
    tau: Parameter
    a: float
    b: float
    ranges: ClassVar[dict[str, str]] = {"mu": FINITE, "tau": POSITIVE, "a": POSITIVE, "b": POSITIVE}
    powers: ClassVar[dict[str, int]] = {"tau": -1, "a": 1, "b": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "ab":
            check_number("NormalInverseGamma", name, getattr(self, name), POSITIVE)


@dataclass(frozen=True, repr=False)
class PriorMean(RowPrior):
    """The conjugate prior of `GammaFamily` and `InverseGaussian`.

    It is worth `size` earlier observations whose average was `mean` (Das & Dey's m and mu_0).
    """

    mean: Parameter
    size: Parameter = 1.0
    ranges: ClassVar[dict[str, str]] = {"mean": POSITIVE, "size": NON_NEGATIVE}
    powers: ClassVar[dict[str, int]] = {"size": 1}


@dataclass(frozen=True, repr=False, init=False)
class Dirichlet(RowPrior):
    """A prior on the probabilities of an outcome's levels, worth `alpha` earlier cases of each.

    Give one value for all levels, one for each level in their order, or a dict or Series by level.
    """

    alpha: tuple[Parameter, ...]
    labels: tuple[Hashable, ...]
    """The levels that the values belong to, if they were given by level."""

    def __init__(self, *alpha: Any) -> None:
        labels: tuple[Hashable, ...] = ()
        if len(alpha) == 1 and hasattr(alpha[0], "items"):
            labels, alpha = tuple(alpha[0].keys()), tuple(value for _, value in alpha[0].items())
        elif len(alpha) == 1 and np.ndim(alpha[0]) == 1:
            alpha = tuple(alpha[0])
        object.__setattr__(self, "labels", labels)
        if not alpha:
            raise PriorError("Dirichlet needs one value for all levels, or one for each level.")
        check = partial(check_number, "Dirichlet", "alpha", constraint=POSITIVE)
        values = tuple(value if isinstance(value, str) else check(value) for value in alpha)
        object.__setattr__(self, "alpha", values)

    @classmethod
    def from_mean(cls, mean: Any, size: float) -> Self:
        """The prior worth `size` earlier cases, shared among the levels in the proportions `mean`.

        `mean` is a sequence in the levels' order, or a dict or Series by level. It sums to 1.
        """
        caller, is_labelled = "Dirichlet.from_mean", hasattr(mean, "items")
        size = check_number(caller, "size", size, POSITIVE)
        if not is_labelled and np.ndim(mean) != 1:
            raise PriorError(f"{caller}'s mean needs one probability for each level; got {mean!r}.")
        argument = dict(mean.items() if is_labelled else enumerate(mean))
        proportions = {key: _check_probability(caller, "mean", p) for key, p in argument.items()}
        total = sum(proportions.values())
        if abs(total - 1) > 0.0101:  # accepts three values of 0.33
            raise PriorError(f"{caller}'s mean must sum to 1; its sum is {total:g}.")
        alpha = {key: size * proportion / total for key, proportion in proportions.items()}
        return cls(alpha if is_labelled else list(alpha.values()))

    def for_levels(self, levels: tuple[Hashable, ...]) -> Self:
        """This prior, checked against an outcome's levels and in their order."""
        listed = format_list(map(repr, levels))
        if not self.labels:
            if len(self.alpha) not in (1, len(levels)):
                raise PriorError(
                    f"{self!r} has {len(self.alpha)} values, but the outcome has "
                    f"{len(levels)} levels: {listed}."
                )
            return self
        if len(self.labels) != len(levels) or set(self.labels) != set(levels):
            raise PriorError(
                f"{self!r} must name each of the outcome's levels once: {listed}. "
                "Or give a list, in that order."
            )
        by_level = dict(zip(self.labels, self.alpha, strict=True))
        return type(self)({level: by_level[level] for level in levels})

    def scaled(self, factor: float) -> Self:
        alpha = [_scale_parameter(value, factor) for value in self.alpha]
        return type(self)(dict(zip(self.labels, alpha, strict=True)) if self.labels else alpha)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.alpha

    @property
    def columns(self) -> dict[str, str]:
        return {str(a): POSITIVE for a in self.alpha if isinstance(a, str)}

    def __repr__(self) -> str:
        values = map(_format_value, self.alpha)
        if self.labels:
            pairs = (f"{label!r}: {text}" for label, text in zip(self.labels, values, strict=True))
            return f"Dirichlet({{{', '.join(pairs)}}})"
        return f"Dirichlet({', '.join(values)})"
