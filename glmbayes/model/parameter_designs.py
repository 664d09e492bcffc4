"""The reported coefficients and the default prior of parameters that have their own designs."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Array
from ..design.parameters import ParameterDesign
from ..families import Family
from .layout import ParameterLayout
from .priors import ExtraTerm, NormalTerm, PriorTerm

DEVIATION_SD = 4.0
"""Of a row's log dispersion or log odds of a zero about the mean row's, for each slope."""


def build_coefficient_rows(layout: ParameterLayout, design: ParameterDesign) -> Array:
    """The matrix from `theta` to the design's reported coefficients."""
    return design.basis @ np.eye(layout.dimension)[layout[design.name].indices]


def index_terms(designs: Sequence[ParameterDesign], names: list[str]) -> dict[str, list[int]]:
    """The indices in `names` of the coefficients of each term, such as `zero:age`."""
    return {
        f"{design.name}:{term.name}": [
            names.index(design.coefficient_names[j]) for j in term.columns
        ]
        for design in designs
        for term in design.terms
    }


def build_default_priors(
    family: Family,
    layout: ParameterLayout,
    designs: Mapping[str, ParameterDesign],
    covered_names: set[str],
) -> tuple[PriorTerm, ...]:
    """The family's prior on each extra's mean, and a normal prior on the rows' deviations from it.

    The latter is Zellner's g-prior, which does not depend on the units. It says little about a rare
    level, so each level's mean has the same prior again. A `coef_prior` that covers all of a
    design's coefficients replaces both.
    """
    if not designs:
        return ()
    levels, deviations = [], list[PriorTerm]()
    for name in family.extra_names:
        selection = np.eye(layout.dimension)[layout[name].indices]
        if not (design := designs.get(name)):
            levels.append(selection[0])
        elif covered_names.issuperset(design.coefficient_names):
            levels.append(0 * selection[0])
        else:
            levels.append(design.mean_row @ selection)
            matrix = design.deviation_factor @ selection / DEVIATION_SD
            deviations.append(NormalTerm(matrix, np.zeros(len(matrix))))
    return ExtraTerm(family, np.array(levels)), *deviations
