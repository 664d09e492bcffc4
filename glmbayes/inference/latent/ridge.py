"""`Ridge()`: the slopes are one latent term to the sampler, and ordinary coefficients elsewhere."""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Array, FloatArray
from ...blocks import MemorySource, Source
from ...design import Design
from ...errors import PriorError
from ...model import Model, build_model
from ...priors import Normal, Ridge
from .components import compute_moments


@dataclass(frozen=True)
class StandardizedSlopes:
    """The columns of X that vary, after centring and scaling."""

    indices: Array
    """In the design's columns."""
    means: FloatArray
    sds: FloatArray
    basis: FloatArray
    """(row, slope)."""

    @classmethod
    def from_source(cls, design: Design, source: Source) -> StandardizedSlopes:
        block = source.sample(source.n)
        columns = block.X.columns().T
        means, sds = compute_moments(columns, block)
        indices = np.flatnonzero(sds)
        if not design.spec.has_intercept or not len(indices):
            raise PriorError(
                "Ridge() shrinks slopes and leaves the intercept alone, so the formula needs an "
                f"intercept and at least one predictor that varies; got {design.spec.formula.text}."
            )
        means, sds = means[indices], sds[indices]
        return cls(indices, means, sds, (columns[:, indices] - means) / sds)

    def build_model(self, design: Design, source: Source, sd: float) -> Model:
        """The model of every column, with this sd for each standardized slope."""
        spec = design.spec
        prior = {
            spec.columns[j]: Normal(0, sd / s) for j, s in zip(self.indices, self.sds, strict=True)
        }
        model = build_model(
            spec.family, source, spec.columns, {}, prior, parameters=spec.parameters
        )
        stated = (("the standardized slopes", Ridge()),)
        return replace(model, coefficient_priors=replace(model.coefficient_priors, stated=stated))

    def build_theta_map(self, model: Model) -> FloatArray:
        """The matrix from (centred intercept, extras, standardized slopes) to `model`'s `theta`."""
        width, extra_count = len(model.columns), model.dimension - len(model.columns)
        matrix = np.zeros((model.dimension, model.dimension))
        matrix[0, 0], matrix[0, 1 + extra_count :] = 1, -self.means / self.sds
        matrix[1:width, 1 + extra_count :] = np.diag(1 / self.sds)
        matrix[width:, 1 : 1 + extra_count] = np.eye(extra_count)
        if model.basis is not None:
            matrix[:width] = np.linalg.solve(model.basis, matrix[:width])
        return matrix


def build_intercept_model(design: Design) -> Model:
    """The model of the one column that `Ridge()` does not penalize."""
    arrays = replace(design.arrays, width=1, dense={0: 1.0}, coded=[], groupings=[])
    spec, source = design.spec, MemorySource(arrays)
    return build_model(spec.family, source, spec.columns[:1], {}, parameters=spec.parameters)
