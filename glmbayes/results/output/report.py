"""The sections of a report."""

import os
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import numpy as np

from ..._version import __version__
from ...design import SmoothSpec, scenarios
from ...errors import InputError, UnsupportedError
from ...families.censored import CensoredFamily
from ...inference.latent.estimation import LatentEstimation
from ...names import Text, list_names
from ...presentation import report
from ...presentation.labels import Labeller, Labels
from ...presentation.layout import Interval
from ...presentation.regression import RegressionTable
from ...presentation.report import Section, render_figure
from ...presentation.table import check_digits
from ..anova import build_anova
from ..censored import survival
from ..checks import run_checks
from ..effects import CENSORING_NOTE
from ..glm_comparison import compare_with_glm, get_mle
from ..influence import Influence, build_influence
from ..mixed.components import build_icc, describe_scale
from ..priors import MAX_IGNORED_SHIFT, build_sensitivity
from ..quantities.outcome import name_outcome
from ..sandwich import describe_methods
from ..state import FitState, computation
from ..summary import build_summary, collect_warnings, describe_arguments, describe_prior
from . import curves, narrative, plots
from .narrative import LEVEL
from .regression import (
    Columns,
    ModelPart,
    build_regression_table,
    count_groups,
    describe_model,
    tabulate_model,
)
from .row_plots import plot_influence, plot_leverage, plot_residual_density

MAX_REFITTED_LATENT_ROWS = 5000
_HOW_TO_READ = (
    "Each estimate has a 95% credible interval (CrI): given the model and its prior, the true "
    "value lies in it with 95% probability. The estimates describe associations, which need not "
    "be causal."
)
_REFERENCES = [
    "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. Survey Methodology 28, 169-181.",
    "Das, S. and Dey, D. K. (2007). On Bayesian Analysis of Generalized Linear Models: A New "
    "Perspective. SAMSI Technical Report 2007-8.",
    "Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of Computational "
    "and Graphical Statistics 5, 236-244.",
    "Gelman, A., Meng, X.-L. and Stern, H. (1996). Posterior predictive assessment of model "
    "fitness via realized discrepancies. Statistica Sinica 6, 733-807.",
    "Seabold, S. and Perktold, J. (2010). Statsmodels: Econometric and statistical modeling with "
    "Python. Proceedings of the 9th Python in Science Conference.",
    "Turkan, S. and Ozel, G. (2014). Influential Observation Detection in Bayesian Regression "
    "Using Conjugate Prior Distribution: An Application on Pavement Data. Second Bayesian Young "
    "Statisticians Meeting, Vienna.",
    "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Buerkner, P.-C. (2021). "
    "Rank-normalization, folding, and localization: An improved R-hat for assessing convergence "
    "of MCMC. Bayesian Analysis 16, 667-718.",
    "Vehtari, A., Simpson, D., Gelman, A., Yao, Y. and Gabry, J. (2024). Pareto smoothed "
    "importance sampling. Journal of Machine Learning Research 25(72), 1-58.",
    "Williams, M. R. and Savitsky, T. D. (2021). Uncertainty estimation for pseudo-Bayesian "
    "inference under complex sampling. International Statistical Review 89, 72-107.",
]


@dataclass(frozen=True)
class Context:
    """What every section needs."""

    state: FitState
    labels: Labels
    digits: int | None
    part: ModelPart
    sections: dict[str, Section]
    """Those so far, by heading."""

    @property
    def summary(self) -> Section:
        """The first section, to which the others add their conclusions."""
        return self.sections["Summary"]

    @property
    def labeller(self) -> Labeller:
        return Labeller(self.labels)


@computation("Reporting", long_steps=True)
def write_report(
    state: FitState,
    path: str | os.PathLike[str],
    title: str | None,
    labels: Labels = None,
    digits: int | None = None,
) -> Path:
    state.require_memory("A report")
    destination, labeller = report.check_destination(path), Labeller(labels)
    check_digits(digits)
    summary = Section("Summary", [f"{labeller.render(describe_model(state))} {_HOW_TO_READ}"])
    sections = {"Summary": summary}
    context = Context(state, labels, digits, tabulate_model(state, None, LEVEL, False), sections)
    builders = {
        "Estimates": _add_estimates,
        "Survival": _add_survival,
        "Effects on the outcome": _add_effects,
        "Groups": _add_groups,
        "Sensitivity to the prior": _add_sensitivity,
        "Maximum likelihood": _add_mle,
        "Tests of terms": _add_terms,
        "Influence": _add_influence,
        "Checks": _add_checks,
        "Methods": _add_methods,
    }
    for heading, add_content in builders.items():
        section = Section(heading)
        try:
            add_content(context, section)
        except InputError as error:
            prefix = "Not available for this model. " * ("not available" not in str(error))
            section = Section(heading, [f"{prefix}{error}"])
        section.tables = [table.format(digits, labels=labels) for table in section.tables]
        if section.paragraphs:
            sections[heading] = section
    summary.bullets += map(labeller.render, collect_warnings(state))
    report.define_terms([*sections.values()])
    methods = " ".join(sections["Methods"].paragraphs)
    if cited := [text for text in _REFERENCES if _is_cited(text, methods)]:
        sections["References"] = Section("References", cited)
    outcome = labeller.render(name_outcome(state))
    title = title or f"Bayesian {state.family.name} regression of {outcome}"
    report.write_report(destination, title, state.formula, [*sections.values()])
    return destination


