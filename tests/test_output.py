"""Plots, the report, side-by-side tables, and what other packages read."""

import os
import pickle
import re
import sys
from html.parser import HTMLParser
from urllib.parse import unquote

import maketables
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from every_family import CASES, simulate_data
from posterior_checks import fit_jeffreys

from glmbayes import InputError, datasets, glm_bayes, side_by_side

plt.switch_backend("agg")

FINNEY = fit_jeffreys("y ~ log(Rate) + log(Volume)", datasets.finney(), "binomial")
HOSTILE = "<img src=x> $\\frac & *a*"
PLOTS = [
    "residuals",
    "influence",
    "residual_density",
    "leverage",
    "diagnostics",
    "posterior",
    "forest",
    "check",
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_labels(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_plot_draws_on_the_given_axes(case):
    fit, figure = case.fit(simulate_data(150), draws=500), plt.figure()
    calls = [getattr(fit, f"plot_{name}") for name in PLOTS]
    calls += [lambda ax: fit.plot_curve("x", ax=ax), lambda ax: fit.plot_curve("g", ax=ax)]
    calls += [
        lambda ax, kind=kind: fit.plot_check(kind, ax=ax)
        for kind in ("calibration", "distribution")
    ]
    for i, call in enumerate(calls, 1):
        ax = figure.add_subplot(4, 3, i)
        assert call(ax=ax) is ax
    assert all(ax.has_data() for ax in figure.axes if ax.axison)
    assert plt.get_fignums() == [figure.number]


def test_plots_label_the_extreme_rows_and_show_the_fit():
    assert get_labels(FINNEY.plot_influence())[0] == "32"
    assert get_labels(FINNEY.plot_influence("kl"))[:2] == ["4", "18"]
    assert get_labels(FINNEY.plot_residual_density()) == ["4"]
    assert get_labels(FINNEY.plot_leverage())[0] == "32"
    x, y = FINNEY.plot_curve("Rate", at={"Volume": 1.2}).lines[0].get_data()
    predictors = FINNEY.draws.to_numpy() @ [x**0, np.log(x), np.log(1.2) + 0 * x]
    np.testing.assert_allclose(y, np.median(1 / (1 + np.exp(-predictors)), 0))
    x, height = FINNEY.plot_prior("log(Rate)").lines[0].get_data()
    assert np.trapezoid(x * height, x) == pytest.approx(FINNEY.mean["log(Rate)"], abs=0.03)
    points = [line.get_xdata() for line in FINNEY.plot_forest().lines[:2]]
    np.testing.assert_allclose(points, [FINNEY.draws.median(), FINNEY.compare_glm()["mle"]])


def test_a_small_samples_histogram_keeps_its_extreme_row():
    data = simulate_data(50)
    data.loc[data.index[3], "logged"] = 500
    bars = glm_bayes("logged ~ x", data, "lognormal").plot_check().patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(1)


def test_many_rows_are_thinned_but_keep_their_extremes():
    data = simulate_data(100_000)
    data.loc[data.index[77_777], "normal"] = 40
    fit = glm_bayes("normal ~ x", data)
    for ax in (fit.plot_influence(), fit.plot_residuals(), fit.plot_leverage()):
        assert len(ax.lines[0].get_xdata()) < 15_000
        assert get_labels(ax)[0] == str(data.index[77_777])


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.links, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_is_complete_and_self_contained(tmp_path):
    page = PageParser(FINNEY.report(tmp_path / "finney.html").read_text("utf-8"))
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert sum(link.startswith("data:image/png") for link in page.links) == 8
    for phrase in (
        "Beta(0.5, 0.5)",
        "4.56",
        "Generalized ANOVA",
        "1.0697",
        "calibration",
        "seed 0",
        "are from statsmodels",
        "Das, S.",
        f"numpy {np.__version__}",
    ):
        assert phrase in page.text
    assert "Not available" not in page.text
    assert plt.get_fignums() == []


@pytest.mark.parametrize("case", CASES[3::2], ids=lambda case: case.name)
def test_other_families_report_in_full(case, tmp_path):
    fit = case.fit(simulate_data(100), method="closed_form")
    assert "Not available" not in fit.report(tmp_path / "r.html").read_text("utf-8")


def test_a_report_credits_statsmodels_only_for_its_own_estimates(tmp_path):
    data = simulate_data(200)
    weighted = glm_bayes("clumped ~ x", data, "negative_binomial", var_weights="trials")
    assert weighted.compare_glm().result is None
    text = weighted.report(tmp_path / "r.md").read_text("utf-8")
    assert "estimates are from glmbayes" in text and "Seabold" not in text


def test_user_text_is_escaped_in_a_report(tmp_path):
    data = simulate_data(40).rename(columns={"normal": HOSTILE}, index=lambda i: f"{HOSTILE}{i}")
    data["g"] = data.g.cat.rename_categories({"east": HOSTILE})
    fit = glm_bayes(f"`{HOSTILE}` ~ g", data)
    page = PageParser(fit.report(tmp_path / "r.html", title=HOSTILE).read_text("utf-8"))
    assert "x" not in page.links
    assert f"g[T.{HOSTILE}]" in page.text
    import markdown

    rendered = markdown.markdown(
        fit.report(tmp_path / "r.md").read_text("utf-8"), extensions=["tables"]
    )
    assert "x" not in PageParser(rendered).links
    assert "<em>" not in rendered


def test_markdown_has_its_figures_and_no_stale_ones(tmp_path):
    target = tmp_path / "my report.md"
    FINNEY.report(target)
    (tmp_path / "my report_files" / "mine.png").write_bytes(b"kept")
    FINNEY.update("~ log(Rate)").report(target)
    linked = {
        tmp_path / unquote(link)
        for link in re.findall(r"\]\((.*?)\)$", target.read_text("utf-8"), re.M)
    }
    assert set((tmp_path / "my report_files").iterdir()) - linked == {
        tmp_path / "my report_files/mine.png"
    }
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in linked)


def test_a_failed_write_leaves_the_earlier_report(tmp_path, monkeypatch):
    (target := tmp_path / "r.html").write_text("earlier")

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        FINNEY.report(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(InputError, match=r"\.html or \.md"):
        FINNEY.report(tmp_path / "r.pdf")


def test_models_side_by_side():
    small = FINNEY.update("~ log(Volume)")
    table = side_by_side(Full=FINNEY, Small=small, mle=True, rename={"log(Rate)": "Rate"}, digits=1)
    assert table.loc["Rate", ("Full", "mle")] == pytest.approx(4.561675)
    assert np.isnan(table.loc["Rate", ("Small", "mode")])
    assert re.search(r"Rate +3\.6 +1\.6 +4\.6 +1\.8\n", str(table))
    assert "4.5617" in table.to_latex(digits=4)
    ratios = side_by_side(FINNEY, small, exponentiate=True).to_frame()
    np.testing.assert_allclose(
        ratios["(2)", "upper"].dropna(), small.credible_interval(exponentiate=True).upper
    )
    with pytest.raises(InputError, match="Did you mean"):
        side_by_side(FINNEY, rename={"log(rate)": "Rate"})


def test_arviz_gets_the_draws():
    fit = glm_bayes("normal ~ I(x / 2)", simulate_data(30))
    posterior = fit.to_arviz().posterior
    np.testing.assert_array_equal(
        posterior["beta"].sel(coefficient="I(x / 2)")[0], fit.draws.iloc[:, 1]
    )
    np.testing.assert_array_equal(posterior["variance"][0], fit.dispersion_draws)


def test_maketables_reads_a_fit():
    cells = " ".join(maketables.ETable([FINNEY]).df.to_numpy().ravel())
    assert all(text in cells for text in (f"{FINNEY.median.iloc[1]:.3f}", "39", "0.426"))
    assert "*" not in cells


@pytest.mark.parametrize(
    ("module", "call"), [("arviz", FINNEY.to_arviz), ("matplotlib.pyplot", FINNEY.plot_forest)]
)
def test_a_missing_extra_gives_the_install_command(module, call, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module.partition('.')[0]}"):
        call()


def test_a_used_fit_and_its_tables_pickle():
    tables = [
        FINNEY.influence(),
        FINNEY.compare_glm(),
        FINNEY.loo(),
        FINNEY.check(),
        FINNEY.anova(),
    ]
    printed = [str(table) for table in tables]
    fit, *copies = pickle.loads(pickle.dumps([FINNEY, *tables]))
    assert [str(table) for table in copies] == printed
    pd.testing.assert_frame_equal(fit.influence().to_frame(), tables[0].to_frame())
