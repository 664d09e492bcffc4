"""From a design with `strata()` to a `ConditionalEstimation`."""

from dataclasses import replace

import numpy as np

from ...blocks import MemorySource, Source
from ...blocks.aliasing import Aliasing
from ...design import Design
from ...design.groups import encode_strata
from ...errors import DataError, UnsupportedError, format_list
from ...families.conditional import ConditionalLogit
from ...model import build_model
from .estimation import ConditionalEstimation
from .likelihood import centre_within_sets, count_choices


def build_conditional_estimation(
    design: Design, source: Source, coef_prior: object, draw_count: int, seed: int
) -> ConditionalEstimation:
    spec, arrays = design.spec, design.arrays
    family = ConditionalLogit.from_family(spec.family)
    if spec.counts_successes:
        raise UnsupportedError(
            "strata() needs a 0/1 outcome, and this one is a count. Give each subject its own row."
        )
    codes = encode_strata(spec.evaluator, design.frame)[0]
    is_informative = (count_choices(arrays.rows.y, codes) > 0)[codes]
    if not is_informative.any():
        raise DataError(
            f"No set of {spec.formula.format_strata()} has both a case and a control in the rows "
            "used. Check that the column labels the matched sets, and not the subjects."
        )
    # Each set's own intercept is conditioned out, and with it whatever is constant in the set.
    X = centre_within_sets(source.sample(source.n).X.columns(), codes)[1:] * is_informative
    if not X.any():
        raise DataError(
            f"No term varies within a set of {spec.formula.format_strata()} that has both a case "
            f"and a control, so nothing can be estimated ({format_list(spec.columns)})."
        )
    centred = replace(arrays, width=len(X), dense=dict(enumerate(X)), coded=[], groupings=[])
    terms = {term.name: [j - 1 for j in term.columns] for term in spec.terms[1:]}
    model = build_model(family, MemorySource(centred), spec.columns[1:], terms, coef_prior)
    others = model.aliasing or Aliasing([], np.zeros((len(X), 0)), np.zeros(len(X)), source.n)
    null_vectors = np.pad(others.null_vectors, [(1, 0), (1, 0)])
    null_vectors[0, 0] = 1
    aliased = [0, *(j + 1 for j in others.aliased)]
    aliasing = Aliasing(aliased, null_vectors, np.append(0, others.norms), source.n)
    return ConditionalEstimation(
        replace(model, aliasing=aliasing), draw_count=draw_count, seed=seed, codes=codes
    )
