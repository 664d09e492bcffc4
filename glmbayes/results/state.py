"""The immutable state behind a `Fit`, and decorators for the functions that read it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial, wraps
from typing import Concatenate, cast

import pandas as pd

from ..blocks import computation_context
from ..blocks.source import call_before_reading
from ..caching import Cacheable
from ..design import Design
from ..errors import UnsupportedError
from ..families import Family
from ..inference import Estimation
from ..inference.conditional.estimation import ConditionalEstimation
from ..inference.latent.estimation import LatentEstimation
from ..inference.sandwich.estimation import ARGUMENTS, SandwichEstimation
from ..model import Model
from ..storage.rows import AbsentRows
from .inputs.call import Call
from .inputs.pruning import prune_call, prune_design

LARGE_DESIGN_CELLS = 1_000_000
"""From this size of design matrix, one step of a computation may take seconds."""

type StateFunction[**P, R] = Callable[Concatenate[FitState, P], R]


@lru_cache(maxsize=32)
def build_index(names: tuple[str, ...]) -> pd.Index:
    """Cached, since it takes 3% of a small refit. Copy the result before returning it to users."""
    return pd.Index(names, "str")


@dataclass(frozen=True, eq=False)
class FitState(Cacheable):
    call: Call
    design: Design
    estimation: Estimation

    @property
    def model(self) -> Model:
        return self.estimation.model

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def latent(self) -> LatentEstimation | None:
        """The estimation, if the model has group terms, smooths or the prior `Ridge()`."""
        return self.estimation if isinstance(self.estimation, LatentEstimation) else None

    @property
    def matched(self) -> ConditionalEstimation | None:
        """The estimation, if the model has `strata()`."""
        return self.estimation if isinstance(self.estimation, ConditionalEstimation) else None

    @property
    def sandwich(self) -> SandwichEstimation | None:
        """The estimation, if the model has sampling weights, clusters or `robust=True`."""
        return self.estimation if isinstance(self.estimation, SandwichEstimation) else None

    @property
    def is_exact(self) -> bool:
        return self.estimation.method == "exact"

    @property
    def row_count(self) -> int:
        return self.model.source.n

    @property
    def formula(self) -> str:
        return self.design.spec.formula.text

    @property
    def outcome_label(self) -> str:
        formula = self.design.spec.formula
        return formula.get_label(formula.response)

    @property
    def coefficient_index(self) -> pd.Index:
        return build_index(tuple(self.model.names)).copy(deep=True)

    @property
    def omitted_columns(self) -> list[str]:
        """The aliased columns that the model leaves out."""
        aliased = self.model.aliasing.aliased if self.model.aliasing else []
        first = 1 if self.matched else 0  # matched sets absorb the intercept
        return [self.design.spec.columns[j] for j in aliased[first:]]

    @contextmanager
    def computing(
        self, stage: str, long_steps: bool = False, reads_rows: bool = True
    ) -> Iterator[None]:
        """The context for numerical work, which a progress bar labels with `stage`.

        The checksums of the fitted data are verified first or, without `reads_rows`, only if a pass
        over the rows proves necessary.
        """
        is_large = self.row_count * self.model.dimension > LARGE_DESIGN_CELLS
        checks = self.call.checksums
        verification = checks.verify_once() if reads_rows else call_before_reading(checks.verify)
        with computation_context(stage, self.call.progress, long_steps or is_large), verification:
            yield

    def require_rows(self) -> None:
        """For a loaded fit, before work that would otherwise fail late or in part."""
        if isinstance(self.call.data, AbsentRows):
            self.call.data.raise_error()

    def require_memory(self, operation: str) -> None:
        self.require_rows()
        if not self.model.source.in_memory:
            raise UnsupportedError(
                f"{operation} needs the rows in memory, and this model was fitted to a Dask frame. "
                "Fit it to data.compute(), or to a sample such as data.sample(frac=0.01).compute()."
            )

    def require_no_latent_terms(self, operation: str, remedy: str = "") -> None:
        if self.latent:
            raise UnsupportedError(
                f"{operation} is not available for a model with group terms, smooths or Ridge(). "
                + (remedy or "Fit the model without them, or compare fits with compare().")
            )

    def require_no_sandwich(self, operation: str, remedy: str) -> None:
        if self.call.is_robust:
            raise UnsupportedError(
                f"{operation} treats the rows as independent, unweighted and of the family's "
                f"variance, which a fit with {ARGUMENTS} does not assume. {remedy}"
            )

    def __reduce__(self) -> tuple[object, ...]:
        """Without the unused columns, and without `cache`, whose other states hold them too."""
        if isinstance(self.call.data, AbsentRows):  # its cache cannot be computed again
            return FitState, (self.call, self.design, self.estimation), {"cache": self.cache}
        self.call.checksums.verify()
        call = prune_call(self.call, self.design, self.model.source)
        return FitState, (call, prune_design(self.design), self.estimation)


def get_memo_key(function: Callable[..., object], /, *args: object, **kwargs: object) -> str:
    if isinstance(function, partial):
        return get_memo_key(function.func, **function.keywords)
    return f"{function.__module__}.{function.__name__}{args}{kwargs}"


def memoize[**P, R](function: StateFunction[P, R]) -> StateFunction[P, R]:
    """Store the result in `state.cache`, under the `repr` of the other arguments."""

    @wraps(function)
    def wrapper(state: FitState, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = get_memo_key(function, *args, **kwargs)
        if key not in state.cache:
            state.cache[key] = function(state, *args, **kwargs)
        return cast(R, state.cache[key])

    return wrapper


class computation:  # lower case, as a decorator
    """Run a function of the state inside `FitState.computing`."""

    def __init__(self, stage: str, long_steps: bool = False, reads_rows: bool = True) -> None:
        self.options = stage, long_steps, reads_rows

    def __call__[**P, R](self, function: StateFunction[P, R]) -> StateFunction[P, R]:
        @wraps(function)
        def wrapper(state: FitState, /, *args: P.args, **kwargs: P.kwargs) -> R:
            with state.computing(*self.options):
                return function(state, *args, **kwargs)

        return wrapper


@memoize
@computation("Fitting")
def _fit_by_method(state: FitState, method: str) -> FitState:
    estimation = state.estimation.with_method(method)
    _ = estimation.theta
    return FitState(replace(state.call, method=method), state.design, estimation)


def get_exact(state: FitState) -> FitState:
    return state if state.is_exact else _fit_by_method(state, "exact")


def get_closed_form(state: FitState) -> FitState:
    return _fit_by_method(state, "closed_form") if state.is_exact else state
