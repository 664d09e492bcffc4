"""Tables as self-contained HTML."""

import re

from glmbayes.presentation.escape import escape_html
from glmbayes.presentation.layout import Cell, Layout, Span
from glmbayes.presentation.numbers import NUMBER

# Colours are inherited or a translucent grey, so they suit light and dark pages. The selectors
# are long enough to outrank the table styles of Jupyter and of documentation themes.
_STYLE = """\
&{margin:1em 0;max-width:100%;line-height:1.45;text-align:left}
& .gb-title{font-weight:600;font-size:1.1em;margin:0 0 .4em;overflow-wrap:anywhere}
& dl{display:grid;grid-template-columns:fit-content(40%) minmax(0,1fr);gap:.1em 1.2em;\
margin:0 0 .8em;max-width:52em;font-size:.93em}
& dt,& dd{float:none;width:auto;margin:0;padding:0;font-weight:400;overflow-wrap:anywhere}
& dt{opacity:.7}
& .gb-scroll{overflow-x:auto;scrollbar-width:thin;scrollbar-color:#888a transparent}
& table{border-collapse:collapse;table-layout:auto;width:auto;margin:0;border:0;color:inherit;\
font-size:.93em;font-variant-numeric:tabular-nums lining-nums;\
border-top:2px solid;border-bottom:2px solid}
& table tr{background:none;border:0}
& table tbody tr:hover{background:#8882}
& table th,& table td{border:0;padding:.25em .7em;max-width:none;text-align:left;\
white-space:nowrap;font-weight:400}
& table thead{border-bottom:1px solid}
& table thead th{font-weight:600;vertical-align:bottom}
& table .gb-bold{font-weight:600}
& table .gb-right{text-align:right}
& table .gb-span{text-align:center;padding-bottom:0}
& .gb-span div{border-bottom:1px solid #888a;padding-bottom:.2em}
& [data-pad]::after{content:attr(data-pad);visibility:hidden}
& sup{line-height:0}
& .gb-note{margin:.45em 0 0;max-width:56em;font-size:.86em;opacity:.8;overflow-wrap:anywhere}\
""".replace("&", "div.glmbayes.gb-table")


def write_html(layout: Layout) -> str:
    lines = [
        '<div class="glmbayes gb-table tex2jax_ignore mathjax_ignore">',
        f"<style>\n{_STYLE}\n</style>",
    ]
    if layout.title:
        lines.append(f'<div class="gb-title">{escape_html(layout.title)}</div>')
    if layout.facts:
        facts = (f"<dt>{escape_html(k)}</dt><dd>{escape_html(v)}</dd>" for k, v in layout.facts)
        lines += ["<dl>", *facts, "</dl>"]
    lines += ['<div class="gb-scroll">', '<table data-quarto-disable-processing="true">']
    classes = [' class="gb-right"' if align_right else "" for align_right in layout.align_right]
    if layout.spans or any(layout.header):
        header = "".join(
            f'<th scope="col"{attribute}>{_write_heading(text)}</th>'
            for text, attribute in zip(layout.header, classes, strict=True)
        )
        spans = (f"<tr>{''.join(map(_write_span, line))}</tr>" for line in layout.spans)
        lines += ["<thead>", *spans, f"<tr>{header}</tr>", "</thead>"]
    lines.append("<tbody>")
    for row in layout.rows:
        cells = [_write_cell(c, classes[j], j < layout.index_depth) for j, c in enumerate(row)]
        if row[0].is_section:
            cells = [f'<th class="gb-bold" colspan="{len(row)}">{escape_html(row[0].text)}</th>']
        lines.append(f"<tr>{''.join(cells)}</tr>")
    lines += ["</tbody>", "</table>", "</div>"]
    lines += [f'<p class="gb-note">{escape_html(note)}</p>' for note in layout.notes]
    return "\n".join([*lines, "</div>"])


def _write_heading(text: str) -> str:
    """On a narrow page it wraps, but not within `(95% CrI)` or `P(> 1)`."""
    return re.sub(r"(?<=%) (?=CrI)|(?<=\(&gt;) ", "&nbsp;", escape_html(text))


def _write_span(span: Span) -> str:
    content = f"<div>{escape_html(span.text)}</div>" if span.text else ""
    return f'<th class="gb-span" colspan="{span.width}">{content}</th>'


def _write_cell(cell: Cell, attributes: str, is_label: bool) -> str:
    text = escape_html(cell.text)
    if is_label:
        attributes = f' style="padding-left:{0.7 + cell.indent}em"' * bool(cell.indent)
        return f'<th scope="row"{attributes}>{text}</th>'
    if cell.is_number:
        text = NUMBER.sub(_write_number, text).replace("-", "&minus;")
        text = text.replace(" to ", "&nbsp;to&nbsp;")  # an interval wraps only before its bracket
    if cell.padding:
        attributes += f' data-pad="{cell.padding}"'
    return f"<td{attributes}>{text}</td>"


def _write_number(number: re.Match[str]) -> str:
    mantissa, exponent = number.groups()
    return f"{mantissa}&times;10<sup>{int(exponent)}</sup>" if exponent else mantissa
