"""The effective degrees of freedom of penalized terms (Wood 2017, section 6.1.2)."""

import numpy as np
from scipy import linalg, sparse

from .approximation import build_whitening, solve_from_last
from .layout import build_layout
from .level_algebra import build_covariance_factors
from .model import BasisTerm, LatentModel, compute_row_extras
from .results import LatentResult

FIXED_JITTER = 1e-10  # relative to the diagonal, so that aliased fixed columns can be solved for


def compute_effective_df(model: LatentModel, result: LatentResult) -> dict[int, float]:
    """By term index, each basis term's part of the hat matrix's trace, at the median sds."""
    parameters, width = result.parameters, model.design.shape[1]
    fixed = parameters.fixed.mean((0, 1))
    predictor = model.design @ fixed[:width] + model.offset
    for term, means in zip(model.terms, result.effect_means, strict=True):
        if isinstance(term, BasisTerm):
            predictor += term.basis @ means[:, 0]
        else:
            predictor += np.vecdot(term.values, means[term.codes])
    local = [
        predictor,
        *compute_row_extras(model.extra_designs, fixed[width : len(model.initial_point)]),
    ]
    information = model.family.information(local, model.rows)[0][0] * model.rows.copies
    weights = np.broadcast_to(information, predictor.shape)

    layout = build_layout(model, weights)
    factors = [
        build_covariance_factors(np.median(sds, (0, 1))[None], correlations.mean((0, 1))[None])[0]
        for sds, correlations in zip(parameters.sds, parameters.correlations, strict=True)
    ]
    whitening = build_whitening(
        layout, linalg.block_diag(*(factors[block.term_index] for block in layout.blocks))
    )
    gram = layout.design.compute_gram(weights)
    diagonal = gram.diagonal()[:width]
    jitter = sparse.diags_array(np.where(diagonal > 0, FIXED_JITTER * diagonal, 1))
    penalty = sparse.block_diag([jitter, whitening.T @ whitening], format="csc")

    blocks = [block for block in layout.blocks if block.rotation is not None]
    columns = penalty[:, : blocks[-1].columns.stop].toarray()  # basis terms precede group terms
    leverages = 1 - solve_from_last(gram + penalty, columns).diagonal()
    return {block.term_index: float(leverages[block.columns].sum()) for block in blocks}