def _is_cited(reference: str, text: str) -> bool:
    author, year = reference.partition(",")[0], reference.partition("(")[2][:4]
    return bool(re.search(rf"{author}\D*{year}", text))


def _add_figure(
    context: Context,
    section: Section,
    caption: str,
    plot: Callable[..., object],
    *arguments: object,
    size: tuple[float, float] | None = None,
) -> None:
    """Add `plot(state, *arguments)`, unless this model has no such figure."""
    with suppress(InputError):
        plot = partial(plot, context.state, *arguments, labels=context.labels)
        section.figures.append(render_figure(caption, plot, size))


def _add_estimates(context: Context, section: Section) -> None:
    state, part = context.state, context.part
    null = int(part.is_ratio)
    section.paragraphs.append(
        f"Each {part.quantity} is adjusted for any other terms. A value of {null} means "
        f"no association, and an interval that includes {null} leaves the direction uncertain."
    )
    section.tables.append(build_regression_table({"": state}, context.labels, probability=True))
    # The coefficients of zeros and dispersions are on other scales.
    others = {name for each in state.design.spec.parameters for name in each.coefficient_names}
    names = [r.label for r in part.rows if r.column and not r.status and r.label not in others]
    if shown := names[: plots.MAX_INTERVALS]:
        subject = "The estimates" if shown == names else f"The first {len(shown)} estimates"
        caption = f"{subject}, with their 95% credible intervals."
        plot = partial(plots.plot_forest, digits=context.digits)
        label_length = max(len(context.labeller.apply(name)) for name in shown)
        size = plots.compute_forest_size(len(shown), label_length)
        _add_figure(context, section, caption, plot, shown, False, part.is_ratio, size=size)


def _add_survival(context: Context, section: Section) -> None:
    state = context.state
    if not (isinstance(state.family, CensoredFamily) and state.family.is_time):
        return
    section.paragraphs.append(
        "A time ratio above 1 means that the event comes later. The survival probability is the "
        "chance of no event by each time."
    )
    with suppress(InputError):
        section.tables.append(survival.build_hazard_ratios(state, LEVEL))
    variables = state.design.frame.variables
    names = state.design.spec.formula.predictors
    by = next(
        (n for n in names if 1 < len(scenarios.get_distinct_values(variables[n], 4) or ()) <= 4),
        None,
    )
    caption = "The model's survival curves, over the steps that the data give without a model."
    _add_figure(context, section, caption, survival.plot_survival, by, LEVEL)


def _add_effects(context: Context, section: Section) -> None:
    state, labeller, means = context.state, context.labeller, {}
    try:
        means = {} if state.matched else narrative.compute_means(state)
    finally:  # without the means, the ratios remain
        findings = narrative.generate_findings(state, context.part, means, labeller, context.digits)
        context.summary.bullets += islice(findings, narrative.MAX_SENTENCES)
        if any(findings):
            context.summary.bullets.append("The tables below have the other comparisons.")
    if not means:
        return
    context.summary.paragraphs.append(
        "A prediction below sets one variable to a value in every row, leaves the others as "
        "observed, and averages over the rows. The variables are in the order of the formula."
        + f" {CENSORING_NOTE}"
        * bool(state.design.arrays.rows.censoring)
    )
    section.paragraphs.append(
        "These are the model's average predictions if every row had the stated value of one "
        "variable, and the others stayed as observed. A measurement is compared at two of its "
        "values, usually its quartiles, and its curve shows the whole range."
    )
    section.tables.append(narrative.tabulate_means(state, means, labeller))
    formula = state.design.spec.formula
    smooths = [s.syntax for s in state.design.spec.latent_terms if isinstance(s, SmoothSpec)]
    variables: dict[str, str | None] = {
        name: None for name in means if scenarios.select_contrast_values(state.design, name) is None
    }
    for syntax in smooths:
        name, *_ = formula.find_variables([syntax.covariate])
        variables[name] = formula.find_variables([syntax.by])[0] if syntax.by else None
    for name, by in variables.items():
        caption = (
            f"The prediction along {labeller.apply(name)} and its 95% credible band, with any "
            "other variables at typical values."
        )
        _add_figure(context, section, caption, curves.plot_curve, name, by, None, LEVEL)


