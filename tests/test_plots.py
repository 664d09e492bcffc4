"""Every plot's labels, legend and axes, with its text measured as it is rendered."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from every_family import simulate_data
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text

from glmbayes import InputError, datasets, glm_bayes

BIRTHS = datasets.birthwt()
FIT = glm_bayes("low ~ smoke * race + log(lwt)", BIRTHS, "binomial", draws=500)
LONG = "Mother's weight at her last menstrual period, in pounds, as recorded by the clinic"
LABELS = {
    "lwt": LONG,
    "low": r"Under $2,500 or $\bad{ grams",
    "race": "Race of the mother, as she reported it",
    "black": "Black or African American, not of Hispanic origin",
    "smoke": "_Smoked during pregnancy",
    "smoke[1]": "Yes",
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def list_rendered_texts(axes):
    figure = np.ravel(axes)[0].get_figure(root=True)
    figure.draw_without_rendering()
    texts = []
    for ax in filter(lambda ax: ax.axison, figure.axes):
        texts += [*ax.texts, ax.xaxis.label, ax.yaxis.label, ax._left_title]
        for axis in (ax.xaxis, ax.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=False)
            texts += [tick.label1 for location, tick in ticks if low <= location <= high]
            texts.append(axis.get_offset_text())
        if legend := ax.get_legend():
            texts += [*legend.get_texts(), legend.get_title()]
    return [text for text in texts if text.get_text().strip()]


def read_text(axes):
    return " ".join(" ".join(text.get_text() for text in list_rendered_texts(axes)).split())


def assert_legible(axes):
    texts = list_rendered_texts(axes)
    boxes = [(text.get_text(), Text.get_window_extent(text).padded(-0.5)) for text in texts]
    bounds = texts[0].get_figure(root=True).bbox
    assert [
        name for name, box in boxes if not all(bounds.contains(*p) for p in box.corners())
    ] == []
    assert [(a[0], b[0]) for a, b in combinations(boxes, 2) if a[1].overlaps(b[1])] == []


PLOTS = {
    "forest": lambda **options: FIT.plot_forest(exponentiate=True, **options),
    "effects": lambda **options: FIT.marginal_effects(by="smoke").plot(**options),
    "posterior": FIT.plot_posterior,
    "curve": lambda **options: FIT.plot_curve("lwt", by="race", **options),
    "levels": lambda **options: FIT.plot_curve("race", **options),
    "check": FIT.plot_check,
}


@pytest.mark.parametrize("name", PLOTS)
def test_long_labels_stay_text_and_fit(name):
    axes = PLOTS[name](labels=LABELS)
    assert_legible(axes)
    assert not any(word in read_text(axes) for word in ("lwt", "low =", "race", "black"))
    assert_legible(PLOTS[name](labels=LABELS, ax=plt.subplots(figsize=(8, 6))[1]))


@pytest.mark.parametrize(
    "name", ["residuals", "influence", "residual_density", "leverage", "diagnostics"]
)
def test_plots_of_rows_name_their_points(name):
    data = BIRTHS.set_axis([f"$mother$ number {i}" for i in range(len(BIRTHS))])
    plot = getattr(FIT.update(data=data), f"plot_{name}")
    axes = plot(labels=dict(zip(data.index, data.index.str.upper(), strict=True)))
    assert_legible(axes)
    assert r"\$MOTHER\$" in read_text(axes) and "Rows" in read_text(axes)


def test_many_labelled_rows_do_not_overlap():
    ax = FIT.plot_influence(top=30)
    assert_legible(ax)
    expected = FIT.influence()["gen_cooks_d"].nlargest(30).index
    assert {text.get_text() for text in ax.texts} == {*map(str, expected)}
    assert_legible(FIT.plot_influence(top=1000))


@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.integers(2, 60), st.text("aWi $_", min_size=1, max_size=80))
def test_any_number_of_levels_fits(count, text):
    data = simulate_data(300).assign(site=[f"s{text}s{i % count}" for i in range(300)])
    fit = glm_bayes("normal ~ site", data, draws=100)
    assert_legible(fit.plot_curve("site"))
    assert_legible(fit.plot_forest())
    plt.close("all")


def test_a_subgroup_forest_shows_its_table():
    table = FIT.marginal_effects("smoke", by="race", kind="ratio")
    ax = table.format(labels={"black": "Black"}).plot(labels={"smoke[1]": "Yes"}, digits=3)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), table["median"])
    bounds = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(bounds, table[["lower", "upper"]])
    assert ax.get_xscale() == "log" and ax.get_title("left") == "smoke, Yes vs 0"
    assert ax.get_yticklabels()[1].get_text() == "race = Black"
    assert ax.texts[0].get_text() == "{median:.3f} ({lower:.3f} to {upper:.3f})".format(
        **table.to_frame().iloc[0]
    )
    with pytest.raises(InputError, match="up to 100"):
        FIT.pairwise_contrasts("lwt", range(100, 120)).plot()


@pytest.mark.parametrize(
    ("term", "scale"),
    [
        ("log(time)", "log"),
        ("poly(np.log10(time), 2)", "log"),
        ("log2(time / 10):g", "log"),
        ("log(dose + 0.1)", "symlog"),
        ("time + log(time)", "linear"),
        ("sqrt(time)", "linear"),
    ],
)
def test_a_logged_dose_has_a_log_axis(term, scale):
    data = simulate_data(200).assign(dose=np.tile([0, 0.1, 1, 10, 100], 40))
    fit, name = (
        glm_bayes(f"yes ~ {term}", data, "binomial", draws=200),
        "dose" if "dose" in term else "time",
    )
    ax = fit.plot_curve(name)
    assert ax.get_xscale() == scale and "Observed proportions" in read_text(ax)
    assert_legible(ax)
    x, y = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (data[name].min(), data[name].max())
    np.testing.assert_allclose(y, fit.predict_draws({name: x, "g": "north"}).median())
    assert fit.plot_curve(name, log_x=False).get_xscale() == "linear"


def test_a_forest_of_ratios_has_only_ratios():
    fit = glm_bayes("grade ~ x", simulate_data(100), "ordinal", draws=100)
    ax = fit.plot_forest(exponentiate=True, digits=1)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x"]
    assert ax.texts[0].get_text().startswith(f"{np.exp(fit.median.x):.1f} (")
    assert "ratio" not in fit.plot_forest("poor|fair", exponentiate=True).get_xlabel()


def test_a_log_axis_needs_a_measurement():
    with pytest.raises(InputError, match="never negative"):
        FIT.plot_curve("race", log_x=True)


def test_a_numeric_factor_is_held_at_its_most_frequent_level():
    diet = np.r_[np.ones(60), np.arange(140) % 14 + 2].astype(int)
    data = simulate_data(200).assign(Diet=diet, people=np.where(diet == 15, 20, 1))
    fit = glm_bayes("normal ~ x + factor(Diet)", data, draws=100)
    assert fit.plot_curve("x").get_title("left") == "At Diet = 1"
    assert fit.update(freq_weights="people").plot_curve("x").get_title("left") == "At Diet = 15"
    ax = fit.plot_curve("Diet", at={"x": 0.12345}, digits=2)
    assert len(ax.get_xticks()) == 15 and ax.get_title("left") == "At x = 0.12"


def test_plots_of_groups_take_labels():
    fit = glm_bayes("Reaction ~ Days + (1 | Subject)", datasets.sleepstudy(), draws=400)
    labels = {"Subject": "Driver", "Subject[309]": LONG}
    for ax in (fit.plot_random_effects(labels=labels), fit.plot_influence(labels=labels)):
        assert_legible(ax)
        assert "Driver" in read_text(ax) and "Mother's" in read_text(ax)
    assert "population of Driver" in read_text(fit.plot_curve("Days", labels=labels))


def test_dates_and_large_numbers_do_not_overlap():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(200), "D")
    data = simulate_data(200).assign(day=days, income=lambda d: 5e5 + 1e5 * d.x)
    fit = glm_bayes("normal ~ day + income", data, draws=200)
    for name in ("day", "income"):
        assert_legible(
            fit.plot_curve(name, ax=plt.subplots(figsize=(3.5, 3), layout="constrained")[1])
        )
    assert_legible(fit.plot_posterior(labels={"income": LONG}))


def test_tables_of_effects_take_the_labels_of_their_plots():
    labels = {"smoke": "Smoking", "smoke[0]": "No", "smoke[1]": "Yes", "low": "Low weight"}
    means = FIT.adjusted_means("smoke", by="race").to_text(labels=labels)
    assert means.startswith("Adjusted by Smoking: the probability of Low weight\n")
    assert means.count(" Yes ") == 3
    assert "Yes / No" in FIT.pairwise_contrasts("smoke", kind="ratio").to_text(labels=labels)
    effects = FIT.marginal_effects().to_text(labels=labels)
    assert "Yes - No" in effects and "slope" in effects
