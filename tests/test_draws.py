"""Draws of predictions, effects and hypotheses, against hand calculations on `fit.draws`."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from every_family import CASES, simulate_data
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from glmbayes import (
    BetaFamily,
    DataError,
    InputError,
    Normal,
    Poisson,
    PriorError,
    StudentTFamily,
    UnsupportedError,
    ZeroInflated,
    datasets,
    glm_bayes,
    load,
)
from glmbayes.inference.latent import results as latent_results
from glmbayes.results import effects

DATA = simulate_data(200)
FIT = glm_bayes("yes ~ x + g", DATA, "binomial", draws=1000)
SUMMARY = ["mean", "median", "sd", "lower", "upper"]


def compute_risks(rows, fit=FIT):
    """(draw, row), from the coefficients' draws."""
    X = np.array([np.ones(len(rows)), rows.x, rows.g == "east", rows.g == "south"])
    return special.expit(fit.draws[["Intercept", "x", "g[T.east]", "g[T.south]"]].to_numpy() @ X)


def assert_summarizes_draws(table):
    draws = table.draws
    expected = [draws.mean(), draws.median(), draws.std(), *draws.quantile([0.025, 0.975]).values]
    assert draws.columns.equals(table.to_frame().index)
    np.testing.assert_allclose(table.to_frame()[SUMMARY].T, expected, rtol=1e-9, atol=1e-12)


@pytest.fixture(scope="module")
def sleep():
    return glm_bayes("Reaction ~ Days + (1 | Subject)", datasets.sleepstudy(), draws=400)


