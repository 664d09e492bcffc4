"""The observations, events and exposure in all rows and at each level, for the regression table."""

import numpy as np

from ...arrays import Array
from ...design import SmoothSpec
from ...design.factors import CategoricalFactor, evaluate_factors
from ...storage.values import Record
from ..state import FitState, memoize


@memoize
def count_observations(state: FitState) -> Record:
    """`totals`, and by each factor's label its `levels` and `counts`. A saved fit holds this.

    The counts are `count`, `exposure`, and `events` or else each `<outcome level>:events`.
    """
    spec, row_counts = state.design.spec, _get_row_counts(state)
    terms = [*spec.terms, *(term for design in spec.parameters for term in design.terms)]
    keys = dict.fromkeys(term.factors[0] for term in terms if len(term.factors) == 1)
    smooths = {term.syntax.key for term in spec.latent_terms if isinstance(term, SmoothSpec)}
    factors = {}
    for key in (key for key in keys if key not in smooths):
        levels, codes = _encode_factor(state, key)
        counts = {
            name: np.bincount(codes, values, len(levels)).tolist()
            for name, values in row_counts.items()
            if codes is not None
        }
        factors[spec.factors[key].label] = {"levels": levels, "counts": counts}
    return {"totals": {name: row.sum() for name, row in row_counts.items()}, "factors": factors}


def _get_row_counts(state: FitState) -> dict[str, Array]:
    """Nothing unless the rows are in memory."""
    if not state.model.source.in_memory:
        return {}
    rows, family, frame = state.design.arrays.rows, state.family, state.design.frame
    assert state.design.spec.outcome
    # Not `rows.copies`, which includes any sampling weights. For a discrete outcome, a row's
    # weight is its number of trials or of averaged counts.
    copies = state.design.spec.outcome.read_role("freq_weights", frame.variables, frame.labels)
    count = np.ones(state.row_count) * copies * (rows.weight if family.discrete else 1)
    counts = {"count": count}
    if family.counts_events:
        counts["events"] = count * rows.y
    elif rows.censoring and family.ratio_name:  # a time, whose event is seen unless it comes later
        counts["events"] = count * (rows.censoring[0] <= 0)
    elif family.categorical and not family.n_ordered:
        for code, level in enumerate(family.levels):
            counts[f"{level}:events"] = count * (rows.y == code)
    return counts | ({"exposure": count * rows.exposure} if np.ndim(rows.exposure) else {})


def _encode_factor(state: FitState, key: str) -> tuple[list[str], Array | None]:
    """A factor's levels, which a 0/1 variable has too, and any rows' indices among them."""
    spec, values = state.design.spec, None
    factor = spec.factors[key]
    if state.model.source.in_memory:
        frame = state.design.frame
        _, by_key = evaluate_factors(
            spec.evaluator, [key], spec.factors, frame.variables, frame.labels
        )
        values = by_key[key]
    if isinstance(factor, CategoricalFactor):
        return [*map(str, factor.levels)], values
    if factor.is_boolean:
        return ["False", "True"], values and values[0].astype(np.int8)
    if values and len(values) == 1 and np.isin(values[0][:100], (0, 1)).all():
        codes = (values[0] == 1).astype(np.int8)
        if np.array_equal(codes, values[0]):
            return ["0", "1"], codes
    return [], None
