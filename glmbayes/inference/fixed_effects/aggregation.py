"""Duplicate rows, as those of factors and indicators are, replaced by frequency weights."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ...arrays import Array
from ...blocks import Block
from ...blocks.block import join_blocks
from ...blocks.source import BlockSource, BoundedRows
from ...model import Model
from .subsample import get_max_subset_size

MIN_MEAN_DUPLICATES = 25
"""How often a row must occur, on average, for aggregation to be quicker than subsampling."""


def _get_key_columns(block: Block) -> list[Array]:
    """Everything that distinguishes rows, as matrices with the rows on their last axis."""
    X, rows = block.X, block.rows
    others = [rows.y, rows.weight, rows.exposure, *rows.prior, *rows.censoring, block.offset]
    others += [part for codes, _, values in X.coded for part in (codes, values)]
    return [X.dense, *(values[None] for values in others if np.ndim(values))]


def _factorize_rows(block: Block) -> Array:
    """Each row's index among the distinct ones, by a random projection, which can collide."""
    hashes, rng = np.zeros(block.n), np.random.default_rng(0)
    for columns in _get_key_columns(block):
        weights = rng.uniform(1, 2, len(columns))
        hashes += weights * columns[0] if len(columns) == 1 else weights @ columns
    return pd.factorize(hashes, use_na_sentinel=False)[0]


def _aggregate_block(max_size: float, block: Block) -> BoundedRows:
    codes = _factorize_rows(block)
    representatives = np.empty(codes.max() + 1, np.intp)
    representatives[codes] = np.arange(block.n)
    (distinct,) = block.gather(representatives)
    for actual, expected in zip(_get_key_columns(distinct), _get_key_columns(block), strict=True):
        if not all(np.array_equal(a.take(codes), b) for a, b in zip(actual, expected, strict=True)):
            return BoundedRows(None, max_size)
    copies = np.bincount(codes, np.broadcast_to(block.rows.copies, block.n))
    rows = replace(distinct.rows, copies=copies)
    return BoundedRows.from_blocks([replace(distinct, rows=rows, positions=None)], max_size)


def _estimate_distinct_count(sample: Block) -> float:
    """Chao's (1984) estimator, from the rows that the sample has once and twice."""
    if any(len(set(column)) == len(column) for column in sample.X.dense[:, :60].tolist()):
        return np.inf
    counts = np.bincount(_factorize_rows(sample))
    singletons, doubletons = np.bincount(counts, minlength=3)[1:3]
    return len(counts) + singletons**2 / (2 * doubletons + 1)


def aggregate_duplicate_rows(model: Model) -> Model | None:
    """The same model on its distinct rows, in one pass; None unless they are few."""
    if not MIN_MEAN_DUPLICATES * _estimate_distinct_count(model.pilot_rows) < model.source.n:
        return None
    aggregate = partial(_aggregate_block, get_max_subset_size(model.source))
    blocks = model.source.sum(aggregate).blocks
    if not (blocks := blocks and aggregate(join_blocks(blocks)).blocks):
        return None
    return replace(model, source=BlockSource(blocks[0]), pilot_rows=blocks[0])
