import math
import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmbayes.errors import InputError
from glmbayes.presentation.layout import FORMATS
from glmbayes.presentation.numbers import NUMBER, format_interval
from glmbayes.presentation.table import Table, format_number

WRITERS = ["to_text", "to_markdown", "to_latex", "to_html"]
DISPLAYS = ["__str__", "__repr__", "_repr_markdown_", "_repr_latex_", "_repr_html_"]


def get_cells(table, digits=None):
    """The printed cells of each row, without its label."""
    lines = [line for line in table.to_markdown(digits).splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines[2:]]


def make_estimate_table(*rows, **options):
    frame = pd.DataFrame(rows, columns=["mean", "sd"])
    return Table(frame, formats={"mean": "estimate", "sd": "spread"}, **options)


def test_text():
    table = make_estimate_table(
        (-2.87541, 1.32064),
        (14.5617, 1.83799),
        title="Fit",
        facts=[("Formula", "y ~ x")],
        notes=["A note."],
    )
    assert str(table).splitlines() == [
        "Fit",
        "",
        "Formula  y ~ x",
        "",
        "==============",
        "    mean    sd",
        "--------------",
        "0  -2.88  1.32",
        "1  14.56  1.84",
        "==============",
        "A note.",
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(1.23456, 1.2), (0.5, 0.04567)], [["1.23", "1.20"], ["0.500", "0.046"]]),
        ([(5432.1, 321.4), (0.01234, 0.00123)], [["5432", "321"], ["0.0123", "0.0012"]]),
        ([(1.23456e-8, 2.5e-10)], [["1.235e-08", "2.5e-10"]]),
        ([(-1e-9, 1.0)], [["0.00", "1.00"]]),
        ([(2.0, 1e-15)], [["2.0000000", "1.0e-15"]]),
        ([(math.inf, math.nan), (0.0, 0.0)], [["inf", ""], ["0.00", "0.00"]]),
        ([("none", None), (1.5, 0.25)], [["none", ""], ["1.50", "0.25"]]),
    ],
)
def test_estimates_follow_their_spread(rows, expected):
    assert get_cells(make_estimate_table(*rows)) == expected


def test_a_rows_digits_follow_its_own_interval():
    rows = [[1.4412, 1.1634, 1.7871], [0.98512, 0.97134, 0.99812], [152.34, 101.23, 248.76]]
    table = Table(pd.DataFrame(rows), formats=dict.fromkeys(range(3), "estimate"))
    expected = [["1.44", "1.16", "1.79"], ["0.985", "0.971", "0.998"], ["152", "101", "249"]]
    assert get_cells(table) == expected


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.floats(-1e3, 1e3), st.floats(1e-2, 1e3), st.floats(1e-2, 1e3))
def test_rounding_is_small_beside_the_interval(estimate, below, above):
    values = estimate, estimate - below, estimate + above
    printed = [float(match[0]) for match in NUMBER.finditer(format_interval(*values))]
    distances = np.array([min(below, above), below, above])
    assert (np.abs(np.subtract(printed, values)) <= 0.11 * distances).all()


def test_labels_change_the_printed_names_only():
    index = pd.MultiIndex.from_tuples([(0, "race[T.black]"), (1, "age")], names=["smoke", None])
    frame = pd.DataFrame({"age": ["black - white", "slope"], "x": [1.23456, 2.5]}, index)
    labels = {"smoke": "Smoker", "smoke[1]": "Yes", "black": "Black", "age": "Age"}
    table = Table(frame).format(1, labels=labels)
    assert [" ".join(line.split()) for line in str(table).splitlines()[1:-1:]] == [
        "Smoker age x",
        "-" * 40,
        "0 race (Black) Black - white 1.2",
        "Yes Age slope 2.5",
    ]
    pd.testing.assert_frame_equal(table.to_frame(), frame)
    for writer in WRITERS:
        assert getattr(Table(frame), writer)(1, labels=labels) == getattr(table, writer)()


def test_a_levels_label_does_not_rename_a_row_of_data():
    assert "Yes" not in Table(pd.DataFrame({"x": [1.5, 2.5]})).to_text(labels={1: "Yes"})


def test_an_empty_column_is_not_printed():
    table = Table(pd.DataFrame({"full": [1.5, math.nan], "empty": math.nan}))
    assert "empty" not in str(table) and "empty" in table


def test_wide_characters_align():
    columns = pd.MultiIndex.from_tuples([("とても長い見出し", "値"), ("とても長い見出し", "x")])
    frame = pd.DataFrame([[1.5, 2.5]] * 3, ["体重", "abcde", "e\u0301😀"], columns)
    table = Table(frame, facts=[("体重", "a"), ("abc", "b")])

    def measure(line):
        sizes = (1 + (unicodedata.east_asian_width(c) == "W") - (c == "\u0301") for c in line)
        return sum(sizes)

    first_fact, second_fact, _, *lines = table.to_text().splitlines()
    assert measure(first_fact) == measure(second_fact)
    assert len(set(map(measure, lines))) == 1
    assert len(set(map(measure, table.to_markdown().splitlines()[3:]))) == 1


