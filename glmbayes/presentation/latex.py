"""Tables as LaTeX, in booktabs style.

The result is not a float, so it can go inside the user's own `table` or Quarto's.
"""

import re
from collections.abc import Iterable

from glmbayes.presentation.escape import escape_latex
from glmbayes.presentation.layout import Cell, Layout, Span
from glmbayes.presentation.numbers import NUMBER

_MAX_ROWS_PER_PAGE = 40
_LINE_WIDTH = 345  # of an article's text, in points
# Each size's commands, and the widths in points of a digit and of the gap between two columns.
_FONT_SIZES = {
    "": (5.0, 12),
    r"\small": (4.63, 12),
    r"\footnotesize\setlength{\tabcolsep}{4pt}": (4.25, 8),
    r"\scriptsize\setlength{\tabcolsep}{3pt}": (3.99, 6),
}
_BEFORE_INTERVAL = re.compile(r" (?=\((?:[-$\d]\S* to [-$\d]\S*|[\d.]+\\?% CrI)\)$)")


def write_latex(layout: Layout) -> str:
    is_multipage = len(layout.rows) > _MAX_ROWS_PER_PAGE
    begin, end = r"\noindent\begin{minipage}{\linewidth}", r"\end{minipage}\par"
    if is_multipage:
        begin, end = r"\begingroup", r"\endgroup"
    lines = [rf"% Needs \usepackage{{booktabs{',longtable' * is_multipage}}}"]
    lines += [r"\par\medskip" + begin, r"\raggedright\setlength{\parskip}{0pt}"]
    if layout.title:
        lines.append(rf"\textbf{{{escape_latex(layout.title)}}}\par\nopagebreak\smallskip")
    if layout.facts:
        lines += _write_facts(layout.facts)
    lines += _write_tabular(layout, is_multipage)
    lines += [rf"\smallskip{{\footnotesize {escape_latex(note)}\par}}" for note in layout.notes]
    return "\n".join([*lines, end + r"\medskip"])


def _write_facts(facts: list[tuple[str, str]]) -> list[str]:
    indent = min(0.55 * max(len(label) for label, _ in facts), 14) + 1.5
    return [
        rf"{{\small\begin{{tabular}}{{@{{}}lp{{\dimexpr\linewidth-{indent:.1f}em\relax}}@{{}}}}",
        *(rf"{escape_latex(k)} & \raggedright {escape_latex(v)} \tabularnewline" for k, v in facts),
        r"\end{tabular}\par}\nopagebreak\medskip",
    ]


def _write_tabular(layout: Layout, is_multipage: bool) -> list[str]:
    name = "longtable" if is_multipage else "tabular"
    columns = "".join("r" if align_right else "l" for align_right in layout.align_right)
    begin = rf"\begin{{{name}}}{'[l]' if is_multipage else ''}{{@{{}}{columns}@{{}}}}"
    sizes = _list_fitting_sizes(layout.measure_columns())
    if is_stacked := not sizes:  # each interval goes below its estimate
        sizes = _list_fitting_sizes(layout.measure_columns(_measure_stacked))
    lines = ["{" + (sizes[0] if sizes else [*_FONT_SIZES][-1]) + begin, r"\toprule"]
    for spans in layout.spans:
        lines += _write_spans(spans, len(columns))
    if layout.spans or any(layout.header):
        lines += [_write_row(map(escape_latex, layout.header), is_stacked), r"\midrule"]
    if is_multipage:
        lines.append(r"\endhead")
    for row in layout.rows:
        cells = [*map(_write_cell, row)]
        if row[0].is_section:
            cells = [rf"\multicolumn{{{len(row)}}}{{@{{}}l@{{}}}}{{{cells[0]}}}"]
        lines.append(_write_row(cells, is_stacked and not row[0].is_section))
    return [*lines, r"\bottomrule", rf"\end{{{name}}}\par}}"]


def _list_fitting_sizes(widths: list[int]) -> list[str]:
    """Largest first, for columns of these widths in characters."""
    return [
        size
        for size, (character, gap) in _FONT_SIZES.items()
        if character * sum(widths) + gap * (len(widths) - 1) <= _LINE_WIDTH
    ]


def _measure_stacked(text: str) -> int:
    return max(map(len, _BEFORE_INTERVAL.split(text)))


def _write_spans(spans: list[Span], column_count: int) -> list[str]:
    headings = (rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(t)}}}" for t, _, width in spans)
    rules = (
        rf"\cmidrule({'l' if start + width == column_count else 'lr'})"
        f"{{{start + 1}-{start + width}}}"
        for text, start, width in spans
        if text
    )
    return [_write_row(headings), " ".join(rules)]


def _write_row(cells: Iterable[str], is_stacked: bool = False) -> str:
    def stack(cell: str) -> str:
        lines = _BEFORE_INTERVAL.split(cell)
        text = r"\\".join(lines)
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\end{{tabular}}" if lines[1:] else cell

    return " & ".join(map(stack, cells) if is_stacked else cells) + r" \\"


def _write_cell(cell: Cell) -> str:
    if not cell.is_number:
        text = escape_latex(cell.text)
        return r"\quad{}" * cell.indent + (rf"\textbf{{{text}}}" if cell.is_bold else text)
    padding = rf"\phantom{{{cell.padding}}}" if cell.padding else ""

    def write_number(number: re.Match[str]) -> str:
        text, exponent = number.groups()
        for symbol, command in ((",", "{,}"), ("%", r"\%"), ("<", "{<}"), (">", "{>}")):
            text = text.replace(symbol, command)
        return rf"${text}{{\times}}10^{{{int(exponent)}}}$" if exponent else f"${text}{padding}$"

    return NUMBER.sub(write_number, cell.text).replace("-inf", "$-$inf")
