"""Detect expressions whose value in one row depends on other rows."""

import re
from collections.abc import Iterable

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .data.levels import factorize_labels, normalize_label
from .data.model_frame import ModelFrame
from .factors import to_numeric_columns
from .formula import Evaluator
from .formula.factor_functions import as_factor, is_labels
from .formula.functions import FUNCTIONS
from .formula.survival import SurvValue

_CALL_OR_SUBSCRIPT = re.compile(r"[\w.]+(?=\()|\[")


def _evaluate_rows(evaluator: Evaluator, frame: ModelFrame, key: str, rows: Array | None) -> Array:
    """An expression's labels or numeric columns, computed from these rows alone."""
    names = evaluator.formula.find_variables([key])
    value = evaluator.evaluate(key, {name: frame.variables[name].take(rows) for name in names})
    if isinstance(value, SurvValue):
        codes, found, _ = factorize_labels(as_factor(value.get_statuses()).values)
        return np.array([value.lower, value.upper, np.array([*map(hash, found)], float)[codes]])
    if is_labels(value):
        codes, found, _ = factorize_labels(as_factor(value).values)
        return np.array([*map(normalize_label, found), None], object)[codes][None]
    labels = frame.labels if rows is None else frame.labels[rows]
    return np.array(list(to_numeric_columns(key, value, labels).values()))


def _is_reproduced(
    evaluator: Evaluator, frame: ModelFrame, key: str, subsets: Iterable[Array]
) -> bool:
    """Whether each subset of the rows, evaluated alone, has the values that it has among all."""
    expected = _evaluate_rows(evaluator, frame, key, None)

    def matches(rows: Array) -> bool:
        actual = _evaluate_rows(evaluator, frame, key, rows)
        if expected.dtype == object:
            return np.array_equal(actual, expected[:, rows])
        return np.allclose(actual, expected[:, rows], rtol=1e-9, atol=1e-12)

    try:
        return all(map(matches, subsets))
    except InputError:
        return False


def find_order_dependent_terms(evaluator: Evaluator, frame: ModelFrame) -> list[str]:
    """The expressions, such as a lag or a running sum, that change when the rows are shuffled."""
    # The built-in functions ignore row order, so an expression that uses only them is not tested.
    keys = [
        key
        for key in evaluator.formula.computed_expressions
        if set(_CALL_OR_SUBSCRIPT.findall(key)) - FUNCTIONS.keys()
        or any(name in key for name in evaluator.captured)
    ]
    if not keys:
        return []
    shuffled = [np.random.default_rng(0).permutation(len(frame.labels))]
    dependent = (key for key in keys if not _is_reproduced(evaluator, frame, key, shuffled))
    return list(map(evaluator.formula.get_label, dependent))


def find_whole_column_terms(
    evaluator: Evaluator, frame: ModelFrame, include_outcome: bool = False
) -> list[str]:
    """The expressions, such as a rank, whose value in a row changes with the other rows present."""
    formula = evaluator.formula

    def is_row_wise(key: str) -> bool:
        # Trimming at a quantile shows only in the extreme rows.
        variables = [frame.variables[name] for name in formula.find_variables([key])]
        numbers = [variable.values for variable in variables if variable.kind.name == "number"]
        extremes = [index for column in numbers for index in (column.argmin(), column.argmax())]
        rows = np.unique([*np.linspace(0, len(frame.labels) - 1, 4).astype(int), *extremes])
        return _is_reproduced(evaluator, frame, key, (*rows[:, None], rows[::-1]))

    skipped = None if include_outcome else formula.response
    keys = (key for key in formula.computed_expressions if key != skipped)
    return [formula.get_label(key) for key in keys if not is_row_wise(key)]
