"""The hyperparameters on an unconstrained scale: their bijector and their prior.

They are a coordinate t for each component's sd, the inverse tanh of each canonical partial
correlation (Lewandowski, Kurowicka and Joe 2009), and the family's extras, positive ones as logs.

The sd is `error * ((1 + exp(t)) ** power - 1)`, where `error` is the standard error of one effect
and `power` is `(2 * level_count) ** -0.25`. Like `exp(t)`, this is exponential at both ends. It is
linear where the data begin to distinguish the sd from zero, at `error * power`. There the log of
the sd has a long tail beside a steep slope, which no single step size suits.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import FloatArray
from .layout import Layout
from .model import LatentModel

HALF_NORMAL_DF = 1e12  # a half-t with these degrees of freedom is half-normal to rounding error


class Hyperparameters(NamedTuple):
    """Constrained values, with the batch on the first axis."""

    sds: FloatArray
    sd_log_derivatives: FloatArray
    """Of each log sd in its unconstrained coordinate."""
    sd_logistic: FloatArray
    """The inverse logit of that coordinate."""
    partial_correlations: FloatArray
    factor: FloatArray
    """L, (batch, component, component), with L L' the covariance of one level's effects."""
    remaining_sds: FloatArray
    """Entry (a, b) is the sd of component a given the components before b."""
    extras: FloatArray


class HyperparameterBijector:
    """Maps unconstrained (batch, `size`) arrays to `Hyperparameters`, and gradients back."""

    def __init__(self, model: LatentModel, layout: Layout, effect_errors: FloatArray) -> None:
        priors = layout.sd_priors
        self.errors, self.powers = effect_errors, (2.0 * layout.level_counts) ** -0.25
        self.df = np.minimum([prior.df for prior in priors], HALF_NORMAL_DF)
        self.scales = np.array([prior.scale for prior in priors]) * np.sqrt(self.df)
        pairs = [pair for block in layout.blocks for pair in block.pairs]
        self.pair_rows, self.pair_columns = np.array(pairs, int).reshape(-1, 2).T
        # Under LKJ, each partial correlation has a symmetric beta distribution of this shape.
        self.lkj_shapes = np.array(
            [
                block.lkj_eta + (block.components.stop - 2 - column) / 2
                for block in layout.blocks
                if block.lkj_eta is not None
                for _, column in block.pairs
            ]
        )
        self.identity = np.eye(len(priors))
        self.has_positive_extras = model.family.n_ordered > 0  # gaps between thresholds
        self.sds = slice(0, len(priors))
        self.pairs = slice(self.sds.stop, self.sds.stop + len(pairs))
        self.extras = slice(self.pairs.stop, self.pairs.stop + model.extra_count)
        self.size = self.extras.stop

    def unconstrain(self, sds: FloatArray, extras: FloatArray) -> FloatArray:
        """The point with these sds and extras, and no correlation."""
        extras = np.log(extras) if self.has_positive_extras else extras
        softplus = np.log1p(sds / self.errors) / self.powers
        coordinates = softplus + np.log(-np.expm1(-softplus))
        return np.concatenate([coordinates, np.zeros(len(self.lkj_shapes)), extras])

    def constrain(self, points: FloatArray) -> Hyperparameters:
        softplus = np.logaddexp(0, points[:, self.sds])
        logistic = np.exp(points[:, self.sds] - softplus)
        ratio = np.expm1(self.powers * softplus)
        sds, log_derivatives = self.errors * ratio, self.powers * logistic * (1 + 1 / ratio)
        partial = np.tanh(points[:, self.pairs])
        extras = points[:, self.extras]
        extras = np.exp(extras) if self.has_positive_extras else extras
        factor, remaining = sds[:, :, None] * self.identity, sds[:, :, None]
        if partial.size:
            rows, columns = self.pair_rows, self.pair_columns
            shrinkage = np.ones(factor.shape)
            shrinkage[:, rows, columns + 1] = 1 / np.cosh(points[:, self.pairs])
            remaining = remaining * shrinkage.cumprod(2)
            factor = remaining * self.identity
            factor[:, rows, columns] = remaining[:, rows, columns] * partial
        return Hyperparameters(sds, log_derivatives, logistic, partial, factor, remaining, extras)

    def compute_log_prior(self, points: FloatArray, values: Hyperparameters) -> FloatArray:
        """The half-t and LKJ log densities, plus the log Jacobian of every transform."""
        half_t = -(self.df + 1) / 2 * np.log1p((values.sds / self.scales) ** 2)
        half_t += np.log(values.sds * values.sd_log_derivatives)
        lkj = -2 * np.log(np.cosh(points[:, self.pairs])) @ self.lkj_shapes
        return half_t.sum(1) + lkj + self.has_positive_extras * points[:, self.extras].sum(1)

    def compute_gradient(
        self, values: Hyperparameters, factor_gradient: FloatArray, extras_gradient: FloatArray
    ) -> FloatArray:
        """The gradient of `compute_log_prior` plus a function with these constrained gradients."""
        gradient = np.empty((len(values.sds), self.size))
        log_gradient = factor_gradient * values.factor
        ratio = (values.sds / self.scales) ** 2
        log_sd_gradient = log_gradient.sum(2) - (self.df + 1) * ratio / (1 + ratio)
        jacobian_gradient = 1 + (self.powers - 1) * values.sd_logistic
        gradient[:, self.sds] = log_sd_gradient * values.sd_log_derivatives + jacobian_gradient
        if values.partial_correlations.size:
            partial = values.partial_correlations
            pairs = np.s_[:, self.pair_rows, self.pair_columns]
            later = log_gradient.sum(2, keepdims=True) - log_gradient.cumsum(2)
            own = (factor_gradient * values.remaining_sds)[pairs] * (1 - partial**2)
            gradient[:, self.pairs] = own - partial * (later[pairs] + 2 * self.lkj_shapes)
        if self.has_positive_extras:
            extras_gradient = extras_gradient * values.extras + 1
        gradient[:, self.extras] = extras_gradient
        return gradient
