"""Tables as Word documents."""

import os
import sys

import docx
import numpy as np
import pandas as pd
import pytest
from docx.enum.section import WD_ORIENT
from hypothesis import given, settings
from test_table_escaping import labels, make_labelled_table

from glmbayes import InputError, Table, datasets, glm_bayes
from glmbayes.presentation.escape import sanitize_text

FIT = glm_bayes("low ~ smoke + race", datasets.birthwt(), "binomial")


def read_cells(path):
    (table,) = docx.Document(path).tables
    return [[cell.text.strip() for cell in row.cells] for row in table.rows]


def test_a_table_has_its_headings_numbers_and_notes(tmp_path):
    columns = pd.MultiIndex.from_tuples([("Both", "a"), ("Both", "b")])
    frame = pd.DataFrame([[-1.25, 2e-9]], ["x"], columns)
    table = Table(frame, title="Title", facts=[("Rows", "3")], notes=["Note."])
    path = table.to_docx(tmp_path / "table.docx", labels={"x": "Dose"})
    assert read_cells(path) == [
        ["", "Both", "Both"],
        ["", "a", "b"],
        ["Dose", "\N{MINUS SIGN}1.250", "2.00\N{MULTIPLICATION SIGN}10⁻⁹"],
    ]
    assert [each.text for each in docx.Document(path).paragraphs] == ["Title", "Rows: 3", "Note."]


@pytest.mark.parametrize("method", ["summary", "compare_glm", "anova", "influence", "check"])
def test_word_has_the_printed_labels_and_digits(method, tmp_path):
    table, names = getattr(FIT, method)(), {"smoke": "Smoker"}
    last_row = read_cells(table.to_docx(tmp_path / "table.docx", 5, labels=names))[-1]
    printed = table.to_text(5, labels=names).split("=\n")[-2].splitlines()[-2]
    assert " ".join(last_row).replace("\N{MINUS SIGN}", "-").split() == printed.split()


@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(label=labels.filter(sanitize_text))
def test_any_label_stays_text(label, tmp_path_factory):
    path = make_labelled_table(label + "\uffff").to_docx(tmp_path_factory.mktemp("word") / "a.docx")
    assert read_cells(path) == [[sanitize_text(label + "\uffff")] * 2] * 2


def test_a_wide_table_fits_a_landscape_page(tmp_path):
    document = docx.Document(Table(pd.DataFrame(np.eye(25) / 3)).to_docx(tmp_path / "wide.docx"))
    page = document.sections[0]
    assert page.orientation == WD_ORIENT.LANDSCAPE
    width = sum(column.width for column in document.tables[0].columns)
    assert width <= 1.01 * (page.page_width - page.left_margin - page.right_margin)


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    (target := tmp_path / "table.docx").write_text("earlier")

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        FIT.summary().to_docx(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_errors_name_the_remedy(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"must end in \.docx"):
        FIT.summary().to_docx(tmp_path / "data.csv")
    with pytest.raises(InputError, match="10,000 rows"):
        Table(pd.DataFrame({"x": np.zeros(1_000_000)})).to_docx(tmp_path / "long.docx")
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(ImportError, match="pip install python-docx"):
        FIT.summary().to_docx(tmp_path / "table.docx")
    assert not list(tmp_path.iterdir())