def test_a_small_ratio_is_not_printed_as_zero():
    frame = pd.DataFrame([[0.0021, 56.2, 2100.0]])
    table = Table(frame, formats=dict.fromkeys(frame, "estimate"))
    assert get_cells(table) == [["0.002", "56.2", "2100"]]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("number", [1.06971, 0.5, 2e-9, math.nan], ["1.070", "0.500", "2.0e-09", ""]),
        ("number", [1999, 3], ["1999", "3"]),
        ("number", [1.234e-12, -math.inf], ["1.23e-12", "-inf"]),
        ("number", [True, False], ["True", "False"]),
        ("number", pd.array([2, None], dtype="Int64"), ["2", ""]),
        ("integer", [3999.6, math.nan], ["4,000", ""]),
        ("probability", [0, 0.001, 0.999, 0.9991], ["<0.001", "0.001", "0.999", ">0.999"]),
        ("percent", [0.256, math.nan], ["25.6%", ""]),
        ("text", ["1.50", "1e3", None], ["1.50", "1e3", ""]),
    ],
)
def test_formats(kind, values, expected):
    table = Table(pd.DataFrame({"x": values}), formats={"x": kind})
    assert [row[0] for row in get_cells(table)] == expected


def test_decimal_points_line_up():
    table = make_estimate_table((5432.1, 32.14), (0.01234, 0.00123))
    first, second = table.to_text().splitlines()[3:5]
    assert (first.index("."), first.rindex(".")) == (second.index("."), second.rindex("."))
    assert r"$5432.1\phantom{000}$" in table.to_latex()
    assert 'data-pad="000">5432.1<' in table.to_html()


def test_digits_fix_the_decimals():
    table = make_estimate_table((1.23456, 0.5), digits=1)
    assert get_cells(table) == [["1.2", "0.5"]]
    assert get_cells(table, 4) == [["1.2346", "0.5000"]]


def test_bad_options_are_named():
    with pytest.raises(InputError, match="digits"):
        make_estimate_table((1, 1)).to_text(digits=-1)
    with pytest.raises(InputError, match="Did you mean 'percent'"):
        Table(pd.DataFrame({"x": [1]}), formats={"x": "percents"})


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.floats(), st.floats()), max_size=4), st.sampled_from(FORMATS))
def test_any_float_prints_and_only_nan_is_blank(rows, kind):
    rows = [*rows, (1.0, 1.0)]
    table = Table(pd.DataFrame(rows, columns=["a", "b"]), formats={"a": kind, "b": "spread"})
    assert [[not c for c in row] for row in get_cells(table)] == np.isnan(rows).tolist()
    assert all(getattr(table, writer)() for writer in WRITERS)


def test_several_levels_of_labels():
    frame = pd.DataFrame(
        [[0.5, 0.25, 7]] * 3,
        index=pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "y")], names=["g", "t"]),
        columns=pd.MultiIndex.from_tuples(
            [("Exact posterior", "p"), ("Exact posterior", "q"), ("n", "")]
        ),
    )
    table = Table(frame, formats={"p": "probability", ("Exact posterior", "q"): "percent"})
    assert table.to_text().splitlines()[1:-1] == [
        "      Exact posterior",
        "      ---------------",
        "g  t         p      q  n",
        "------------------------",
        "a  x     0.500  25.0%  7",
        "   y     0.500  25.0%  7",
        "b  y     0.500  25.0%  7",
    ]
    assert "Exact posterior: q" in table.to_markdown()
    assert r"\cmidrule(lr){3-4}" in table.to_latex()
    assert 'colspan="2"><div>Exact posterior' in table.to_html()


def test_long_tables_are_truncated_only_for_display():
    frame = pd.DataFrame({"x": 1.5}, index=[f"row{i}" for i in range(61)])
    for display in DISPLAYS:
        text = getattr(Table(frame), display)()
        assert "row30" not in text and "row60" in text and "of 61 rows" in text
        assert "row30" in getattr(Table(frame[:60]), display)()
    assert all("row30" in getattr(Table(frame), writer)() for writer in WRITERS)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", [{}, {"columns": ["a"]}, {"index": ["a"]}])
def test_empty_tables(writer, shape):
    assert "Nothing" in getattr(Table(pd.DataFrame(**shape), title="Nothing"), writer)()


def test_long_facts_and_notes_wrap():
    text = str(make_estimate_table((1, 1), facts=[("Prior", "word " * 50)], notes=["word " * 50]))
    assert text.count("word") == 100
    assert max(map(len, text.splitlines())) <= 88


def test_the_frame_is_complete_unrounded_and_copied():
    frame = pd.DataFrame({"a": [1.23456789], "hidden": [2.0]})
    table = pickle.loads(pickle.dumps(original := Table(frame, shown=frame[["a"]])))
    copy = original.to_frame()
    frame.loc[0, "a"] = copy.loc[0, "a"] = 0.0
    assert original.loc[0, "a"] == table["a"][0] == 1.23456789
    assert "hidden" in table and "hidden" not in str(table)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.012345, "0.0123"),
        (2.5, "2.5"),
        (0.9996, "1"),
        (100, "100"),
        (-12345.6, "-12,346"),
        (1.2e-7, "1.2e-07"),
        (-0.0, "0"),
        (math.inf, "inf"),
    ],
)
def test_format_number(value, expected):
    assert format_number(value) == expected
