"""A loaded fit gives the results of the fit that was saved, or else asks for the data."""

import datetime
import inspect
import json
import pickle
from decimal import Decimal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from stored.write_files import CASES, DIRECTORY, compute_results, fit_case, read_data

import glmbayes as gb
from glmbayes import DataError, Fit, FormulaError, InputError, Table, glm_bayes, load
from glmbayes.blocks.basis import Basis
from glmbayes.families import Power
from glmbayes.families.links import Probit

DATA = read_data()
NEW = DATA[:6].assign(site=["site 1", "site 2", "new", "new", "site 0", "site 7"])
NEW.loc[1, "x"] = np.nan


def assert_same(actual, expected):
    if isinstance(expected, Table):
        assert str(actual) == str(expected)
        actual, expected = actual.to_frame(), expected.to_frame()
    if isinstance(expected, pd.Series | pd.DataFrame):
        pd.testing.assert_frame_equal(*map(pd.DataFrame, (actual, expected)), check_exact=True)
    else:
        assert repr(actual) == repr(expected)


def evaluate(fit, expression):
    """The result, or the message of the error that refuses it."""
    try:
        return eval(f"fit.{expression}", {"fit": fit, "new": NEW})
    except InputError as error:
        return f"{type(error).__name__}: {error}"


WITHOUT_ROWS = [
    *("formula", "family", "method", "seed", "nobs", "aliased", "sampling", "__repr__()"),
    *("params", "mean", "median", "bse", "draws", "cov_params()", "as_prior()"),
    *("dispersion", "dispersion_draws", "deviance", "llf", "df_model", "df_resid", "gr2", "gpress"),
    *("summary()", "summary(True, level=0.8, kind='hpd')", "credible_interval(kind='clt')"),
    *("regression_table()", "variance_components()", "random_effects()"),
    *("hypothesis(f'`{fit.params.index[-1]}` > 0')", "hypothesis('dispersion > 1')"),
    *("predict(new)", "predict(new[:0])", "predict(new[1:2])", "predict(new, which='linear')"),
    *("predict(new, random_effects='marginal')", "predict_interval(new)", "simulate(3, new)"),
    *("predict_interval(new, kind='observation')", "predict_draws(new)"),
    *("predict_draws(new, kind='observation')", "hazard_ratios()", "predict_survival([1, 2], new)"),
]


@pytest.mark.parametrize("case", CASES)
def test_every_result_without_the_rows_is_identical(case, tmp_path):
    fit = fit_case(case)
    loaded = load(fit.save(tmp_path / "fit.zip"))
    assert type(loaded) is Fit and loaded.family == fit.family
    for expression in WITHOUT_ROWS:
        assert_same(evaluate(loaded, expression), evaluate(fit, expression))
    assert_same(pickle.loads(pickle.dumps(loaded)).summary(), fit.summary())
    assert loaded.save(tmp_path / "again.zip").read_bytes() == (tmp_path / "fit.zip").read_bytes()
    with_rows = load(tmp_path / "fit.zip", read_data(case))
    for expression in ["summary()", "draws", "predict_interval(new)", "llf", "null_deviance"]:
        assert_same(evaluate(with_rows, expression), evaluate(fit, expression))
    if case != "dask":
        assert_same(with_rows.fittedvalues, fit.fittedvalues)


@pytest.mark.parametrize("case", CASES)
def test_a_file_of_format_1_opens_with_its_results(case):
    expected = json.loads((DIRECTORY / f"{case}.json").read_text())
    names = expected.pop("coefficients")
    for data in (None, read_data(case)):
        fit = load(DIRECTORY / f"{case}.zip", data)
        actual = compute_results(fit)
        assert actual["coefficients"] == names
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, 1e-7, 1e-9, err_msg=name)
        assert CASES[case]["formula"].split()[0] in str(fit.summary())

        assert len(fit.regression_table().to_frame())


def test_every_stored_file_has_a_case():
    assert {path.stem for path in DIRECTORY.glob("*.zip")} == CASES.keys()


def test_a_file_of_format_1_with_its_data():
    fit = load(DIRECTORY / "with_data.zip")
    np.testing.assert_allclose(fit.resid_response, DATA["event"] - fit.predict(DATA))


def list_calls(tmp_path):
    """A call of every public method and property."""
    arguments = dict.fromkeys(["adjusted_means", "pairwise_contrasts", "plot_curve"], "'x', [0, 1]")
    arguments |= {"plot_curve": "'x'", "hypothesis": "'x > 0'", "bayes_factor": "fit"}
    arguments |= {"predict_survival": "times=[1]"}
    arguments |= {
        "report": repr(str(tmp_path / "report.md")),
        "save": repr(str(tmp_path / "a.zip")),
    }
    return [
        f"{name}({arguments.get(name, '')})" if inspect.isfunction(member) else name
        for name, member in vars(Fit).items()
        if not name.startswith("_")
    ]