def test_predicted_draws_pair_with_the_coefficients():
    new = DATA.head(5).assign(x=[0, np.nan, 1, 2, -1])
    draws = FIT.predict_draws(new)
    assert draws.columns.equals(new.index) and draws.index.equals(FIT.draws.index)
    np.testing.assert_allclose(draws, compute_risks(new))
    np.testing.assert_allclose(special.expit(FIT.predict_draws(new, "linear")), draws)
    subset = FIT.predict_draws(new, size=7)
    pd.testing.assert_frame_equal(subset, draws.loc[subset.index])
    assert FIT.predict_draws(new.assign(x=np.nan)).isna().all(axis=None)
    assert FIT.predict_draws(new.head(0)).shape == (1000, 0)
    assert FIT.predict_draws({"x": 0, "g": "east"}).shape == (1000, 1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_draws_of_every_family(case):
    fit, new = case.fit(DATA, draws=400), DATA.head(40)
    means, outcomes = fit.predict_draws(new), fit.predict_draws(new, "observation")
    if fit.family.categorical:
        level = fit.family.levels[1]
        means, outcomes, bounds = means[level], outcomes == level, fit.predict_interval(new)[level]
        np.testing.assert_allclose(means.quantile([0.025, 0.975]).T, bounds)
    elif case.name == "probit":
        outcomes /= new.trials
    errors = (outcomes - means).to_numpy(float)
    assert abs(errors.mean()) < 4 * errors.std() / errors.size**0.5
    np.testing.assert_allclose(
        means,
        fit.predict_draws()[level].iloc[:, :40]
        if fit.family.categorical
        else fit.predict_draws().iloc[:, :40],
    )
    assert fit.predict_draws(new, "linear").shape == (400, 40 * fit.family.n_predictors)
    for table in (
        fit.marginal_effects(by="g"),
        fit.adjusted_means("g"),
        fit.pairwise_contrasts("g"),
    ):
        assert_summarizes_draws(table)
    adjusted = fit.adjusted_means("g", data=new, weights="time").draws["east"]
    predicted = fit.predict_draws(new.assign(g="east")).to_numpy().reshape(400, -1, 40)
    expected = np.average(predicted, -1, new.time)
    np.testing.assert_allclose(adjusted.to_numpy().reshape(400, -1), expected)


def test_a_new_observation_depends_on_its_own_draw():
    fit = glm_bayes("normal ~ x", DATA.head(12))
    new = {"x": [100.0]}
    errors = fit.predict_draws(new, "observation")[0] - fit.predict_draws(new)[0]
    assert stats.kstest(errors / fit.dispersion_draws**0.5, "norm").pvalue > 0.001
    assert not fit.predict_draws(new, "observation", seed=1).equals(
        fit.predict_draws(new, "observation")
    )


def test_too_many_draws_are_refused_with_a_size_that_fits():
    new = pd.DataFrame({"x": np.zeros(200_000), "g": "unread"})
    with pytest.raises(InputError, match=r"200,000,000 values.*size=500"):
        FIT.predict_draws(new)
    with pytest.raises(InputError, match="size must be"):
        FIT.predict_draws(size=1001)


@pytest.mark.parametrize(
    ("kind", "contrast"),
    [
        ("difference", np.subtract),
        ("ratio", np.divide),
        ("odds_ratio", lambda a, b: a / (1 - a) / (b / (1 - b))),
    ],
)
def test_contrasts_are_those_of_each_draws_average_risks(kind, contrast):
    east, north = (compute_risks(DATA.assign(g=g)).mean(1) for g in ("east", "north"))
    table = FIT.marginal_effects(kind=kind)
    np.testing.assert_allclose(table.draws["g[T.east]"], contrast(east, north))
    pairs = FIT.pairwise_contrasts("g", kind=kind)
    np.testing.assert_allclose(pairs.draws.iloc[:, 0], contrast(east, north))
    null = kind != "difference"
    assert table["prob_positive"].tolist() == (table.draws > null).mean().tolist()
    assert_summarizes_draws(table)
    assert pickle.loads(pickle.dumps(table)).draws.equals(table.draws)


@pytest.mark.parametrize("shift", [0, 5])
def test_draws_over_many_rows_are_near_the_exact_averages(shift):
    data = simulate_data(3000)
    data["yes"] = 1 * (np.random.default_rng(1).logistic(size=3000) < shift + 1.5 * data.x)
    fit = glm_bayes("yes ~ x + g", data, "binomial", draws=500)
    east, north = (compute_risks(data.assign(g=g), fit).mean(1) for g in ("east", "north"))
    expected = special.logit(east) - special.logit(north)
    actual = np.log(fit.marginal_effects("g", kind="odds_ratio").draws["g[T.east]"])
    assert np.abs(actual - expected).max() < 0.03 * expected.std()


def test_an_odds_ratio_needs_a_probability():
    with pytest.raises(UnsupportedError, match='kind="ratio"'):
        glm_bayes("count ~ g", DATA, "poisson").marginal_effects(kind="odds_ratio")


def test_a_table_keeps_only_the_means_of_its_contrasts(monkeypatch):
    values = np.linspace(-2, 2, 30).tolist()
    table = FIT.pairwise_contrasts("x", values)
    assert len(pickle.dumps(table)) < table.draws.to_numpy().nbytes / 8
    monkeypatch.setattr(effects, "MAX_STORED_DRAWS", 10_000)
    limited = FIT.pairwise_contrasts("x", values)
    assert limited.to_frame().equals(table.to_frame())
    with pytest.raises(InputError, match="fewer values"):
        _ = limited.draws


def test_draws_that_are_not_estimable_are_missing():
    births = datasets.birthwt().query("not (race == 'black' and smoke == 1)")
    fit = glm_bayes("low ~ smoke * race", births, "binomial", draws=200)
    table = fit.marginal_effects("smoke", by="race")
    assert table.draws.isna().all().tolist() == table["median"].isna().tolist()
    assert fit.predict_draws({"smoke": [0, 1], "race": "black"}).isna().all().tolist() == [0, 1]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 4), min_size=6, max_size=6).filter(any))
def test_weights_equal_repeated_rows(counts):
    census = DATA.head(6).assign(people=counts)
    weighted = FIT.marginal_effects(data=census, weights="people").draws
    repeated = FIT.marginal_effects(data=census.loc[census.index.repeat(counts)]).draws
    np.testing.assert_allclose(weighted, repeated, atol=1e-9)


