"""The draws of a latent model, and their recording within a memory limit."""

from dataclasses import dataclass

import numpy as np

from ...arrays import FloatArray
from ..samplers.trace import HMCOptions, HMCResult, ThinningBuffer, Trace
from .density import LatentDensity
from .model import BasisTerm, LatentModel

MAX_EFFECT_VALUES = 20_000_000  # draws times effects returned; 160 MB in double precision


@dataclass(frozen=True)
class ParameterDraws:
    """Draws of all but the effects. Tuples follow the order of the model's terms."""

    fixed: FloatArray
    """(chain, draw, parameter): the coefficients, the family's extras, then any reported terms."""
    sds: tuple[FloatArray, ...]
    """(chain, draw, component) for each term."""
    correlations: tuple[FloatArray, ...]
    """(chain, draw, pair) for each term, with the pairs (1, 0), (2, 0), (2, 1), and so on. A term
    with independent components has no pairs."""


@dataclass(frozen=True)
class LatentResult:
    """The posterior of a latent model. Tuples follow the order of the model's terms."""

    parameters: ParameterDraws
    algorithm: str
    """The name of the sampler that gave the draws."""
    sampler: HMCResult
    """Convergence, divergences and work. Its draws, R-hat and ESS list the fixed parameters, then
    every term's sds, then every term's correlations. R-hat and ESS follow any `monitored`."""
    effects: tuple[FloatArray, ...]
    """(chain, draw, level, component) for each term; a basis term's levels are its columns.

    Beyond `MAX_EFFECT_VALUES` values, each chain is thinned, though to no less than one draw."""
    effect_parameters: ParameterDraws
    """The parameters drawn jointly with `effects`. Without thinning they equal `parameters`."""
    effect_means: tuple[FloatArray, ...]
    """(level, component) for each term, over every transition after warm-up."""
    effect_sds: tuple[FloatArray, ...]


class Recorder:
    """Converts each state of the chains to parameters, and accumulates the effects."""

    def __init__(
        self,
        model: LatentModel,
        density: LatentDensity,
        options: HMCOptions,
        monitored: FloatArray | None,
    ) -> None:
        self.is_reported = [isinstance(t, BasisTerm) and t.is_reported for t in model.terms]
        self.monitored = monitored
        self.density, layout = density, density.parametrization.layout
        self.blocks = sorted(layout.blocks, key=lambda block: block.term_index)
        self.sd_order = np.concatenate([np.r_[block.components] for block in self.blocks])
        pairs = [pair for block in self.blocks for pair in block.pairs]
        self.pair_rows, self.pair_columns = np.array(pairs, int).reshape(-1, 2).T
        effect_count = layout.size - layout.fixed_count
        affordable = MAX_EFFECT_VALUES // (options.chain_count * effect_count)
        self.draw_count = min(max(affordable, 1), options.chain_length)
        self.options = options
        self.start_trace()

    def start_trace(self) -> Trace:
        """Discard what was recorded, and return the trace of a new run."""
        self.parameter_buffer = ThinningBuffer(self.draw_count)
        self.effect_buffers = [ThinningBuffer(self.draw_count) for _ in self.blocks]
        self.moments = [_RunningMoments() for _ in self.blocks]
        return Trace(self.options, self._record, self._monitor)

    def build_result(self, sampler: HMCResult, algorithm: str) -> LatentResult:
        return LatentResult(
            self._split_parameters(sampler.draws),
            algorithm,
            sampler,
            tuple(buffer.select_draws() for buffer in self.effect_buffers),
            self._split_parameters(self.parameter_buffer.select_draws()),
            tuple(each.mean for each in self.moments),
            tuple(np.sqrt(each.sum_of_squares / (each.count - 1)) for each in self.moments),
        )

    def _record(self, points: FloatArray) -> FloatArray:
        values, forward = self.density.constrain(points)
        parts = [forward.fixed, values.extras]
        for block, buffer, moments, is_reported in zip(
            self.blocks, self.effect_buffers, self.moments, self.is_reported, strict=True
        ):
            effects = block.extract_effects(forward.coefficients)
            buffer.extend(effects, self.options.chain_count)
            moments.add(effects)
            if is_reported:
                parts.append(effects[:, :, 0])
        root = values.factor / values.sds[:, :, None]
        correlations = np.vecdot(root[:, self.pair_rows], root[:, self.pair_columns])
        parts += [values.sds[:, self.sd_order], correlations]
        parameters = np.concatenate(parts, axis=1)
        self.parameter_buffer.extend(parameters, self.options.chain_count)
        return parameters

    def _monitor(self, parameters: FloatArray) -> FloatArray:
        if self.monitored is None:
            return parameters
        fixed, components = np.hsplit(parameters, [self.monitored.shape[1]])
        return np.hstack([fixed @ self.monitored.T, components])

    def _split_parameters(self, draws: FloatArray) -> ParameterDraws:
        sizes = [len(block.sd_priors) for block in self.blocks]
        sizes += [len(block.pairs) for block in self.blocks]
        boundaries = draws.shape[2] - sum(sizes) + np.cumsum([0, *sizes[:-1]])
        fixed, *parts = np.split(draws, boundaries, axis=2)
        count = len(self.blocks)
        return ParameterDraws(fixed, tuple(parts[:count]), tuple(parts[count:]))


class _RunningMoments:
    """Welford's running mean and sum of squared deviations, updated a batch at a time."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: FloatArray = np.zeros(1)
        self.sum_of_squares: FloatArray = np.zeros(1)

    def add(self, batch: FloatArray) -> None:
        self.count += len(batch)
        deviations = batch - self.mean
        self.mean = self.mean + deviations.sum(0) / self.count
        self.sum_of_squares = self.sum_of_squares + (deviations * (batch - self.mean)).sum(0)