@pytest.mark.parametrize("case", ["closed_form", "mixed"])
def test_every_method_gives_its_result_or_asks_for_the_data(case, tmp_path):
    fit = fit_case(case)
    loaded = load(fit.save(tmp_path / "fit.zip"))
    included = load(fit.save(tmp_path / "included.zip", include_data=True))
    refused = []
    for call in list_calls(tmp_path):
        actual = evaluate(loaded, call)
        plt.close("all")
        if isinstance(actual, str) and "fit.zip holds none" in actual:
            refused.append(call)
            if call.startswith(("plot_", "report", "prior_sensitivity")):  # they are slow
                continue
            actual = evaluate(included, call)
        if not call.startswith(("plot_", "to_arviz")):
            assert_same(actual, evaluate(fit, call))
    assert {"fittedvalues", "predict()", "loo()", "check()", "update()"} <= set(refused)
    assert not (tmp_path / "report.md").exists()


def test_thinned_group_effects(tmp_path, monkeypatch):
    monkeypatch.setattr("glmbayes.inference.latent.results.MAX_EFFECT_VALUES", 2000)
    fit = glm_bayes("y ~ x + (x | site)", DATA, draws=400)
    loaded = load(fit.save(tmp_path / "fit.zip"))
    assert len(loaded.random_effects().draws) < 400
    for expression in ["random_effects()", "summary()", "predict_draws(new)", "simulate(2, new)"]:
        assert_same(evaluate(loaded, expression), evaluate(fit, expression))


def test_the_draws_follow_a_basis_that_the_rows_give_differently(tmp_path, monkeypatch):
    fit = glm_bayes("y ~ year + I(year^2)", DATA, draws=20)
    path = fit.save(tmp_path / "fit.zip")
    monkeypatch.setattr("glmbayes.model.build.select_basis", lambda *_: Basis(np.eye(3) / 2))
    loaded = load(path, DATA)
    np.testing.assert_allclose(loaded.draws, fit.draws, 1e-9)
    np.testing.assert_allclose(loaded.bse, fit.bse, 1e-9)
    np.testing.assert_allclose(loaded.fittedvalues, fit.fittedvalues, atol=1e-8)


def test_a_loaded_fit_is_refitted_to_other_rows(tmp_path):
    fit = fit_case("negative_binomial")
    loaded = load(fit.save(tmp_path / "fit.zip"))
    assert_same(loaded.update(data=DATA[:80]).summary(), fit.update(data=DATA[:80]).summary())


def test_a_loaded_fit_predicts_a_dask_frame(tmp_path):
    fit = fit_case("logistic")
    predicted = load(fit.save(tmp_path / "fit.zip")).predict(read_data("dask")).compute()
    np.testing.assert_allclose(predicted, fit.predict(DATA))


def assert_round_trip(fit, data, tmp_path, **supplied):
    path = tmp_path / "fit.zip"
    for include_data in (False, True):
        loaded = load(fit.save(path, include_data=include_data), **supplied)
        assert_same(loaded.summary(), fit.summary())
        assert_same(loaded.predict(data), fit.predict(data))
    assert_same(loaded.fittedvalues, fit.fittedvalues)
    assert_same(loaded.update().params, fit.update().params)


@pytest.mark.parametrize(
    "terms",
    [
        "C(arm, contr.helmert(scale=TRUE)) + C(grade, contr.poly) + relevel(site, 'site 3')",
        "C(arm, Treatment('c')) + C(grade, contr.SAS) + C(site, contr.diff)",
        "C(arm, {'first': [1, -1, 0], 'second': [0, 1, -1]}) + as.numeric(factor(site))",
        "C(arm, matrix) + ns(x, knots=knots) + cut(z, breaks) + factor(site, levels=sites)",
        "I(x > threshold) + np.log(time) + ifelse(arm == level, z, 0) + I(grade %in% c(1, 3))",
        "cc(x, df=3) + center(z):arm + standardize(time) + poly(share, 2, raw=TRUE) + I(T * year)",
        "0 + interaction(arm, event) + {x / sd(x)}",
        ". - site - pair",
    ],
)
def test_formulas(terms, tmp_path):
    threshold, level, T = np.float64(0.3), "b", 2  # noqa: F841
    matrix, knots, breaks = [[1, 0], [0, 1], [-1, -1]], np.array([-0.5, 0.5]), [-np.inf, 0, np.inf]  # noqa: F841
    sites = sorted(set(DATA["site"]), reverse=True)  # noqa: F841
    assert_round_trip(glm_bayes(f"y ~ {terms}", DATA, draws=20), DATA, tmp_path)


