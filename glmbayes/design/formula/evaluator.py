"""Evaluate a formula's expressions, with the state that their transforms took from fitted data."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, InputError, InvalidRowsError, format_rows
from ..data.numeric import TEMPORAL_SCALARS, Value, is_temporal, to_number
from ..data.variables import Column, Variable
from .factor_functions import FactorValue, as_numeric, is_labels
from .functions import FUNCTIONS
from .operators import OPERATOR_FUNCTIONS, compile_expression
from .parser import Formula
from .scanner import find_placeholders
from .splines import TransformState

_BUILTINS = {**FUNCTIONS, **OPERATOR_FUNCTIONS}
_TIME_UFUNCS = {np.minimum, np.maximum, np.fmin, np.fmax, np.abs, np.add, np.subtract}
"""These return a time when given times. Other ufuncs are given days."""
_STATE_IN_NAMES = {"raw", "edges"}


@dataclass(frozen=True)
class _ModuleReference:
    """Modules do not pickle."""

    name: str


@dataclass(frozen=True)
class TransformCall:
    source: str
    function: Callable[..., Value]
    args: tuple[Value, ...]
    kwargs: Mapping[str, Value]


class MissingStateError(FormulaError):
    """An expression reached a stateful transform that has not been fitted."""

    def __init__(self, call: TransformCall) -> None:
        super().__init__(call)
        self.call = call


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on clean variables, and never changes its state."""

    formula: Formula
    captured: Mapping[str, object]
    """The caller's functions, modules and constants that the formula names."""
    state: Mapping[str, TransformState] = field(default_factory=dict)
    """The parameters of each call of `scale`, `poly` or a spline, by the call's source."""
    summaries: Mapping[str, Value] = field(default_factory=dict)
    """The value of each call, such as `x.mean()`, that reduced a column to a scalar."""

    @classmethod
    def from_formula(cls, formula: Formula, captured: Mapping[str, object]) -> Evaluator:
        stored = {
            name: _ModuleReference(value.__name__) if isinstance(value, ModuleType) else value
            for name, value in captured.items()
        }
        return cls(formula, stored)

    @property
    def data_dependent_calls(self) -> list[str]:
        """The calls that depend on the fitted data in a way that column names do not show."""
        hidden = [key for key, state in self.state.items() if not _STATE_IN_NAMES & state.keys()]
        return [*hidden, *self.summaries]

    def load_captured(self) -> dict[str, object]:
        return {
            name: importlib.import_module(value.name) if type(value) is _ModuleReference else value
            for name, value in self.captured.items()
        }

    def evaluate(
        self, expression: str, variables: Mapping[str, Variable], labels: pd.Index | None = None
    ) -> Value:
        """With the rows' `labels`, an error about some of the rows names them."""
        formula = self.formula
        if expression in formula.plain_variables:
            return variables[formula.plain_variables[expression]].values
        names = {f"_v{i}_": formula.variables[i] for i in find_placeholders(expression)}
        columns = {key: Column(variables[name], name) for key, name in names.items()}
        scope = {**_BUILTINS, "_call_": self._call_function, **self.load_captured(), **columns}
        try:
            with np.errstate(all="ignore"):  # the values are checked afterwards, row by row
                return eval(compile_expression(expression), scope)
        except InvalidRowsError as error:
            if labels is None:
                raise
            raise DataError(
                f"{formula.get_label(expression)} {error.problem} in "
                f"{format_rows(labels, error.mask)}. Correct or remove those rows."
            ) from None
        except InputError:
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0].rstrip(".") or repr(error)
            text_names = [name for name in names.values() if variables[name].kind.name == "label"]
            hint = f" Column {text_names[0]!r} holds labels." if text_names else ""
            label = formula.get_label(expression)
            raise FormulaError(f"Cannot evaluate {label} ({reason}).{hint}") from error

    def _get_state(self, call: TransformCall) -> TransformState:
        if call.source not in self.state:
            raise MissingStateError(call)
        return dict(self.state[call.source])

    def _call_function(
        self, source: str, function: Callable[..., Value], /, *args: Value, **kwargs: Value
    ) -> Value:
        if source in self.summaries:
            return self.summaries[source]
        is_stateful = getattr(function, "__is_stateful_transform__", False)
        if is_stateful and args:
            args = (to_number(args[0]), *args[1:])
            if (is_invalid := ~np.isfinite(np.asarray(args[0], dtype=float))).any():
                raise InvalidRowsError(is_invalid, "is given a value that is not finite")
        elif function is as_numeric and args:
            is_stateful = isinstance(args[0], FactorValue) and args[0].levels is None
        elif isinstance(function, np.ufunc):
            if len(args) > function.nin or "out" in kwargs:  # NumPy would overwrite the extra one
                raise TypeError(f"{function.__name__} takes {function.nin} argument(s)")
            keeps_type = function in _TIME_UFUNCS and is_temporal(args)
            if not keeps_type and not function.__name__.startswith(("logical", "bit")):
                args = tuple(map(to_number, args))
        elif function in (np.where, np.clip) and any(isinstance(x, int | float) for x in args):
            args = tuple(to_number(x) if is_temporal(x) else x for x in args)
        elif function in (pd.to_datetime, pd.to_timedelta) and args and is_labels(args[0]):
            args = (args[0].astype(object), *args[1:])  # a Categorical would give a Categorical
        if is_stateful:
            kwargs["_state"] = self._get_state(TransformCall(source, function, args, kwargs))
        return function(*args, **kwargs)


@dataclass(frozen=True)
class RecordingEvaluator(Evaluator):
    """Records state and summaries at the first evaluation of each call, while a spec is built."""

    state: dict[str, TransformState] = field(default_factory=dict)
    summaries: dict[str, Value] = field(default_factory=dict)

    @classmethod
    def from_evaluator(cls, base: Evaluator) -> RecordingEvaluator:
        return cls(base.formula, base.captured, dict(base.state), dict(base.summaries))

    def freeze(self) -> Evaluator:
        return Evaluator(self.formula, self.captured, dict(self.state), dict(self.summaries))

    def _get_state(self, call: TransformCall) -> TransformState:
        return self.state.setdefault(call.source, {})

    def _call_function(
        self, source: str, function: Callable[..., Value], /, *args: Value, **kwargs: Value
    ) -> Value:
        result = super()._call_function(source, function, *args, **kwargs)
        is_scalar = np.isscalar(result) or isinstance(result, TEMPORAL_SCALARS)
        if is_scalar and find_placeholders(source):
            self.summaries[source] = result
        return result
