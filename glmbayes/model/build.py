"""From a family, rows and the user's `coef_prior` to a `Model`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..arrays import Array
from ..blocks import Block, Source
from ..blocks.aliasing import Aliasing, zero_columns
from ..blocks.basis import Basis, cover_missing_directions, select_basis
from ..blocks.solve import cholesky
from ..blocks.source import apply_basis, change_basis
from ..design.parameters import ParameterDesign
from ..errors import PriorError
from ..families import Family
from .aliasing import build_aliasing_error, find_columns_without_prior, is_identified_by_prior
from .layout import DISPERSION, ParameterLayout
from .model import Model, get_projection_weights
from .parameter_designs import build_coefficient_rows, build_default_priors, index_terms
from .prior_matching import TermColumns, build_coefficient_priors, get_term_coefficients

MIN_PILOT_ROWS, PILOT_ROWS_PER_PARAMETER = 2000, 40


def build_model(
    family: Family,
    source: Source,
    columns: list[str],
    terms: TermColumns,
    coef_prior: object = None,
    aliasing: Aliasing | None = None,
    parameters: Sequence[ParameterDesign] = (),
) -> Model:
    """`terms` gives each term's columns, so that a prior may name a term.

    Aliased columns without a proper prior are omitted. `aliasing` says that this has been done.
    """
    k, names = family.n_predictors, family.coefficient_names(columns)
    mean_count = len(names)
    names = [*names, *(name for design in parameters for name in design.coefficient_names)]
    parameter_terms = index_terms(parameters, names)
    parameter_count = len(names) + bool(family.dispersion_name)
    pilot_count = max(MIN_PILOT_ROWS, PILOT_ROWS_PER_PARAMETER * parameter_count)
    # A distributed source gives all that it sampled, since a better start saves a whole pass.
    is_sampled = source.in_memory and source.n > 4 * pilot_count
    pilot_rows = source.sample(pilot_count if is_sampled else source.n)

    def find_omittable() -> Array:
        if aliasing:
            return np.arange(0)
        return find_columns_without_prior(
            family, columns, terms, coef_prior, names, parameter_terms
        )

    needs_full_precision = pilot_rows.n == source.n or family.linear_normal
    basis = select_basis(source, pilot_rows, needs_full_precision, find_omittable)
    if isinstance(basis, Aliasing):
        source, terms = basis.reduce_source(source), basis.reduce_terms(terms)
        columns = [columns[j] for j in basis.retained]
        return build_model(family, source, columns, terms, coef_prior, basis, parameters)
    source, pilot_rows = _change_basis(basis, source, pilot_rows)
    layout = ParameterLayout.from_family(family, pilot_rows)
    family_map = family.coefficient_map(columns)
    coefficient_map = np.eye(layout.dimension)
    if basis.matrix is not None:
        coefficient_map[layout.coefficients, layout.coefficients] = np.kron(np.eye(k), basis.matrix)
    mean_rows = coefficient_map[layout.coefficients]
    coefficient_map = mean_rows if family_map is None else family_map @ coefficient_map
    if parameters:
        rows = (build_coefficient_rows(layout, design) for design in parameters)
        coefficient_map = np.vstack([coefficient_map, *rows])

    def compute_gram_factor() -> Array:
        if parameters:
            raise PriorError(f"GPrior says nothing of {names[-1]}. Use Normal or StudentT.")
        if family_map is not None:
            raise PriorError(f"GPrior says nothing of the {family.name} family's thresholds.")
        factor = cholesky(np.kron(family.predictor_metric, source.sum(partial(_sum_gram, family))))
        if factor is None:
            raise build_aliasing_error(columns, basis, source.n)
        return np.pad(factor, [(0, 0), (0, layout.dimension - len(factor))])

    groups = {} if coef_prior is None else get_term_coefficients(family, columns, terms)
    groups |= parameter_terms
    log_variance_index = layout.get_index(DISPERSION) if family.linear_normal else None
    priors = build_coefficient_priors(
        coef_prior, names, groups, coefficient_map, log_variance_index, compute_gram_factor
    )
    covered = frozenset(j for j in priors.covered if j < mean_count)
    if basis.aliased and not is_identified_by_prior(family, columns, basis, covered):
        raise build_aliasing_error(columns, basis, source.n)
    if len(covered) == mean_count and not family.stated_prior:
        family = family.replace(flat=True)
    return Model(
        family,
        layout,
        source,
        pilot_rows,
        columns,
        names,
        coefficient_map,
        priors,
        basis.matrix,
        tuple(basis.aliased),
        aliasing,
        parameter_priors=build_default_priors(
            family, layout, {p.name: p for p in parameters}, {names[j] for j in priors.covered}
        ),
    )


def _change_basis(basis: Basis, source: Source, pilot_rows: Block) -> tuple[Source, Block]:
    """The rows in the basis, with aliased columns set to zero."""
    if basis.is_sparse:
        transform = partial(zero_columns, basis.aliased)
        return source.transform(transform), transform(pilot_rows)
    if basis.matrix is None:
        return source, pilot_rows
    identified = basis.matrix.copy()
    identified[:, basis.aliased] = 0
    source, pilot_rows = apply_basis(identified, source), change_basis(identified, pilot_rows)
    if pilot_rows.n < source.n:
        pilot_rows = cover_missing_directions(source, pilot_rows, source.width - len(basis.aliased))
    return source, pilot_rows


def _sum_gram(family: Family, block: Block) -> Array:
    return block.X.gram(get_projection_weights(family, block))
