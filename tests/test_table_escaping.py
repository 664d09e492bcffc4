"""Users' labels stay text wherever they appear, in every format."""

import json
import random
import re
import shutil
import subprocess
from html.parser import HTMLParser

import markdown
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glmbayes.presentation.escape import escape_latex, sanitize_text
from glmbayes.presentation.table import Table

SPECIAL_LABELS = [
    *"_%&<>|*$#{}~^\\[]`=\"'-+:!@ \n\x00\x1b",
    *["[T.b]", "I(x ** 2)", "$x$", r"\(x\)", "<b>a</b>", "&amp;", "[a](b)", "1. a", "---", "a_b"],
    *["a:b:c", "a < b", "βΩά", "Émilie Dvořák", "Łódź ą", "体重", "R² ≤ 5 µg", "😀"],
]
PANDOC_LABELS = [
    *["(a) b", "A) b", "iv. b", "a.  b", "(@) a", "#. a", "Table: a", "@cite", "[^1]", "^[a]"],
    *["H~2~O", "a^2^", "~~a~~", "a--b", "a...", "a . . .", '"a"', "it's", "{#a}", "::: a", "~ a"],
]
labels = st.lists(st.sampled_from(SPECIAL_LABELS) | st.text(max_size=3), max_size=5).map("".join)
property_settings = settings(max_examples=120, derandomize=True, database=None, deadline=None)
LABEL_OCCURRENCES = 8


def make_labelled_table(label):
    index = pd.Index([label], name=label, dtype=object)
    frame = pd.DataFrame([[label]], index=index, columns=index, dtype=object)
    return Table(frame, title=label, facts=[(label, label)], notes=[label])


class PageParser(HTMLParser):
    """The elements of a page, and the text within them."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(re.sub(r"(?s)<style>.*?</style>", "", source))

    def handle_starttag(self, tag, attributes):
        if tag != "span":
            self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def collapse_whitespace(text):
    return "".join(text.split())


@property_settings
@given(labels.filter(sanitize_text))
@example("\ud800")
def test_any_label_survives_each_format(label):
    table, ordinary, text = (
        make_labelled_table(label),
        make_labelled_table("x"),
        sanitize_text(label),
    )

    assert (
        collapse_whitespace(table.to_text()).count(collapse_whitespace(text)) >= LABEL_OCCURRENCES
    )
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", table.to_text())

    for render in (
        Table.to_html,
        lambda item: markdown.markdown(item.to_markdown(), extensions=["tables"]),
    ):
        page, expected = PageParser(render(table)), PageParser(render(ordinary))
        assert page.tags == expected.tags
        assert collapse_whitespace(page.text) == collapse_whitespace(
            expected.text.replace("x", text)
        )

    escaped = escape_latex(text)
    assert table.to_latex().count(escaped) >= LABEL_OCCURRENCES
    bare = re.sub(r"\\([a-zA-Z]+|[^a-zA-Z])", "", escaped)
    assert not set(bare) & set("_%&$#^<>|`")
    assert bare.count("{") == bare.count("}")
    assert not escaped.startswith(("[", "*"))


def test_control_characters_are_escaped():
    assert sanitize_text("a\r\nb\x1b[0m\u202e") == r"a b\x1b[0m\u202e"


def test_dollars_cannot_pair_up_as_maths():
    table = make_labelled_table("$x$")
    assert "$x" not in table.to_html() + table.to_markdown()


def test_ordinary_markdown_stays_readable():
    assert "**log(y_1) ~ a:b**" in make_labelled_table("log(y_1) ~ a:b").to_markdown()


def read_pandoc_text(node):
    """The text of a Pandoc syntax tree, with the name of each element that is not plain text."""
    match node:
        case {"t": "Str", "c": text}:
            return text
        case {"t": "Space" | "Span" | "RawInline" as kind} if kind != "RawInline" or (
            node["c"][1] in ("<span>", "</span>")
        ):
            return read_pandoc_text(node["c"]) if kind == "Span" else ""
        case {"t": kind} if not kind.startswith("ColWidth"):
            return f"<{kind}>{read_pandoc_text(node.get('c'))}"
    return "".join(map(read_pandoc_text, node)) if isinstance(node, list) else ""


@pytest.mark.skipif(not shutil.which("pandoc"), reason="pandoc is not installed")
@pytest.mark.parametrize("dialect", ["markdown", "commonmark_x", "gfm"])
def test_labels_stay_text_in_pandoc(dialect):
    rng, parts = random.Random(0), [*SPECIAL_LABELS, *PANDOC_LABELS]
    texts = parts + ["".join(rng.choices(parts, k=3)) for _ in range(150)]
    texts = ["x", *filter(None, map(sanitize_text, texts))]
    source = "\n\n# SEPARATOR\n\n".join(make_labelled_table(t).to_markdown() for t in texts)
    command = ["pandoc", "--from", dialect, "--to", "json"]
    run = subprocess.run(command, input=source.encode(), capture_output=True, timeout=120)
    tree = read_pandoc_text(json.loads(run.stdout)["blocks"])
    tree = tree.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")  # an apostrophe within a word
    ordinary, *parsed = collapse_whitespace(tree).split("<Header>SEPARATOR")
    assert parsed == [collapse_whitespace(ordinary.replace("x", text)) for text in texts[1:]]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    long = pd.DataFrame(
        {"x": [-1.5, 1e-9, float("inf")] * len(SPECIAL_LABELS)}, index=SPECIAL_LABELS * 3
    )
    symbols = "".join(map(chr, [*range(0xA0, 0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2030)]))
    tables = [Table(long, notes=[symbols]), *map(make_labelled_table, SPECIAL_LABELS)]
    (tmp_path / "tables.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs,longtable}\\begin{document}\n"
        + "\n".join(table.to_latex() for table in tables)
        + "\n\\end{document}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert run.returncode == 0, run.stdout.decode(errors="replace")[-1000:]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("é", r"\'{e}"),
        ("β\u0302", r"\ensuremath{\hat{\ensuremath{\beta}}}"),
        ("体", r"{\ifdefined\Umathchar 体\else [U+4F53]\fi}"),
        ("%\u0328", "{\\ifdefined\\Umathchar \\%\u0328\\else [U+0025][U+0328]\\fi}"),
    ],
)
def test_latex_beyond_ascii(label, expected):
    assert escape_latex(label) == expected
