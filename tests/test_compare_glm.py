"""The MLE beside the posterior, against R's estimates and statsmodels' formula interface."""

import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from every_family import CASES, simulate_data
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from support import load_reference

from glmbayes import Binomial, GammaFamily, Multinomial, Normal, Ordinal, datasets, glm_bayes

HOUSING = "Sat ~ Infl + Type + Cont"


@pytest.mark.parametrize(
    ("name", "formula", "family", "roles"),
    [
        ("finney", "y ~ log(Rate) + log(Volume)", "binomial", {}),
        ("finney_probit", "y ~ log(Rate) + log(Volume)", Binomial(link="probit"), {}),
        ("clotting", "lot1 ~ log(u)", GammaFamily(link="inverse"), {}),
        ("trees_gamma", "Volume ~ log(Girth) + log(Height)", "gamma", {}),
        ("trees_lognormal", "Volume ~ log(Girth) + log(Height)", "lognormal", {}),
        ("quine_poisson", "Days ~ Eth + Sex + Age + Lrn", "poisson", {}),
        ("quine_negbin", "Days ~ Eth + Sex + Age + Lrn", "negative_binomial", {}),
        ("housing_ordinal", HOUSING, Ordinal(), {"freq_weights": "Freq"}),
        ("housing_multinomial", HOUSING, Multinomial(), {"freq_weights": "Freq"}),
    ],
)
def test_the_mle_matches_r(name, formula, family, roles):
    expected, data = load_reference(name), getattr(datasets, name.split("_")[0])()
    table = glm_bayes(formula, data, family, **roles).compare_glm()
    size = np.size(expected["coef"])
    np.testing.assert_allclose(table["mle"][:size], np.ravel(expected["coef"]), atol=1e-4)
    # R's negative binomial errors use the expected information, and statsmodels' the observed.
    rtol = 0.05 if "negbin" in name else 1e-3
    np.testing.assert_allclose(table["mle_se"][:size], np.ravel(expected["se"]), rtol=rtol)
    assert table.mle_exists
    assert type(table.result).__module__.startswith("statsmodels")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_has_a_statsmodels_model_near_the_mode(case):
    table = case.fit(simulate_data(1500)).compare_glm()
    assert "glmbayes' own" not in str(table)
    assert ((table["mle"] - table["mode"]).abs() / table["sd"]).max() < 0.15
    np.testing.assert_allclose(table["mle_se"], table["sd"], rtol=0.1)


def test_the_same_rows_offset_and_event_reach_statsmodels():
    data = simulate_data(300).assign(answer=lambda d: np.where(d.yes, "yes", "no"))
    data.loc[data.index[:20], "x"] = np.nan
    fit = glm_bayes("answer ~ x + offset(shift)", data, "binomial")
    rows = data.dropna()
    expected = smf.glm("yes ~ x", rows, family=sm.families.Binomial(), offset=rows["shift"]).fit()
    pd.testing.assert_series_equal(fit.compare_glm().result.params, expected.params)
    assert fit.compare_glm().result.nobs == 280
    assert fit.closed_form.compare_glm().to_frame().equals(fit.compare_glm().to_frame())


def test_only_the_separating_coefficient_has_no_mle():
    table = glm_bayes("HG ~ NV + PI + EH", datasets.endometrial(), "binomial").compare_glm()
    assert table["mle"].isna().tolist() == [False, True, False, False]
    assert "No MLE exists" in str(table)
    assert not table.mle_exists


@pytest.mark.parametrize("link", Binomial.links)
@pytest.mark.parametrize("y", [[0] * 5 + [1] * 5, [0] * 10])
def test_complete_separation(link, y):
    table = glm_bayes("y ~ x", {"x": np.arange(10.0), "y": y}, Binomial(link=link)).compare_glm()
    assert not table.mle_exists
    assert np.isfinite(table["mode"]).all()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("rows", [60, 60_000])
def test_a_cell_with_no_events(family, rows):
    data = simulate_data(rows).assign(cell=np.where(np.arange(rows) < 6, "a", "b"))
    data.loc[data.cell == "a", "clumped"] = 0
    table = glm_bayes("clumped ~ cell + x", data, family).compare_glm()
    assert table["mle"].isna().tolist() == [True, True, False]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1, 999, 1e6]))