def _add_groups(context: Context, section: Section) -> None:
    state = context.state
    if not (level_counts := count_groups(state)):
        return
    section.paragraphs.append(
        "Each group has its own deviation from the overall estimates. The intraclass correlation "
        "is the share of the unexplained variation that lies between groups, from 0 to 1."
    )
    for group, count in level_counts.items():
        caption = f"The deviation of each level of {context.labeller.apply(group)}."
        size = 6.4, plots.compute_caterpillar_height(count)
        _add_figure(context, section, caption, plots.plot_random_effects, group, LEVEL, size=size)
    with suppress(UnsupportedError):
        section.tables.append(build_icc(state, LEVEL))


def _add_sensitivity(context: Context, section: Section) -> None:
    state, part = context.state, context.part
    if state.latent and state.row_count > MAX_REFITTED_LATENT_ROWS:
        section.paragraphs.append("Omitted, since it takes two refits. Run prior_sensitivity().")
        return
    table = build_sensitivity(state, None, LEVEL)
    frame, rows = table.to_frame(), [row for row in part.rows if not row.status]
    if len(table.facts) == 1:
        section.paragraphs.append(f"The prior has no strength to vary: it is {table.facts[0][1]}.")
        return
    columns: Columns = {}
    for prior, _ in table.facts:
        values = frame.xs(prior, level="prior")[["median", "lower", "upper"]]
        columns["", prior.capitalize()] = {
            row.name: Interval(*(np.exp(v) if part.is_ratio and not row.name.is_auxiliary else v))
            for row, v in zip(rows, values.loc[[r.label for r in rows]].to_numpy(), strict=True)
        }
    shifts = frame["shift"].abs()
    is_variance_only = state.latent and not (state.family.stated_prior or state.call.coef_prior)
    shift = f"{np.ceil(100 * shifts.max()) / 100:.2f}"
    verdict = f"moves no estimate by more than {shift} of its standard deviation, which is little"
    if shifts.max() > MAX_IGNORED_SHIFT:
        name = context.labeller.apply(shifts.idxmax()[0])
        verdict = f"moves the estimate for {name} by {shift} standard deviations, so it matters"
    subject = "prior on the variance components" if is_variance_only else "prior"
    verdict = f"Halving or doubling the strength of the {subject} {verdict}."
    context.summary.bullets.append(verdict)
    section.paragraphs.append(f"Do the results depend on the prior? {verdict}")
    title = f"{part.quantity.capitalize()} (95% CrI) under each prior"
    notes = [Text(f"{prior.capitalize()}: ", text, ".") for prior, text in table.facts]
    names = {row.name: row.column for row in rows}
    if rows:
        section.tables.append(
            RegressionTable(frame, names, columns, title, [*notes, *table.notes[1:]])
        )


def _add_mle(context: Context, section: Section) -> None:
    state = context.state
    section.tables.append(compare_with_glm(state))
    answer = "It does where its estimate differs from the posterior's by much less than the SD."
    if count_groups(state) and not state.family.linear_normal:
        answer = (
            "The one here averages over the groups, where this model compares within them, so "
            "the two can differ without either being wrong."
        )
    section.paragraphs.append(
        f"Would a classical analysis agree? {answer} These are coefficients, "
        f"{describe_scale(state)}."
    )


def _add_terms(context: Context, section: Section) -> None:
    state = context.state
    section.paragraphs.append(
        "Does each term improve the fit, taking all of its levels together? A small p says that "
        "the data would be surprising if the term had no association with the outcome. It does not "
        "measure the size of that association."
    )
    section.tables.append(build_anova(state, 1 if state.model.aliased else 2, True))


def _add_influence(context: Context, section: Section) -> None:
    state = context.state
    section.paragraphs.append(
        "Do a few observations decide the results? One that is influential moves the estimates "
        "noticeably, and an outlier has an outcome that the model does not expect. Check their "
        "records; neither is a reason to delete them."
    )
    table = build_influence(state, LEVEL)
    section.tables.append(table)
    if not isinstance(table, Influence):
        return
    measure = "cooks_d" if state.is_exact else "gen_cooks_d"
    figures: dict[str, Callable[..., object]] = {
        "How far each row moves the estimates.": partial(plot_influence, measure=measure),
        "Rows far to the right have unusual predictors.": plot_leverage,
        "The spread of the residuals, and the rows that stand out.": plot_residual_density,
    }
    for caption, plot in figures.items():
        _add_figure(context, section, caption, plot)