@pytest.mark.parametrize("case", ["matched", "censored_lognormal"])
def test_the_family_of_an_earlier_fit(case, tmp_path):
    fit = glm_bayes(CASES[case]["formula"], DATA, load(DIRECTORY / f"{case}.zip").family, draws=20)
    assert_same(load(fit.save(tmp_path / "fit.zip")).predict(NEW), fit.predict(NEW))


def test_a_formula_that_update_reduced(tmp_path):
    fit = glm_bayes("y ~ x * arm + z", DATA, draws=20).update(". ~ . - z")
    assert load(fit.save(tmp_path / "fit.zip")).formula == fit.formula
    assert_round_trip(fit, DATA, tmp_path)


def test_a_whole_column_term_is_still_refused_for_new_rows(tmp_path):
    formula = "y ~ I(x.rank())"
    loaded = load(glm_bayes(formula, DATA, draws=20).save(tmp_path / "fit.zip"), formula=formula)
    with pytest.raises(FormulaError, match="depends on other rows"):
        loaded.predict(DATA)


DAYS = pd.Timestamp("2024-03-01") + pd.to_timedelta(DATA["grade"] * 20, "D")
COLUMNS = {
    "date": DAYS.dt.date,
    "zoned": DAYS.dt.tz_localize("Europe/Paris"),
    "duration": DAYS - DAYS[0],
    "period": DAYS.dt.to_period("M"),
    "interval": pd.cut(DATA["z"], 3),
    "ordered": pd.Categorical(DATA["arm"], ["c", "unused", "a", "b"], ordered=True),
    "nullable": DATA["grade"].astype("Int64").mask(DATA.index < 3),
    "boolean": (DATA["z"] > 0).astype("boolean").mask(DATA.index < 3),
    "narrow": (DATA["grade"] / 10).astype("float32"),
    "decimal": DATA["grade"].map(lambda value: Decimal(value) / 10),
    "untidy": DATA["arm"].astype(object).mask(DATA.index == 0, " a").mask(DATA.index == 1, None),
    "$mixed": DATA["arm"].astype(object).replace({"a": 1, "b": "$array"}),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_column_types(name, tmp_path):
    data = DATA.assign(**{name: COLUMNS[name]})
    data = data.set_index([data["site"].rename("unit"), pd.Index(COLUMNS[name], name=1)])
    assert_round_trip(glm_bayes(f"y ~ x + factor(`{name}`)", data, draws=20), data, tmp_path)


LABELS = st.one_of(
    st.text(min_size=1, max_size=5).map(lambda text: f"<{text}>"),
    st.integers(),
    st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)),
    st.floats(allow_nan=False),
    st.tuples(st.integers(), st.booleans()),
    st.uuids(),
)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(labels=st.lists(LABELS, min_size=6, max_size=6))
def test_row_labels_are_restored(labels, tmp_path_factory):
    data = DATA[:6].set_axis(pd.Index(labels, object, tupleize_cols=False))
    path = tmp_path_factory.getbasetemp() / "labels.zip"
    glm_bayes("y ~ x", data, draws=10).save(path, include_data=True)
    assert load(path).fittedvalues.index.tolist() == labels


@pytest.mark.parametrize(
    "options",
    [
        {"family": gb.Binomial(gb.Beta("time", 2).scaled(2), "cloglog"), "outcome": "event"},
        {"family": gb.Binomial(success="b"), "outcome": "ifelse(z > 0, 'a', 'b')"},
        {"family": gb.Poisson(gb.Gamma(2, scale="time"), Power(0.7)), "outcome": "count"},
        {"family": gb.Multinomial(gb.Dirichlet({"c": 1, "a": 2, "b": 3})), "outcome": "arm"},
        {"family": gb.Gaussian(gb.NormalInverseGamma(0, 4, 2, 1))},
        {"coef_prior": gb.Normal({"x": 1, "Intercept": 0}, [1, 2])},
        {"coef_prior": glm_bayes("y ~ x", DATA[:30], draws=20)},
        {"offset": 1.5, "seed": 2**100, "missing": "raise"},
    ],
)
def test_families_and_priors(options, tmp_path):
    arguments = {name: value for name, value in options.items() if name != "outcome"}
    fit = glm_bayes(f"{options.get('outcome', 'y')} ~ x", DATA, draws=20, **arguments)
    loaded = load(fit.save(tmp_path / "fit.zip"))
    assert loaded.family == fit.family
    assert_same(loaded.update(data=DATA).summary(), fit.summary())


