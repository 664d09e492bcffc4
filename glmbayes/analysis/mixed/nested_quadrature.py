"""Adaptive Gauss-Hermite quadrature over nested group effects, for many draws at once.

Effects are standardized, and each scalar component is one dimension. A dimension's levels are
nested in those of the dimension before it, so Gaussian elimination and the quadrature both run
level by level, at a cost that is linear in the rows (Pinheiro & Chao 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from ...arrays import Array, multiply
from ...families import Family, Rows

NODE_COUNTS = (15, 7, 4, 3, 2, 2)
"""For each dimension, by the number of dimensions. Any more get one node: Laplace's method."""
MAX_NEWTON_STEPS = 30
MAX_STEP_HALVINGS = 20
MAX_SQUARED_STEP = 0.05  # in conditional variances; the nodes need to be only near the mode


class Dimension(NamedTuple):
    """One standard normal effect for each level. The rows of a level are contiguous."""

    loadings: Array
    """(draw, row): the change in the linear predictor for a unit effect."""
    codes: Array
    """Each row's level."""
    starts: Array
    """Each level's first row."""


class _Conditional(NamedTuple):
    """The normal approximation to one dimension's step, given the steps of those before it."""

    shift: Array
    slopes: list[Array]
    precision: Array


def sum_segments(values: Array, starts: Array) -> Array:
    """The sums over contiguous segments of the last axis."""
    return values if len(starts) == values.shape[-1] else np.add.reduceat(values, starts, axis=-1)


