"""Rank sub-models by AIC or BIC, with branch and bound (Furnival & Wilson 1974).

No model has a higher likelihood than one that contains it, so each fit bounds all of its own
sub-models. The search ends when those bounds exclude every unfitted model from the top ranks. A
quadratic approximation chooses what to fit, so its errors cost time and cannot change those ranks.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...blocks.runtime import get_progress_reporter
from ..evidence import sum_log_constants
from .likelihood import SubModelLikelihood
from .subsets import SubModels

TOP_MODEL_COUNT = 20
MAX_EXHAUSTIVE_COST = 10_000_000  # in models times rows: about two seconds
FIT_OVERHEAD = 5000  # in rows: the cost of a fit that does not depend on the data's size
MAX_BATCH_SIZE = 128  # in models: enough to share the cost of reading the rows
MAX_BATCH_CELLS = 2**22  # of the batch's curvature matrices


class Ranking(NamedTuple):
    criterion: Array
    """Minus twice the maximum log likelihood, plus the penalty."""
    is_exact: Array
    approximated_count: int
    failure_count: int
    """Models whose fit did not converge."""


class _Lattice:
    """Which models contain which, by bit sets of their optional terms."""

    def __init__(self, submodels: SubModels) -> None:
        terms = sorted({term for terms in submodels.optional_terms for term in terms})
        bits = {term: 1 << i for i, term in enumerate(terms)}
        masks = [sum(map(bits.__getitem__, terms)) for terms in submodels.optional_terms]
        self.masks = np.array(masks, np.int64 if len(terms) < 64 else object)
        self.term_counts = np.array([*map(len, submodels.optional_terms)])

    def find_subsets(self, index: int) -> Array:
        return np.flatnonzero(self.masks & ~self.masks[index] == 0)

    def find_supersets(self, index: int) -> Array:
        return np.flatnonzero(~self.masks & self.masks[index] == 0)

    def generate_cover(
        self, estimates: Array, targets: Array, unresolved: Array, unfitted: Array
    ) -> Iterator[int]:
        """A greedy cover of the unresolved models by supersets that are expected to exclude them.

        A model is excluded once its deviance is known to exceed its target.
        """
        unresolved, unfitted = unresolved.copy(), unfitted.copy()
        while unresolved.any():
            index = int(np.argmax(np.where(unresolved, self.term_counts, -1)))
            supersets = self.find_supersets(index)
            supersets = supersets[unfitted[supersets] & (estimates[supersets] > targets[index])]
            if len(supersets):
                order = np.lexsort([estimates[supersets], self.term_counts[supersets]])
                index = int(supersets[order[-1]])
            subsets = self.find_subsets(index)
            unresolved[subsets[estimates[index] > targets[subsets]]] = False
            unresolved[index] = unfitted[index] = False
            yield index


def rank_submodels(likelihood: SubModelLikelihood, penalties: Array, first: int) -> Ranking:
    """The `TOP_MODEL_COUNT` best models are exact, and so are all if the search is small.

    The models before index `first` are not ranked.
    """
    model, lattice, count = likelihood.model, _Lattice(likelihood.submodels), len(penalties)
    is_exhaustive = count * (model.source.n + FIT_OVERHEAD) <= MAX_EXHAUSTIVE_COST
    top_count = min(count - first, count if is_exhaustive else TOP_MODEL_COUNT)
    batch_size = int(np.clip(MAX_BATCH_CELLS // model.dimension**2, 1, MAX_BATCH_SIZE))
    batch = [int(np.argmax(lattice.term_counts))]
    (full,) = maxima = likelihood.maximize(batch)
    # Here a deviance is minus twice the log likelihood, less the constant that all models share.
    estimates = -2 * likelihood.approximate(full)
    lower, upper = np.full(count, -np.inf), np.full(count, np.inf)
    unfitted, is_exact = np.arange(count) >= first, np.zeros(count, bool)
    report_progress = get_progress_reporter()
    while batch:
        for index, maximum in zip(batch, maxima, strict=True):
            estimates[index] = deviance = -2 * maximum.log_likelihood
            unfitted[index], is_exact[index] = False, maximum.converged
            subsets, supersets = lattice.find_subsets(index), lattice.find_supersets(index)
            upper[supersets] = np.minimum(upper[supersets], deviance)
            if maximum.converged:
                lower[subsets] = np.maximum(lower[subsets], deviance)
        estimates = np.where(unfitted, np.maximum(np.fmin(estimates, upper), lower), estimates)
        criterion = estimates + penalties
        cutoff = np.sort(np.where(unfitted, np.inf, criterion)[first:])[top_count - 1]
        unresolved = unfitted & (lower + penalties <= cutoff)
        report_progress(count - int(unresolved.sum()), count)
        if np.count_nonzero(~unfitted[first:]) < top_count:
            order = np.argsort(criterion, kind="stable")
            batch = order[unfitted[order]][: min(batch_size, top_count)].tolist()
        else:
            cover = lattice.generate_cover(estimates, cutoff - penalties, unresolved, unfitted)
            batch = list(islice(cover, batch_size))
        maxima = likelihood.maximize(batch, full) if batch else []
    criterion = np.where(np.isfinite(criterion), criterion, np.nan)
    criterion -= 2 * model.source.sum(partial(sum_log_constants, model.family))
    failed = ~unfitted & ~is_exact
    return Ranking(criterion, is_exact, int(unfitted.sum()), int(failed[first:].sum()))
