"""The matching statsmodels model, fitted to the same matrix and rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ... import families
from ...arrays import Array, PerRow
from ...blocks import Block, Matrix, build_block
from ...design import DesignArrays
from ...design.parameters import ParameterDesign
from ...families import Family
from ...families.links import LINKS, RISK_LINKS
from ...inference.sandwich.scores import Units
from .mle import LikelihoodMaximum
from .warning_filters import ignore_warnings, import_without_filters

MAX_CELLS = 200_000_000
"""Of X as statsmodels needs it: dense, and with repeated rows for a model that takes no weights."""

_FAMILIES = {
    families.Binomial: "Binomial",
    families.Poisson: "Poisson",
    families.Gaussian: "Gaussian",
    families.LogNormal: "Gaussian",
    families.GammaFamily: "Gamma",
    families.InverseGaussian: "InverseGaussian",
}
_LINKS = {
    "identity": "Identity",
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "loglog": "LogLog",
    "cauchit": "Cauchy",
    "log": "Log",
    "sqrt": "Sqrt",
    "inverse": "InversePower",
    "inverse_squared": "InverseSquared",
}


_MODULES = (
    "statsmodels.genmod.generalized_linear_model",
    "statsmodels.discrete.discrete_model",
    "statsmodels.miscmodels.ordinal_model",
    "statsmodels.discrete.count_model",
    "statsmodels.othermod.betareg",
)


class ReferenceFit(NamedTuple):
    result: Any
    estimates: Array
    se: Array
    dispersion: float | None = None


def fit_statsmodels(
    family: Family,
    design_arrays: DesignArrays,
    columns: list[str],
    maximum: LikelihoodMaximum,
    parameters: Sequence[ParameterDesign] = (),
) -> ReferenceFit | None:
    """None if statsmodels has no such model, or would need too much memory."""
    if type(family) not in {*_FAMILIES, *_fit_reference.registry}:
        return None
    if family.with_shared_dispersion and not isinstance(family, families.BetaFamily):
        return None
    if not family.linear_normal and family.link not in (*LINKS.values(), *RISK_LINKS.values()):
        return None
    if len(design_arrays.labels) * design_arrays.width > MAX_CELLS:
        return None
    block = build_block(design_arrays, slice(0, len(design_arrays.labels)))
    if type(family) not in _FAMILIES and np.ndim(block.rows.copies):  # only GLM takes weights
        if block.rows.count * len(columns) > MAX_CELLS:
            return None
        block = block.take(np.repeat(np.arange(block.n), block.rows.copies.astype(np.intp)))
    X = pd.DataFrame(block.X.columns().T, block.labels, columns, copy=False)
    designs = tuple(  # as the formulas give them, not in their bases
        Matrix.from_columns(np.linalg.solve(design.basis.T, Z.columns()))
        for design, Z in zip(parameters, filter(None, block.extra_designs), strict=True)
    )
    import_without_filters(*_MODULES)
    with ignore_warnings():  # the caller checks the result, and says what is wrong
        try:
            return _fit_reference(family, X, replace(block, extra_designs=designs), maximum)
        except ValueError, np.linalg.LinAlgError:
            return None


def fit_robust_glm(
    family: Family,
    design_arrays: DesignArrays,
    columns: list[str],
    maximum: LikelihoodMaximum,
    units: Units,
) -> ReferenceFit | None:
    """With the sandwich covariance. Of statsmodels' models, only `GLM` takes sampling weights."""
    rows, frequencies = design_arrays.rows, units.frequencies
    rows = replace(rows, weight=rows.weight * rows.copies / frequencies, copies=frequencies)
    if type(family) not in _FAMILIES or not (
        reference := fit_statsmodels(family, replace(design_arrays, rows=rows), columns, maximum)
    ):
        return None
    kind, options = ("HC0", None) if units.codes is None else ("cluster", {"groups": units.codes})
    with ignore_warnings():
        model = reference.result.model
        result = model.fit(reference.estimates, maxiter=1, cov_type=kind, cov_kwds=options)
        return reference._replace(result=result, se=_compute_se(result))


def matches_mle(family: Family, reference: ReferenceFit, maximum: LikelihoodMaximum) -> bool:
    """Whether statsmodels has a standard error, and our estimate, for each finite coefficient."""
    errors = np.abs(reference.estimates - maximum.estimates) + 0 * reference.se
    sizes = np.abs(maximum.estimates)
    tolerances = 0.05 * maximum.se + 1e-9 * sizes
    if maximum.is_nearly_separated:  # any estimate would be within a fraction of so large an SE
        tolerances = 1e-6 * sizes
    elif family.linear_normal:  # in an exact fit, both the SE and a zero are rounding error
        tolerances += 1e-13 * sizes.max()
    return bool((errors <= tolerances)[~maximum.is_infinite].all())


def _get_array_or_none(values: PerRow) -> Array | None:
    return values if np.ndim(values) else None


def _get_design(block: Block) -> Array | None:
    """(row, column), of the first parameter that has a formula."""
    return next((Z.columns().T for Z in block.extra_designs if Z), None)


def _compute_se(result: Any) -> Array:
    """The result's `bse`, which would replace the warning filters of every thread as it ran."""
    return np.sqrt(np.diag(result.cov_params()))


