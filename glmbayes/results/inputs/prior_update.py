"""Carry priors over to a formula from which terms were removed."""

from collections.abc import Mapping, Set
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from ...design import DesignSpec, Term
from ...inference.latent.components import RIDGE_KEYS, list_correlation_labels, list_sd_keys
from ...model.parameter_designs import index_terms
from ...model.prior_matching import get_term_coefficients
from ...names import normalize_name
from ...priors import CoefficientPrior, Ridge
from .call import Call
from .types import CoefPrior


def _get_factor_labels(design_spec: DesignSpec, term: Term) -> frozenset[str]:
    return frozenset(design_spec.factors[key].label for key in term.factors)


def remove_unused_priors(call: Call, stated: Set[str], old: DesignSpec, new: DesignSpec) -> Call:
    """`call`, with its priors from `old` reduced to the terms of `new`, unless newly `stated`."""
    if "coef_prior" not in stated:
        call = replace(call, coef_prior=_reduce_coef_prior(call.coef_prior, old, new))
    if call.sd_prior is not None and "sd_prior" not in stated:
        keys = [key for spec in new.latent_terms for each in list_sd_keys(spec) for key in each]
        names = {*map(normalize_name, keys), *RIDGE_KEYS * isinstance(call.coef_prior, Ridge)}
        sd_prior = call.sd_prior
        if isinstance(sd_prior, Mapping):
            sd_prior = {key: p for key, p in sd_prior.items() if normalize_name(key) in names}
        call = replace(call, sd_prior=sd_prior if names and sd_prior else None)
    if call.correlation_prior and "correlation_prior" not in stated:
        has_correlations = any(map(list_correlation_labels, new.latent_terms))
        call = call if has_correlations else replace(call, correlation_prior=None)
    return call


def _reduce_coef_prior(coef_prior: CoefPrior, old: DesignSpec, new: DesignSpec) -> CoefPrior:
    """`coef_prior`, which suited `old`, without what it says of the terms that `new` lacks."""
    remaining = {_get_factor_labels(new, term) for term in new.terms}
    removed = {t.name: t.columns for t in old.terms if _get_factor_labels(old, t) not in remaining}
    old_names = [name for p in old.parameters for name in p.coefficient_names]
    new_names = [name for p in new.parameters for name in p.coefficient_names]
    names = [*old.family.coefficient_names(old.columns), *old_names]
    by_term = get_term_coefficients(old.family, old.columns, removed)
    removed_names = [*removed, *(names[j] for indices in by_term.values() for j in indices)]
    new_keys = {*new_names, *index_terms(new.parameters, new_names)}
    removed_names += {*old_names, *index_terms(old.parameters, old_names)} - new_keys
    if not (keys := set(map(normalize_name, removed_names))) or coef_prior is None:
        return coef_prior
    if isinstance(coef_prior, Mapping):
        kept = {name: p for name, p in coef_prior.items() if normalize_name(name) not in keys}
        return kept or None
    return _marginalize_prior(coef_prior, names, keys)


def _marginalize_prior(
    prior: CoefficientPrior, names: list[str], removed_keys: set[str]
) -> CoefficientPrior:
    """`names` label the arrays of `prior` that have no labels of their own."""
    arguments = {}
    for field in fields(prior):  # type: ignore[arg-type]
        values, labels = getattr(prior, field.name), prior.labels.get(field.name)
        if np.ndim(values) and len(values) == len(labels or names):
            index = pd.Index(labels or names)
            is_kept = np.array([normalize_name(name) not in removed_keys for name in index])
            index, values = index[is_kept], values[np.ix_(*[is_kept] * values.ndim)]
            if labels and values.ndim == 2:
                values = pd.DataFrame(values, index, index)
            elif labels:
                values = pd.Series(values, index)
        arguments[field.name] = values
    return type(prior)(**arguments)
