"""A whole analysis as one HTML page, or as Markdown with its figures beside it."""

import hashlib
import io
import os
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ..errors import InputError
from ..extras import import_extra
from .escape import escape_markdown, sanitize_text
from .files import write_atomically
from .glossary import find_definitions
from .table import Table

HTML_SUFFIXES, MARKDOWN_SUFFIXES = (".html", ".htm"), (".md", ".markdown", ".qmd")


class Figure(NamedTuple):
    caption: str
    png: bytes
    wide: bool


@dataclass
class Section:
    heading: str
    paragraphs: list[str] = field(default_factory=list)
    bullets: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    definitions: dict[str, str] = field(default_factory=dict)


def define_terms(sections: list[Section]) -> None:
    """Define each technical term in the first section that uses it."""
    defined: set[str] = set()
    for section in sections:
        texts = [*section.paragraphs, *section.bullets, *map(repr, section.tables)]
        texts += [figure.caption for figure in section.figures]
        found = find_definitions(" ".join(" ".join(texts).split()))
        section.definitions = {term: text for term, text in found.items() if term not in defined}
        defined |= found.keys()


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Validate `path` and the plotting dependency before the report is computed."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in HTML_SUFFIXES + MARKDOWN_SUFFIXES:
        raise InputError(f"A report's name must end in .html or .md; got {target.name!r}.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no directory {str(target.parent)!r} for the report.")
    import_extra("matplotlib", "plot")
    return target


def render_figure(
    caption: str, plot: Callable[..., object], size: tuple[float, float] | None = None
) -> Figure:
    """Render without pyplot, so that no window opens and the user's figures are unchanged."""
    module = import_extra("matplotlib.figure", "plot")
    figure = module.Figure(size or (4.4, 3.1), layout="constrained")
    plot(ax=figure.add_subplot())
    figure.savefig(png := io.BytesIO(), format="png", dpi=160, facecolor="white")
    return Figure(caption, png.getvalue(), size is not None)


def write_report(target: Path, title: str, subtitle: str, sections: list[Section]) -> None:
    is_html = target.suffix.lower() in HTML_SUFFIXES
    (_write_page if is_html else _write_markdown)(target, title, subtitle, sections)


def _escape(text: str) -> str:
    return escape_markdown(sanitize_text(text))


def _write_markdown(target: Path, title: str, subtitle: str, sections: list[Section]) -> None:
    directory = target.with_name(f"{target.stem}_files")
    blocks, figures = [f"# {_escape(title)}", _escape(subtitle)], {}
    for section in sections:
        blocks.append(f"## {section.heading}")
        blocks += map(_escape, section.paragraphs)
        blocks.append("\n".join(f"- {_escape(t)}" for t in section.bullets))
        blocks += [table._repr_markdown_() for table in section.tables]
        for caption, png, _ in section.figures:
            # Named by content, so that an earlier report keeps its figures if this write fails.
            figures[name := f"figure-{hashlib.sha256(png).hexdigest()[:16]}.png"] = png
            blocks.append(f"![{_escape(caption)}]({quote(directory.name)}/{name})")
        definitions = section.definitions.items()
        blocks.append("\n".join(f"- **{term}**: {text}" for term, text in definitions))
    directory.mkdir(exist_ok=True)
    for name, png in figures.items():
        write_atomically(directory / name, png)
    write_atomically(target, "\n\n".join(filter(None, blocks)) + "\n")
    for existing in directory.glob(f"figure-{'[0-9a-f]' * 16}.png"):
        if existing.name not in figures:
            existing.unlink()


def _write_page(target: Path, title: str, subtitle: str, sections: list[Section]) -> None:
    from jinja2 import Environment

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda png: b64encode(png).decode()
    environment.filters["sanitize"] = sanitize_text
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    texts = {"title": sanitize_text(title), "subtitle": sanitize_text(subtitle)}
    write_atomically(target, environment.from_string(template).render(texts, sections=sections))