def test_standardizing_to_another_population():
    census = pd.DataFrame(
        {"x": [-1, 0, 2, np.nan], "people": [10, 30, 60, 5], "area": list("aabb")}
    )
    table = FIT.adjusted_means("g", data=census, weights="people")
    risks = compute_risks(census.head(3).assign(g="south"))
    np.testing.assert_allclose(table.draws["south"], risks @ [0.1, 0.3, 0.6])
    assert "less 1 with missing x" in table.notes[0] and "weighted by people" in table.notes[0]
    by_area = FIT.adjusted_means("g", data=census, weights=census.people, by="area")
    np.testing.assert_allclose(by_area.draws["a", "south"], risks @ [0.25, 0.75, 0])
    among_east = FIT.marginal_effects("g", weights=DATA.g == "east").draws
    np.testing.assert_allclose(among_east, FIT.marginal_effects("g", by="g").draws["east"])
    np.testing.assert_allclose(FIT.marginal_effects(data=DATA).draws, FIT.marginal_effects().draws)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x"}, "weights must be .* in rows"),
        ({"weights": "g"}, "must hold numbers"),
        ({"weights": 0}, "zero in every row"),
        ({"weights": [1, 2]}, "200 rows"),
        ({"weights": DATA.time.where(DATA.x < 2)}, "is missing in row"),
        ({"data": DATA[["g"]]}, "no column 'x'"),
        ({"data": DATA.head(0)}, "no rows"),
    ],
)
def test_an_invalid_population_names_its_error(options, message):
    with pytest.raises(DataError, match=message):
        FIT.marginal_effects("g", **options)


def test_the_contrasted_variable_can_be_the_weights():
    fit = glm_bayes("count ~ yes * x", DATA, "poisson", draws=100)
    expected = fit.marginal_effects("yes", data=DATA.query("yes == 1")).draws
    for data in (None, DATA):
        actual = fit.marginal_effects("yes", data=data, weights="yes").draws
        np.testing.assert_allclose(actual, expected)


def test_a_ratio_of_mean_survival_times_is_the_time_ratio():
    fit = glm_bayes("Surv(positive, yes) ~ x", DATA, "weibull", draws=100)
    np.testing.assert_allclose(fit.marginal_effects(kind="ratio").draws.x, np.exp(fit.draws.x))
    with pytest.raises(UnsupportedError, match="transformed outcome"):
        glm_bayes("Surv(log(positive), yes) ~ x", DATA).marginal_effects(kind="ratio")


def test_a_weighted_fit_needs_the_weights_of_another_population():
    fit = glm_bayes("yes ~ x + g", DATA, "binomial", freq_weights="copies", draws=100)
    with pytest.raises(InputError, match="needs weights="):
        fit.marginal_effects(data=DATA)
    actual = fit.marginal_effects(data=DATA, weights="copies").draws
    np.testing.assert_allclose(actual, fit.marginal_effects().draws)


def test_mixed_draws_pair_with_the_effects(sleep):
    effect = sleep.random_effects("Subject").draws["Intercept", 308]
    typical = sleep.draws.Intercept + 3 * sleep.draws.Days
    new = pd.DataFrame({"Days": 3, "Subject": [308, 1, 1, 2]})
    draws = sleep.predict_draws(new)
    np.testing.assert_allclose(draws[0], typical + effect)
    assert draws[1].equals(draws[2]) and not draws[1].equals(draws[3])
    sd = sleep.variance_components().draws["sd(Intercept | Subject)"]
    assert stats.kstest((draws[1] - typical) / sd, "norm").pvalue > 0.001
    np.testing.assert_allclose(sleep.predict_draws({"Days": 3}, random_effects="zero")[0], typical)
    np.testing.assert_allclose(
        sleep.marginal_effects(data={"Days": [1]}).draws.Days, sleep.draws.Days
    )
    own = sleep.adjusted_means("Days", [3], data=new.head(1), random_effects="conditional")
    np.testing.assert_allclose(own.draws["3"], typical + effect)
    ratio = sleep.hypothesis(ratio="sd(Intercept | Subject) / sigma").draws.ratio
    np.testing.assert_allclose(ratio, sd / sleep.dispersion_draws**0.5)


def test_thinned_draws_keep_their_labels(sleep, monkeypatch):
    monkeypatch.setattr(latent_results, "MAX_EFFECT_VALUES", 18 * 4 * 10)
    fit = sleep.update()
    effect = fit.random_effects("Subject").draws["Intercept", 308]
    errors = fit.predict_draws({"Days": 0, "Subject": 308})[0] - effect - fit.draws.Intercept
    assert errors.count() > 0 and errors.abs().max() < 1e-3
    slopes = fit.marginal_effects(random_effects="conditional").draws.Days
    assert slopes.index.equals(effect.index) and (slopes - fit.draws.Days).abs().max() < 1e-3


