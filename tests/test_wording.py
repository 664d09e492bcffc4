"""The titles, facts and notes of tables and reports: they take labels, and they are true."""

import pickle
import re
import shutil
import subprocess

import docx
import numpy as np
import pytest
from matplotlib.figure import Figure

from glmbayes import (
    FormulaError,
    Hurdle,
    Poisson,
    datasets,
    glm_bayes,
    load,
    regression_table,
    side_by_side,
)

LABELS = {"low": "Low birth weight", "race": "Ethnicity", "white": "White", "smoke": "Smoking"}
LABELS |= {"group": "Clinic", "lwt": "Mother's weight, lb", "count": "Visits"}


@pytest.fixture(scope="module")
def births():
    rng, data = np.random.default_rng(0), datasets.birthwt()
    group = np.arange(len(data)) // 3
    return data.assign(
        group=group,
        clustered=(rng.normal(0, 3, 63)[group] + rng.logistic(size=189) > 3).astype(int),
        answer=data.low.map({0: "0_no", 1: "1_yes"}),
        count=rng.poisson(2, 189),
    )


@pytest.fixture(scope="module")
def mixed(births):
    return glm_bayes("clustered ~ smoke + (1 | group)", births, "binomial", draws=1000)


def flatten_text(table, **options):
    return " ".join(table.to_text(**options).split())


def create_axes():
    return Figure().add_subplot()


def test_labels_reach_facts_and_notes_of_a_fit_and_of_its_copies(births, tmp_path):
    data = births.assign(lwt=births.lwt.mask(births.index < births.index[2]), twice=2 * births.ht)
    fit = glm_bayes("low ~ race + lwt + ht + twice", data, "binomial")
    for each in fit, load(fit.save(tmp_path / "fit.zip")), pickle.loads(pickle.dumps(fit)):
        summary = each.summary()
        text = flatten_text(summary, labels=LABELS | {"twice": "Doubled"})
        assert "Model low ~ race + lwt + ht + twice" in text
        assert "Event Low birth weight = 1 Reference Ethnicity = White" in text
        assert "2 dropped for missing Mother's weight, lb" in text
        assert "left out: Doubled." in text
        assert dict(summary.facts)["Reference"] == "race = white"


def test_a_label_replaces_a_name_and_not_the_same_word_in_prose(mixed):
    text = flatten_text(mixed.influence(), labels=LABELS)
    assert "by Clinic" in text
    assert "Clinic is the only grouping factor. To delete other groups, pass group=." in text
    assert "without the group." in text
    assert "population of Clinic" in flatten_text(mixed.marginal_effects(), labels=LABELS)
    text = flatten_text(mixed.summary(exponentiate=True), labels=LABELS)
    assert text.count("sd(Intercept | Clinic)") == 2
    assert "Groups Clinic (63 levels)" in text


def test_labels_reach_the_names_of_models_and_no_other_heading(births):
    fit = glm_bayes("low ~ smoke", births, "binomial")
    labels = LABELS | {"first": "Unadjusted", "N": "Nitrogen", "SD": "South Dakota"}
    for build_table in regression_table, side_by_side:
        text = flatten_text(build_table(first=fit, second=fit), labels=labels)
        assert "Unadjusted second" in text
        assert not re.search("first|Nitrogen|Dakota", text)
    later = fit.regression_table().to_text(labels=LABELS)
    assert later == fit.regression_table(LABELS).to_text()


def test_a_comparison_without_spaces_is_labelled(births):
    fit = glm_bayes("low ~ smoke", births, "binomial")
    assert "Smoking>0" in fit.hypothesis("smoke>0").to_text(labels=LABELS)


@pytest.mark.parametrize(
    ("outcome", "family", "labels", "expected"),
    [
        ("low", "binomial", {}, "probability of low = 1"),
        ("low", "binomial", LABELS, "probability of Low birth weight"),
        ("low", "binomial", {"low": "Weight", "low[1]": "low"}, "probability of Weight = low"),
        ("answer == '1_yes'", "binomial", {}, "probability of answer = 1_yes"),
        ("answer == '1_yes'", "binomial", {"1_yes": "Yes"}, "probability of answer = Yes"),
        ("I(lwt > 120)", "binomial", {"lwt": "Weight"}, "probability of Weight > 120"),
        ("cbind(count, 3 + ht)", "binomial", LABELS, "probability of Visits"),
        ("Surv(lwt, 1 - low)", "weibull", {}, "mean of lwt"),
        ("Surv(lwt, 1 - low)", "weibull", {"Surv(lwt, 1 - low)": "Time"}, "mean of Time"),
    ],
)
def test_effects_and_plots_name_the_outcome_alike(births, outcome, family, labels, expected):
    fit = glm_bayes(f"{outcome} ~ smoke", births, family)
    effects = fit.marginal_effects().format(labels=labels)
    assert effects.title == f"Average effects on the {expected}"
    y_label = fit.plot_curve("smoke", ax=create_axes(), labels=labels).get_ylabel()
    assert " ".join(y_label.split()).lower() == expected.lower()
    assert ("censored range" in str(effects)) == (family == "weibull")


def test_a_note_on_one_model_is_under_its_name(births, mixed):
    marginal = glm_bayes("clustered ~ smoke", births, "binomial", cluster="group")
    legend, first, second = regression_table(Marginal=marginal, Mixed=mixed).notes
    assert "same group effects" in second
    assert "same group effects" not in legend + first
    assert "clustered by group" in first


