"""Simulated matched case-control studies, for `studies.py`."""

from functools import partial

import numpy as np
import pandas as pd
from study_case import Case

TRUTH = {"x0": 0.8, "x1": -0.5, "x2": 0.0, "x3": 1.0, "x4": 0.3}


def fit_conditional_logit(terms, data):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    return ConditionalLogit.from_formula(f"y ~ 0 + {terms}", data, groups="set").fit().bse


def simulate_sets(case_count, size, rng, row_count):
    """Cases and controls are sampled from each set's own population, as in a real study.

    Under a logistic model, the cases' covariates are the controls' under an exponential tilt.
    """
    sets = np.repeat(np.arange(row_count // size), size)
    y = np.tile(np.arange(size) < case_count, row_count // size)
    X = rng.normal(0, 0.7, (sets[-1] + 1, len(TRUTH)))[sets] + np.outer(y, [*TRUTH.values()])
    X[:, :3] += rng.normal(size=(len(y), 3))
    X[:, 3:] = X[:, 3:] + rng.logistic(-1, size=(len(y), 2)) > 0
    data = pd.DataFrame(X, columns=list(TRUTH)).assign(y=y.astype(int), set=sets)
    terms = " + ".join(TRUTH)
    fit_mle = partial(fit_conditional_logit, terms, data)
    return Case(f"y ~ {terms} + strata(set)", data, {"family": "binomial"}, TRUTH, fit_mle)


def build_cases():
    return {
        "conditional logistic, 1:1 sets": partial(simulate_sets, 1, 2),
        "conditional logistic, 2:3 sets": partial(simulate_sets, 2, 5),
    }
