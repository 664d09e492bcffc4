"""Studies with sampling weights, clusters, robust Poisson, and the log and identity links."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import special
from statsmodels.genmod import families
from study_case import Case

from glmbayes import Binomial

FORMULA = "y ~ treated + x1 + x2 + x3 + x4"
SLOPES = pd.Series({"treated": 1.0, "x1": 0.8, "x2": -0.5, "x3": 0.3, "x4": 0.0})
CLUSTER_COUNT = 20


def draw_covariates(rng, row_count):
    """They are bounded, so that every link gives probabilities."""
    data = pd.DataFrame(rng.uniform(-1, 1, (row_count, len(SLOPES))), columns=SLOPES.index)
    return data.assign(treated=(data["treated"] > 0) * 1.0)


def fit_glm(data, family, weights=None, **options):
    return smf.glm(FORMULA, data, family=family, var_weights=weights).fit(**options).bse


def simulate_survey(rng, row_count):
    """The probability of inclusion depends on the outcome, so an unweighted fit is biased."""
    data = draw_covariates(rng, 8 * row_count)
    data["y"] = rng.binomial(1, special.expit(data[SLOPES.index] @ SLOPES - 0.8))
    data["weight"] = 1 / special.expit(-1.8 + data["y"] * (0.8 + data["x1"]) - 0.5 * data["x2"])
    data = data[rng.random(len(data)) < 1 / data["weight"]].head(row_count)
    fit_mle = partial(fit_glm, data, families.Binomial(), data["weight"], cov_type="HC0")
    arguments = {"family": "binomial", "sampling_weights": "weight"}
    return Case(FORMULA, data, arguments, SLOPES.to_dict(), fit_mle)


def simulate_cluster_trial(rng, row_count):
    """Whole clusters of unequal size are treated. A copula keeps the marginal model logistic."""
    data = draw_covariates(rng, row_count)
    sites = rng.choice(CLUSTER_COUNT, row_count, p=rng.dirichlet(np.full(CLUSTER_COUNT, 8)))
    data = data.assign(site=sites, treated=sites % 2.0)
    noise = 0.5 * rng.normal(size=CLUSTER_COUNT)[sites] + 0.75**0.5 * rng.normal(size=row_count)
    data["y"] = 1 * (special.ndtr(noise) < special.expit(data[SLOPES.index] @ SLOPES - 0.8))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": sites}}
    fit_mle = partial(fit_glm, data, families.Binomial(), **options)
    arguments = {"family": "binomial", "cluster": "site"}
    return Case(FORMULA, data, arguments, SLOPES.to_dict(), fit_mle)


def simulate_risks(link, is_poisson, rng, row_count):
    """Risks lie between 0.14 and 0.74 under the log link, and 0.14 and 0.56 under the identity."""
    data, slopes = draw_covariates(rng, row_count), SLOPES * (0.4 if link == "log" else 0.1)
    predictor = data[SLOPES.index] @ slopes
    data["y"] = rng.binomial(1, np.exp(predictor - 1.35) if link == "log" else predictor + 0.3)
    if is_poisson:
        arguments = {"family": "poisson", "robust": True}
        fit_mle = partial(fit_glm, data, families.Poisson(), cov_type="HC0")
    else:
        arguments = {"family": Binomial(link=link)}
        family = families.Binomial(getattr(families.links, link.title())())
        start = np.append(family.link(data["y"].mean()), 0 * SLOPES)  # its own is out of range
        fit_mle = partial(fit_glm, data, family, start_params=start)
    return Case(FORMULA, data, arguments, slopes.to_dict(), fit_mle)


def build_cases():
    return {
        "Logistic, sampling weights": simulate_survey,
        f"Logistic, {CLUSTER_COUNT} clusters": simulate_cluster_trial,
        "Robust Poisson on 0/1": partial(simulate_risks, "log", True),
        "Binomial, log link": partial(simulate_risks, "log", False),
        "Binomial, identity link": partial(simulate_risks, "identity", False),
    }
