"""Number formatting. The output is ASCII, and NaN is an empty string."""

import math
import re
from collections.abc import Sequence
from itertools import compress
from operator import not_
from statistics import median

# Past these, fixed notation is harder to read than scientific.
_MAX_DECIMALS = 6
_MIN_FIXED = 1e-4
_MAX_FIXED = 1e9
_USUAL_DECIMALS = 2

NUMBER = re.compile(r"(?P<mantissa>[<>-]?\d[\d,.]*%?)(?:e(?P<exponent>[-+]\d+))?")
"""Matches what this module writes, for a writer to typeset."""


def format_number(value: float, significant: int = 3) -> str:
    """A number for use in a sentence: `0.0123`, `2.5`, `12,346`, `1.2e-07`.

    Trailing zeros are dropped, and digits before the decimal point are never rounded away.
    """
    value = float(value)
    if value == 0:
        return "0"
    if not math.isfinite(value) or not _MIN_FIXED <= abs(value) < _MAX_FIXED:
        return f"{value:.{significant}g}"
    text = f"{value:,.{_count_decimals(value, significant)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_numbers(values: Sequence[float], digits: int | None = None) -> list[str]:
    """A column of numbers, with one count of decimals for all that it does not round to zero."""
    magnitudes = _get_magnitudes(values)
    if all(magnitude.is_integer() for magnitude in magnitudes):
        # Four digits go without a separator, as they may be years.
        separator = "," if max(magnitudes, default=0) >= 10_000 else ""
        return [_format_fixed(value, 0, separator) for value in values]
    if digits is not None:
        return [_format_fixed(value, digits) for value in values]
    in_range = [magnitude for magnitude in magnitudes if _MIN_FIXED <= magnitude < _MAX_FIXED]
    if not in_range:
        return [_format_scientific(value, 3) for value in values]
    largest = max(in_range)
    decimals = max(_count_decimals(largest, 4), _count_decimals(median(in_range), 3), 1)
    decimals = min(decimals, _count_decimals(largest, 6), _MAX_DECIMALS)
    return [_format_nonzero(value, decimals) for value in values]


def format_estimates(
    rows: Sequence[Sequence[float]],
    is_spread: Sequence[bool],
    digits: int | None = None,
    is_percent: bool = False,
) -> list[list[str]]:
    """Rows of estimates and their spreads, each as precise as its uncertainty warrants."""
    if is_percent:
        rows = [[100 * value for value in row] for row in rows]
    if digits is not None:
        return [[_format_fixed(value, digits) for value in row] for row in rows]
    decimals = 0 if is_percent else _USUAL_DECIMALS
    return [_format_estimate_row(row, is_spread, decimals) for row in rows]


def format_interval(
    estimate: float, lower: float, upper: float, digits: int | None = None, is_percent: bool = False
) -> str:
    """`0.47 (0.28 to 0.76)`."""
    (texts,) = format_estimates([(estimate, lower, upper)], [False] * 3, digits, is_percent)
    return "{} ({} to {})".format(*texts)


def format_integer(value: float) -> str:
    return _format_fixed(value, 0, ",")


def format_hundredths(value: float) -> str:
    return _format_fixed(value, 2)


def format_probability(value: float, digits: int | None = None) -> str:
    """Never 0 or 1, which a finite number of draws cannot establish."""
    decimals = 3 if digits is None else max(digits, 1)
    step = 10.0**-decimals
    if 0 <= value < step:
        return f"<{step:.{decimals}f}"
    if 1 - step < value <= 1:
        return f">{1 - step:.{decimals}f}"
    return _format_fixed(value, decimals)


def format_percent(fraction: float) -> str:
    percent = 100 * fraction
    return f"{percent:z,.1f}%" if math.isfinite(percent) else _format_fixed(percent, 1)


def _compute_uncertainty(row: Sequence[float], is_spread: Sequence[bool]) -> float:
    """The row's smallest spread, or else the width of its interval; 0 if it has neither."""
    spreads = _get_magnitudes(list(compress(row, is_spread)))
    estimates = [value for value in compress(row, map(not_, is_spread)) if math.isfinite(value)]
    if not (magnitudes := _get_magnitudes(estimates)):
        return min(spreads, default=0.0)
    if not spreads:
        # The shorter side sets the width, since a ratio's interval is skewed.
        centre = median(estimates)
        width = 2 * min(centre - min(estimates), max(estimates) - centre) * (len(estimates) > 2)
        spreads = [min(width, median(magnitudes)) if width > 0 else median(magnitudes) / 10]
    # An exact fit has a spread of rounding error, which does not warrant 17 digits.
    return max(min(spreads), min(magnitudes) * 1e-6)


def _format_estimate_row(
    row: Sequence[float], is_spread: Sequence[bool], decimals: int
) -> list[str]:
    """With two significant digits of the uncertainty, or three if that is nearer `decimals`."""
    if scale := _compute_uncertainty(row, is_spread):
        decimals = min(max(decimals, _count_decimals(scale, 2)), _count_decimals(scale, 3))
    if decimals > _MAX_DECIMALS and max(_get_magnitudes(row)) < 10 * _MIN_FIXED:
        return [_format_scientific(value, _count_significant_digits(value, scale)) for value in row]
    # An estimate may round to zero beside its spread. A spread may not, nor may a ratio without.
    pairs = list(zip(row, is_spread, strict=True))
    if any(spread and value > 0 for value, spread in pairs):
        return [(_format_nonzero if spread else _format_fixed)(x, decimals) for x, spread in pairs]
    centre = median([value for value in row if math.isfinite(value)] or [0.0])
    return [_format_nonzero(x, _limit_decimals(x, centre, scale, decimals)) for x in row]


def _limit_decimals(value: float, centre: float, scale: float, decimals: int) -> int:
    """Fewer for a value that has three digits without them, and for the far end of an interval."""
    if len(_get_magnitudes([value, scale])) == 2:
        decimals = min(decimals, max(_count_decimals(value, 3), _count_decimals(scale, 2)))
    return min([decimals, *(_count_decimals(x, 4) for x in _get_magnitudes([value - centre]))])


def _count_significant_digits(value: float, scale: float) -> int:
    if not _get_magnitudes([value]):
        return 2
    return min(max(2 + _compute_exponent(value, 2) - _compute_exponent(scale, 2), 2), 9)


def _get_magnitudes(values: Sequence[float]) -> list[float]:
    return [abs(float(value)) for value in values if value and math.isfinite(value)]


def _compute_exponent(value: float, significant: int) -> int:
    """The power of ten after rounding, so that 0.9996 counts as 1.00."""
    return int(f"{value:.{significant - 1}e}".partition("e")[2])


def _count_decimals(value: float, significant: int) -> int:
    return max(significant - 1 - _compute_exponent(value, significant), 0)


def _format_fixed(value: float, decimals: int, separator: str = "") -> str:
    if math.isnan(value):
        return ""
    if abs(value) >= _MAX_FIXED * (1000 if separator else 1):
        return _format_scientific(value, 3)
    return f"{value:z{separator}.{decimals}f}"


def _format_scientific(value: float, significant: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.{significant - 1}e}" if value else "0"


def _format_nonzero(value: float, decimals: int) -> str:
    """Fixed notation, unless that would round a nonzero value to zero."""
    if value and round(value, decimals) == 0:
        if abs(value) < _MIN_FIXED:
            return _format_scientific(value, 2)
        decimals = _count_decimals(value, 1)
    return _format_fixed(value, decimals)
