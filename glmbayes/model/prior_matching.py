"""Match the user's `coef_prior` to the coefficients, and express it in `theta`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import linalg, special

from ..arrays import Array
from ..errors import PriorError, format_list, suggest_name
from ..families import Family
from ..names import normalize_name
from ..priors import CoefficientPrior, ConjugateNormal, GPrior, Normal, StudentT
from .priors import CoefficientPriors, NormalTerm, ScaledNormalTerm, StudentTerm

type AffineMap = tuple[Array, Array]
"""The `matrix` and `target` of a `NormalTerm`."""
type TermColumns = Mapping[str, Sequence[int]]


def get_term_coefficients(
    family: Family, columns: list[str], terms: TermColumns
) -> dict[str, list[int]]:
    """The indices of each term's reported coefficients, from those of its columns."""
    k, p, family_map = family.n_predictors, len(columns), family.coefficient_map(columns)
    indices = {name: [j * p + c for j in range(k) for c in own] for name, own in terms.items()}
    if family_map is None:
        return indices
    return {term: np.flatnonzero(family_map[:, j].any(1)).tolist() for term, j in indices.items()}


def build_coefficient_priors(
    coef_prior: object,
    names: Sequence[str],
    terms: TermColumns,
    coefficient_map: Array,
    log_variance_index: int | None,
    compute_gram_factor: Callable[[], Array],
) -> CoefficientPriors:
    """`compute_gram_factor` gives R with R'R = X'X, in `theta`, for a g-prior."""
    if coef_prior is None:
        return CoefficientPriors()
    normal, conjugate, student, dfs = [], [], [], []
    log_constant, covered, stated = 0.0, set[int](), []
    for label, prior, indices in _assign_priors(coef_prior, names, terms):
        if repeated := covered & set(indices):
            raise PriorError(f"coef_prior gives {names[min(repeated)]} two priors; keep one.")
        covered |= set(indices)
        stated.append((label, prior))
        own_names, rows = [names[j] for j in indices], coefficient_map[indices]
        if isinstance(prior, Normal | StudentT):
            scale = _get_values(prior, "sd" if isinstance(prior, Normal) else "scale", own_names)
            affine = rows / scale[:, None], _get_values(prior, "mean", own_names) / scale
            log_constant -= np.log(scale).sum()
            if isinstance(prior, StudentT):
                dfs.append(df := _get_values(prior, "df", own_names))
                log_constant -= np.sum(special.betaln(df / 2, 0.5) + np.log(df) / 2)
                student.append(affine)
                continue
            normal.append(affine)
        elif isinstance(prior, GPrior):
            if label:
                raise PriorError("A GPrior covers every coefficient; pass it as coef_prior itself.")
            matrix, square = compute_gram_factor() / np.sqrt(prior.g), rows[:, : len(rows)]
            mean = np.linalg.solve(square, _get_values(prior, "mean", own_names))
            conjugate.append((matrix, matrix[:, : len(rows)] @ mean))
            log_constant += np.log(matrix.diagonal()).sum() - np.linalg.slogdet(square)[1]
        else:
            factor = np.linalg.cholesky(_get_covariance(prior, own_names))
            augmented = np.column_stack([rows, _get_values(prior, "b", own_names)])
            augmented = linalg.solve_triangular(factor, augmented, lower=True)
            conjugate.append((augmented[:, :-1], augmented[:, -1]))
            log_constant -= np.log(factor.diagonal()).sum()
        log_constant -= len(indices) * np.log(2 * np.pi) / 2
    conjugate_term = NormalTerm(*_stack_maps(conjugate)) if conjugate else None
    if conjugate and log_variance_index is not None:
        conjugate_term = ScaledNormalTerm(*_stack_maps(conjugate), log_variance_index)
    return CoefficientPriors(
        NormalTerm(*_stack_maps(normal)) if normal else None,
        conjugate_term,
        StudentTerm(*_stack_maps(student), np.concatenate(dfs)) if student else None,
        float(log_constant),
        frozenset(covered),
        tuple(stated),
    )


def _stack_maps(maps: Sequence[AffineMap]) -> AffineMap:
    matrices, targets = zip(*maps, strict=True)
    return np.concatenate(matrices), np.concatenate(targets)


def _assign_priors(
    coef_prior: object, names: Sequence[str], terms: TermColumns
) -> list[tuple[str, Normal | StudentT | GPrior | ConjugateNormal, list[int]]]:
    """Each prior with its label and the indices of the coefficients that it covers."""
    known = {**terms, **{name: [j] for j, name in enumerate(names)}}
    by_name = {normalize_name(name): list(own) for name, own in known.items() if len(own)}
    priors = coef_prior if isinstance(coef_prior, Mapping) else {None: coef_prior}
    assignments = []
    for name, prior in priors.items():
        if not isinstance(prior, Normal | StudentT | GPrior | ConjugateNormal):
            raise PriorError(
                "coef_prior takes Normal, StudentT, GPrior or ConjugateNormal, or a dict of them "
                f"by name; got {prior!r}. A prior on a probability or a rate goes in the family, "
                "as in Binomial(prior=Beta(1, 1))."
            )
        if name is None:
            assignments.append(("", prior, list(range(len(names)))))
        elif normalize_name(name) in by_name:
            assignments.append((str(name), prior, by_name[normalize_name(name)]))
        else:
            raise PriorError(
                f"coef_prior names {name!r}, which is not a coefficient or a term. "
                f"{suggest_name(name, known)}"
            )
    return assignments


def _match_labels(prior: CoefficientPrior, field: str, names: Sequence[str]) -> list[int]:
    """The index of each coefficient in one of the prior's arrays."""
    kind, size = type(prior).__name__, len(getattr(prior, field))
    labels = [normalize_name(label) for label in prior.labels.get(field, ())]
    if not labels and size != len(names):
        raise PriorError(
            f"{kind}'s {field} has {size} values, but covers {len(names)} coefficients: "
            f"{format_list(names)}."
        )
    if labels and sorted(labels) != sorted(map(normalize_name, names)):
        raise PriorError(
            f"{kind}'s {field} is labelled {format_list(prior.labels[field])}, but the "
            f"coefficients are {format_list(names)}."
        )
    return [labels.index(normalize_name(name)) for name in names] if labels else list(range(size))


def _get_values(prior: CoefficientPrior, field: str, names: Sequence[str]) -> Array:
    values = getattr(prior, field)
    if np.ndim(values) > 1:
        raise PriorError(f"{type(prior).__name__}'s {field} must be a number or a vector.")
    if np.ndim(values):
        return values[_match_labels(prior, field, names)]
    return np.full(len(names), values)


def _get_covariance(prior: ConjugateNormal, names: Sequence[str]) -> Array:
    if np.ndim(prior.V) < 2:
        return np.diag(_get_values(prior, "V", names))
    order = _match_labels(prior, "V", names)
    return prior.V[np.ix_(order, order)]
