"""The contrasts that a formula may name, in R's spelling and in formulaic's."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
from formulaic.transforms.contrasts import (
    Contrasts,
    ContrastsRegistry,
    CustomContrasts,
    TreatmentContrasts,
)

from ..data.levels import match_levels


@dataclass(frozen=True)
class SizedContrasts:
    """R's `contr.sum(3)`, whose argument is the number of levels."""

    contrasts: Contrasts
    level_count: int
    base_position: int | None = None


def _build_contrasts(
    kind: type[Contrasts], /, *args: object, **options: object
) -> Contrasts | SizedContrasts:
    # formulaic tests the truth of scores, which an array from c() does not have.
    args = tuple(x.tolist() if isinstance(x, np.ndarray) else x for x in args)
    options = {k: x.tolist() if isinstance(x, np.ndarray) else x for k, x in options.items()}
    if "n" in options:
        args = (options.pop("n"), *args)
    if not args or not isinstance(args[0], int) or isinstance(args[0], bool):
        return kind(*args, **options)
    base = options.pop("base", args[1] if args[1:] else None)
    if base is not None and not (kind is TreatmentContrasts and isinstance(base, int)):
        raise ValueError("after the number of levels, only contr.treatment takes a base position")
    return SizedContrasts(kind(**options), args[0], base)


CONTR = SimpleNamespace(
    {
        name: partial(_build_contrasts, getattr(ContrastsRegistry, name))
        for name in ("treatment", "SAS", "sum", "helmert", "poly", "diff")
    },
    custom=CustomContrasts,
)


def build_treatment_contrasts(reference: Hashable = None) -> Contrasts:
    """patsy's `Treatment`, whose argument is a label."""
    return TreatmentContrasts() if reference is None else TreatmentContrasts(base=reference)


def to_contrasts(value: object) -> Contrasts | SizedContrasts:
    """From the second argument of `C`."""
    constructors = build_treatment_contrasts, *vars(CONTR).values()
    if callable(value) and (isinstance(value, type) or value in constructors):
        value = value()
    if isinstance(value, Contrasts | SizedContrasts):
        return value
    if isinstance(value, dict) or np.ndim(value) == 2:  # type: ignore[arg-type]
        return CustomContrasts(value)  # type: ignore[arg-type]
    raise ValueError(
        "contrasts must be a matrix or one of contr.treatment, contr.sum, contr.helmert, "
        "contr.poly, contr.diff and contr.SAS, without quotes"
    )


def resolve_contrasts(stated: Contrasts | SizedContrasts, levels: Sequence[Hashable]) -> Contrasts:
    """The contrasts for these levels. In formulaic, `contr.treatment(5)` names the base level."""
    if isinstance(stated, Contrasts):
        if not isinstance(stated, TreatmentContrasts):
            return stated
        index = match_levels([stated.base], levels)[0]
        return stated if index < 0 else replace(stated, base=levels[index])
    contrasts, count, position = stated.contrasts, stated.level_count, stated.base_position
    if isinstance(contrasts, TreatmentContrasts) and position is None and count in levels:
        default = contrasts.get_drop_field(levels, reduced_rank=False)
        if count == len(levels) and count != default:
            raise ValueError(
                f"{count} may be the number of levels, as in R, or the reference level. For the "
                f"first, write contr.treatment(base={str(default)!r}); for the second, "
                f"contr.treatment(base='{count}')"
            )
        return replace(contrasts, base=count)
    if count != len(levels):
        raise ValueError(f"they are for {count} levels, and there are {len(levels)}")
    if position is None:
        return contrasts
    if not 1 <= position <= count:
        raise ValueError(f"base={position} is not a position from 1 to {count}")
    return TreatmentContrasts(base=levels[position - 1])