def test_influence_by_cluster_names_them_and_has_no_empty_column(births):
    fit = glm_bayes("lwt ~ 1", births.assign(lwt=births.group % 2 + births.low), cluster="group")
    influence = fit.influence()
    assert not influence["influential"].any()
    assert "Verdict" not in str(influence)
    assert "Clinic" in influence.to_text(labels=LABELS)


def test_a_section_heading_spans_its_row(mixed, tmp_path):
    table = mixed.regression_table()
    assert '<th class="gb-bold" colspan="4">Variance components' in table.to_html()
    assert r"\multicolumn{4}{@{}l@{}}{\textbf{Variance components" in table.to_latex()
    assert "sd(Intercept | group)" in table.to_text().split("(not ratios)\n")[1].split("\n")[0]
    assert len(next(x for x in table.to_text().split("\n") if x.startswith("="))) < 70
    (word,) = docx.Document(table.to_docx(tmp_path / "table.docx")).tables
    assert word.rows[-2].cells[0].grid_span == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_fit_the_width_of_an_article(births, mixed, tmp_path):
    fit = glm_bayes("clustered ~ smoke + race + lwt", births, "binomial")
    tables = [regression_table(Fixed=fit, Mixed=mixed), fit.summary(), fit.anova()]
    body = "\n".join(
        table.to_latex(labels=LABELS | {"race": "Ethnic group of mother"[:length]})
        for table in tables
        for length in range(6, 23, 4)
    )
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (tmp_path / "tables.tex").write_text(source + "\n\\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "tables.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull \\hbox" not in log


def test_sensitivity_scales_the_default_prior_of_a_hurdle_model(births):
    """Against a grid search, under one row's worth of Beta(a, a) on m / (1 + m)."""
    fit = glm_bayes("count ~ 1", births.head(12), Hurdle(Poisson()))
    table, positive = fit.prior_sensitivity(), births.head(12).query("count > 0")["count"]
    eta = np.linspace(-1, 2, 30_001)
    mean = np.exp(eta)
    log_likelihood = positive.sum() * eta - len(positive) * np.log(np.expm1(mean))
    for name, shape in {"weaker": 0.25, "as fitted": 0.5, "stronger": 1}.items():
        assert dict(table.facts)[name].startswith(f"Beta({shape}, {shape}) on each row's m")
        expected = eta[np.argmax(log_likelihood + shape * (eta - 2 * np.log1p(mean)))]
        assert table.loc[("Intercept", name), "mode"] == pytest.approx(expected, abs=2e-4)


def test_summary_states_the_formula_of_the_zeros(births):
    fit = glm_bayes("count ~ smoke", births, Hurdle(Poisson()), zero_formula="~ race")
    assert dict(fit.summary().facts)["Zeros"] == "~ race"


def test_residuals_without_a_closed_form_are_named_deviance_and_pearson(births):
    fit = glm_bayes("count ~ smoke", births, Hurdle(Poisson()))
    assert np.allclose(fit.influence()["resid_epsilon"], fit.resid_deviance)
    assert "Deviance residual" in str(fit.influence())
    assert fit.plot_residuals(ax=create_axes()).get_ylabel() == "Deviance residual"
    assert fit.plot_influence("resid_chi", ax=create_axes()).get_ylabel() == "Pearson residual"


def test_the_family_of_a_matched_fit_needs_strata(births):
    matched = glm_bayes("low ~ smoke + strata(race)", births, "binomial")
    with pytest.raises(FormulaError, match=r'no strata\(\) term.*family="binomial"'):
        glm_bayes("low ~ smoke", births, matched.family)
    assert matched.update("low ~ smoke").family.name == "binomial"


def test_the_calibration_plot_of_a_mixed_model_is_centred(births, mixed):
    """With a nearly flat prior on the intercept, its score has a posterior mean near zero."""
    ax = mixed.plot_check(ax=create_axes())
    fitted, observed = next(line for line in ax.lines if line.get_marker() == "o").get_data()
    weights = births.smoke.value_counts()[[0, 1]].to_numpy()
    weights = weights if mixed.params["smoke"] > 0 else weights[::-1]
    assert weights @ observed == pytest.approx(births.clustered.sum())
    assert weights @ fitted == pytest.approx(births.clustered.sum(), abs=1.5)


def test_a_curve_has_a_point_at_each_of_a_few_values(births):
    data = births.assign(dose=np.digitize(births.lwt, [90, 95, 100, 105]))
    ax = glm_bayes("low ~ dose", data, "binomial").plot_curve("dose", ax=create_axes())
    (points,) = (line for line in ax.lines if line.get_label() == "Observed proportions")
    assert np.allclose(points.get_ydata(), data.groupby("dose").low.mean())


def test_the_report_of_a_mixed_model_describes_its_own_prior_and_estimand(mixed, tmp_path):
    text = mixed.report(tmp_path / "report.md", labels=LABELS).read_text()
    assert "The row prior acted on the whole predictor" in text
    assert "strength of the prior on the variance components" in text
    assert "can differ without either being wrong" in text
    assert "skewness &#124; group" not in text


def test_the_report_says_what_its_summary_omits_or_extrapolates(births, tmp_path):
    data = births.assign(clinic=(births.group % 8).astype("category"))
    fit = glm_bayes("Surv(lwt, 1 - low) ~ clinic", data, "weibull", draws=1000)
    summary = fit.report(tmp_path / "report.md").read_text().split("## Estimates")[0]
    assert summary.count("- The predicted mean of lwt") == 6
    assert "The tables below have the other comparisons." in summary
    assert "A mean includes the censored range" in summary


def test_the_verdict_of_a_check_is_the_first_column_for_narrow_screens(births):
    text = flatten_text(glm_bayes("low ~ lwt", births, "binomial").check())
    assert "Verdict Data Replicated" in text
