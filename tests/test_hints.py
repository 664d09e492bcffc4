"""A hint may correct a spelling, and never offers another model. A suggested call runs."""

import re

import numpy as np
import pytest
from input_cases import DATA, fit

from glmbayes import Binomial, InputError, Poisson


def get_message(function, *args, **options):
    with pytest.raises(InputError) as caught:
        function(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: Binomial(link="tobit"), "Choose from"),
        (lambda: Binomial(link="robit"), "Choose from"),
        (lambda: Poisson(link="logit"), "Choose from"),
        (lambda: fit(family="quasipoisson"), "quasi-likelihood"),
        (lambda: fit(family="quasi-binomial"), "quasi-likelihood"),
        (lambda: fit(family="normal"), "'gaussian'"),
        (lambda: fit(family="tweedie"), "Choose from"),
        (lambda: fit(family="zipoisson"), "Choose from"),
        (lambda: fit().marginal_effects(kind="odds_ratio"), "needs a probability"),
        (lambda: fit().marginal_effects(kind="log_ratio"), "Choose from"),
        (lambda: fit("y ~ strata(s)"), "logit link"),
        (lambda: fit("y ~ te(x)"), "not supported"),
        (lambda: fit("y ~ lag(x)"), "column of the data"),
        (lambda: fit("y ~ sinh(x)"), "np.sinh"),
        (lambda: fit("y ~ asin(x)"), "np.asin"),
        (lambda: fit("y ~ rcs(x, 3)"), "Choose from"),
        (lambda: fit("y ~ x2", DATA.assign(x1=DATA.x)), "Choose from"),
        (lambda: fit(weights="n"), "freq_weights.*var_weights.*Survey"),
        (lambda: fit(sample_weight="n"), "freq_weights.*var_weights.*Survey"),
        (lambda: fit().update(weights="n"), "freq_weights.*var_weights.*Survey"),
        (lambda: fit(freq_weights="z"), "freq_weights.*var_weights.*Survey"),
    ],
)
def test_another_model_is_never_offered_as_a_spelling(call, advice):
    message = get_message(call)
    assert re.search(advice, message) and "Did you mean" not in message


@pytest.mark.parametrize(
    ("call", "correction"),
    [
        (lambda: Binomial(link="porbit"), "probit"),
        (lambda: fit(family="Gausian"), "gaussian"),
        (lambda: fit(method="closed-form"), "closed_form"),
        (lambda: fit("y ~ as.numerci(x)"), "as.numeric"),
        (lambda: fit("y ~ X"), "x"),
    ],
)
def test_a_typing_error_is_corrected(call, correction):
    assert f"Did you mean {correction!r}?" in get_message(call)


def test_both_labels_are_offered_as_the_event():
    data = DATA.assign(ill=np.where(DATA.e, "1_yes", "0_no"))
    message = get_message(fit, "ill ~ x", data, "binomial")
    assert "Binomial(success='0_no') or Binomial(success='1_yes')" in message


@pytest.mark.parametrize("name", ["Date Egg", "2nd", "a`b", "dose"])
@pytest.mark.parametrize(
    "values",
    [
        DATA.k.astype(str),
        DATA.g.replace("west", "?"),
        DATA.k.map("2020-0{}".format).astype("period[M]"),
    ],
)
def test_a_suggested_factor_call_runs(name, values):
    data = DATA.assign(**{name: values})
    message = get_message(fit, f"y ~ Q({name!r})", data)
    suggested = re.search(r"write (factor\(.*?\))[.;]", message)[1]
    assert len(fit(f"y ~ {suggested}", data).params) == 3


def test_a_suggested_outcome_runs():
    data = DATA.rename(columns={"g": "home region"})
    suggested = re.search(r"I\(.*\)", get_message(fit, "`home region` ~ x", data, "binomial"))[0]
    assert fit(f"{suggested} ~ x", data, "binomial").nobs == len(DATA)


@pytest.mark.parametrize("term", ["`z 1`^2", "log(z)**2", "`z 1`/100", "(x + z)*2"])
def test_suggested_arithmetic_runs(term):
    data = DATA.assign(**{"z 1": DATA.z})
    suggested = re.search(r"write (I\(.*\))", get_message(fit, f"y ~ {term}", data))[1]
    assert len(fit(f"y ~ {suggested}", data).params) == 2
