"""The parts of a model other than its mean, such as the probability of a structural zero."""

from dataclasses import replace

import numpy as np

from ...errors import check_choice
from ...families import Family, Rows
from ..state import FitState


def list_parts(family: Family) -> list[str]:
    u = [np.ones(1)] * (family.n_predictors + family.n_extras)
    return list(family.compute_parts(u, Rows(np.zeros(1))))


def select_part(state: FitState, argument: str, name: str, *others: str) -> tuple[FitState, str]:
    """If `name` is a part: a state whose mean is that part, and `"mean"`.

    `others` are what else `argument` may be. They are returned as they are.
    """
    if name in ("mean", *others):
        return state, name
    check_choice(argument, name, ("mean", *others, *list_parts(state.family)))
    with state.computing("Sampling", reads_rows=False):
        _ = state.estimation.posterior  # so that every part shares it
    model = replace(state.model, family=state.family.replace(part=name))
    selected = replace(state, estimation=replace(state.estimation, model=model))
    selected.estimation.cache.update(state.estimation.cache)
    return selected, "mean"
