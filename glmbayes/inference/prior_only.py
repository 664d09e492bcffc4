"""The prior alone, as a distribution on the parameters."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays import Array
from ..blocks import Block
from ..blocks.block import join_blocks
from ..blocks.source import BlockSource
from ..errors import PriorError, UnsupportedError
from ..families import Family
from ..families.conditional import ConditionalLogit
from ..model import Model
from ..model.layout import DISPERSION
from ..model.likelihood import build_objective
from ..model.priors import StudentTerm
from .estimation import Estimation

MIN_THINNED_ROWS, THINNED_ROWS_PER_PARAMETER = 1000, 60
"""A row prior over more rows than both of these allow is represented by a weighted sample."""
MAX_REJECTION_BATCHES = 500

_PROPER_EXAMPLES = {
    "Beta": "Beta(1, 1)",
    "Gamma": "Gamma(2, rate=1)",
    "NormalInverseGamma": "NormalInverseGamma(mu, tau, a, b)",
    "Dirichlet": "Dirichlet(1)",
}


def _format_example(family: Family) -> str | None:
    prior = _PROPER_EXAMPLES.get(family.prior_type.__name__ if family.prior_type else "")
    return prior and f"{type(family).__name__}(prior={prior})"


def require_proper_prior(model: Model, operation: str, include_dispersion: bool) -> None:
    family, priors, example = model.family, model.coefficient_priors, _format_example(model.family)
    if model.parameter_priors or len(model.layout.blocks) > 2:
        raise UnsupportedError(
            f"{operation} is not available for a model of zeros, a dispersion_formula or estimated "
            "degrees of freedom. loo() and prior_sensitivity() are."
        )
    if isinstance(family, ConditionalLogit) and family.has_row_prior:
        raise PriorError(
            f"{operation} needs a prior that is free of the outcome, and Firth's penalty is taken "
            "at the mode. State coef_prior=Normal(0, sd) on every coefficient, and no row prior."
        )
    has_proper_row_prior = family.has_row_prior and family.prior and family.prior.proper
    if len(priors.covered) < len(model.names) and not has_proper_row_prior:
        raise PriorError(
            f"{operation} needs a proper prior, and this one is improper. State "
            "coef_prior=Normal(0, sd) on every coefficient"
            f"{f', or a row prior as in {example}' if example else ''}."
        )
    # A prior that is scaled by the dispersion is proper only if the dispersion's is.
    is_scaled = family.weights_are_precisions and (family.has_row_prior or priors.is_scaled)
    if (include_dispersion or is_scaled) and not family.has_proper_dispersion:
        remedy = "This family has no other. loo() needs no proper prior."
        if example and family.weights_are_precisions:
            remedy = f"State {example}."
        raise PriorError(
            f"{operation} needs a proper prior, and that on the {family.dispersion_name} is "
            f"improper. {remedy}"
        )


def remove_likelihood(block: Block) -> Block:
    return replace(block, rows=replace(block.rows, copies=np.zeros(block.n)))


def _thin_rows(min_share: float, block: Block) -> list[Block]:
    """Systematic sampling of the rows with a smaller share, which then get `min_share`."""
    share = np.broadcast_to(block.share, block.n)
    cumulative = np.cumsum(np.minimum(share / min_share, 1)) + block.create_rng(0).random()
    indices = np.flatnonzero(np.diff(np.floor(cumulative), prepend=0))
    return replace(block, share=np.maximum(share, min_share)).gather(indices)


def count_thinned_rows(estimation: Estimation) -> int | None:
    """How many rows represent the row prior; None if all do."""
    model = estimation.model
    count = max(MIN_THINNED_ROWS, THINNED_ROWS_PER_PARAMETER * model.dimension)
    uses_all = not model.family.has_row_prior or estimation.conjugate or model.source.n <= count
    return None if uses_all else count


def _refuse_coinciding_thresholds(prior: Model, theta: Array) -> None:
    """Where a gap's distribution function rises as a small power, much of it is below rounding."""
    gaps, small_gap, theta = prior.layout.extras, 1e-6, theta.copy()
    theta[gaps] = small_gap
    gradient = build_objective(prior.family, prior.source, prior.expand_prior)(theta).gradient
    if (1 + small_gap * gradient[gaps]).min() < 0.45:
        raise PriorError(
            "Under this prior, thresholds often coincide to many digits, so it cannot be sampled "
            "alone. State one that gives each level more weight, as in "
            f"{_format_example(prior.family)}."
        )


