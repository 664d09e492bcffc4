"""Read a family's inputs: the outcome, weights, exposure and row prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from ..arrays import Array, PerRow
from ..errors import DataError, InputError, InvalidRowsError, format_rows
from ..families import Family, Rows
from ..families.censored import CensoredFamily
from ..hints import WEIGHTS_HINT
from ..priors.rows import FINITE, NON_NEGATIVE, POSITIVE, is_out_of_range
from .censoring import EventCoding, compute_bounds, find_event_coding, fit_censored_family
from .data.model_frame import DroppedRows, ModelFrame, name_array_argument
from .data.numeric import get_dtype_kind, to_number
from .data.variables import Variable
from .factors import encode_levels, to_numeric_columns
from .formula import Evaluator, Formula
from .formula.factor_functions import find_levels, is_labels
from .formula.survival import SurvValue

ROLES = {
    "offset": FINITE,
    "exposure": POSITIVE,
    "freq_weights": NON_NEGATIVE,
    "var_weights": NON_NEGATIVE,
    "sampling_weights": NON_NEGATIVE,
    "cluster": "a label",
}
"""The arguments that give a value for each row, with their valid ranges."""
MAX_LOG_EXPOSURE = 300
"""A larger offset would overflow when squared, and was probably not given on the log scale."""


@dataclass(frozen=True)
class OutcomeSpec:
    family: Family
    roles: Mapping[str, str]
    """The variable that holds the offset, the exposure or each kind of weight."""
    counts_successes: bool = False
    """Whether the outcome was written as cbind(successes, failures)."""
    event_coding: EventCoding | None = None
    """Of the event in `Surv(time, event)`."""

    @property
    def prior_columns(self) -> dict[str, str]:
        prior = self.family.stated_prior
        return prior.columns if prior else {}

    def check_roles(self, formula: Formula) -> None:
        family = self.family
        if "exposure" in self.roles and not family.takes_exposure:
            raise InputError(
                f"exposure= is for counts, not for the {family.name} family. Use offset=, "
                "which is added to the linear predictor."
            )
        if family.n_predictors > 1 and ("offset" in self.roles or formula.offsets):
            raise InputError(
                f"The {family.name} family has several linear predictors, so one offset is "
                "ambiguous. Put the variable in the formula as a term."
            )

    def fit_levels(self, evaluator: Evaluator, frame: ModelFrame) -> OutcomeSpec:
        """This spec for the outcome in `frame`: with its levels, or as counts of successes."""
        family, formula = self.family, evaluator.formula
        label = formula.get_label(formula.response)
        value = evaluator.evaluate(formula.response, frame.variables, frame.labels)
        if isinstance(value, SurvValue):
            coding = None if value.event is None else find_event_coding(label, value)
            bounds = compute_bounds(label, value, coding, frame.labels)
            family = fit_censored_family(label, family, *bounds)
            return replace(self, family=family, event_coding=coding)
        if getattr(value, "ndim", 1) == 2:
            if family.categorical:
                raise DataError(
                    f"The outcome {label} has several columns, and {family.name} needs one of "
                    "labels. Give each count its own row, with the count as freq_weights=."
                )
            return replace(self, counts_successes=True)
        if not family.reads_labels(numeric=not is_labels(value)):
            return self
        levels, is_ordered = find_levels(label, value)
        if len(levels) == 1 and not family.categorical:  # the other level may be declared
            is_boolean = get_dtype_kind(value) == "b"
            levels = (False, True) if is_boolean else find_levels(label, value, keep_unused=True)[0]
        if label in frame.variables and is_labels(value):
            kind = frame.variables[label].kind
            is_ordered = kind.is_categorical and not (family.categorical and kind.has_default_order)
        elif not family.categorical:
            is_ordered = False
        try:
            return replace(self, family=family.with_levels(levels, is_ordered))
        except DataError as error:
            problem = str(error).replace("<outcome>", formula.format_expression(formula.response))
            raise DataError(f"The outcome {label} {problem}.") from None

    def read_role(self, role: str, variables: Mapping[str, Variable], labels: pd.Index) -> PerRow:
        name = self.roles.get(role, "")
        if name not in variables:
            return 0.0 if role == "offset" else 1.0
        subject = role if name == name_array_argument(role) else f"{role} ({name!r})"
        return read_in_range(subject, variables[name], ROLES[role], labels)

    def drop_zero_weights(self, frame: ModelFrame) -> ModelFrame:
        for role in ("freq_weights", "var_weights", "sampling_weights"):
            if role in self.roles:
                weights = self.read_role(role, frame.variables, frame.labels)
                frame = _drop_zero_rows(frame, weights > 0)
        return frame

    def read_rows(self, evaluator: Evaluator, frame: ModelFrame) -> tuple[ModelFrame, Rows]:
        """The rows that have any trials, with their outcome, weights and row prior."""
        family, variables, labels = self.family, frame.variables, frame.labels
        label = evaluator.formula.get_label(evaluator.formula.response)
        value = evaluator.evaluate(evaluator.formula.response, variables, labels)
        if isinstance(value, SurvValue):
            values = np.array(compute_bounds(label, value, self.event_coding, labels))
        elif family.levels:
            values = encode_levels(label, value, family.levels, labels).astype(float)
        elif is_labels(value):
            raise DataError(
                f"The outcome {label} holds labels, which the {family.name} family cannot model. "
                "Use family=Binomial(), Multinomial() or Ordinal()."
            )
        else:
            columns = list(to_numeric_columns(label, value, labels).values())
            values = columns[0] if len(columns) == 1 else np.array(columns)
        copies = self.read_role("freq_weights", variables, labels)
        if isinstance(copies, np.ndarray) and (is_fractional := copies != np.rint(copies)).any():
            raise DataError(
                f"freq_weights is not a whole number in {format_rows(labels, is_fractional)}. "
                + WEIGHTS_HINT
            )
        censoring: tuple[Array, ...] = ()
        try:
            if isinstance(value, SurvValue):
                values, censoring = cast(CensoredFamily, family).read_bounds(*values)
            y, weight = family.read(values, self.read_role("var_weights", variables, labels))
        except InvalidRowsError as error:
            example = np.squeeze(values[..., error.mask][..., 0]).tolist()
            raise DataError(
                f"The outcome {label} {error.problem} in {format_rows(labels, error.mask)} "
                f"(first value: {example}). {error.remedy}".strip()
            ) from None
        except DataError as error:
            raise DataError(f"The outcome {label} {error}.") from None
        if "sampling_weights" in self.roles:
            weights = self.read_role("sampling_weights", variables, labels)
            copies = _scale_sampling_weights(family, y, weights, copies * np.ones(len(y)))
        prior_values = {
            name: read_in_range(f"The prior's column {name!r}", variables[name], allowed, labels)
            for name, allowed in self.prior_columns.items()
        }
        prior = family.prior.per_row(prior_values) if family.prior else ()
        rows, has_trials = Rows(y, weight, 1.0, copies, prior, censoring), weight > 0
        remaining = _drop_zero_rows(frame, has_trials)
        return remaining, rows if remaining is frame else rows.take(has_trials)

    def split_offset(
        self, offset: PerRow, variables: Mapping[str, Variable], labels: pd.Index
    ) -> tuple[PerRow, PerRow]:
        """The offset and the exposure. Under a log link, the exposure absorbs the offset."""
        exposure = self.read_role("exposure", variables, labels)
        if not (isinstance(offset, np.ndarray) and self.family.offset_is_exposure):
            return offset, exposure
        if (is_extreme := np.abs(offset) > MAX_LOG_EXPOSURE).any():
            raise DataError(
                f"The offset is {offset[is_extreme][0]:g} in {format_rows(labels, is_extreme)}. "
                "It is on the log scale: write offset(log(t)), or use exposure=."
            )
        return 0.0, exposure * np.exp(offset)


def _scale_sampling_weights(family: Family, y: Array, weights: Array, copies: Array) -> Array:
    """Each row's weight in the pseudo-likelihood. They sum to the number of observations.

    Where a rare outcome was oversampled, that would leave few events beside the prior's. The sum
    is then raised until the information on the outcome's frequency equals its score's variance.
    """
    weights = weights / weights.max()
    weights /= np.average(weights, weights=copies)
    totals = copies * weights
    if family.discrete and (codes := pd.factorize(y)[0]).any():
        squares = totals * (1 - np.bincount(codes, totals)[codes] / totals.sum()) ** 2
        totals *= max(squares.sum() / (squares @ weights), 1)
    return totals


def check_subset_coding(label: str, dropped: DroppedRows, *outcomes: OutcomeSpec | None) -> None:
    """Alone, the code 1 is an event. In a subset of data that were coded 1/2, it is not."""
    previous, current = (outcome and outcome.event_coding for outcome in outcomes)
    if not current or [*map(str, current.levels)] != ["1"]:
        return
    if dropped.total:
        raise DataError(
            f"The event in {label} is 1 in every row but the {dropped.total:,} that are dropped. "
            "If the codes are 1 and 2, no events remain. If 1 is the event, name it, as in "
            "Surv(time, status == 1)."
        )
    if previous and previous.event == 2:
        raise DataError(
            f"The event in {label} is 1 in every row, which meant censored in the earlier fit, so "
            "there are no events. If 1 now means the event, call glm_bayes() again."
        )


def _drop_zero_rows(frame: ModelFrame, is_positive: PerRow) -> ModelFrame:
    if is_positive is True or is_positive.all():
        return frame
    return frame.filter_rows(is_positive, DroppedRows(0, int(np.sum(~is_positive))))


def read_in_range(subject: str, variable: Variable, allowed: str, labels: pd.Index) -> Array:
    if get_dtype_kind(variable.values) not in "biufm":
        raise DataError(f"{subject} must hold numbers, but holds {variable.kind.name}s.")
    values = np.asarray(to_number(variable.values), dtype=float)
    if (is_invalid := is_out_of_range(values, allowed)).any():
        raise DataError(
            f"{subject} must be {allowed}, but is {values[is_invalid][0]:g} in "
            f"{format_rows(labels, is_invalid)}. Correct or remove those rows."
        )
    return values
