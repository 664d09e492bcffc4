"""The results object: signatures and user documentation. Other modules hold the logic."""

import os
import sys
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from ..errors import InputError
from ..families import Family
from ..inference import Sampling
from ..presentation.labels import Labels
from ..presentation.table import Table
from ..priors import ConjugateNormal
from . import (
    anova,
    checks,
    effects,
    estimates,
    evidence,
    glm_comparison,
    influence,
    leave_out,
    prediction,
    residuals,
    summary,
)
from . import priors as prior_workflow
from .censored import survival
from .fitting import refit_model
from .influence import Influence
from .inputs.types import Axes, AxesGrid, Column, DataFrameLike, Names, Priors, Settings, Variables
from .mixed import components
from .mixed.influence import GroupInfluence
from .output import curves, export, plots, regression, report, row_plots, saving
from .quantities.effect_table import Effects
from .quantities.hypotheses import Statements, evaluate_hypotheses
from .quantities.parts import select_part
from .state import FitState, get_closed_form, get_exact
from .tables import Check, DrawsTable, Evidence, GLMComparison, InducedPrior, PredictiveAccuracy


class Fit:
    """What `glm_bayes` returns. Each result is computed on first use.

    Each access returns a new pandas object, so changing one never changes the fit.
    """

    def __init__(self, state: FitState) -> None:
        self._state = state

    def __repr__(self) -> str:
        return (
            f"<glmbayes fit: {self.formula}; {self.family.name}, {self.family.link.name} link, "
            f"{self.nobs:,} rows. See .summary()>"
        )

    # The model

    @property
    def formula(self) -> str:
        return self._state.formula

    @property
    def family(self) -> Family:
        """The family, with its link, its prior and any levels of the outcome."""
        return self._state.family

    @property
    def method(self) -> str:
        """`"exact"` or `"closed_form"`."""
        return self._state.estimation.method

    @property
    def seed(self) -> int:
        return self._state.estimation.seed

    @property
    def nobs(self) -> int:
        """The number of rows used, whatever their frequency weights."""
        return self._state.row_count

    @property
    def aliased(self) -> list[str]:
        """The columns that were left out, as linear combinations of earlier ones."""
        return self._state.omitted_columns

    @property
    def closed_form(self) -> Fit:
        """The same model by Das & Dey's closed form."""
        return Fit(get_closed_form(self._state))

    @property
    def exact(self) -> Fit:
        """The same model by the exact method."""
        return Fit(get_exact(self._state))

    def update(
        self,
        formula: str | None = None,
        data: DataFrameLike = None,
        family: Family | str | None = None,
        **changes: object,
    ) -> Fit:
        """Fit again with some arguments changed, and the others as they were.

        Args:
            formula: As in R, a dot stands for the old side, as in `". ~ . + age"`. A term that
                is removed takes its part of `coef_prior` or `sd_prior` with it.
            data: Other rows, in place of the old ones.
            family: Another family, link or row prior.
            changes: Any other argument of `glm_bayes`. `None` removes a prior, offset or weights.
        """
        frame = sys._getframe(1)
        caller = ChainMap(frame.f_locals, frame.f_globals)
        return Fit(refit_model(self._state, changes, caller, formula, data, family))

    # Estimates

    @property
    def params(self) -> pd.Series:
        """The posterior mode, which does not depend on the seed.

        With group terms, smooths or `Ridge()`, it is the posterior median. Results that are
        otherwise "at the mode" are then at that median and the effects' posterior means.
        """
        return estimates.get_estimate(self._state)

    @property
    def mean(self) -> pd.Series:
        """The posterior mean."""
        return estimates.compute_mean(self._state)

    @property
    def median(self) -> pd.Series:
        """The posterior median: exact where the posterior is a t, and otherwise from the draws."""
        return estimates.compute_median(self._state)

    @property
    def bse(self) -> pd.Series:
        """The posterior standard deviation."""
        return estimates.compute_sd(self._state)

    def cov_params(self) -> pd.DataFrame:
        """The posterior covariance matrix."""
        return estimates.compute_covariance(self._state)

    @property
    def draws(self) -> pd.DataFrame:
        """Posterior draws, one to a row, with a column for each coefficient."""
        return estimates.tabulate_draws(self._state)

    @property
    def sampling(self) -> Sampling:
        """How the draws were made: `.route`, and `.ess` for each coefficient.

        Markov chains also have `.rhat` and `.tail_ess` for each coefficient, and `.divergences`;
        these are None for independent draws. `.chains` counts the chains, and `.rejections` lists
        the samplers that were tried first.
        """
        return estimates.get_sampling(self._state)

    @property
    def dispersion(self) -> float:
        """The estimate of the variance, dispersion or alpha; 1 for a family that has none."""
        return estimates.get_dispersion(self._state)

    @property
    def dispersion_draws(self) -> pd.Series:
        """Posterior draws of `dispersion`, which pair with the rows of `draws`."""
        return estimates.get_dispersion_draws(self._state)

    def credible_interval(
        self, level: float = 0.95, kind: str = "equal-tailed", exponentiate: bool = False
    ) -> pd.DataFrame:
        """The columns `lower` and `upper`, for each coefficient.

        Args:
            level: The posterior probability that the interval holds.
            kind: `"equal-tailed"`; `"hpd"`, the shortest; or `"clt"`, from the normal limit at
                the estimate.
            exponentiate: For odds or rate ratios. An HPD interval is then the shortest for the
                ratio, not the exponential of the coefficient's.
        """
        return estimates.tabulate_interval(self._state, level, kind, exponentiate)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """`credible_interval(1 - alpha)`, under statsmodels' name."""
        return self.credible_interval(1 - alpha)

    def summary(
        self, exponentiate: bool = False, *, level: float = 0.95, kind: str = "equal-tailed"
    ) -> Table:
        """The model, the prior, the rows and the coefficients, on one screen.

        `to_frame()` has the columns `mode`, `mean`, `median`, `sd`, `lower`, `upper` and
        `prob_positive`. A model with group terms, smooths or `Ridge()` has no `mode`, and also
        prints its `variance_components()`.

        Args:
            exponentiate: Print the medians of odds, rate or other ratios. `mode` is then the
                exponential of the coefficient's mode; the other columns describe the ratio's own
                posterior.
            level: The intervals' probability.
            kind: As for `credible_interval`.
        """
        return summary.build_summary(self._state, exponentiate, level, kind)

    def regression_table(
        self,
        labels: Labels = None,
        exponentiate: bool | None = None,
        *,
        level: float = 0.95,
        digits: int | None = None,
        intercept: bool = False,
        counts: bool = True,
        probability: bool = False,
    ) -> Table:
        """The table for a paper: each variable and level, with its counts and its estimate.

        `to_frame()` is labelled by coefficient, with a row such as `race[white]` for a reference
        level. It has the columns `median`, `lower`, `upper` and `prob_positive`, after any of
        `count`, `events` and `exposure`. Thresholds and variance components are never ratios.

        Args:
            labels: Text in place of the names of variables, levels, terms and coefficients.
            exponentiate: Whether to show ratios. By default it does if the link has them.
            level: The intervals' probability.
            digits: The number of decimals. By default they follow each interval's width.
            intercept: Show the intercept, or an ordinal model's thresholds.
            counts: Show each level's observations, events and exposure.
            probability: Show the posterior probability of a positive coefficient.
        """
        return regression.build_regression_table(
            {"": self._state}, labels, exponentiate, level, digits, intercept, counts, probability
        )

    def hazard_ratios(self, level: float = 0.95) -> DrawsTable:
        """For the Weibull family: exp(-coefficient / scale), with equal-tailed intervals.

        `to_frame()` has the columns `mean`, `median`, `sd`, `lower`, `upper` and `prob_positive`,
        the probability that the ratio exceeds 1.
        """
        return survival.build_hazard_ratios(self._state, level)

    def compare_glm(self) -> GLMComparison:
        """The exact posterior, the closed form and statsmodels' MLE, on the same matrix and rows.

        `to_frame()` has the columns `mode`, `mean`, `sd`, `closed_form`, `closed_form_sd`, `mle`
        and `mle_se`. An MLE that does not exist is NaN. `.result` is the statsmodels result.
        With group terms or `Ridge()`, the columns are `median`, `mean`, `sd`, `mle` and `mle_se`.
        Group terms are compared with `MixedLM`, or with the cluster-robust GLM.
        """
        return glm_comparison.compare_with_glm(self._state)

    # Mixed models

    def variance_components(self, level: float = 0.95) -> DrawsTable:
        """Each term's sds and correlations, in formula order, then a normal outcome's residual sd.

        Rows are labelled like `sd(Intercept | herd)` and `cor(Intercept, Days | Subject)`.
        `to_frame()` has the columns `mean`, `median`, `sd`, `lower`, `upper`, `rhat` and `ess`.
        The rows of `.draws` pair with those of the fit's `draws`.
        """
        return components.build_variance_components(self._state, level)

    def random_effects(self, group: str | None = None, *, level: float = 0.95) -> DrawsTable:
        """Each level's deviation from the fixed coefficients, on the link scale.

        `to_frame()` is labelled by grouping factor, component and level, and has the columns
        `mean`, `median`, `sd`, `lower` and `upper`. Past 20 million values, `.draws` is thinned.

        Args:
            group: One grouping factor, whose name is then left out of the labels.
            level: The intervals' probability.
        """
        return components.build_random_effects(self._state, group, level)

    def icc(self, level: float = 0.95) -> DrawsTable:
        """Intraclass correlations: each grouping factor's share of the unexplained variance.

        They are on the link scale. The table's note defines the family's residual variance.
        `to_frame()` has the columns `mean`, `median`, `sd`, `lower` and `upper`.
        """
        return components.build_icc(self._state, level)

    # Residuals and goodness of fit

    @property
    def fittedvalues(self) -> DataFrameLike:
        """Each row's mean at the mode, with its offset and exposure; a proportion if binomial.

        A categorical outcome has a column of probabilities for each level.
        """
        return residuals.compute_fitted_values(self._state)

    @property
    def resid_response(self) -> DataFrameLike:
        """The outcome less `fittedvalues`."""
        return residuals.compute_residuals(self._state, "response")

    @property
    def resid_pearson(self) -> DataFrameLike:
        """As in R, these are not divided by an error variance, nor weighted by frequency."""
        return residuals.compute_residuals(self._state, "pearson")

    @property
    def resid_deviance(self) -> DataFrameLike:
        """The signed root of each row's deviance, for one copy of the row."""
        return residuals.compute_residuals(self._state, "deviance")

    @property
    def resid_quantile(self) -> DataFrameLike:
        """Randomized quantile residuals, which are standard normal if the model is right."""
        return residuals.compute_quantile_residuals(self._state)

    @property
    def deviance(self) -> float:
        """The deviance at `params`; with group terms or smooths, given their posterior means."""
        return residuals.get_totals(self._state).deviance

    @property
    def null_deviance(self) -> float:
        """The minimum deviance with at most an intercept in the mean, at the fitted dispersion."""
        return residuals.compute_null_deviance(self._state)

    @property
    def pearson_chi2(self) -> float:
        return residuals.get_totals(self._state).pearson

    @property
    def llf(self) -> float:
        """The log likelihood at `params`.

        With group terms or smooths it is conditional on their posterior means, so it is not
        comparable with lme4's marginal `logLik`.

        With `var_weights=`, a count is the average of w counts, and its likelihood is that of
        their total. For the Poisson, R and statsmodels differ from this by a constant.
        """
        return residuals.get_totals(self._state).log_likelihood

    @property
    def df_model(self) -> int:
        """The number of coefficients, intercepts apart."""
        return residuals.compute_model_df(self._state)

    @property
    def df_resid(self) -> int:
        """Observations, with frequency weights, less coefficients."""
        return residuals.compute_residual_df(self._state)

    @property
    def gr2(self) -> float:
        """The fraction of the variation in h(y) that X explains; centred if X spans a constant."""
        return residuals.compute_gr2(self._state)

    @property
    def gr2_uncentered(self) -> float:
        """GSSR / GSST, Das & Dey's equation 4.17."""
        return residuals.compute_gr2(self._state, centred=False)

    @property
    def gpress(self) -> float:
        """The sum of squared leave-one-out errors in h(y); NaN if a row has leverage 1."""
        return residuals.compute_gpress(self._state)

    # Prediction and effects

    def predict(
        self,
        new: DataFrameLike = None,
        *,
        offset: Column = None,
        exposure: Column = None,
        which: str = "mean",
        random_effects: str | None = None,
    ) -> DataFrameLike:
        """The mean at the mode, as a Series. A row that is incomplete or not estimable gets NaN.

        A categorical outcome gives a frame, with a column of probabilities for each level.

        Args:
            new: Rows to predict for; by default those that were fitted.
            offset: Needed only if the fit's offset was an array, or to replace it.
            exposure: Likewise. `exposure=1` gives rates.
            which: `"mean"`, or `"linear"` for the linear predictor. A model that has them also
                gives its parts: `"zero"`, the probability of a structural zero; `"count"`, the
                mean before zeros are added or removed; `"dispersion"`; and `"df"`.
            random_effects: With group terms: `"conditional"` uses each row's own groups, `"zero"`
                a typical group, and `"marginal"` averages over the population of groups.
        """
        state, which = select_part(self._state, "which", which, "linear")
        roles = {"offset": offset, "exposure": exposure}
        return prediction.predict_rows(state, new, roles, which, random_effects)

    def predict_interval(
        self,
        new: DataFrameLike = None,
        level: float = 0.95,
        kind: str = "mean",
        *,
        offset: Column = None,
        exposure: Column = None,
        var_weights: Column = None,
        random_effects: str | None = None,
    ) -> DataFrameLike:
        """Equal-tailed intervals, in the columns `lower` and `upper`.

        Args:
            new: Rows to predict for; by default those that were fitted.
            level: The probability that an interval holds.
            kind: `"mean"`, or `"observation"` for a new outcome. An outcome that was written
                as `cbind(successes, failures)` is predicted as a count of successes. Or a part of
                the model, as for `predict`.
            offset: As for `predict`.
            exposure: As for `predict`.
            var_weights: The new rows' trials or variance weights, unless `new` holds them.
            random_effects: As for `predict`.
        """
        roles = {"offset": offset, "exposure": exposure, "var_weights": var_weights}
        state, kind = select_part(self._state, "kind", kind, "observation")
        return prediction.predict_intervals(state, new, roles, level, kind, random_effects)

    def predict_draws(
        self,
        new: DataFrameLike = None,
        kind: str = "mean",
        *,
        size: int | None = None,
        seed: int | None = None,
        offset: Column = None,
        exposure: Column = None,
        var_weights: Column = None,
        random_effects: str | None = None,
    ) -> pd.DataFrame:
        """Posterior draws, one to a row as in `draws`, with a column for each row of `new`.

        A categorical outcome's means are labelled by level and then by row. The limit is 100
        million values: 25,000 rows of 4,000 draws.

        Args:
            new: Rows to predict for; by default those that were fitted.
            kind: `"mean"`, `"linear"`, `"observation"`, or a part of the model as for `predict`.
            size: Keep only this many draws, evenly spaced, under their labels in `draws`.
            seed: For other observations, and other effects of new groups.
            offset: As for `predict`.
            exposure: As for `predict`.
            var_weights: As for `predict_interval`.
            random_effects: As for `predict`.
        """
        roles = {"offset": offset, "exposure": exposure, "var_weights": var_weights}
        state, kind = select_part(self._state, "kind", kind, "linear", "observation")
        return prediction.predict_draws(state, new, roles, kind, size, seed, random_effects)

    def predict_survival(
        self,
        times: float | Sequence[float],
        new: DataFrameLike = None,
        level: float = 0.95,
        *,
        offset: Column = None,
        random_effects: str | None = None,
    ) -> pd.DataFrame:
        """The probability of no event by each time, for a Weibull or censored model.

        The result has a row for each row and time, with the posterior median in the column
        `survival`, and an equal-tailed interval in `lower` and `upper`.

        Args:
            times: In the outcome's units. Durations count as days.
            new: Rows to predict for; by default those that were fitted.
            level: The probability that an interval holds.
            offset: As for `predict`.
            random_effects: As for `predict`.
        """
        roles = {"offset": offset}
        return survival.predict_survival(self._state, times, new, roles, level, random_effects)

    def simulate(
        self,
        size: int = 1,
        new: DataFrameLike = None,
        *,
        seed: int | None = None,
        offset: Column = None,
        exposure: Column = None,
        var_weights: Column = None,
        random_effects: str | None = None,
    ) -> DataFrameLike:
        """New outcomes from the posterior predictive distribution, a column for each data set.

        Args:
            size: The number of data sets. Each comes from one posterior draw.
            new: Rows to simulate for; by default those that were fitted.
            seed: For other data sets than the fit's own seed gives.
            offset: As for `predict`.
            exposure: As for `predict`.
            var_weights: As for `predict_interval`.
            random_effects: As for `predict`.
        """
        roles = {"offset": offset, "exposure": exposure, "var_weights": var_weights}
        return prediction.simulate_outcomes(self._state, new, roles, size, seed, random_effects)

    def hypothesis(self, *statements: Statements, level: float = 0.95, **named: str) -> DrawsTable:
        """The probability and interval of each statement about the parameters.

        `to_frame()` has the columns `mean`, `median`, `sd`, `lower`, `upper` and `probability`. The
        first five, and `.draws`, describe the side of a comparison that has parameters, or the left
        less the right if both do. An equality or a bare expression has no probability. A statement
        joined by `and` or `or` has only that, and its draws are booleans.

        Args:
            statements: Such as `"dose[T.high] > dose[T.low]"` or `"exp(10 * age) > 1.2"`. A dict
                gives statements by the labels of their rows.
            level: The intervals' probability.
            named: More statements by label, as in `ED50="-Intercept / dose"`.
        """
        return evaluate_hypotheses(self._state, [*statements, named], level)

    def marginal_effects(
        self,
        variables: Variables = None,
        *,
        by: Names = None,
        at: Settings = None,
        kind: str = "difference",
        level: float = 0.95,
        random_effects: str | None = None,
        data: DataFrameLike = None,
        weights: Column = None,
        which: str = "mean",
    ) -> Effects:
        """Average effects on the outcome's own scale, through any transforms and interactions.

        A measurement gets its average slope. A factor or a 0/1 variable gets each level's contrast
        with the reference, as if every row had that level. `to_frame()` has the columns
        `contrast`, `mode`, `mean`, `median`, `sd`, `lower`, `upper` and `prob_positive`. The
        printed estimate is the median.

        Args:
            variables: Names of the data's columns; by default every predictor. A dict gives the
                values to compare, the reference first, as in `{"dist": [0, 100]}`.
            by: Columns whose groups each get their own average.
            at: Values at which to hold other variables, as in `{"age": 40}`.
            kind: `"difference"`, `"ratio"`, or `"odds_ratio"` of two average probabilities. A
                measurement's ratio is for one more unit.
            level: The intervals' probability.
            random_effects: As for `predict`.
            data: Another population's rows, to average over in place of the fitted ones.
            weights: Each row's weight in the average, in place of the fit's weights and trials.
            which: `"mean"`, or a part of the model as for `predict`.
        """
        state, _ = select_part(self._state, "which", which)
        options = effects.Options(level, kind, by, at, random_effects, data, weights)
        return effects.compute_marginal_effects(state, variables, options)

    def adjusted_means(
        self,
        variable: str,
        values: Sequence[object] | None = None,
        *,
        by: Names = None,
        at: Settings = None,
        level: float = 0.95,
        random_effects: str | None = None,
        data: DataFrameLike = None,
        weights: Column = None,
        which: str = "mean",
    ) -> Effects:
        """The average outcome if every row had each value of `variable`, and kept its others.

        `values` are by default all of its levels. The rest is as for `marginal_effects`.
        """
        state, _ = select_part(self._state, "which", which)
        options = effects.Options(level, "mean", by, at, random_effects, data, weights)
        return effects.compute_adjusted_means(state, variable, values, options)

    def pairwise_contrasts(
        self,
        variable: str,
        values: Sequence[object] | None = None,
        *,
        by: Names = None,
        at: Settings = None,
        kind: str = "difference",
        level: float = 0.95,
        random_effects: str | None = None,
        data: DataFrameLike = None,
        weights: Column = None,
        which: str = "mean",
    ) -> Effects:
        """The difference or ratio of each pair of `adjusted_means`, for up to 200 values."""
        state, _ = select_part(self._state, "which", which)
        options = effects.Options(level, kind, by, at, random_effects, data, weights)
        return effects.compute_contrasts(state, variable, values, options)

    # Priors

    def as_prior(self) -> ConjugateNormal:
        """This posterior as a `coef_prior` for new data: a normal with its mean and covariance.

        For Gaussian and log-normal outcomes the covariance is in units of the error variance, as
        `ConjugateNormal` has it. The variance's own posterior is not carried over.
        """
        return prior_workflow.convert_to_prior(self._state)

    def induced_prior(self, level: float = 0.95) -> InducedPrior:
        """The prior on the coefficients that the stated prior implies, beside the posterior.

        `to_frame()` has the prior's `mean`, `median`, `sd`, `lower` and `upper`, and then
        `posterior_median`, `posterior_lower` and `posterior_upper`. The prior must be proper.
        """
        return prior_workflow.build_induced_prior(self._state, level)

    def simulate_prior(
        self,
        size: int = 1,
        new: DataFrameLike = None,
        *,
        seed: int | None = None,
        offset: Column = None,
        exposure: Column = None,
        var_weights: Column = None,
    ) -> DataFrameLike:
        """Like `simulate`, from the prior predictive distribution. The prior must be proper."""
        roles = {"offset": offset, "exposure": exposure, "var_weights": var_weights}
        return prior_workflow.simulate_prior(self._state, new, roles, size, seed)

    def prior_sensitivity(self, priors: Priors = None, *, level: float = 0.95) -> Table:
        """How each estimate and interval moves under other priors.

        `to_frame()` is labelled by coefficient and prior. It has the columns `mode`, `mean`,
        `median`, `sd`, `lower`, `upper` and `shift`, the mode's change in posterior sds. A model
        with variance components lists them too, and has no `mode`; `shift` is the median's.

        Args:
            priors: A list, or a dict by label. By its type, each replaces the row prior,
                `coef_prior`, `sd_prior` or `correlation_prior`. By default, the fit's own priors
                are made half and twice as strong.
            level: The intervals' probability.
        """
        return prior_workflow.build_sensitivity(self._state, priors, level)

    # Model choice and diagnostics

    def anova(self, typ: int | str = 1, *, deviance: bool = True) -> Table:
        """Das & Dey's generalized ANOVA by term, with the analysis of deviance beside it.

        `to_frame()` has a row for each term and then `Residual`, and the columns `df`, `gss`,
        `gms`, `F`, `deviance` and `p_value`. The p-value is that of the F test for Gaussian and
        log-normal outcomes, and of the likelihood ratio for the others. With group terms, smooths
        or `Ridge()`, or with robust intervals, it gives Wald tests: `df`, `denominator_df`, `F` and
        `p_value`. Any other model without a closed form has only `df`, `deviance` and `p_value`.

        Args:
            typ: 1 tests each term after the earlier ones, 2 after all that do not contain it, and
                3 after all others, whatever contrasts the formula used.
            deviance: False leaves out the last two columns, which cost a fit for each term.
        """
        return anova.build_anova(self._state, typ, deviance)

    def all_subsets(self, by: str | None = None, *, keep: str | Sequence[str] = ()) -> Table:
        """Every sub-model that respects marginality, on the same rows, with the best first.

        `to_frame()` is labelled by formula, and has the columns `coefficients`, `gr2`,
        `gr2_uncentered` and `gpress`. Ranking by AIC or BIC adds `aic` or `bic`, and `exact`.

        The limit is 32,768 models, or 15 free terms, and GPRESS costs rows times models. AIC and
        BIC add maximum likelihood fits: of every model in a small search, and otherwise of enough
        to prove which 20 are best, typically about 100. The others are approximated, and their
        `exact` is False.

        Args:
            by: `"aic"`, `"bic"`, `"gpress"` or `"gr2"`. The default is GPRESS for Gaussian and
                log-normal models, and AIC for all others.
            keep: Terms that every model must have. The intercept always stays.
        """
        return anova.rank_subsets(self._state, by, keep)

    def influence(
        self, level: float = 0.95, *, group: str | None = None
    ) -> Influence | GroupInfluence:
        """Outliers and influential rows, for the closed form and for the posterior.

        Args:
            level: The fraction of the residuals that the highest residual density interval holds.
            group: A column whose levels are deleted in turn; by default the first grouping factor.
        """
        return influence.build_influence(self._state, level, group)

    def check(self) -> Check:
        """Posterior predictive checks that suit the family, each with a verdict.

        `to_frame()` has the columns `observed`, `replicated`, `lower`, `upper`, `p_value` and
        `passed`. A check fails if under 1% of replicated data sets are as extreme on its side.
        """
        return checks.run_checks(self._state)

    def loo(self, group: str | None = None) -> PredictiveAccuracy:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        A row whose Pareto k is over 0.7 is refitted exactly, unless the model has group terms,
        smooths or `Ridge()`.

        Args:
            group: Leave out one level of this column at a time, to predict for new groups.
        """
        return leave_out.compute_loo(self._state, group)

    def waic(self) -> PredictiveAccuracy:
        """Watanabe's widely applicable information criterion, on the scale of `loo`."""
        return leave_out.compute_waic(self._state)

    def marginal_likelihood(self) -> Evidence:
        """The log marginal likelihood, with its Monte Carlo error.

        The prior must be proper and free of the outcome, as a `coef_prior` on every coefficient is.
        """
        return evidence.compute_marginal_likelihood(self._state)

    def bayes_factor(self, other: Fit) -> Evidence:
        """The Bayes factor for this fit against `other`, on the same rows and outcome.

        Both need priors as for `marginal_likelihood`. Two fits of one family may share the
        improper default prior on a dispersion, since its constant cancels.
        """
        if not isinstance(other, Fit):
            raise InputError(f"bayes_factor takes another fit; got {type(other).__name__}.")
        return evidence.compute_bayes_factor(self._state, other._state)

    # Plots, which need matplotlib

    def plot_residuals(
        self, kind: str = "epsilon", *, ax: Axes | None = None, labels: Labels = None
    ) -> Axes:
        """A normal plot of the closed form's `"epsilon"` or `"chi"` residuals, or `"quantile"`.

        Without a closed form, the first two are the deviance and Pearson residuals.
        """
        return row_plots.plot_residuals(self._state, kind, ax, labels)

    def plot_influence(
        self,
        measure: str | pd.Series = "gen_cooks_d",
        *,
        top: int = 5,
        ax: Axes | None = None,
        labels: Labels = None,
    ) -> Axes:
        """An index plot, with the `top` leading rows labelled.

        `measure` is a column of `influence()` or of its `divergences()`, or any Series by row.
        With group terms, Cook's distance is by level of the first grouping factor.
        """
        return row_plots.plot_influence(self._state, measure, top, ax, labels)

    def plot_residual_density(
        self, level: float = 0.95, *, ax: Axes | None = None, labels: Labels = None
    ) -> Axes:
        """The residuals' density, with their highest density interval and those outside.

        They are the epsilon residuals or, without a closed form, the deviance residuals.
        """
        return row_plots.plot_residual_density(self._state, level, ax, labels)

    def plot_leverage(
        self, *, ax: Axes | None = None, labels: Labels = None, digits: int | None = None
    ) -> Axes:
        """Standardized residuals against leverage, with the most influential rows labelled."""
        return row_plots.plot_leverage(self._state, ax, labels, digits)

    def plot_diagnostics(
        self, *, ax: AxesGrid = None, labels: Labels = None, digits: int | None = None
    ) -> AxesGrid:
        """One panel of four: quantile residuals, residual density, leverage and Cook's distance."""
        return row_plots.plot_diagnostics(self._state, ax, labels, digits)

    def plot_posterior(
        self,
        names: Names = None,
        *,
        level: float = 0.95,
        ax: AxesGrid = None,
        labels: Labels = None,
    ) -> AxesGrid:
        """Posterior densities with their intervals, by default of the first 24 parameters.

        These are the coefficients, then any `variance_components()`.
        """
        return plots.plot_posterior(self._state, names, level, ax, labels)

    def plot_prior(
        self,
        names: Names = None,
        *,
        level: float = 0.95,
        ax: AxesGrid = None,
        labels: Labels = None,
    ) -> AxesGrid:
        """The `induced_prior` of each coefficient, against its posterior."""
        return plots.plot_prior(self._state, names, level, ax, labels)

    def plot_forest(
        self,
        names: Names = None,
        *,
        mle: bool = True,
        exponentiate: bool = False,
        level: float = 0.95,
        ax: Axes | None = None,
        labels: Labels = None,
        digits: int | None = None,
    ) -> Axes:
        """Medians and intervals beside the MLE's, by default of the first 60 coefficients.

        A model with group terms, smooths or `Ridge()` is drawn without the MLE. The numbers are
        the posterior's. `labels` and `digits` are as for `Table.format`, in every plot.
        """
        return plots.plot_forest(self._state, names, mle, exponentiate, level, ax, labels, digits)

    def plot_random_effects(
        self,
        group: str | None = None,
        *,
        level: float = 0.95,
        ax: AxesGrid = None,
        labels: Labels = None,
    ) -> AxesGrid:
        """A caterpillar plot: each level's effect and interval, in order of the first component.

        Args:
            group: One grouping factor; by default all. Each component has its own panel.
            level: The intervals' probability.
            ax: The axes to draw on.
            labels: Text in place of the names of variables, levels and coefficients.
        """
        return plots.plot_random_effects(self._state, group, level, ax, labels)

    def plot_check(
        self, kind: str | None = None, *, ax: Axes | None = None, labels: Labels = None
    ) -> Axes:
        """The data against the exact posterior's predictions.

        Args:
            kind: `"distribution"` for the outcome's histogram beside replicates, `"calibration"`
                for observed against fitted means, or `"residuals"` for a normal plot of quantile
                residuals. The default is calibration for labels, and otherwise the distribution.
            ax: The axes to draw on.
            labels: Text in place of the names of variables, levels and coefficients.
        """
        return plots.plot_check(self._state, kind, ax, labels)

    def plot_curve(
        self,
        variable: str,
        *,
        by: str | None = None,
        at: Settings = None,
        level: float = 0.95,
        ax: Axes | None = None,
        labels: Labels = None,
        digits: int | None = None,
        random_effects: str | None = None,
        log_x: bool | None = None,
    ) -> Axes:
        """The mean against one predictor, as its posterior median and band, over the data.

        Counts with an exposure are shown as rates: per unit, or per the exposure that `at` gives.

        Args:
            variable: The predictor on the horizontal axis.
            by: A predictor with up to seven values, each of which gets a curve.
            at: Values for the others, which are otherwise at their median or most frequent level.
            level: The band's probability.
            ax: The axes to draw on.
            labels: Text in place of the names of variables, levels and coefficients.
            digits: The decimals of the other predictors' values in the title.
            random_effects: As for `predict`.
            log_x: Use a log axis; by default, if the variable enters only through its log.
        """
        return curves.plot_curve(
            self._state, variable, by, at, level, ax, random_effects, labels, digits, log_x
        )

    def plot_survival(
        self,
        by: str | None = None,
        *,
        level: float = 0.95,
        ax: Axes | None = None,
        labels: Labels = None,
    ) -> Axes:
        """The rows' average survival curve and its band, over the Kaplan-Meier estimate.

        With left or interval censoring, the steps are Turnbull's estimate.

        Args:
            by: A predictor with up to seven values. The rows with each value get a curve.
            level: The band's probability.
            ax: The axes to draw on.
            labels: Text in place of the names of variables and levels.
        """
        return survival.plot_survival(self._state, by, level, ax, labels)

    # Exports

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        labels: Labels = None,
        digits: int | None = None,
    ) -> Path:
        """Write the whole analysis, and return the path. If that fails, an earlier file is whole.

        Args:
            path: A name that ends in `.html` gives one page that needs no network. One that ends
                in `.md` gives Markdown, with its figures in the directory `<name>_files`.
            title: The heading.
            labels: As for `regression_table`, in every table, figure and sentence.
            digits: The number of decimals. By default they follow each estimate's uncertainty.
        """
        return report.write_report(self._state, path, title, labels, digits)

    def save(self, path: str | os.PathLike[str], include_data: bool = False) -> Path:
        """Write the fit as a zip that `load` opens in any later release, and return the path.

        If that fails, an earlier file is whole.

        Args:
            path: The file's name, such as `"fit.zip"`.
            include_data: Also store the row labels and the columns that the model uses. Otherwise
                the file holds no rows, though it does hold level names and group identifiers.
        """
        return saving.save_state(self._state, path, include_data)

    def to_arviz(self, *, log_likelihood: bool = False, posterior_predictive: bool = False) -> Any:
        """The draws by chain: an `InferenceData` for ArviZ 0.x, or a `DataTree` for 1.x.

        The variable `beta` has the coordinate `coefficient`. Any dispersion has its own variable.
        The attributes of `posterior` hold the diagnostics of `sampling`. A mixed model adds
        `variance_components`, and `effects_<group>` for each grouping factor unless thinned.

        Args:
            log_likelihood: Add `y`, each observation's log likelihood at each draw, with a row
                repeated as often as its frequency weight. The limit is 500 million values.
            posterior_predictive: Likewise add a new outcome `y` for each draw, as ArviZ's
                predictive plots need. Either option adds the observed `y`. Labels become indices
                into the family's `levels`, and `cbind(successes, failures)` the successes.
        """
        return export.convert_to_arviz(self._state, log_likelihood, posterior_predictive)

    __maketables_default_stat_keys__: ClassVar[list[str]] = ["N", "gr2"]
    __maketables_stat_labels__: ClassVar[dict[str, str]] = {"gr2": "GR2", "gpress": "GPRESS"}

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return export.build_maketables_frame(self._state)

    @property
    def __maketables_depvar__(self) -> str:
        return self._state.outcome_label

    def __maketables_stat__(self, key: str) -> float | None:
        names = {"N": "nobs", "ll": "llf", "gr2": "gr2", "gpress": "gpress", "deviance": "deviance"}
        if not self.family.has_closed_form:
            names = {"N": "nobs", "ll": "llf"}
        if self._state.latent or self._state.call.is_robust:  # the others are not comparable
            names = {"N": "nobs"}
        return getattr(self, names[key]) if key in names else None
