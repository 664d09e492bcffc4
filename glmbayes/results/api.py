"""The entry points. Only this module and `Fit` itself wrap a state in a `Fit`."""

import os
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Never, cast

from ..design.outcome import ROLES
from ..errors import InputError, suggest_name
from ..families import Family, Link
from ..presentation.labels import Labels
from ..presentation.table import Table
from ..priors import LKJ
from ..priors.variance import SdPriors
from .fit import Fit
from .fitting import fit_model
from .inputs.call import Call
from .inputs.types import CoefPrior, Column, DataFrameLike
from .model_comparison import label_models, rank_models, tabulate_side_by_side
from .output import saving
from .output.regression import build_regression_table
from .state import FitState

type Fits = Fit | Sequence[Fit] | Mapping[str, Fit]


def glm_bayes(
    formula: str,
    data: DataFrameLike,
    family: Family | str = "gaussian",
    *,
    method: str = "exact",
    coef_prior: CoefPrior | Fit = None,
    sd_prior: SdPriors = None,
    correlation_prior: LKJ | None = None,
    zero_formula: str | None = None,
    dispersion_formula: str | None = None,
    offset: Column = None,
    exposure: Column = None,
    freq_weights: Column = None,
    var_weights: Column = None,
    sampling_weights: Column = None,
    cluster: Column = None,
    robust: bool = False,
    draws: int = 4000,
    seed: int | None = 0,
    missing: str = "drop",
    progress: bool | None = None,
    **unknown: Never,
) -> Fit:
    """Fit a Bayesian generalized linear model.

    Args:
        formula: An R-style formula, such as `"y ~ log(dose) + s(age) + (1 | site)"`. It runs as
            Python, so do not take it from someone you do not trust.
        data: A pandas, polars, pyarrow or Dask table, or a dict of columns. It is never changed.
        family: A family such as `Binomial(prior=Beta(1, 1))`, or its name.
        method: `"exact"` for the true posterior, or `"closed_form"` for Das & Dey's projection.
        coef_prior: A `Normal`, `StudentT`, `GPrior` or `ConjugateNormal` for every coefficient,
            or a dict of them by coefficient or term. One that covers every coefficient replaces
            the family's default prior; a prior that you state in the family is always used. An
            earlier fit stands for its `as_prior()`. `Ridge()` estimates one sd for the
            standardized slopes.
        sd_prior: A `HalfStudentT` or `HalfNormal` for every sd of a group term, smooth or
            `Ridge()`, or a dict of them by grouping factor, smooth or variance component. The
            default is a half-t with 3 degrees of freedom, whose scale follows the data's units.
        correlation_prior: An `LKJ` for correlated group effects; by default `LKJ(2)`.
        zero_formula: For `ZeroInflated` and `Hurdle`, the terms of the log odds of a zero, as in
            `"~ age + sex"`; by default `"~ 1"`. A dot stands for the mean's terms.
        dispersion_formula: Likewise, the terms of the log of the family's variance or dispersion.
        offset: Added to the linear predictor. This and the next five are each a column's name
            or an array.
        exposure: For counts, the time or size over which each was made.
        freq_weights: How many identical rows each row stands for.
        var_weights: How many observations each row is the average of; for proportions, trials.
        sampling_weights: Survey or inverse probability weights, on any scale. Implies `robust`.
        cluster: Labels of groups within which rows may be dependent. Implies `robust`.
        robust: Adjust the posterior to the sandwich covariance, which does not assume the family's
            variance.
        draws: The number of posterior draws.
        seed: The same seed gives the same draws, though another processor's rounding can change
            them. `None` picks one, which `fit.seed` records.
        missing: `"drop"` leaves out incomplete rows and counts them; `"raise"` refuses them.
        progress: Whether to show a progress bar. By default one appears after two seconds.

    Raises:
        InputError: A `ValueError` that names the column, the rows and the remedy.
    """
    arguments = locals()
    for name in arguments.pop("unknown"):
        hint = suggest_name(name, glm_bayes.__kwdefaults__ or ())
        raise InputError(f"glm_bayes has no argument {name}=. {hint}")
    call = Call.from_arguments(arguments)
    frame = sys._getframe(1)
    return Fit(fit_model(call, ChainMap(frame.f_locals, frame.f_globals)))