def build_prior_estimation(estimation: Estimation, thin: bool = True) -> Estimation:
    """The exact method's model, with its rows' shares of the prior and none of their likelihood."""
    model, source = estimation.model, estimation.source_with_shares.transform(remove_likelihood)
    block = remove_likelihood(model.pilot_rows)
    if thin and (count := count_thinned_rows(estimation)):
        block = join_blocks(source.sum(partial(_thin_rows, model.rank / count)))
        source = BlockSource(replace(block, positions=slice(0, block.n)))
    model = replace(model, source=source, pilot_rows=block)
    if model.family.n_ordered > 1:
        _refuse_coinciding_thresholds(model, estimation.mode.theta)
    # The default prior's correction holds only near the posterior, so it is left out.
    base_mode = replace(estimation.mode, source=source, prior_correction=None)
    prior = replace(estimation, model=model, method="exact", base_mode=base_mode)
    prior.cache["projection"] = estimation.projection  # only its scale is used
    return prior


def tabulate_dispersion_prior(family: Family) -> tuple[Array, Array]:
    """Logs of the dispersion, and their prior masses, not normalized."""
    grid = np.linspace(-60, 20, 16_001)
    return grid, np.exp(family.extra_prior(grid)[0]) * (grid[1] - grid[0])


def _draw_coefficients(model: Model, rng: np.random.Generator, count: int) -> Array:
    terms, values = model.coefficient_priors.terms, []
    for term in terms:
        shape = count, len(term.target)
        if isinstance(term, StudentTerm):
            values.append(term.target + rng.standard_t(term.df, shape))
        else:
            values.append(term.target + rng.standard_normal(shape))
    matrix = np.vstack([term.matrix for term in terms])[:, : len(model.names)]
    return np.linalg.solve(matrix, np.hstack(values).T).T


def draw_prior(estimation: Estimation) -> Array:
    """Draws of `theta` from a proper prior. An improper dispersion stays at its estimate."""
    model, family, count = estimation.model, estimation.model.family, estimation.draw_count
    if family.has_row_prior:
        return build_prior_estimation(estimation).posterior.points
    rng = estimation.create_rng("prior")
    if family.n_ordered > 1:
        return draw_ordered_prior(model, rng, count)[0]
    draws = _draw_coefficients(model, rng, count)
    if not family.dispersion_name:
        return draws
    logs = np.full(count, estimation.theta[model.layout.get_index(DISPERSION)])
    if family.has_proper_dispersion:
        grid, masses = tabulate_dispersion_prior(family)
        logs = np.interp(rng.random(count), masses.cumsum() / masses.sum(), grid)
    return np.column_stack([draws, logs])


def draw_ordered_prior(
    model: Model, rng: np.random.Generator, count: int
) -> tuple[Array, float, float]:
    """Draws whose thresholds are in order; the log probability of that; and its standard error."""
    threshold_count, priors = model.family.n_ordered, model.coefficient_priors
    matrix, draws = model.coefficient_map, _draw_coefficients(model, rng, count)
    values = draws @ matrix.T
    values[:, -threshold_count:].sort(axis=1)
    ordered = np.linalg.solve(matrix, values.T).T
    if np.allclose(priors.expand(ordered).value, priors.expand(draws).value):
        return ordered, -math.lgamma(threshold_count + 1), 0.0  # the thresholds are exchangeable
    accepted = []
    for batch_count in range(1, MAX_REJECTION_BATCHES + 1):
        accepted.append(draws[(np.diff(draws @ matrix[-threshold_count:].T) > 0).all(1)])
        if (accepted_count := sum(map(len, accepted))) >= count:
            probability = accepted_count / (batch_count * count)
            standard_error = np.sqrt((1 - probability) / accepted_count)
            return np.vstack(accepted)[:count], np.log(probability), standard_error
        draws = _draw_coefficients(model, rng, count)
    raise PriorError("This prior almost never puts the thresholds in order.")
