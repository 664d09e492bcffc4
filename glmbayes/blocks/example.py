"""One synthetic row of a model, for results that depend on its shapes and on no value."""

import numpy as np
import pandas as pd

from ..design import DesignSpec
from ..design.latent_terms import BasisArrays, GroupArrays, GroupSpec, LatentArrays
from ..families import Rows
from .block import Block
from .matrix import Matrix


def build_example_block(spec: DesignSpec, width: int) -> Block:
    """`width` counts the columns of X that the model retains."""
    X = Matrix.from_columns(np.ones((width, 1)))
    widths = {design.name: len(design.columns) for design in spec.parameters}
    extras = tuple(
        Matrix.from_columns(np.ones((widths[name], 1))) if name in widths else None
        for name in (spec.family.extra_names if widths else ())
    )
    index, positions = pd.RangeIndex(1), np.zeros(1, np.intp)
    return Block(X, Rows(np.zeros(1)), index=index, positions=positions, extra_designs=extras)


def build_example_latent(spec: DesignSpec) -> list[LatentArrays]:
    return [
        GroupArrays(np.zeros(1, np.intp), np.ones((1, len(term.components))))
        if isinstance(term, GroupSpec)
        else BasisArrays(term.spline.evaluate(np.zeros(1)))
        for term in spec.latent_terms
    ]
