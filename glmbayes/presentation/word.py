"""Tables as Word documents, ruled as in a journal."""

import io
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..extras import import_extra
from .files import write_atomically
from .layout import Cell, Layout
from .numbers import NUMBER

if TYPE_CHECKING:
    from docx.document import Document
    from docx.table import _Cell

MAX_ROWS, MAX_COLUMNS = 10_000, 63  # Word allows no more columns
_POINT = 12_700  # in English Metric Units, which python-docx uses for every length
_FONT_SIZE, _MIN_FONT_SIZE = 9.5, 6
_CHARACTER_WIDTH, _CELL_MARGINS = 0.56, 18  # in font sizes; in points, with room for bold type
_MAX_COLUMN_WIDTH = 40  # in characters; longer labels wrap
_MARGIN = 72 * _POINT
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def check_size(row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS:
        raise InputError(
            f"A Word table may have {MAX_ROWS:,} rows and {MAX_COLUMNS} columns; this one has "
            f"{row_count:,} and {column_count:,}. Use to_frame().to_csv() instead."
        )


def save_document(path: str | os.PathLike[str], layout: Layout) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() != ".docx":
        raise InputError(f"A Word document's name must end in .docx; got {target.name!r}.")
    _add_table(document := _create_document(), layout)
    document.save(buffer := io.BytesIO())
    write_atomically(target, buffer.getvalue())
    return target


def _create_document() -> Document:
    document = import_extra("docx", "docx", "python-docx").Document()
    document.core_properties.author = document.core_properties.comments = ""
    document.sections[0].left_margin = document.sections[0].right_margin = _MARGIN
    document.styles["Normal"].font.name = "Arial"
    caption = document.styles["Caption"]
    caption.font.size, caption.font.color.rgb = 11 * _POINT, None
    caption.paragraph_format.keep_with_next = True
    for name, size, spacing in (("Table Text", _FONT_SIZE, 2), ("Table Note", 8, 3)):
        style = document.styles.add_style(name, caption.type)
        style.base_style, style.font.size = document.styles["Normal"], int(size * _POINT)
        style.paragraph_format.space_before = spacing * _POINT
        style.paragraph_format.space_after = 2 * _POINT
        style.paragraph_format.line_spacing = 1
    return document


def _fit_to_page(document: Document, layout: Layout) -> list[int]:
    """The columns' widths. A wide table turns the page to landscape, and then shrinks the font."""
    page, lengths = document.sections[0], layout.measure_columns()
    widths = [
        (min(length, _MAX_COLUMN_WIDTH) * _CHARACTER_WIDTH * _FONT_SIZE + _CELL_MARGINS) * _POINT
        for length in lengths
    ]
    if sum(widths) > 1.1 * ((page.page_width or 0) - 2 * _MARGIN):
        from docx.enum.section import WD_ORIENT

        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    scale = min(((page.page_width or 0) - 2 * _MARGIN) / sum(widths), 1)
    font_size = max(int(2 * _FONT_SIZE * scale) / 2, _MIN_FONT_SIZE)
    document.styles["Table Text"].font.size = int(font_size * _POINT)
    return [int(width * scale) for width in widths]


def _add_table(document: Document, layout: Layout) -> None:
    from docx.oxml import OxmlElement

    check_size(len(layout.rows), len(layout.header))
    if layout.title:
        document.add_paragraph(layout.title, "Caption")
    for label, value in layout.facts:
        paragraph = document.add_paragraph(style="Table Note")
        paragraph.add_run(f"{label}: ").bold = True
        paragraph.add_run(value)
    table = document.add_table(0, len(layout.header))
    table.autofit = False
    for column, width in zip(table.columns, _fit_to_page(document, layout), strict=True):
        column.width = width
    alignments = ["right" if is_right else "left" for is_right in layout.align_right]
    for spans in layout.spans:
        cells = table.add_row().cells
        for text, start, count in spans:
            merged = cells[start].merge(cells[start + count - 1])
            _write_cell(merged, Cell(text, is_bold=True), "center", ["bottom"] * bool(text))
    header = [[Cell(text, is_bold=True) for text in layout.header]] * any(layout.header)
    for index, row in enumerate(header + layout.rows):
        cells = table.add_row().cells
        if row[0].is_section:
            _write_cell(cells[0].merge(cells[-1]), row[0], "left", [])
            continue
        edges = ["bottom"] * (index < len(header))
        for target, cell, alignment in zip(cells, row, alignments, strict=True):
            _write_cell(target, cell, alignment, edges)
    for heading_row in table.rows[: len(layout.spans) + len(header)]:  # repeated on each page
        heading_row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    table._tbl.tblPr.insert_element_before(
        _build_borders("w:tblBorders", ["top", "bottom"], 8), "w:tblLayout"
    )
    for note in layout.notes or [""]:
        document.add_paragraph(note, "Table Note")


def _build_borders(tag: str, edges: list[str], size: int) -> object:
    """python-docx has no interface to borders. `size` is in eighths of a point."""
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    rules = "".join(f'<w:{edge} w:val="single" w:sz="{size}"/>' for edge in edges)
    return parse_xml(f"<{tag} {nsdecls('w')}>{rules}</{tag}>")


def _write_cell(target: _Cell, cell: Cell, alignment: str, edges: list[str]) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH

    paragraph, text = target.paragraphs[0], cell.text
    paragraph._p.style = "TableText"  # by identifier, as a look-up by name takes a millisecond
    paragraph.alignment = WD_ALIGN_PARAGRAPH.from_xml(alignment)
    if cell.indent:
        paragraph.paragraph_format.left_indent = int(cell.indent * _FONT_SIZE * _POINT)
    if cell.is_number:
        text = NUMBER.sub(_write_number, text).replace("-", "\N{MINUS SIGN}")
        text += cell.padding.replace("0", "\N{FIGURE SPACE}").replace(".", "\N{PUNCTUATION SPACE}")
    paragraph.add_run(text).bold = cell.is_bold or None
    if edges:
        target._tc.get_or_add_tcPr().append(_build_borders("w:tcBorders", edges, 4))


def _write_number(number: re.Match[str]) -> str:
    mantissa, exponent = number.groups()
    if not exponent:
        return mantissa
    return f"{mantissa}\N{MULTIPLICATION SIGN}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