def test_a_function_or_a_collection_is_passed_to_load(tmp_path):
    def center(values):  # it replaces the built-in function
        return values - 10

    cases = [1, 5, 9]
    fit = glm_bayes("y ~ center(x) + I(pair %in% cases)", DATA, draws=20)
    with pytest.raises(InputError, match=r"fit\.zip.*your own center, cases.*namespace="):
        load(fit.save(tmp_path / "fit.zip"))
    loaded = load(tmp_path / "fit.zip", namespace={"center": center, "cases": cases})
    assert_same(loaded.predict(DATA), fit.predict(DATA))
    with pytest.raises(InputError, match=r"log likelihood is .* when saved"):
        load(tmp_path / "fit.zip", DATA, namespace={"center": np.abs, "cases": cases})


def test_other_code_runs_only_if_the_caller_repeats_the_formula(tmp_path):
    formula = "y ~ I(x - x.mean()) + special.logit(share)"
    fit, namespace = glm_bayes(formula, DATA, draws=20), {"special": special}
    with pytest.raises(FormulaError, match=r"'x\.mean'.*pass formula="):
        load(fit.save(tmp_path / "fit.zip"), namespace=namespace)
    with pytest.raises(FormulaError, match="the file has"):
        load(tmp_path / "fit.zip", namespace=namespace, formula="y ~ x")
    loaded = load(tmp_path / "fit.zip", namespace=namespace, formula=formula)
    assert_same(loaded.predict(NEW), fit.predict(NEW))


class OwnLink(Probit):
    name = "own"


class OwnFamily(gb.Poisson):
    name = "own count"


@pytest.mark.parametrize(
    ("family", "supplied"),
    [(gb.Binomial(link=OwnLink()), {"link": OwnLink()}), (OwnFamily(), {"family": OwnFamily()})],
)
def test_a_family_or_a_link_is_passed_to_load(family, supplied, tmp_path):
    fit = glm_bayes("event ~ x", DATA, family, draws=20)
    with pytest.raises(InputError, match=f"Pass it to load.. as {next(iter(supplied))}="):
        load(fit.save(tmp_path / "fit.zip"))
    with pytest.raises(InputError, match="not the family that was fitted"):
        load(tmp_path / "fit.zip", family="poisson")
    assert_round_trip(fit, DATA, tmp_path, **supplied)


def test_arrays_are_passed_with_the_data(tmp_path):
    dose, weights = DATA["z"].to_numpy() ** 2, DATA["time"].to_numpy()
    fit = glm_bayes("y ~ x + dose", DATA, var_weights=weights, draws=20)
    assert_round_trip(fit, DATA.assign(dose=dose), tmp_path)
    path = fit.save(tmp_path / "fit.zip")
    with pytest.raises(InputError, match=r"Pass var_weights=, namespace=\{'dose'"):
        load(path, DATA)
    with pytest.raises(DataError, match=r"differ in '<var_weights>'"):
        load(path, DATA, var_weights=weights[::-1], namespace={"dose": dose})
    loaded = load(path, DATA, var_weights=weights, namespace={"dose": dose})
    assert_same(loaded.resid_pearson, fit.resid_pearson)
    with pytest.raises(InputError, match=r"no argument var_weight=.*var_weights"):
        load(path, DATA, var_weight=weights)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA.assign(x=DATA["x"].mask(DATA.index == 50, 0.123)), "differ in 'x'"),
        (DATA.assign(arm=DATA["arm"].replace({"a": "b", "b": "a"})), "differ in 'arm'"),
        (DATA.assign(event=DATA["event"].to_numpy()[::-1]), "differ in 'event'"),
        (DATA[1:], "119 usable rows, and the fit had 120"),
        (DATA.drop(columns="arm"), "'arm'"),
        (DATA.astype({"arm": pd.CategoricalDtype(list("cba"))}), "another design, at columns"),
    ],
)
def test_other_data_are_refused(data, message):
    with pytest.raises(DataError, match=rf"with_data\.zip.*{message}"):
        load(DIRECTORY / "with_data.zip", data)


def test_the_same_values_in_another_container_are_accepted():
    expected = load(DIRECTORY / "with_data.zip").fittedvalues
    retyped = DATA.astype({"event": float, "arm": "category"}).assign(x=DATA["x"] * 3 / 3)
    for data in (retyped, pl.from_pandas(DATA), DATA.to_dict("list"), read_data("dask")):
        actual = load(DIRECTORY / "with_data.zip", data).fittedvalues
        np.testing.assert_allclose(actual, expected)


def test_other_columns_of_the_data_are_available():
    loaded = load(DIRECTORY / "with_data.zip", DATA)
    assert "z" in loaded.update(". ~ . + z").params
    with pytest.raises(InputError, match="only the columns that its model uses"):
        load(DIRECTORY / "with_data.zip").update(". ~ . + z")


def test_the_rows_of_a_dask_frame_are_not_included(tmp_path):
    with pytest.raises(gb.UnsupportedError, match="include_data=True needs the rows in memory"):
        fit_case("dask").save(tmp_path / "fit.zip", include_data=True)
