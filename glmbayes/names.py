"""The names in a model: matching those that users type, and marking them in prose for labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from .errors import MAX_LISTED_ITEMS, InputError, format_list, suggest_name


class Name(NamedTuple):
    """A variable, term or coefficient; or, with `factor`, one of its levels."""

    text: str
    factor: str | None = None

    def __str__(self) -> str:
        return self.text


class Event(NamedTuple):
    """The level of a binary outcome whose probability is modelled."""

    outcome: str
    level: str

    def __str__(self) -> str:
        return f"{self.outcome} = {self.level}"


type Part = str | Name | Event


class Text(str):
    """The concatenation of `parts`. Labels replace its names, and never a word of its prose.

    A label for `key` replaces all of it. Any operation of `str` returns plain text.
    """

    parts: tuple[Part, ...]
    key: str | None

    def __new__(cls, *parts: Part, key: str | None = None) -> Self:
        text = super().__new__(cls, "".join(map(str, parts)))
        text.parts, text.key = parts, key
        return text


def join_parts(separator: str, parts: Iterable[Part]) -> Text:
    return Text(*[item for part in parts for item in (separator, part)][1:])


def list_names(names: Iterable[object], max_count: int = MAX_LISTED_ITEMS) -> Text:
    """As `format_list`. Each item is a name, unless it is a `Text` or a `Name` already."""
    parts = [name if isinstance(name, Text | Name) else Name(str(name)) for name in names]
    listed = join_parts(", ", parts[:max_count])
    return Text(listed, format_list(parts, max_count=max_count).removeprefix(listed))


def format_names(template: str, names: Iterable[object], max_count: int = MAX_LISTED_ITEMS) -> Text:
    """`template`, with the list of `names` in place of its {}."""
    before, after = template.split("{}")
    return Text(before, list_names(names, max_count), after)


def normalize_name(name: object) -> str:
    """Names match whatever their spacing, and in R's spelling of a power or the intercept."""
    return "".join(str(name).split()).replace("^", "**").replace("(Intercept)", "Intercept")


def find_names(requested: str | Iterable[str], names: Sequence[str], template: str) -> list[int]:
    """Indices into `names`. `template` starts the error, with {} for the unknown name."""
    known, indices = {normalize_name(name): j for j, name in enumerate(names)}, []
    for name in [requested] if isinstance(requested, str) else requested:
        if normalize_name(name) not in known:
            raise InputError(f"{template.format(repr(name))} {suggest_name(name, names)}")
        indices.append(known[normalize_name(name)])
    return indices
