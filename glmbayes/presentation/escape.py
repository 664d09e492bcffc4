"""Escaping users' names and labels for each format.

`sanitize_text` comes first, for every format; the others take its result.
"""

import html
import re
import unicodedata
from itertools import groupby

_LINE_BREAKS = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]+")
# Control codes, overrides of the writing direction, and what cannot be encoded.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def sanitize_text(value: object) -> str:
    """One line of text, with control characters spelled out as Python would."""
    text = _LINE_BREAKS.sub(" ", str(value))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text).strip()


def escape_html(text: str) -> str:
    # MathJax does not look for a delimiter across elements.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(text))


_MARKDOWN_SPECIAL = re.compile(
    r"""
      [\\`*\[\]{}|\#$&^@]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore within a word is harmless
    | (?<![ ])[~<>] | [~<>](?![ ])  # and so are these between spaces
    | :(?=[\w+-]+:)                 # a:b:c holds the name of an emoji
    | " | (?<![^\W_])' | '(?![^\W_])  # Pandoc would pair these as quotation marks
    | -(?=-) | \.(?=\.\.|\ \.)     # and merge these into a dash or an ellipsis
    | (?<=^[Tt]able):               # and read this as the caption of a table
    | ^[-+=:!%]                     # these could open a list, a rule or a block
    """,
    re.VERBOSE,
)
_LIST_MARKER = re.compile(r"^(\(?(?:\d+|[a-z]|[ivxlcdm]+))([.)])(?= |$)", re.IGNORECASE)
_MARKDOWN_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "<span>&#36;</span>"}


def escape_markdown(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        # Dialects agree on a backslash for only some characters, but on entities for all.
        if match[0] in "`*_[]{}#-+!.":
            return "\\" + match[0]
        return _MARKDOWN_ENTITIES.get(match[0], f"&#{ord(match[0])};")

    return _LIST_MARKER.sub(r"\1\\\2", _MARKDOWN_SPECIAL.sub(replace, text))


def _build_command_table(characters: str, commands: str, template: str) -> dict[str, str]:
    return dict(zip(characters, (template % each for each in commands.split()), strict=True))


# Only what LaTeX has without packages, in its default font encoding as well as in T1.
_LATEX = {
    **{character: "\\" + character for character in "_%&$#{}"},
    # At the start of a row, these would be read as arguments of the line break before it.
    **{character: "{" + character + "}" for character in "[]*"},
    '"': r"\texttt{\char34}",
    "\N{NO-BREAK SPACE}": "~",
    **_build_command_table(
        "\\^<>|`\u2013\u2014\u2018\u2019“”…°£€§µ",
        "backslash asciicircum less greater bar asciigrave endash emdash quoteleft quoteright "
        "quotedblleft quotedblright ellipsis degree sterling euro section mu",
        r"\text%s{}",
    ),
    **_build_command_table("ßæÆœŒøØłŁ\u0131", "ss ae AE oe OE o O l L i", r"\%s{}"),
    **_build_command_table(
        "αβγδεζηθικλμνξπρςστυφχψωϵϕΓΔΘΛΞΠΣΥΦΨΩ~±\u00d7÷·≤≥≠≈∞→←√",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
        "varsigma sigma tau upsilon varphi chi psi omega epsilon phi Gamma Delta Theta Lambda Xi "
        "Pi Sigma Upsilon Phi Psi Omega sim pm times div cdot leq geq neq approx infty "
        "rightarrow leftarrow surd",
        r"\ensuremath{\%s}",
    ),
    **_build_command_table("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "A B E Z H I K M N O P T X o", "%s"),  # noqa: RUF001
    **_build_command_table("⁰¹²³⁴⁵⁶⁷⁸⁹", "0 1 2 3 4 5 6 7 8 9", r"\textsuperscript{%s}"),
    **_build_command_table("₀₁₂₃₄₅₆₇₈₉", "0 1 2 3 4 5 6 7 8 9", r"\textsubscript{%s}"),
    "\N{MINUS SIGN}": r"\ensuremath{-}",
}
_TEXT_ACCENTS = _build_command_table(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
    "` ' ^ ~ = u . \" r H v d c",
    r"\%s{%%s}",
)
_MATH_ACCENTS = _build_command_table(
    "\u0300\u0301\u0302\u0303\u0304\u0307\u0308",
    "grave acute hat tilde bar dot ddot",
    r"\ensuremath{\%s{%%s}}",
)


def escape_latex(text: str) -> str:
    parts = []
    characters = re.findall(r".[\u0300-\u036f]*", unicodedata.normalize("NFC", text))
    pairs = [(character, _translate_character(character)) for character in characters]
    for has_command, run in groupby(pairs, key=lambda pair: pair[1] is not None):
        joined = "".join(command or character for character, command in run)
        parts.append(joined if has_command else _write_unicode_fallback(joined))
    # Doubled, these would merge into a dash or a quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(parts))


def _translate_character(character: str) -> str | None:
    """A character and its accents in ASCII, or None if LaTeX has no commands for them."""
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    command = _translate_character(base) if marks else None
    if command is None:
        return None
    accents = _MATH_ACCENTS if command.startswith(r"\ensuremath") else _TEXT_ACCENTS
    if not all(mark in accents for mark in marks):
        return None
    for mark in marks:
        command = accents[mark] % command
    return command


def _write_unicode_fallback(text: str) -> str:
    """XeLaTeX and LuaLaTeX get the characters; pdfLaTeX, which would fail, gets code points."""
    code_points = "".join(f"[U+{ord(character):04X}]" for character in text)
    text = "".join(_LATEX.get(each, each) if each.isascii() else each for each in text)
    return rf"{{\ifdefined\Umathchar {text}\else {code_points}\fi}}"
