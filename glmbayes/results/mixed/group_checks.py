"""Checks of the variation between groups, with advice for each."""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.checks import Discrepancy, compare_discrepancies
from ...analysis.mixed.group_checks import MIN_GROUPS, compute_skewness, compute_slope_statistics
from ...design.latent_terms import GroupSpec
from ...names import Name, Text
from ..state import FitState

DEFINITIONS = {
    "slopes": "largest z score for a random slope that the model lacks",
    "skewness": "absolute skewness of the groups' effects",
}


class GroupCheck(NamedTuple):
    name: str
    definition: str
    discrepancy: Discrepancy
    advice: str
    """For a discrepancy that is too large."""


def generate_group_checks(state: FitState) -> Iterator[GroupCheck]:
    if not (estimation := state.latent):
        return
    by_factor: dict[str, dict[int, GroupSpec]] = {}
    for index, spec in enumerate(estimation.specs):
        if isinstance(spec, GroupSpec) and len(spec.levels) >= MIN_GROUPS:
            by_factor.setdefault(spec.group, {})[index] = spec
    for group, specs in by_factor.items():
        if slopes := compute_slope_statistics(state.design, estimation, list(specs)):
            label = next(iter(specs.values())).label
            subject = (
                "outcome's level" if slopes.term == "1" else Text("effect of ", Name(slopes.term))
            )
            replacement = label.replace(" |", f" + {slopes.term} |", 1)
            advice = Text(
                "The ",
                subject,
                " varies between the levels of ",
                Name(group),
                f" more than the model expects. Replace {label} with {replacement}.",
            )
            discrepancy = compare_discrepancies(slopes.values)
            yield GroupCheck(f"slopes | {group}", DEFINITIONS["slopes"], discrepancy, advice)
        variables = next(iter(specs.values())).variables
        fixed_term = ":".join(f"factor({name})" for name in variables)
        advice = Text(
            "The effects of ",
            Name(group),
            " are more skewed than a normal population's, so averages over "
            "groups and predictions for new ones are unreliable. Add a predictor that "
            "distinguishes the extreme levels of ",
            Name(group),
            ", which plot_random_effects() shows, or "
            f"replace its group terms with the fixed term {fixed_term}.",
        )
        discrepancy = compare_discrepancies(compute_skewness(estimation, list(specs)))
        yield GroupCheck(f"skewness | {group}", DEFINITIONS["skewness"], discrepancy, advice)