@cache
def _get_nodes(count: int) -> list[tuple[float, float]]:
    """Each node, with the log of its weight over the standard normal density's kernel."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return list(zip(nodes, np.log(weights / weights.sum()) + nodes**2 / 2, strict=True))


@dataclass(frozen=True)
class NestedIntegral:
    """The likelihood of some rows, copies included, as a function of their nested effects."""

    family: Family
    rows: Rows
    parameters: Sequence[Array]
    """The family's `u` when the integrated effects are zero."""
    dimensions: Sequence[Dimension]

    def integrate(self, effects: Sequence[Array]) -> Array:
        """The log integral for each level of the first dimension: (draw, level).

        The search for the mode starts at `effects`, one (draw, level) array for each dimension.
        Without dimensions, the result is each row's log likelihood.
        """
        if not self.dimensions:
            return self._evaluate_rows(self.parameters[0])
        conditionals, count = self._eliminate(effects), len(self.dimensions)
        if self.family.linear_normal:  # the normal approximation is exact
            return self._sum_nodes(1, effects, conditionals, self._predict(effects), [])
        value = self._evaluate(effects)
        for _ in range(MAX_NEWTON_STEPS):
            if not any((c.precision * c.shift**2 > MAX_SQUARED_STEP).any() for c in conditionals):
                break
            effects, value = self._search_line(effects, value, conditionals)
            conditionals = self._eliminate(effects)
        node_count = NODE_COUNTS[count - 1] if count <= len(NODE_COUNTS) else 1
        return self._sum_nodes(node_count, effects, conditionals, self._predict(effects), [])

    def _predict(self, effects: Sequence[Array]) -> Array:
        pairs = zip(self.dimensions, effects, strict=True)
        return sum((d.loadings * z.take(d.codes, 1) for d, z in pairs), self.parameters[0])

    def _evaluate_rows(self, predictor: Array) -> Array:
        values = self.family.log_likelihood([predictor, *self.parameters[1:]], self.rows)
        return self._mask_deleted(multiply(values, self.rows.copies))

    def _mask_deleted(self, values: Array) -> Array:
        """A row with no copies adds nothing, even outside the link's range."""
        copies = self.rows.copies
        return np.where(copies > 0, values, 0.0) if np.ndim(copies) else values

    def _sum_by_level(self, values: Array, inner: int, outer: int) -> Array:
        """From the levels of dimension `inner`, or from the rows if it is past the last."""
        starts = self.dimensions[outer].starts
        is_by_row = inner == len(self.dimensions)
        return sum_segments(values, starts if is_by_row else self.dimensions[inner].codes[starts])

    def _expand(self, values: Array, outer: int, inner: int) -> Array:
        return values.take(self.dimensions[outer].codes[self.dimensions[inner].starts], 1)

    def _evaluate(self, effects: Sequence[Array]) -> Array:
        """The joint log density, for each level of the first dimension."""
        total = self._evaluate_rows(self._predict(effects))
        for j in reversed(range(len(effects))):
            total = self._sum_by_level(total, j + 1, j) - effects[j] ** 2 / 2
        return total

    def _eliminate(self, effects: Sequence[Array]) -> list[_Conditional]:
        """Factorize the Newton system at `effects`, from the innermost dimension outward."""
        u = [self._predict(effects), *self.parameters[1:]]
        scores, curvatures = self.family.derivatives(u, self.rows, 0.0)
        score = self._mask_deleted(scores[0])
        weights = self._mask_deleted(np.maximum(curvatures[0][0], 0))  # it may not be log-concave
        loadings = [dimension.loadings for dimension in self.dimensions]
        gradient = [score * a for a in loadings]
        hessian = [[weights * a * b for b in loadings[: i + 1]] for i, a in enumerate(loadings)]
        conditionals: list[_Conditional] = []
        for j in reversed(range(len(effects))):
            gradient = [self._sum_by_level(entry, j + 1, j) for entry in gradient]
            hessian = [[self._sum_by_level(entry, j + 1, j) for entry in row] for row in hessian]
            *cross, diagonal = hessian.pop()
            precision = diagonal + 1
            shift = (gradient.pop() - effects[j]) / precision
            slopes = [entry / precision for entry in cross]
            gradient = [gradient[i] - cross[i] * shift for i in range(j)]
            hessian = [
                [hessian[i][k] - cross[i] * slopes[k] for k in range(i + 1)] for i in range(j)
            ]
            conditionals.insert(0, _Conditional(shift, slopes, precision))
        return conditionals

    def _compute_mean_step(self, conditional: _Conditional, outer_steps: Sequence[Array]) -> Array:
        inner = len(outer_steps)
        return conditional.shift - sum(
            conditional.slopes[i] * self._expand(step, i, inner)
            for i, step in enumerate(outer_steps)
        )

    def _search_line(
        self, effects: Sequence[Array], value: Array, conditionals: Sequence[_Conditional]
    ) -> tuple[list[Array], Array]:
        """A Newton step, halved separately for each draw and level until it loses no density."""
        steps: list[Array] = []
        for conditional in conditionals:
            steps.append(self._compute_mean_step(conditional, steps))
        lengths = np.ones(value.shape)
        for _ in range(MAX_STEP_HALVINGS):
            moved = [z + self._expand(lengths, 0, j) * steps[j] for j, z in enumerate(effects)]
            new_value = self._evaluate(moved)
            if not (is_worse := new_value < value - 1e-9 * np.abs(value)).any():
                break
            lengths[is_worse] /= 2
        return moved, new_value

    def _sum_nodes(
        self,
        node_count: int,
        effects: Sequence[Array],
        conditionals: Sequence[_Conditional],
        predictor: Array,
        outer_steps: list[Array],
    ) -> Array:
        """The log integral over the dimensions after those that `outer_steps` fixes."""
        if (j := len(outer_steps)) == len(self.dimensions):
            return self._evaluate_rows(predictor)
        dimension, sd = self.dimensions[j], conditionals[j].precision ** -0.5
        mean, terms = self._compute_mean_step(conditionals[j], outer_steps), []
        for node, log_weight in _get_nodes(node_count):
            step = mean + node * sd
            moved = predictor + dimension.loadings * step.take(dimension.codes, 1)
            inner = self._sum_nodes(node_count, effects, conditionals, moved, [*outer_steps, step])
            log_prior = -((effects[j] + step) ** 2) / 2
            terms.append(self._sum_by_level(inner, j + 1, j) + log_prior + log_weight)
        maximum = reduce(np.maximum, terms, np.finfo(float).min)
        return maximum + np.log(sd * sum(np.exp(term - maximum) for term in terms))
