"""One pass that gathers what a spec needs from the whole data: levels, sketches and a sample."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Array
from ..design import DroppedRows, ModelFrame
from ..design.build import ParsedRequest
from ..design.data.frames import select_columns
from ..design.data.levels import count_codes, factorize_labels
from ..design.data.variables import (
    VariableKind,
    check_label_count,
    infer_kind_name,
    mask_blank_cells,
)
from ..design.formula.evaluator import MissingStateError
from ..design.formula.factor_functions import as_factor, is_labels
from ..design.formula.functions import FUNCTIONS
from ..design.formula.survival import SurvValue
from ..errors import FormulaError
from .sketch import QuantileSketch, SketchedCall

SAMPLE_ROW_COUNT = 50_000


class LabelCounts(NamedTuple):
    counts: Counter[Hashable]
    categories: frozenset[tuple[Hashable, ...]]
    """Each partition's categories, where the column is a Categorical."""

    def merge(self, other: LabelCounts) -> LabelCounts:
        counts = self.counts.copy()
        counts.update(other.counts)  # unlike +, this keeps unused categories in their order
        return LabelCounts(counts, self.categories | other.categories)


@dataclass(frozen=True)
class KeyedRows:
    """Raw rows, each with a key. Their index holds the partition and the position in it."""

    frame: pd.DataFrame
    keys: pd.Index

    def filter_rows(self, mask: Array) -> KeyedRows:
        return KeyedRows(self.frame[mask], self.keys[mask])

    def merge(self, other: KeyedRows) -> KeyedRows:
        """With those rows of `other` whose keys are new."""
        other = other.filter_rows(~other.keys.isin(self.keys))
        if not len(other.keys):
            return self
        return KeyedRows(pd.concat([self.frame, other.frame]), self.keys.append(other.keys))


def _merge_dicts[T](
    left: Mapping[str, T], right: Mapping[str, T], merge: Callable[[T, T], T]
) -> dict[str, T]:
    return {**left} | {key: merge(left[key], v) if key in left else v for key, v in right.items()}


def _find_cutoff(keys: Array, size: int) -> float:
    """The value below which at most `size` of the uniform random `keys` lie."""
    return float(np.partition(keys, size)[size]) if len(keys) > size else 1.0


@dataclass(frozen=True)
class ScanResult:
    """The statistics of some partitions. Those of disjoint partitions add."""

    row_count: int
    dropped: DroppedRows
    labels: dict[str, LabelCounts]
    examples: dict[str, KeyedRows] = field(default_factory=dict)
    """For each factor, a row with each of its values."""
    sketches: dict[str, QuantileSketch] = field(default_factory=dict)
    calls: dict[str, SketchedCall] = field(default_factory=dict)
    sample: KeyedRows | None = None
    """The rows whose random keys are below `cutoff`."""
    cutoff: float = 1.0
    is_deferred: bool = False
    """Whether an expression cannot be evaluated until every label is known."""

    def __add__(self, other: ScanResult) -> ScanResult:
        samples = [each.sample for each in (self, other) if each.sample]
        sample, cutoff = None, min(self.cutoff, other.cutoff)
        if samples:
            sample = samples[0].merge(samples[-1])
            cutoff = min(cutoff, _find_cutoff(sample.keys.to_numpy(), SAMPLE_ROW_COUNT))
            sample = sample.filter_rows(sample.keys < cutoff)
        merged = ScanResult(
            self.row_count + other.row_count,
            self.dropped + other.dropped,
            _merge_dicts(self.labels, other.labels, LabelCounts.merge),
            _merge_dicts(self.examples, other.examples, KeyedRows.merge),
            _merge_dicts(self.sketches, other.sketches, QuantileSketch.__add__),
            self.calls | other.calls,
            sample,
            cutoff,
            self.is_deferred or other.is_deferred,
        )
        for name, labels in merged.labels.items():
            check_label_count(f"Column {name!r}", np.array([*labels.counts.values()]))
        for name, rows in merged.examples.items():
            check_label_count(name, np.ones(len(rows.keys)))
        return merged