def load(
    path: str | os.PathLike[str],
    data: DataFrameLike = None,
    *,
    family: Family | str | None = None,
    link: Link | None = None,
    namespace: Mapping[str, object] | None = None,
    **arguments: Column,
) -> Fit:
    """Open a file that `Fit.save` wrote. No code from the file is run.

    Without rows, the fit summarizes, tests hypotheses and predicts for new rows.

    Args:
        path: The file.
        data: The table that was fitted, for the methods that need it. Checksums verify it.
        family: The family, if it is your own.
        link: The link, if it is your own.
        namespace: Your functions and arrays that the formula uses, by name.
        arguments: Those of `glm_bayes` that the file cannot supply. `formula`, `zero_formula` or
            `dispersion_formula` repeats a formula that has code beyond the built-in functions, to
            say that you trust it. With `data`, `offset` or the like repeats an array.

    Raises:
        StorageError: The file is truncated, damaged, foreign, too large or of a newer format.
    """
    known = [*saving.FORMULAS, *ROLES]
    for name in arguments.keys() - known:
        raise InputError(f"load has no argument {name}=. {suggest_name(name, known)}")
    supplied = saving.Supplied(data, family, link, namespace or {}, arguments)
    return Fit(saving.load_state(path, supplied))


def compare(*fits: Fits, by: str | None = None, group: str | None = None, **named: Fit) -> Table:
    """Rank fits of the same rows and response, with the best first.

    `to_frame()` has the columns `coefficients`, `gr2`, `gr2_uncentered`, `gpress`, `elpd_loo`,
    `loo_se`, `p_loo` and `elpd_waic`, and then `elpd_diff` from the best, with its `diff_se`.

    Args:
        fits: The fits. To label them, pass a dict, or keywords as in `compare(small=a, big=b)`.
        by: `"loo"`, `"waic"`, `"gpress"` or `"gr2"`. The default is LOO, or GPRESS for Gaussian
            or log-normal fits that differ only in their terms. GPRESS and GR2 are refused across
            different families, links or priors.
        group: Leave out one level of this column at a time, not one row.
    """
    return rank_models(_collect_states(fits, named, numbered=False), by, group)


def side_by_side(
    *fits: Fits,
    mle: bool = False,
    rename: Mapping[str, str] | None = None,
    digits: int | None = None,
    columns: Sequence[str] | None = None,
    exponentiate: bool = False,
    level: float = 0.95,
    **named: Fit,
) -> Table:
    """The coefficients of several fits in one table, for a report.

    Args:
        fits: The fits, which are numbered. To label them, pass a dict, or keywords.
        mle: Add each model's maximum likelihood estimate and its standard error.
        rename: New names for coefficients, such as `{"race[T.black]": "Black"}`.
        digits: The number of decimals. By default each row's suit its spread.
        columns: Which of `summary()`'s columns to show. The default is `("mode", "sd")`, or
            `("median", "lower", "upper")` for ratios.
        exponentiate: Show odds or rate ratios.
        level: The intervals' probability.
    """
    models = _collect_states(fits, named, numbered=True)
    return tabulate_side_by_side(models, mle, rename or {}, digits, columns, exponentiate, level)


def regression_table(
    *fits: Fits,
    labels: Labels = None,
    exponentiate: bool | None = None,
    level: float = 0.95,
    digits: int | None = None,
    intercept: bool = False,
    counts: bool = True,
    probability: bool = False,
    **named: Fit,
) -> Table:
    """`Fit.regression_table` for several fits, side by side, with the same options.

    The fits are numbered. To name them, pass a dict, or keywords as in
    `regression_table(Crude=a, Adjusted=b)`. `to_frame()` has each fit's columns under its name.
    """
    models = _collect_states(fits, named, numbered=True)
    if list(models) == ["(1)"]:
        models = {"": models["(1)"]}
    return build_regression_table(
        models, labels, exponentiate, level, digits, intercept, counts, probability
    )


def _collect_states(
    arguments: Sequence[Fits], named: Mapping[str, Fit], numbered: bool
) -> dict[str, FitState]:
    """By label, from fits that were passed one by one, in a list, in a dict or as keywords."""
    unnamed: list[Fit] = []
    for argument in arguments:
        if isinstance(argument, Mapping):
            named = {**argument, **named}
        else:
            unnamed += argument if isinstance(argument, list | tuple) else [cast(Fit, argument)]
    passed: list[object] = [*unnamed, *named.values()]
    for fit in passed or [None]:
        if not isinstance(fit, Fit):
            raise InputError(f"Pass the fits that glm_bayes returned; got {type(fit).__name__}.")
    states = {name: fit._state for name, fit in named.items()}
    return label_models([fit._state for fit in unnamed], states, numbered)
