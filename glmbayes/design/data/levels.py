"""Normalize and sort labels, and match new labels to a set of levels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise
from numbers import Real
from string import ascii_lowercase

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import DataError, format_list
from .numeric import Value, is_narrow_float, restore_decimals

_FIRST_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")
_YES_OR_NO = {"yes", "no", "y", "n", "true", "false", "t", "f"}
_WORD_SEPARATOR = re.compile(r"(?<=[^\W\d_]{2})[-_](?=[^\W\d_]{2})")
_INVISIBLE = re.compile("[\0\xad\u200b\u200e\u200f\ufeff]")
_MISSING_STRINGS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
"""pandas reads these as missing, except when they are padded with spaces."""


def normalize_text(text: str) -> str:
    """Text without extra spaces, line breaks or invisible characters."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def quote_name(name: str) -> str:
    """A column's name as it is typed in a formula."""
    if re.fullmatch(r"[^\W\d][\w.]*", name):
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def normalize_label(label: Hashable) -> Hashable:
    """A label as a plain Python value, without extra spaces; None if it is blank."""
    if isinstance(label, np.float16 | np.float32):
        label = restore_decimals(np.array(label), label.dtype).item()
    elif isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, str):
        text = normalize_text(label)
        return None if not text or (text in _MISSING_STRINGS and text != label) else text
    return int(label) if isinstance(label, float) and label.is_integer() else label


def sort_labels(labels: Sequence[Hashable]) -> list[Hashable]:
    """Numbers by size, then text by code point, as formulaic and statsmodels have them."""
    return sorted(labels, key=lambda x: (0, x, "") if isinstance(x, Real) else (1, 0, str(x)))


def is_default_order(labels: Sequence[Hashable]) -> bool:
    """Whether text labels are only sorted, and do not show an order as A, B, C or 1, 2, 3+ do."""
    texts = list(map(str, labels))
    is_sorted = list(labels) == sort_labels(labels) or texts == sorted(texts, key=str.casefold)
    if not is_sorted or not any(isinstance(label, str) for label in labels):
        return False
    if "".join(texts).lower() == ascii_lowercase[: len(texts)]:
        return False
    numbers = [float(match[0]) for match in map(_FIRST_NUMBER.search, texts) if match]
    wordings = {"".join(filter(str.isalpha, text)) for text in texts}
    increasing = len(numbers) == len(texts) and all(a < b for a, b in pairwise(numbers))
    return not (increasing and len(wordings) == 1)


def get_spelling_key(text: str) -> str:
    """A label with its punctuation and Unicode form normalized, and its case unchanged."""
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("\u2013", "-")
    return _WORD_SEPARATOR.sub(" ", text).rstrip(".,; ") or text


def has_regular_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _is_case_insensitive(text: str, keys: Collection[str]) -> bool:
    """True for words. In short or mixed-case codes, such as genotypes, case may be significant."""
    is_word = sum(map(str.isalpha, text)) > 2 or all(key in _YES_OR_NO for key in keys)
    return is_word and has_regular_case(text)


def merge_spellings(
    name: str, labels: Sequence[Hashable], counts: Array
) -> tuple[list[Hashable], list[str]]:
    """Each label's level, and a note on each set of labels that were spellings of one."""
    levels = [normalize_label(label) for label in labels]
    spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for level, count in zip(levels, counts, strict=True):
        if isinstance(level, str):
            spellings[get_spelling_key(level).casefold()][level] += count
    replacements: dict[Hashable, Hashable] = {}
    notes = []
    for variants in spellings.values():
        if len(variants) == 1:
            continue
        case_variants = set(map(get_spelling_key, variants))
        are_words = all(_is_case_insensitive(text, spellings) for text in case_variants)
        listed = format_list(map(repr, sorted(variants)))
        if len(case_variants) > 1 and not are_words:
            raise DataError(
                f"Column {name!r} has labels that differ only in letter case: {listed}. If they "
                "are one level, spell them alike, as with .str.lower(); if not, rename them so "
                "that they differ in more than case."
            )
        level = max(sorted(variants), key=variants.__getitem__)
        replacements.update(dict.fromkeys(variants, level))
        notes.append(f"In {name}, {listed} were read as {level!r}.")
    return [replacements.get(level, level) for level in levels], notes


def match_levels(labels: Sequence[Hashable], levels: Sequence[Hashable]) -> Array:
    """Each label's position in `levels`, or -1. Other spellings of a level count as it."""
    exact = {level: i for i, level in enumerate(levels)}
    if all(label in exact for label in labels):
        return np.array([exact[label] for label in labels], dtype=np.intp)
    texts = {get_spelling_key(str(level)): i for i, level in enumerate(levels)}
    keys = {text.casefold() for text in texts}
    folded = {text.casefold(): i for text, i in texts.items() if _is_case_insensitive(text, keys)}

    def match_spelling(label: Hashable) -> int:
        text = get_spelling_key(str(label))
        by_case = folded.get(text.casefold(), -1) if _is_case_insensitive(text, keys) else -1
        return -1 if label is None else exact.get(label, texts.get(text, by_case))

    return np.array([match_spelling(normalize_label(label)) for label in labels], dtype=np.intp)


def _list_labels(labels: Value) -> list[Hashable]:
    dtype = getattr(labels.dtype, "numpy_dtype", labels.dtype)
    if is_narrow_float(dtype):
        return restore_decimals(np.asarray(labels), dtype).tolist()
    return pd.Index(labels).tolist() if dtype.kind in "Mm" else labels.tolist()


def factorize_labels(values: Value) -> tuple[Array, list[Hashable], bool]:
    """Codes (-1 if missing), the distinct labels, and whether the input is a Categorical."""
    values = values.array if isinstance(values, pd.Series) else values
    if isinstance(values, pd.Categorical):
        return values.codes, _list_labels(values.categories), True
    codes, labels = pd.factorize(values if hasattr(values, "dtype") else np.asarray(values))
    return codes, _list_labels(labels), False


def remap_codes(codes: Array, positions: Array) -> Array:
    """`positions[codes]`, where -1 stays -1."""
    if positions.tolist() == list(range(len(positions))):
        return codes
    narrowest = np.min_scalar_type(-2 - positions.max())
    return np.append(positions, -1).astype(narrowest).take(codes)


def count_codes(codes: Array, size: int) -> Array:
    return np.bincount(codes[codes >= 0] if codes.min(initial=0) < 0 else codes, minlength=size)