def test_a_comparison_with_a_constant_describes_the_other_side():
    table = FIT.hypothesis(
        "exp(x) < 0.8", "2 > exp(x)", "exp(x) = 1", "x > g[east]", "x > 0 & x < 1"
    )
    odds_ratio, draws = np.exp(FIT.draws.x), table.draws
    np.testing.assert_allclose(draws.iloc[:, :3].T, [odds_ratio] * 3)
    np.testing.assert_allclose(draws.iloc[:, 3], FIT.draws.x - FIT.draws["g[T.east]"])
    assert table["median"].iloc[0] == pytest.approx(odds_ratio.median())
    assert table["probability"].iloc[1] == (odds_ratio < 2).mean()
    assert (
        table["probability"].iloc[4] == draws.iloc[:, 4].mean() == FIT.draws.x.between(0, 1).mean()
    )


def test_named_rows_terms_and_the_dispersion():
    data = DATA.assign(rx=np.where(DATA.z > 0, "drug", "control"))
    fit = glm_bayes("clumped ~ rx * x + g", data, "negative_binomial", draws=200)
    table = fit.hypothesis(
        {"At x = 1": "rx + rx:x"},
        ED90="(qnorm(0.9) - Intercept) / x",
        size="1 / dispersion",
        alpha="alpha",
    )
    b = fit.draws
    expected = {
        "At x = 1": b["rx[T.drug]"] + b["rx[T.drug]:x"],
        "ED90": (stats.norm.ppf(0.9) - b.Intercept) / b.x,
        "size": 1 / fit.dispersion_draws,
        "alpha": fit.dispersion_draws,
    }
    pd.testing.assert_frame_equal(table.draws, pd.DataFrame(expected))
    assert_summarizes_draws(table)
    assert "rx is the coefficient rx[T.drug]." in table.notes
    with pytest.raises(InputError, match=r"term with 2 coefficients.*g\[T.east\]"):
        fit.hypothesis("g > 0")
    with pytest.raises(InputError, match="zero:x is not a coefficient"):
        fit.hypothesis("zero:x > 0")
    with pytest.raises(InputError, match="dispersion is not a coefficient"):
        FIT.hypothesis("dispersion > 1")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(0.01, 100), st.floats(1.01, 100), st.floats(0.5, 0.999))
def test_a_normal_prior_has_the_stated_interval(low, factor, level):
    for ratio, transform in ((False, np.asarray), (True, np.exp)):
        prior = Normal.from_interval(low, low * factor, level, ratio=ratio)
        bounds = transform(stats.norm(prior.mean, prior.sd).interval(level))
        np.testing.assert_allclose(bounds, [low, low * factor])


def test_an_invalid_interval_is_refused():
    with pytest.raises(PriorError, match="low must be below"):
        Normal.from_interval(2, 1)
    with pytest.raises(PriorError, match="low must be"):
        Normal.from_interval(-1, 1, ratio=True)


@pytest.mark.parametrize(
    ("name", "plot"),
    [("Gaussian", "plot_ppc_dist"), ("Poisson", "plot_ppc_rootogram"), ("binary", "plot_ppc_pava")],
)
def test_arviz_draws_its_predictive_plots(name, plot):
    arviz = pytest.importorskip("arviz")
    case, data = next(case for case in CASES if case.name == name), DATA.head(60)
    fit = case.fit(data, draws=200)
    exported = fit.to_arviz(posterior_predictive=True)
    copies = data.copies if "freq_weights" in case.roles else 1
    np.testing.assert_array_equal(exported["observed_data"].y, data[case.outcome].repeat(copies))
    means = fit.predict_draws().to_numpy().repeat(copies, axis=1)
    errors = exported["posterior_predictive"].y.to_numpy().reshape(means.shape) - means
    assert abs(errors.mean()) < 4 * errors.std() / errors.size**0.5
    getattr(arviz, plot)(exported, backend="matplotlib")
    assert plt.gcf().axes[0].has_data()
    plt.close("all")