@singledispatch
def _fit_reference(
    family: Family, X: pd.DataFrame, block: Block, maximum: LikelihoodMaximum
) -> ReferenceFit | None:
    from statsmodels.genmod import families as glm_families
    from statsmodels.genmod.generalized_linear_model import GLM

    rows, offset = block.rows, _get_array_or_none(block.offset)
    weight, copies = _get_array_or_none(rows.weight), _get_array_or_none(rows.copies)
    y = family.observed_predictor(rows) if family.linear_normal else rows.y
    link = "identity" if family.linear_normal else family.link.name
    if np.ndim(rows.exposure) and link == "log":
        offset = np.log(rows.exposure)
    elif np.ndim(rows.exposure):  # a rate, weighted by its exposure, has the same likelihood
        y, weight = y / rows.exposure, rows.weight * rows.exposure
    if isinstance(family, families.Binomial) and weight is not None:
        y, weight = np.column_stack([y * weight, (1 - y) * weight]), None
    link_function = getattr(glm_families.links, _LINKS[link])()
    reference_family = getattr(glm_families, _FAMILIES[type(family)])(link_function)
    model = GLM(y, X, reference_family, offset, freq_weights=copies, var_weights=weight)
    result = model.fit(maximum.estimates, maxiter=1 if maximum.is_infinite.any() else 100)
    dispersion = float(result.scale) if family.dispersion_name else None
    return ReferenceFit(result, result.params.to_numpy(), _compute_se(result), dispersion)


@_fit_reference.register
def _(
    family: families.NegativeBinomial, X: pd.DataFrame, block: Block, maximum: LikelihoodMaximum
) -> ReferenceFit | None:
    from statsmodels.discrete import discrete_model

    if np.ndim(block.rows.weight):
        return None
    exposure = _get_array_or_none(block.rows.exposure)
    model = discrete_model.NegativeBinomial(block.rows.y, X, exposure=exposure)
    result = model.fit(np.append(maximum.estimates, maximum.dispersion), disp=False)
    estimates, se = result.params.to_numpy(), _compute_se(result)
    return ReferenceFit(result, estimates[:-1], se[:-1], float(estimates[-1]))


@_fit_reference.register
def _(
    family: families.ZeroInflated, X: pd.DataFrame, block: Block, maximum: LikelihoodMaximum
) -> ReferenceFit:
    from statsmodels.discrete import count_model

    width, exposure = X.shape[1], _get_array_or_none(block.rows.exposure)
    kind = "NegativeBinomialP" if family.dispersion_name else "Poisson"
    model_class = getattr(count_model, f"ZeroInflated{kind}")
    model = model_class(block.rows.y, X, _get_design(block), exposure=exposure)
    # statsmodels has the coefficients of the zeros first.
    start = np.append(np.roll(maximum.estimates, -width), maximum.dispersion)
    result = model.fit(start, maxiter=100, disp=False)
    parameters = np.asarray(result.params)
    estimates = np.roll(parameters[: len(maximum.estimates)], width)
    dispersion = parameters[-1] if family.dispersion_name else None
    # Its Poisson Hessian omits the block between the two parts, so the standard errors are ours.
    return ReferenceFit(result, estimates, maximum.se, dispersion)


@_fit_reference.register
def _(
    family: families.BetaFamily, X: pd.DataFrame, block: Block, maximum: LikelihoodMaximum
) -> ReferenceFit | None:
    from statsmodels.genmod.families import links
    from statsmodels.othermod.betareg import BetaModel

    if np.ndim(block.offset):
        return None
    link, size = getattr(links, _LINKS[family.link.name])(), len(maximum.estimates)
    model = BetaModel(block.rows.y, X, _get_design(block), link)
    start = np.append(maximum.estimates, np.log(maximum.dispersion))
    signs = np.where(np.arange(len(start)) < X.shape[1], 1, -1)  # it models the log precision
    result = model.fit(signs * start, disp=False)
    parameters = signs * np.asarray(result.params)
    dispersion = np.exp(parameters[-1]) if family.dispersion_name else None
    return ReferenceFit(result, parameters[:size], _compute_se(result)[:size], dispersion)


@_fit_reference.register
def _(
    family: families.Multinomial, X: pd.DataFrame, block: Block, maximum: LikelihoodMaximum
) -> ReferenceFit:
    from statsmodels.discrete.discrete_model import MNLogit

    y = block.rows.y
    reference_first = np.where(y == family.base, 0, y + (y < family.base)).astype(int)
    steps = 1 if maximum.is_infinite.any() else 35
    result = MNLogit(reference_first, X).fit(maximum.estimates, maxiter=steps, disp=False)
    return ReferenceFit(result, np.ravel(result.params.T), _compute_se(result))


@_fit_reference.register
def _(
    family: families.Ordinal, X: pd.DataFrame, block: Block, maximum: LikelihoodMaximum
) -> ReferenceFit:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    slopes, offset = X.shape[1] - 1, _get_array_or_none(block.offset)
    covariates = X.iloc[:, 1:] if slopes else None
    model = OrderedModel(block.rows.y.astype(int), covariates, offset, family.link.name)
    start = np.append(maximum.estimates[: slopes + 1], np.log(np.diff(maximum.estimates[slopes:])))
    result = model.fit(start, method="bfgs", disp=False)
    # statsmodels has the first threshold, and then the logs of the increments.
    parameters, jacobian = np.asarray(result.params), np.eye(len(start))
    steps = np.append(parameters[slopes], np.exp(parameters[slopes + 1 :]))
    jacobian[slopes:, slopes:] = np.tri(len(steps)) * np.append(1, steps[1:])
    se = np.sqrt(np.diag(jacobian @ np.asarray(result.cov_params()) @ jacobian.T))
    return ReferenceFit(result, np.append(parameters[:slopes], steps.cumsum()), se)
