"""Tables as plain text and as Markdown, the two formats that are padded to a grid."""

import wcwidth

from glmbayes.presentation.escape import escape_markdown
from glmbayes.presentation.layout import Cell, Layout, Span

_MAX_LINE_WIDTH = 88
_COLUMN_SEPARATOR = "  "


def write_text(layout: Layout) -> str:
    # The rules are ASCII so that printing works whatever the stream's encoding.
    body = [
        ["  " * cell.indent + cell.text + " " * len(cell.padding) for cell in row]
        for row in layout.rows
        if not row[0].is_section
    ]
    widths = [max(width, 1) for width in layout.measure_columns()]
    header = _justify(layout.header, widths, layout.align_right)
    lines = _write_grid([header, *body], layout.align_right)
    sections = {i: row[0].text for i, row in enumerate(layout.rows, 1) if row[0].is_section}
    for index, text in sections.items():
        lines.insert(index, text)
    width = max([_sum_widths(widths), *map(wcwidth.width, sections.values())])
    table = ["=" * width]
    for spans in layout.spans:
        table += _write_spans(spans, widths)
    if layout.spans or any(layout.header):
        table += [lines[0], "-" * width]
    table += [*lines[1:], "=" * width]
    notes = [line for note in layout.notes for line in _wrap_text(note)]
    blocks = [_wrap_text(layout.title), _write_facts(layout.facts), table + notes]
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block)


def write_markdown(layout: Layout) -> str:
    # A pipe table has one line of headings, so each repeats the headings above it.
    header = list(layout.header)
    for spans in reversed(layout.spans):
        for span in (span for span in spans if span.text):
            for j in range(span.start, span.start + span.width):
                header[j] = f"{span.text}: {header[j]}"
    rows = [[escape_markdown(text) for text in header]]
    rows += [[_write_markdown_cell(cell) for cell in row] for row in layout.rows]
    widths = [max(3, *map(wcwidth.width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, _justify([":"] * len(widths), widths, layout.align_right, "-"))
    padded = (_justify(row, widths, layout.align_right) for row in rows)
    blocks = [
        _write_bold(layout.title),
        "\n".join(_write_markdown_fact(label, value) for label, value in layout.facts),
        "\n".join(f"| {' | '.join(row)} |" for row in padded),
        *map(escape_markdown, layout.notes),
    ]
    return "\n\n".join(block for block in blocks if block)


def _justify(
    row: list[str], widths: list[int], align_right: list[bool], fill: str = " "
) -> list[str]:
    methods = (wcwidth.rjust if is_right else wcwidth.ljust for is_right in align_right)
    return [pad(text, width, fill) for pad, text, width in zip(methods, row, widths, strict=True)]


def _write_grid(rows: list[list[str]], align_right: list[bool]) -> list[str]:
    from tabulate import tabulate

    return tabulate(
        [[text or " " for text in row] for row in rows],
        tablefmt="simple",
        colalign=["right" if is_right else "left" for is_right in align_right],
        disable_numparse=True,
        preserve_whitespace=True,
    ).split("\n")[1:-1]  # without its rules


def _sum_widths(widths: list[int]) -> int:
    return sum(widths) + len(_COLUMN_SEPARATOR) * (len(widths) - 1)


def _write_spans(spans: list[Span], widths: list[int]) -> list[str]:
    sized = [(text, _sum_widths(widths[start : start + count])) for text, start, count in spans]
    return [
        _COLUMN_SEPARATOR.join(wcwidth.center(text, width) for text, width in sized),
        _COLUMN_SEPARATOR.join(("-" if text else " ") * width for text, width in sized),
    ]


def _wrap_text(text: str, width: int = _MAX_LINE_WIDTH) -> list[str]:
    return wcwidth.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _write_facts(facts: list[tuple[str, str]]) -> list[str]:
    indent = max((wcwidth.width(label) for label, _ in facts), default=0) + len(_COLUMN_SEPARATOR)
    width = max(_MAX_LINE_WIDTH - indent, 40)
    return [
        wcwidth.ljust("" if line_index else label, indent) + line
        for label, value in facts
        for line_index, line in enumerate(_wrap_text(value, width) or [""])
    ]


def _write_bold(text: str) -> str:
    return f"**{escape_markdown(text)}**" if text else ""


def _write_markdown_fact(label: str, value: str) -> str:
    prefix = f"{_write_bold(label)}: " if label else ""
    return f"- {prefix}{escape_markdown(value)}"


def _write_markdown_cell(cell: Cell) -> str:
    if cell.is_number:
        return cell.text + " " * len(cell.padding)
    return "&emsp;" * cell.indent + (_write_bold if cell.is_bold else escape_markdown)(cell.text)
