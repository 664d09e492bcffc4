"""From a request on a Dask frame to a `Design` and a source of blocks."""

from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd

from ..blocks import Source, computation_context
from ..design import Design, DesignRequest, DroppedRows, ModelFrame
from ..design.build import ParsedRequest, fit_design, parse_request
from ..design.data.frames import select_columns
from ..design.data.levels import sort_labels
from ..design.data.model_frame import Schema, check_not_empty, get_display_name
from ..design.data.variables import VariableKind, infer_label_kind
from ..design.formula import Evaluator
from ..design.formula.evaluator import MissingStateError
from ..design.formula.factor_functions import is_labels
from ..design.row_dependence import find_whole_column_terms
from ..errors import FormulaError, UnsupportedError, format_list
from .scan import SAMPLE_ROW_COUNT, LabelCounts, ScanResult, scan_partition
from .sketch import compute_transform_state
from .source import PartitionReader, PartitionSource, reject_arrays, split_partitions
from .tasks import sum_partitions


def _infer_kind(name: str, labels: LabelCounts, schema: Schema, meta: pd.DataFrame) -> VariableKind:
    """Partitions that each have their own sorted categories state no order."""
    values, categories = list(labels.counts), labels.categories
    has_order = len(categories) == 1 or any(list(each) != sort_labels(each) for each in categories)
    values = values if has_order else sort_labels(values)
    counts = np.array([labels.counts[value] for value in values])
    is_ordered = getattr(select_columns(meta, [name])[0][name].dtype, "ordered", True)
    usage = schema.get_usage(name)
    return infer_label_kind(name, values, counts, bool(categories), is_ordered, usage)


def _apply_scan(parsed: ParsedRequest, scan: ScanResult, meta: pd.DataFrame) -> ParsedRequest:
    """The request with the levels and transform states that `scan` found."""
    schema, evaluator = parsed.schema, parsed.evaluator
    kinds = {name: _infer_kind(name, labels, schema, meta) for name, labels in scan.labels.items()}
    state = dict(evaluator.state)
    for source, sketch in scan.sketches.items():
        try:
            state[source] = compute_transform_state(sketch, scan.calls[source])
        except (ValueError, TypeError) as error:
            label = evaluator.formula.get_label(source)
            raise FormulaError(f"Cannot evaluate {label} ({error}).") from None
    schema = replace(schema, kinds={**schema.kinds, **kinds})
    return replace(parsed, schema=schema, evaluator=replace(evaluator, state=state))


def _concatenate_rows(*frames: pd.DataFrame) -> pd.DataFrame:
    """Gathered rows in the data's order, labelled for error messages."""
    frame = pd.concat(frames)
    numbers, positions, labels = map(frame.index.get_level_values, range(3))
    names = labels.astype(object).map(str) + " (partition " + numbers.astype(str) + ")"
    return frame.set_axis(names).iloc[np.lexsort([positions, numbers])]


def _needs_another_scan(evaluator: Evaluator, sample: ModelFrame, scan: ScanResult) -> bool:
    """What encloses a transform can be scanned only once that transform has its state."""
    for key in evaluator.formula.expressions:
        try:
            value = evaluator.evaluate(key, sample.variables, sample.labels)
        except MissingStateError:
            return True
        if is_labels(value) and evaluator.formula.get_label(key) not in scan.examples:
            return True
    return False


def read_partitions(request: DesignRequest, data: dd.DataFrame) -> tuple[Design, Source]:
    parsed = parse_request(request, data)
    formula = parsed.evaluator.formula
    if formula.latent_terms:
        raise UnsupportedError(
            "Group terms and s() need the rows in memory, and data is a Dask frame. Pass "
            "data.compute() with the columns that the model uses, or a sample of its groups."
        )
    if formula.strata:
        raise UnsupportedError(
            "strata() needs the rows in memory, and data is a Dask frame. Pass data.compute() with "
            "the columns that the model uses."
        )
    reject_arrays({get_display_name(name): value for name, value in parsed.arrays.items()})
    parsed.outcome.check_roles(formula)
    names = [name for name in parsed.variable_names if name not in parsed.arrays]
    partitions = split_partitions(data, names)
    max_sample_size = min(3 * SAMPLE_ROW_COUNT // len(partitions) + 100, SAMPLE_ROW_COUNT)
    while True:
        with computation_context("Scanning"):
            scan = sum_partitions(partitions, partial(scan_partition, parsed, max_sample_size))
        scan = scan or ScanResult(0, DroppedRows(), {})
        check_not_empty(scan.row_count, scan.dropped)
        assert scan.sample
        parsed = _apply_scan(parsed, scan, data._meta)
        sample = parsed.read_frame(_concatenate_rows(scan.sample.frame))
        if not scan.is_deferred and not _needs_another_scan(parsed.evaluator, sample, scan):
            break
    examples = _concatenate_rows(*(rows.frame for rows in (scan.sample, *scan.examples.values())))
    design = fit_design(parsed, parsed.read_frame(examples))
    spec = design.spec
    assert spec.outcome
    whole_column_terms = [
        *map(formula.get_label, spec.evaluator.summaries),
        *find_whole_column_terms(spec.evaluator, design.frame, include_outcome=True),
    ]
    if whole_column_terms:
        raise FormulaError(
            f"{format_list(whole_column_terms)} depends on other rows or on the whole column, so "
            "it cannot be computed by partition. Make it a column of the data, or use center() "
            "or scale()."
        )
    sample, rows = spec.outcome.read_rows(spec.evaluator, sample)
    arrays = spec.build_arrays(sample.variables, sample.labels, rows)
    reader = PartitionReader(spec, parsed.arrays)
    source = PartitionSource(data, partitions, reader, arrays, scan.row_count, arrays.width)
    return replace(design, frame=replace(design.frame, dropped=scan.dropped)), source
