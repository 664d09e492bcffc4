"""Save a small fit of each kind of model, with its results beside it. Existing files are kept.

Every later release must open these files and give those results, so never write one again. For a
new kind of model, add a case and run: python tests/stored/write_files.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import glmbayes as gb

DIRECTORY = Path(__file__).parent
ROW_COUNT, DRAW_COUNT, NEW_ROW_COUNT = 120, 40, 8
TRIALS = "cbind(successes, 12 - successes)"

CASES = {
    "logistic": {"formula": "event ~ ns(x, 3) + arm * scale(z)", "family": "binomial"},
    "transforms": {
        "formula": "y ~ poly(x, 2) + bs(z, df=4) + cr(time, df=3) + C(arm, contr.sum) + "
        "cut(share, 3) + I(year - mean(year)) + I(x > 0)"
    },
    "closed_form": {
        "formula": "count ~ x + arm",
        "family": gb.Poisson(prior=gb.Gamma(2, rate=1)),
        "method": "closed_form",
        "exposure": "time",
    },
    "conjugate": {"formula": "y ~ year + I(year^2) + arm", "coef_prior": gb.GPrior(50)},
    "aliased": {"formula": f"{TRIALS} ~ x + I(2 * x) + z", "family": gb.Binomial(link="probit")},
    "negative_binomial": {
        "formula": "count ~ x + z + offset(log(time))",
        "family": "negative binomial",
        "coef_prior": {"x": gb.Normal(0, 1), "z": gb.StudentT(3, 0, 1)},
    },
    "lognormal": {"formula": "time ~ x", "family": "lognormal", "freq_weights": "count"},
    "gamma": {"formula": "time ~ x", "family": gb.GammaFamily(prior=gb.PriorMean(1, 2))},
    "inverse_gaussian": {"formula": "time ~ x", "family": "inverse gaussian"},
    "ordinal": {"formula": "grade ~ x + arm", "family": "ordinal"},
    "multinomial": {"formula": "arm ~ x + z", "family": gb.Multinomial(reference="b")},
    "mixed": {"formula": "y ~ x + (x | site)", "sd_prior": gb.HalfNormal(2)},
    "nested": {"formula": "event ~ x + (1 | site/arm)", "family": "binomial"},
    "smooth": {"formula": "y ~ arm + s(x, k=5, by=arm)"},
    "ridge": {"formula": "y ~ x + z + arm", "coef_prior": gb.Ridge()},
    "zero_inflated": {
        "formula": "count ~ x",
        "family": gb.ZeroInflated(gb.Poisson()),
        "zero_formula": "~ scale(z)",
        "exposure": "time",
    },
    "hurdle": {"formula": "count ~ x", "family": gb.Hurdle(gb.NegativeBinomial())},
    "mixed_zero_inflated": {"formula": "count ~ x + (1 | site)", "family": gb.ZeroInflated()},
    "beta_binomial": {"formula": f"{TRIALS} ~ x", "family": gb.BetaBinomial()},
    "beta": {"formula": "share ~ x", "family": gb.BetaFamily(), "dispersion_formula": "~ arm"},
    "student_t": {"formula": "y ~ x + z", "family": gb.StudentTFamily()},
    "heteroscedastic": {"formula": "y ~ x", "dispersion_formula": "~ year"},
    "matched": {"formula": "event ~ x + arm + strata(pair)", "family": "binomial"},
    "weibull": {"formula": "Surv(time, event) ~ x + arm", "family": "weibull"},
    "interval_censored": {
        "formula": "Surv(floor(y), floor(y) + 1, type='interval2') ~ x",
        "family": "gaussian",
    },
    "censored_lognormal": {"formula": "Surv(time, event + 1) ~ x", "family": "lognormal"},
    "clustered": {
        "formula": "event ~ x + arm",
        "family": "binomial",
        "cluster": "pair",
        "sampling_weights": "time",
    },
    "robust_risk_ratio": {"formula": "event ~ x", "family": "poisson", "robust": True},
    "log_binomial": {"formula": "event ~ arm", "family": gb.Binomial(link="log")},
    "dask": {"formula": "event ~ ns(x, 2) + arm", "family": "binomial"},
    "with_data": {"formula": "event ~ x + arm", "family": "binomial"},
}


def simulate_data() -> pd.DataFrame:
    rng = np.random.default_rng(21)
    x, z = rng.normal(size=(2, ROW_COUNT)).round(3)
    site = rng.integers(8, size=ROW_COUNT)
    eta = 0.6 * x - 0.3 * z + 0.7 * rng.normal(size=8)[site]
    time = rng.gamma(4, np.exp(0.2 * x) / 4).round(3)
    is_zero = rng.random(ROW_COUNT) < special.expit(z - 1)
    columns = {
        "x": x,
        "z": z,
        "year": rng.integers(1990, 2020, ROW_COUNT),
        "arm": rng.choice(list("abc"), ROW_COUNT),
        "site": [f"site {index}" for index in site],
        "pair": np.arange(ROW_COUNT) // 4,
        "time": time,
        "y": (eta + rng.normal(size=ROW_COUNT)).round(3),
        "event": 1 * (rng.random(ROW_COUNT) < special.expit(eta)),
        "count": rng.poisson(time * np.exp(1 + eta)) * ~is_zero,
        "successes": rng.binomial(12, special.expit(eta)),
        "share": special.expit(eta + rng.normal(0, 0.5, ROW_COUNT)).round(3),
        "grade": np.digitize(eta + rng.logistic(size=ROW_COUNT), [-1, 0, 1]),
    }
    return pd.DataFrame(columns)


def read_data(case: str = "") -> pd.DataFrame:
    data = pd.read_csv(DIRECTORY / "simulated.csv")
    if case == "dask":
        import dask.dataframe as dd

        return dd.from_pandas(data, npartitions=3)
    return data


def fit_case(case: str) -> gb.Fit:
    return gb.glm_bayes(data=read_data(case), draws=DRAW_COUNT, **CASES[case])


def compute_results(fit: gb.Fit) -> dict[str, list]:
    """Results that need neither the fitted rows nor new random numbers."""
    new, summary = read_data()[:NEW_ROW_COUNT], fit.summary().to_frame()
    results = {
        "summary": summary[["mean", "median", "sd", "lower", "upper", "prob_positive"]],
        "params": fit.params,
        "deviance": fit.deviance,
        "predict": fit.predict(new),
        "predict_interval": fit.predict_interval(new),
        "predict_draws": np.asarray(fit.predict_draws(new))[:2],
    }
    if fit.family.dispersion_name:
        results["dispersion_draws"] = fit.dispersion_draws
    if "mode" not in summary:
        results["variance_components"] = fit.variance_components().to_frame()
    if "|" in fit.formula:
        results["random_effects"] = fit.random_effects().to_frame()
    numbers = {name: np.ravel(values).tolist() for name, values in results.items()}
    return {"coefficients": list(summary.index), **numbers}


if __name__ == "__main__":
    if not (DIRECTORY / "simulated.csv").exists():
        simulate_data().to_csv(DIRECTORY / "simulated.csv", index=False)
    for case in CASES:
        if not (path := DIRECTORY / f"{case}.zip").exists():
            fit = fit_case(case)
            lines = (f'"{k}": {json.dumps(v)}' for k, v in compute_results(fit).items())
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
            fit.save(path, include_data=case == "with_data")
