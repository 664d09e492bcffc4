"""Choose how to find a model's mode and how to sample it. After a rejection, the next is tried."""

from dataclasses import replace

from ..blocks.solve import cholesky
from ..errors import ConvergenceError
from ..model import Model
from . import fixed_effects
from .full_data import DominantModeStrategy, FullDataStrategy, MixtureStrategy
from .optimize.fallback import find_mode_by_fallback, has_proper_prior
from .optimize.mode import Mode, find_mode
from .optimize.multistart import find_dominant_mode
from .plateau import PlateauStrategy
from .result import Posterior, Rejection
from .samplers.budget import GradientCost, WorkBudget
from .strategy import SamplingOptions, Strategy, run_strategies


def find_posterior_mode(model: Model) -> Mode:
    search = fixed_effects.find_mode if fixed_effects.supports(model) else find_mode
    try:
        mode = search(model)
    except ConvergenceError:
        if not (has_proper_prior(model) and (fallback := find_mode_by_fallback(model))):
            raise
        mode = fallback
    # Where a t prior is not concave, a search can stall at a point that is no maximum.
    has_student_prior = model.coefficient_priors.student and has_proper_prior(model)
    if has_student_prior and cholesky(mode.compute_precision(model)) is None:
        mode = find_mode_by_fallback(model) or mode
    return find_dominant_mode(model, mode)


def select_strategies(model: Model, mode: Mode) -> list[Strategy]:
    """In increasing order of cost."""
    accelerators: list[Strategy] = [fixed_effects.SurrogateStrategy(mode)]
    if fixed_effects.supports(model):
        accelerators = fixed_effects.select_strategies(model, mode)
    unimodal = [*accelerators, FullDataStrategy(mode)]
    if mode.local_modes:
        return [DominantModeStrategy(mode, unimodal), MixtureStrategy(mode)]
    return unimodal


def sample_posterior(model: Model, mode: Mode, options: SamplingOptions) -> Posterior:
    cost = GradientCost.estimate(model.family, model.dimension, model.source.n)
    options = replace(options, budget=WorkBudget.from_cost(cost, options.draw_count))
    strategies = [PlateauStrategy(mode), *select_strategies(model, mode)]
    result = run_strategies(strategies, model, options)
    if isinstance(result, Rejection):
        raise ConvergenceError(
            f"The posterior could not be sampled. {result}. {_advise(model, mode)}"
        )
    return result


def _advise(model: Model, mode: Mode) -> str:
    if mode.local_modes:
        return (
            "It has several modes: the prior may conflict with the data, or a covariate may have "
            "outliers. Centre and scale the variables, or widen the prior."
        )
    if not has_proper_prior(model):
        return (
            "The prior is improper, so the posterior may be too. Remove sparse terms, or state a "
            "prior such as coef_prior=Normal(0, 5)."
        )
    if model.coefficient_priors.student:
        return (
            "The t prior leaves very heavy tails where the data say little. Remove sparse terms, "
            "centre and scale the variables, or give the prior more degrees of freedom."
        )
    if not model.family.has_row_prior:
        return (
            "The coefficients' prior is proper, but may not suit their units. Centre and scale "
            "the variables."
        )
    return (
        f"Under the row prior and the {model.family.link.name} link, it has very long tails where "
        "the data say little. Remove sparse terms, or scale the variables and state a prior such "
        "as coef_prior=Normal(0, 2.5)."
    )