def test_existence_agrees_with_a_linear_program(seed, outlier):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(14), rng.standard_normal(14), rng.permutation(14) < 4])
    X[0, 1] *= outlier
    y = X[:, 1] + rng.logistic(size=14) > 0
    signed = X * np.where(y, 1, -1)[:, None]
    # There is an MLE exactly when positive weights balance the signed rows (Stiemke's lemma).
    exists = optimize.linprog(
        np.zeros(14), A_eq=signed.T, b_eq=np.zeros(3), bounds=(1, None)
    ).success
    fit = glm_bayes("y ~ a + b", {"y": y, "a": X[:, 1], "b": X[:, 2]}, "binomial", draws=100)
    assert fit.compare_glm().mle_exists == exists


@pytest.mark.parametrize("outlier", [999, -999, 1e6])
def test_a_covariate_outlier_is_not_separation(outlier):
    data = simulate_data(100)
    data.loc[data.index[0], ["x", "yes"]] = outlier, 1
    assert glm_bayes("yes ~ x + g", data, "binomial").compare_glm().mle_exists


def test_aliased_columns_and_a_prior_without_a_closed_form():
    data = simulate_data(50).assign(twice=lambda d: 2 * d.x)
    table = glm_bayes("yes ~ x + twice", data, "binomial", coef_prior=Normal(0, 1)).compare_glm()
    assert table.to_frame()[["mle", "closed_form"]].isna().all(axis=None)
    assert "twice" in table.notes[0]


def test_columns_on_extreme_scales():
    data = simulate_data(400)
    baseline = glm_bayes("yes ~ x + z", data, "binomial").compare_glm()
    scaled = glm_bayes("yes ~ x + z", data.assign(x=data.x * 1e8, z=data.z / 1e8), "binomial")
    for column in ("mle", "mle_se"):
        np.testing.assert_allclose(
            scaled.compare_glm()[column] * [1, 1e8, 1e-8], baseline[column], 1e-3
        )


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
@pytest.mark.parametrize("coefficients", [(1, 2), (0, 0.3), (0.1, 0.3)])
def test_an_exact_fit_has_an_mle(family, coefficients):
    x = np.arange(10.0)
    y = coefficients[0] + coefficients[1] * x
    data = {"x": x, "y": np.exp(y) if family == "lognormal" else y}
    table = glm_bayes("y ~ x", data, family).compare_glm()
    np.testing.assert_allclose(table["mle"], coefficients, atol=1e-12)
    assert "No MLE" not in str(table)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_a_nearly_flat_maximum_is_found(family):
    # The second group has only two outliers, which balance at -30 times the slope.
    x = [-2, -1, 0, 1, 2, -1, 1, 0, 75, -15]
    data = {"x": x, "group": [0] * 8 + [1] * 2, "y": [0, 0, 0, 1, 1, 1, 0, 1, 1, 0]}
    table = glm_bayes("y ~ x + group", data, family).compare_glm()
    assert table.mle_exists
    slope, shift = (table["mle"].filter(regex=f"{name}$").item() for name in ("x", "group"))
    assert shift == pytest.approx(-30 * slope, rel=1e-3)


def test_threads_do_not_change_the_warning_filters():
    data = datasets.endometrial()

    def compare_new_fit(_):
        return glm_bayes("HG ~ NV + PI", data, "binomial", draws=100).compare_glm().mle_exists

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("always")
        expected = list(warnings.filters)
        results = [pool.submit(compare_new_fit, i) for i in range(24)]
        warning_count = 0
        while wait(results, timeout=0.002).not_done:
            warnings.warn("from the main thread", stacklevel=1)
            warning_count += 1
        # pandas sets this filter in a `catch_warnings` block of its own, which threads can leak.
        from_pandas = ("always", None, DeprecationWarning, None, 0)
        actual, expected = (
            [f for f in each if f != from_pandas] for each in (warnings.filters, expected)
        )
        assert actual == expected
    assert not any(result.result() for result in results)
    assert [str(item.message) for item in caught] == ["from the main thread"] * warning_count
