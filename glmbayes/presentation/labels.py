"""Replacing the names of variables, levels, terms and coefficients with the user's labels."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

from ..errors import InputError
from ..names import Event, Name, Part, Text, normalize_name

type Labels = Mapping[Any, str] | None
"""By the name of a variable, level, term or coefficient. Names that do not occur are ignored."""

_TOKEN = re.compile(
    r"`[^`]*`|[()\[\]]|(?P<operator>:|, | (?:[-+*/~<>]|[<>=]=|\*\*|\|\|?|vs) "
    r"|(?<=[\w)\]`])[<>]=?(?=[-\w.(`]))"
)
_CALL = re.compile(r"([\w.]*)\((.*)\)", re.DOTALL)
_FACTOR_FUNCTIONS = {"C", "factor", "as.factor", "as_factor", "ordered", "relevel"}


def apply_labels(text: str, labels: Labels) -> str:
    """`text` with each name in it labelled, or unchanged if it has none.

    With labels for `race`, `black` and `age`, `race[T.black]:log(age)` becomes
    `Race (Black): log(Age)`. A label for a whole name takes precedence over those of its parts.
    """
    return Labeller(labels).apply(text)


class Labeller:
    """Validated labels, to apply to many names."""

    def __init__(self, labels: Labels = None) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            raise InputError(
                f'labels must be a dict such as {{"lwt": "Weight"}}; got {type(labels).__name__}.'
            )
        for name, label in (labels or {}).items():
            if not isinstance(label, str):
                raise InputError(f"labels[{name!r}] must be a string; got {label!r}.")
        self.labels = {_normalize(str(name)): label for name, label in (labels or {}).items()}

    def get_label(self, name: str) -> str | None:
        return self.labels.get(_normalize(name))

    def apply(self, text: str) -> str:
        if not self.labels:
            return text
        if (label := self.get_label(text)) is not None:
            return label
        parts = _split_operands(text)
        if len(parts) > 1:
            labelled = [part if i % 2 else self.apply(part) for i, part in enumerate(parts)]
            spaced = (": " if part == ":" else part for part in labelled)
            return text if labelled == parts else "".join(spaced)
        if factor_and_level := _split_level(text):
            factor, level = factor_and_level
            if (label := self.find_level_label(factor, level, exact=True)) is not None:
                return label
            pair = self.apply(factor), self.get_label(level) or level
            return text if pair == factor_and_level else f"{pair[0]} ({pair[1]})"
        if (variable := strip_factor_call(text)) != text and (label := self.get_label(variable)):
            return label
        if call := _CALL.fullmatch(text):
            return f"{call[1]}({self.apply(call[2])})"
        return text

    def render(self, part: Part) -> str:
        """Prose, with the names that it marks labelled. A plain string has none."""
        match part:
            case Text():
                label = None if part.key is None else self.get_label(part.key)
                return "".join(map(self.render, part.parts)) if label is None else label
            case Name(text, None):
                return self.apply(text)
            case Name(text, str(factor)):
                return self.find_level_label(factor, text) or text
            case Event(outcome, level):
                label, level_label = self.get_label(outcome), self.find_level_label(outcome, level)
                if label and level == "1" and level_label is None:  # the label names the event
                    return label
                return f"{self.apply(outcome)} = {level_label or level}"
        return str(part)

    def find_level_label(self, factor: str, level: Hashable, exact: bool = False) -> str | None:
        """The label of `factor[T.level]` or `factor[level]`; unless `exact`, or else of `level`."""
        factors = factor, strip_factor_call(factor)
        names = [f"{name}[{prefix}{level}]" for name in factors for prefix in ("T.", "")]
        labels = map(self.get_label, names if exact else [*names, str(level)])
        return next((label for label in labels if label is not None), None)


def strip_factor_call(text: str) -> str:
    """`relevel(race, 'black')` as `race`."""
    if (call := _CALL.fullmatch(text)) and call[1] in _FACTOR_FUNCTIONS:
        variable, *rest = _split_operands(call[2])
        if rest[:1] in ([], [", "]):
            return variable.strip("`")
    return text


def _normalize(name: str) -> str:
    """Spacing is ignored in a call, but it distinguishes the names of columns and of levels."""
    return normalize_name(name) if _CALL.match(name) else name.strip("`")


def _split_operands(text: str) -> list[str]:
    """Operands alternating with the operators that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        # Brackets of either kind pair up, as in the level (20,30].
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
        if token["operator"] and depth == 0:
            parts += [text[start : token.start()], token[0]]
            start = token.end()
    return [*parts, text[start:]]


def _split_level(text: str) -> tuple[str, str] | None:
    """`race[T.black]` as `race` and `black`."""
    depth = 0
    for token in _TOKEN.finditer(text) if text.endswith("]") else ():
        if token[0] == "[" and depth == 0 and token.start():
            return text[: token.start()], text[token.end() : -1].removeprefix("T.")
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
    return None