def _add_checks(context: Context, section: Section) -> None:
    table = run_checks(context.state)
    names = context.labeller.render(list_names(table["passed"].index))
    verdict = f"The model passes the checks of its fit to the data ({names})."
    if failures := [name for name, passed in table["passed"].items() if not passed]:
        names = context.labeller.render(list_names(failures))
        verdict = (
            f"The model fails a check of its fit to the data ({names}), so read "
            "its estimates with caution."
        )
    section.tables.append(table)
    if context.state.sandwich:
        context.summary.bullets += [verdict] * bool(table["p_value"].notna().all())
        section.paragraphs.append("Does the outcome's mean have a shape that the model lacks?")
        return
    context.summary.bullets.append(verdict)
    section.paragraphs.append(
        "Could the model have produced these data? Each row compares one feature of the data with "
        f"its range in data simulated from the model, and fails if it lies far outside. {verdict}"
    )
    for kind, caption in (
        (None, "The data beside the model's predictions."),
        ("residuals", "If the model is right, these residuals follow the line."),
    ):
        if not (kind and context.state.matched):
            _add_figure(context, section, caption, plots.plot_check, kind)


def _add_methods(context: Context, section: Section) -> None:
    section.paragraphs.append(_describe_methods(context.state, context.sections))
    section.tables.append(build_summary(context.state))


def _describe_methods(state: FitState, sections: dict[str, Section]) -> str:
    """It credits only the methods that `sections` show."""
    family, latent = state.family, state.latent
    libraries = ("numpy", "scipy", "pandas", "formulaic", "statsmodels")
    arguments = "".join(f" {heading}: {text}." for heading, text in describe_arguments(state))
    sentences = [
        f"We fitted the Bayesian {family.name} regression {state.formula}, with the "
        f"{family.link.name} link, to {state.row_count:,} rows.{arguments} The prior was "
        f"{describe_prior(state)}."
        + (_describe_latent_inference(latent) if latent else _describe_inference(state))
    ]
    if not latent and sections["Maximum likelihood"].tables:
        is_credited = get_mle(state).is_from_statsmodels
        source = "statsmodels (Seabold and Perktold 2010)" if is_credited else "glmbayes"
        sentences.append(f"Maximum likelihood estimates are from {source}.")
    if any(table.title.startswith("Generalized") for table in sections["Tests of terms"].tables):
        sentences.append(
            "The generalized ANOVA and influence measures follow Das and Dey (2007) and Turkan and "
            "Ozel (2014)."
        )
    if state.sandwich:
        sentences.append(describe_methods(state))
    elif (checks := sections["Checks"]).tables:
        residuals = " and randomized quantile residuals (Dunn and Smyth 1996)"
        sentences.append(
            "The model was checked by posterior predictive discrepancies (Gelman, Meng and Stern "
            f"1996){residuals * (len(checks.figures) > 1)}."
        )
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    software = f"Software: glmbayes {__version__}, Python {platform.python_version()}, {versions}."
    return " ".join([*sentences, software])


def _describe_latent_inference(latent: LatentEstimation) -> str:
    sampler = latent.result.sampler
    family = latent.model.family
    part = "unpenalized part of the" if family.stated_prior else "whole"
    shares = (
        f" The row prior acted on the {part} predictor, shared among the rows by their leverages "
        "in the model without penalized terms."
    ) * family.has_row_prior
    return (
        f"{shares} Penalized effects were normal with estimated standard deviations. Medians and "
        f"equal-tailed 95% intervals are from {latent.draw_count:,} draws of the exact posterior "
        f"({latent.result.algorithm}; seed {latent.seed}). Every coefficient and variance "
        f"component had an R-hat of at most {sampler.rhat.max():.3f} and an effective sample size "
        f"of at least {min(sampler.bulk_ess.min(), latent.max_ess):,.0f} (Vehtari et al. 2021). "
        "Influence was estimated by Pareto-smoothed importance sampling (Vehtari et al. 2024)."
    )


def _describe_inference(state: FitState) -> str:
    family, estimation = state.family, state.estimation
    sampling = estimation.posterior.diagnostics
    shares = (
        " Each row's share of the row prior was its leverage at the posterior mode, so the "
        "prior was worth one row for each coefficient."
    ) * (family.has_row_prior and state.is_exact and not isinstance(family, CensoredFamily))
    if state.matched:
        shares = (
            " The likelihood was conditional on the number of cases in each matched set. Each "
            "set's influence was estimated by Pareto-smoothed importance sampling (Vehtari et al. "
            "2024)."
        )
    method = "exact posterior" if state.is_exact else "closed form of Das and Dey (2007)"
    method = "sandwich-adjusted posterior" if state.sandwich else method
    return (
        f"{shares} Estimates and equal-tailed 95% intervals are from the "
        f"{method}. Its {estimation.draw_count:,} draws ({sampling.route}; seed "
        f"{estimation.seed}) have an effective sample size of at least {sampling.ess.min():,.0f}."
    )
