"""The `random_effects=` argument: its validation, its defaults and its description."""

from collections.abc import Iterable

from ...design.latent_terms import GroupSpec
from ...errors import InputError, check_choice, format_list
from ...names import Text, list_names
from ..state import FitState

DESCRIPTIONS = {
    "conditional": "conditional on each row's own {}",
    "zero": "for a typical {}, with random effects of zero",
    "marginal": "averaged over the population of {}",
}


def list_group_specs(state: FitState) -> list[GroupSpec]:
    return [spec for spec in state.design.spec.latent_terms if isinstance(spec, GroupSpec)]


def list_grouping_variables(state: FitState) -> list[str]:
    """The columns that define groups and are not predictors too."""
    if not (specs := list_group_specs(state)):
        return []
    predictors = state.design.spec.formula.predictors
    names = dict.fromkeys(name for spec in specs for name in spec.variables)
    return [name for name in names if name not in predictors]


def resolve_random_effects(
    state: FitState, random_effects: str | None, default: str = "conditional"
) -> str | None:
    """None for a fit without group terms."""
    if list_group_specs(state):
        random_effects = default if random_effects is None else random_effects
        check_choice("random_effects", random_effects, tuple(DESCRIPTIONS))
    elif random_effects is not None:
        raise InputError(
            f"random_effects={random_effects!r} needs a group term such as (1 | g), and "
            f"{state.formula} has none. Remove random_effects=."
        )
    return random_effects


def resolve_for_effects(
    state: FitState, random_effects: str | None, assigned: Iterable[str], by: Iterable[str] = ()
) -> str | None:
    """The default is "marginal", unless the call names a grouping factor.

    `assigned` are the variables that the call sets, and `by` those that only divide the rows.
    """
    grouping = list_grouping_variables(state)
    named = [name for name in assigned if name in grouping]
    is_conditional = named or any(name in grouping for name in by) or state.family.link.bounded
    resolved = resolve_random_effects(
        state, random_effects, "conditional" if is_conditional else "marginal"
    )
    if named and resolved != "conditional":
        raise InputError(
            f"{format_list(named)} has no effect under random_effects={resolved!r}, since it only "
            'defines groups. Use random_effects="conditional".'
        )
    return resolved


def describe_random_effects(state: FitState, random_effects: str) -> Text:
    groups = dict.fromkeys(spec.group for spec in list_group_specs(state))
    before, placeholder, after = DESCRIPTIONS[random_effects].partition("{}")
    return Text(before, list_names(groups if placeholder else []), after)