def _count_labels(name: str, column: pd.Series) -> LabelCounts:
    codes, values, is_categorical = factorize_labels(column)
    check_label_count(f"Column {name!r}", counts := count_codes(codes, len(values)))
    by_label = Counter(dict(zip(values, counts.tolist(), strict=True)))
    return LabelCounts(by_label, frozenset([tuple(values)] * is_categorical))


def _read_usable_rows(parsed: ParsedRequest, partition: pd.DataFrame) -> ModelFrame:
    frame = parsed.outcome.drop_zero_weights(parsed.read_frame(partition))
    has_trials = "cbind" in parsed.evaluator.formula.response
    if len(frame.labels) and has_trials and not parsed.outcome.family.categorical:
        return parsed.outcome.read_rows(parsed.evaluator, frame)[0]
    return frame


def scan_partition(
    parsed: ParsedRequest, max_sample_size: int, partition: pd.DataFrame, number: int
) -> ScanResult | None:
    if not len(partition):
        return None
    formula, schema = parsed.evaluator.formula, parsed.schema
    names = [name for name in parsed.variable_names if name not in parsed.arrays]
    labels = {
        name: _count_labels(name, column)
        for name, column in select_columns(partition, names)[0].items()
        if infer_kind_name(mask_blank_cells(column)) == "label"
    }
    unresolved = dict.fromkeys(labels.keys() - schema.kinds.keys(), VariableKind("label"))
    schema = replace(schema, kinds={**schema.kinds, **unresolved})
    frame = _read_usable_rows(replace(parsed, schema=schema), partition)
    row_count = len(frame.labels)
    if not row_count:
        return ScanResult(0, frame.dropped, labels)
    positions = np.arange(row_count) if frame.row_mask is None else np.flatnonzero(frame.row_mask)

    def take_rows(indices: Array, keys: pd.Index) -> KeyedRows:
        rows = partition.iloc[positions[indices]]
        index = [np.full(len(rows), number), positions[indices], rows.index.to_flat_index()]
        return KeyedRows(rows.set_axis(pd.MultiIndex.from_arrays(index)), keys)

    examples, sketches, calls, is_deferred = {}, {}, {}, False
    for key in formula.expressions:
        try:
            value = parsed.evaluator.evaluate(key, frame.variables, frame.labels)
        except FormulaError as error:
            if unresolved.keys() & formula.find_variables([key]):
                is_deferred = True  # a label that it names may be in another partition
                continue
            if not isinstance(error, MissingStateError):
                raise
            call = error.call
            name = next((name for name, each in FUNCTIONS.items() if each is call.function), None)
            if name is None or not call.args or np.ndim(call.args[0]) != 1:
                raise FormulaError(
                    f"{formula.get_label(call.source)} cannot be computed by partition. "
                    "Make it a column of the data."
                ) from None
            sketches[call.source] = QuantileSketch.from_values(np.asarray(call.args[0], float))
            calls[call.source] = SketchedCall(name, call.args[1:], call.kwargs)
            continue
        is_outcome = key == formula.response and np.ndim(value) == 1
        if isinstance(value, SurvValue):  # so that a rare event's code is among the examples
            value = as_factor(value.get_statuses())
        if is_labels(value) or (is_outcome and parsed.outcome.family.reads_labels(numeric=True)):
            codes, values, _ = factorize_labels(as_factor(value).values)
            first = pd.Series(codes).drop_duplicates()
            check_label_count(formula.get_label(key), np.ones(len(first)))
            keys = pd.Index([*values, None], object, tupleize_cols=False)[first.to_numpy()]
            examples[formula.get_label(key)] = take_rows(first.index.to_numpy(), keys)
    random_keys = np.random.default_rng(number).random(row_count)
    cutoff = _find_cutoff(random_keys, max_sample_size)
    sampled = np.flatnonzero(random_keys < cutoff)
    sample = take_rows(sampled, pd.Index(random_keys[sampled]))
    return ScanResult(
        row_count, frame.dropped, labels, examples, sketches, calls, sample, cutoff, is_deferred
    )
