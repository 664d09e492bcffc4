"""What the tables of a sandwich-adjusted fit say, and the units that its diagnostics delete."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..analysis.mixed.wald import WaldTest
from ..analysis.sandwich import cross_validate, run_link_test, run_wald_tests
from ..errors import DataError, UnsupportedError
from ..inference.sandwich.estimation import SandwichEstimation
from ..inference.sandwich.scores import Units
from ..names import Text, list_names
from ..presentation.table import Table
from .inputs.sandwich import read_clusters
from .mixed.grouping import Grouping
from .state import FitState
from .tables import MIN_TAIL_PROBABILITY, Check

MAX_REPORTED_DF = 200
MIN_MOMENT_DF = 3
"""Below this, a few extreme draws of a t distribution decide its mean and sd."""
MIN_SUBSTITUTED_FRACTION = 0.25


def find_units(state: FitState, grouping: Grouping | None) -> tuple[Units, pd.Index]:
    """With their labels: the levels of `grouping`, or else the clusters, or else the rows."""
    assert state.sandwich
    if grouping:
        return replace(state.sandwich.units, codes=grouping.codes), grouping.levels
    clusters = read_clusters(state.design)
    return state.sandwich.units, clusters[1] if clusters else state.design.arrays.labels


def require_same_units(states: Sequence[FitState]) -> None:
    def list_units(state: FitState) -> list[int] | None:
        if not state.sandwich:
            return None
        codes = state.sandwich.units.codes
        return [] if codes is None else pd.factorize(codes)[0].tolist()

    first, *others = map(list_units, states)
    if any(units != first for units in others):
        raise DataError(
            "These fits differ in cluster= or robust=, so their cross-validations cannot be "
            "compared. Give every fit the same arguments, as with update()."
        )


def cross_validate_units(state: FitState, grouping: Grouping | None = None) -> pd.DataFrame:
    assert state.sandwich
    units, labels = find_units(state, grouping)
    frame = cross_validate(state.sandwich, units).set_axis(labels)
    if frame["elpd_loo"].isna().all():
        raise UnsupportedError(
            "Each unit that is left out has a coefficient of its own, so none can be predicted "
            "from the others. Remove that factor from the formula, or pass another group=."
        )
    return frame


def tabulate_link_test(estimation: SandwichEstimation) -> Check:
    """Replicated data would have the family's variance, which the fit does not assume."""
    frame = pd.DataFrame([run_link_test(estimation)], ["link"])
    frame["passed"] = ~(frame["p_value"] < MIN_TAIL_PROBABILITY)
    if frame["p_value"].isna().all():
        verdict = "Nothing was tested: the model is saturated, or there are too few clusters."
    elif frame["passed"].all():
        verdict = "The mean shows no curvature that the model lacks."
    else:
        verdict = "The mean is misspecified. Try a spline, an interaction or another link."
    headings = ["Statistic", "Null median", "2.5%", "97.5%", "p", "Verdict"]
    shown = frame.assign(passed=np.where(frame["passed"], "ok", "FAILS")).set_axis(headings, axis=1)
    return Check(
        frame,
        title="Sandwich-adjusted check of the mean",
        notes=[
            verdict,
            "Link: the score test of adding the linear predictor's square and cube. The family's "
            "variance and shape are not checked, since this fit does not assume them.",
        ],
        shown=shown[["Verdict", *headings[:-1]]],
        formats=dict.fromkeys(headings[:4], "estimate") | {"p": "probability"},
    )


def tabulate_wald_tests(state: FitState, typ: int, title: str) -> Table:
    assert state.sandwich
    tests = run_wald_tests(state.sandwich, state.design.spec, typ)
    frame = pd.DataFrame(list(tests.values()), list(tests), WaldTest._fields)
    notes = [
        "F is the squared distance of a term's mode from zero, in the metric of the sandwich "
        "covariance, for each df. The denominator df allow for the error in that covariance."
    ]
    if frame["F"][frame["df"] > 0].isna().any():
        notes.append(f"A test is blank where too few {name_unit(state.sandwich)}s inform the term.")
    shown = frame.round({"denominator_df": 0}).set_axis(["df", "Denominator df", "F", "p"], axis=1)
    return Table(
        frame,
        title=f"Sandwich-adjusted Wald tests, {title}",
        notes=notes,
        shown=shown,
        formats={"df": "integer", "Denominator df": "integer", "p": "probability"},
    )


def name_unit(estimation: SandwichEstimation) -> str:
    return "row" if estimation.units.codes is None else "cluster"


def describe_adjustment(estimation: SandwichEstimation) -> list[str]:
    sandwich, model, unit = estimation.sandwich, estimation.model, name_unit(estimation)
    df, names = sandwich.compute_df(model.coefficient_map), np.array(model.names)
    notes = [
        f"Sandwich-adjusted: the intervals assume {sandwich.unit_count:,.0f} independent {unit}s"
        f"{' and allow any correlation within each' * (unit == 'cluster')}. They do not assume "
        "the family's variance."
    ]
    if df.min() < MAX_REPORTED_DF:
        notes[0] += f" Their t tails have {df.min():.0f} df or more."
    if (is_heavy := df < MIN_MOMENT_DF).any():
        notes.append(
            Text(
                f"Very few {unit}s determine ",
                list_names(names[is_heavy]),
                ", so the mean and SD are unstable. Report the median and the interval.",
            )
        )
    fractions = sandwich.compute_substituted_fractions(model.coefficient_map)
    if len(substituted := names[fractions > MIN_SUBSTITUTED_FRACTION]):
        notes.append(
            Text(
                f"The {unit}s cannot show the whole variance of ",
                list_names(substituted),
                f", as when one {unit} determines a coefficient. That part is from the family's "
                "variance.",
            )
        )
    return notes


def describe_methods(state: FitState) -> str:
    """For the report."""
    weights = "Each row's log likelihood was multiplied by its sampling weight. " * (
        "sampling_weights" in state.design.spec.roles
    )
    assert state.sandwich
    return (
        f"{weights}The posterior draws were mapped to the sandwich covariance of the "
        f"{name_unit(state.sandwich)}s' scores (Williams and Savitsky 2021), with the leverage "
        "correction and degrees of freedom of Bell and McCaffrey (2002). Terms were tested by "
        "Wald tests and the link by a score test, both with that covariance."
    )