def test_a_population_of_fitted_and_new_groups():
    data = simulate_data(1500).assign(clinic=np.arange(1500) % 40)
    data["yes"] = data.yes | (data.clinic < 5)
    fit = glm_bayes("yes ~ x + (1 | clinic)", data.query("clinic < 15"), "binomial", draws=200)
    options = {"data": data, "weights": "time", "random_effects": "conditional"}
    is_new, expected = data.clinic >= 15, []
    for x in (0, 1):
        fitted = fit.predict_draws(data[~is_new].assign(x=x))
        new = fit.predict_draws(data[is_new].head(1).assign(x=x), random_effects="marginal")
        totals = fitted @ data.time[~is_new] + new.squeeze() * data.time[is_new].sum()
        expected.append(totals / data.time.sum())
    np.testing.assert_allclose(
        fit.adjusted_means("x", [0, 1], **options).draws.T, expected, rtol=1e-4
    )
    slopes = fit.marginal_effects("x", at={"x": 0.5}, **options).draws.x
    np.testing.assert_allclose(slopes, expected[1] - expected[0], rtol=0.03)


def test_draws_of_a_second_predictor():
    data = DATA.assign(count=DATA["count"] * DATA.yes)
    fit = glm_bayes("count ~ x", data, ZeroInflated(Poisson()), zero_formula="~ x + z", draws=200)
    b, new = fit.draws, {"x": 1, "z": 2}
    zero = special.expit(b["zero:Intercept"] + b["zero:x"] + 2 * b["zero:z"])
    mean = (1 - zero) * np.exp(b.Intercept + b.x)
    np.testing.assert_allclose(fit.predict_draws(new)[0], mean)
    np.testing.assert_allclose(fit.predict_draws(new, "zero")[0], zero)
    np.testing.assert_allclose(fit.adjusted_means("x", [1], data=new).draws["1"], mean)
    np.testing.assert_allclose(fit.hypothesis(gap="zero:x - x").draws.gap, b["zero:x"] - b.x)
    table = fit.marginal_effects("z", which="zero", kind="odds_ratio", data=new)
    np.testing.assert_allclose(table.draws.z, np.exp(b["zero:z"]))
    assert table.title.endswith("the probability of a structural zero in count")


def test_draws_of_dispersions_and_shapes():
    data = DATA.assign(share=DATA.logged / (1 + DATA.logged))
    fit = glm_bayes("share ~ x", data, BetaFamily(), dispersion_formula="~ x", draws=200)
    probability = fit.hypothesis("dispersion:x > x")["probability"].item()
    assert probability == (fit.draws["dispersion:x"] > fit.draws.x).mean()
    table = fit.marginal_effects(kind="odds_ratio", at={"x": 0})
    np.testing.assert_allclose(table.draws.x, np.exp(fit.draws.x))
    assert table.title.endswith("the mean of share")
    fit = glm_bayes("normal ~ x", data, StudentTFamily(), draws=200)
    np.testing.assert_allclose(fit.hypothesis("df").draws.df, fit.predict_draws({"x": 0}, "df")[0])


def test_effects_average_over_the_sampling_weights():
    fit = glm_bayes("yes ~ x + g", DATA, "binomial", sampling_weights="time", draws=200)
    expected = np.average(compute_risks(DATA.assign(g="east"), fit), 1, DATA.time)
    np.testing.assert_allclose(fit.adjusted_means("g").draws["east"], expected)
    with pytest.raises(InputError, match="needs weights="):
        fit.adjusted_means("g", data=DATA)


def test_a_loaded_fit_has_the_same_draws(tmp_path):
    loaded = load(FIT.save(tmp_path / "fit.zip"))
    assert loaded.predict_draws(DATA.head()).equals(FIT.predict_draws(DATA.head()))
    assert loaded.hypothesis(ratio="exp(x)").draws.equals(FIT.hypothesis(ratio="exp(x)").draws)


def test_arviz_is_told_which_outcomes_are_censored():
    arviz = pytest.importorskip("arviz")
    fit = glm_bayes("Surv(positive, yes) ~ x", DATA, "weibull", draws=200)
    exported = fit.to_arviz(posterior_predictive=True)
    np.testing.assert_array_equal(exported["constant_data"].y, DATA.yes)
    arviz.plot_ppc_censored(exported, backend="matplotlib")
    assert plt.gcf().axes[0].has_data()
    plt.close("all")
