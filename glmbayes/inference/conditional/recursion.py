"""The distribution of the cases within sets that have the same number of cases.

A choice of m cases has probability proportional to exp(the sum of their linear predictors). The
recursion of Gail, Lubin & Rubinstein (1981) sums over all choices, one row at a time. Read
backward, it is a Markov chain whose state is the number of cases among the remaining rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...arrays import Array


class Innovations(NamedTuple):
    """The sum of X over the cases, as its mean plus (y - probability) * change at each step."""

    mean: Array
    """(set, column)."""
    probabilities: Array
    """(row, state, set, 1): that the row is a case."""
    changes: Array
    """(row, state, set, column)."""
    variances: Array
    """Of y, times the probability of the state."""

    def sum_covariance(self, set_weights: Array | float = 1.0) -> Array:
        weighted = self.changes * (self.variances * np.reshape(set_weights, (-1, 1)))
        return np.tensordot(weighted, self.changes, ((0, 1, 2), (0, 1, 2)))

    def measure(self, metric: Array) -> tuple[Array, Array]:
        """For the deviation D: each set's E[D' metric D], and the total of E[D' metric D D]."""
        t, changes, variances = self.probabilities, self.changes, self.variances
        transformed = changes @ metric
        squares = np.vecdot(transformed, changes)[..., None]
        past = _propagate(t, 0.0, variances * changes)  # the earlier steps' sum, in each state
        products = np.vecdot(transformed, past)[..., None]
        third = variances * (1 - 2 * t) * squares * changes
        third += t * (1 - t) * (squares * past + 2 * products * changes)
        return (variances * squares).sum((0, 1, 3)), third.sum((0, 1, 2))


@dataclass(frozen=True)
class SetBatch:
    """Shorter sets are padded with rows that cannot be cases. Points are the rows of `theta`."""

    sets: Array
    rows: Array
    """(row, set): indices of the data's rows, or -1 for padding."""
    is_flipped: Array
    """Whether a set's controls are fewer than its cases, and so are chosen in their place."""
    case_count: int
    X: Array
    """(row, set, column). Like `offset`, it is negated in a flipped set, and sums to zero over
    the chosen rows. A set's log likelihood is then minus its log normalizing constant."""
    offset: Array

    @classmethod
    def from_rows(cls, sets: Array, rows: Array, is_flipped: Array, data: Array, y: Array) -> Self:
        """`data` has the columns of X and then the offset, for every row of the data."""
        is_chosen = (y[rows] != is_flipped) & (rows >= 0)
        values = data[rows] * np.where(is_flipped, -1, 1)[:, None]
        values -= values.mean(0, where=is_chosen[..., None])
        offset = np.where(rows < 0, -np.inf, values[..., -1])
        return cls(
            sets, rows, is_flipped, int(is_chosen[:, 0].sum()), values[..., :-1].copy(), offset
        )

    def sum_choices(self, theta: Array, transitions: Array | None = None) -> Array:
        """Each set's log normalizing constant: (set, point). It also fills `transitions`."""
        eta = (self.X.reshape(-1, theta.shape[1]) @ theta.T).reshape(*self.rows.shape, -1)
        eta += self.offset[..., None]
        try:
            with np.errstate(over="raise", under="raise"):
                return np.log(_run_recursion(np.exp(eta), self.case_count, transitions, False))
        except FloatingPointError:  # logs have any range, and take ten times as long
            return _run_recursion(eta, self.case_count, transitions, True)

    def compute_transitions(self, theta: Array) -> tuple[Array, Array]:
        """`sum_choices`, and at (row, k, set, point) the probability that the row is a case, given
        k + 1 cases up to and including it."""
        transitions = np.zeros((len(self.rows), self.case_count, len(self.sets), len(theta)))
        return self.sum_choices(theta, transitions), transitions

    def compute_probabilities(self, theta: Array) -> tuple[Array, Array]:
        """`sum_choices`, and the probability that each row is chosen: (row, set, point)."""
        log_sums, transitions = self.compute_transitions(theta)
        return log_sums, (transitions * _propagate(transitions, 1.0)).sum(1)

    def sample(self, theta: Array, rng: np.random.Generator) -> Array:
        """Whether each row is chosen: (row, set, point)."""
        transitions = self.compute_transitions(theta)[1]
        uniforms, chosen = rng.random(transitions[:, 0].shape), []
        remaining = np.full(uniforms.shape[1:], self.case_count)
        for by_state, uniform in zip(transitions[::-1], uniforms, strict=True):
            probability = np.take_along_axis(by_state, remaining[None] - 1, 0)[0]
            chosen.append((uniform < probability) & (remaining > 0))
            remaining -= chosen[-1]
        return np.array(chosen[::-1])

    def decompose(self, theta: Array) -> tuple[Array, Innovations]:
        """`sum_choices` and the innovations, at one point."""
        log_sums, t = self.compute_transitions(theta[None])
        means = np.zeros((self.case_count + 1, *self.X.shape[1:]))
        changes = np.empty((len(t), *means[1:].shape))
        for row, x in enumerate(self.X):
            changes[row] = x + means[:-1] - means[1:]
            means[1:] += t[row] * changes[row]
        return log_sums[:, 0], Innovations(means[-1], t, changes, _propagate(t, 1.0) * t * (1 - t))


def _run_recursion(weights: Array, count: int, transitions: Array | None, is_log: bool) -> Array:
    """The elementary symmetric polynomial of degree `count`, along the first axis."""
    add, multiply = (np.logaddexp, np.add) if is_log else (np.add, np.multiply)
    sums = np.full((count + 1, *weights.shape[1:]), add.identity, float)
    sums[0] = multiply.identity
    for row, weight in enumerate(weights):
        start, stop = max(count + row - len(weights), 0), min(row + 1, count)  # reachable states
        with_row, total = multiply(sums[start:stop], weight), sums[start + 1 : stop + 1]
        add(total, with_row, out=total)
        if transitions is not None:
            transitions[row, start:stop] = np.exp(with_row - total) if is_log else with_row / total
    return sums[-1]


def _propagate(transitions: Array, initial: float, inflows: Array | None = None) -> Array:
    """The mass in each state at each row, as the chain runs from the last row to the first."""
    masses = np.zeros((transitions if inflows is None else inflows).shape)
    masses[-1, -1] = initial
    for row in range(len(masses) - 1, 0, -1):
        moved = masses[row] * transitions[row] + (0 if inflows is None else inflows[row])
        masses[row - 1] = masses[row] - moved
        masses[row - 1, :-1] += moved[1:]
    return masses
