"""Labels for the names of variables, levels, terms and coefficients."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmbayes import InputError
from glmbayes.presentation.labels import apply_labels

LABELS = {"race": "Race", "black": "Black", "age": "Age", "my var": "Mine", "poly(x,2)": "Curve"}
LABELS |= {"arm[T.b]": "Active", "dose:sex": "Dose by sex"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("age", "Age"),
        ("average", "average"),
        ("race[T.black]", "Race (Black)"),
        ("race[other]", "Race (other)"),
        ("race[T.old age]", "Race (old age)"),
        ("race[T.black]:log(age)", "Race (Black): log(Age)"),
        ("arm[T.b]:age", "Active: Age"),
        ("arm[b]", "Active"),
        ("arm[T.c]:sex", "arm[T.c]:sex"),
        ("dose:sex", "Dose by sex"),
        ("zero:age", "zero: Age"),
        ("factor(age)[T.3]", "Age (3)"),
        ("factor(age > 3)[T.True]", "factor(Age > 3) (True)"),
        ("relevel(race, 'black')[T.other]", "Race (other)"),
        ("cut(age, 3)[T.(24,34]]:age", "cut(Age, 3) ((24,34]): Age"),
        ("poly(x, 2)[1]", "Curve (1)"),
        ("log(`my var`)", "log(Mine)"),
        ("sd(age | race)", "sd(Age | Race)"),
        ("black - white", "Black - white"),
        ("y ~ age + (1 | race)", "y ~ Age + (1 | Race)"),
    ],
)
def test_names_are_labelled_by_their_parts(name, expected):
    assert apply_labels(name, LABELS) == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab()[]:`T., |-", max_size=20))
def test_text_without_a_labelled_name_is_unchanged(text):
    assert apply_labels(text, {"z": "Z"}) == apply_labels(text, None) == text


@pytest.mark.parametrize("labels", [["Age"], {"age": 3}])
def test_malformed_labels_are_refused(labels):
    with pytest.raises(InputError, match="labels"):
        apply_labels("age", labels)
