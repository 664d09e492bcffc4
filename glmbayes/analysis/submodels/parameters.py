"""Tests of the terms in `zero_formula` and `dispersion_formula`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ...arrays import Array
from ...design import DesignSpec
from ...design.marginality import compute_sum_to_zero_map
from ...inference import Estimation
from ...inference.optimize.newton import maximize_newton, stop_below
from ...model import Model
from ...model.likelihood import build_objective
from .anova import list_absent_columns


class ParameterTest(NamedTuple):
    """Orthonormal directions in `theta`, as columns."""

    name: str
    tested: Array
    """What the term adds to its sub-model."""
    absent: Array
    """What the sub-model with the term lacks."""


def plan_parameter_tests(
    model: Model, design_spec: DesignSpec, typ: int
) -> Iterator[ParameterTest]:
    for design in design_spec.parameters:
        terms, width = [term for term in design.terms if term.factors], len(design.columns)
        coding = compute_sum_to_zero_map(design.terms, design_spec.factors) if typ == 3 else None
        columns = linalg.solve_triangular(design.basis, np.eye(width) if coding is None else coding)
        embedding = np.eye(model.dimension)[:, model.layout[design.name].indices]
        for term, absent in zip(terms, list_absent_columns(terms, width, typ), strict=True):
            given = [j for j in range(width) if j not in absent and j not in term.columns]
            axes = embedding @ np.linalg.qr(columns[:, [*given, *term.columns, *absent]])[0]
            _, tested, omitted = np.hsplit(axes, [len(given), width - len(absent)])
            yield ParameterTest(f"{design.name}:{term.name}", tested, omitted)


def compute_likelihood_ratio(estimation: Estimation, test: ParameterTest) -> float:
    """Twice the term's gain in maximum log likelihood; NaN if a search fails."""
    objective, values = build_objective(estimation.model.family, estimation.model.source), []
    for fixed in test.absent, np.hstack([test.absent, test.tested]):
        free = linalg.null_space(fixed.T)
        result = maximize_newton(
            objective, estimation.theta @ free @ free.T, stop_below(1e-7), free
        )
        values.append(2 * result.quadratic.value + result.decrement if result.converged else np.nan)
    return float(np.maximum(values[0] - values[1], 0))
