"""What to tell a user who gives an unknown name: advice from one table, or a corrected spelling.

A correction must never select a different model or estimand, so it allows only typing errors, and
never applies to a term that has a statistical meaning of its own.
"""

import re
from collections.abc import Collection, Iterable

LONG_NAME_LENGTH = 8
"""From this many characters, two typing errors still identify a name; below it, one."""

WEIGHTS_HINT = (
    "freq_weights= counts identical rows. var_weights= gives the trials or observations that a "
    "row averages. Survey and inverse probability weights go in sampling_weights=."
)


def _normalize(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold()) or name


_HINTS_BY_CONTEXT = {
    "freq_weights var_weights": {
        "weights weight w wt sample_weight sample_weights survey_weights "
        "pweight pweights prob_weights case_weights obs_weights": WEIGHTS_HINT,
        "prior priors": "A row prior goes in the family, as in Binomial(prior=Beta(1, 1)); "
        "a prior on the coefficients goes in coef_prior=.",
        "link": 'It goes in the family, as in Binomial(link="probit").',
        "success": "It goes in the family, as the success= argument of Binomial.",
        "subset": "Pass only those rows as the data.",
    },
    "binomial poisson gaussian": {
        "quasi quasipoisson quasibinomial": "A quasi-likelihood defines no posterior. "
        "NegativeBinomial() is a different model that also allows over-dispersed counts.",
        "normal": "The normal family is named 'gaussian'.",
        "bernoulli logistic logit": "Logistic regression is family='binomial'.",
        "probit": "That is a link: write Binomial(link='probit').",
        "negbin negbinom nbinom nb nb2 nbinom2": "Its name here is 'negative binomial'.",
    },
    "difference ratio": {
        "odds_ratio odds_ratios odds or": "kind='ratio' is a ratio of means or risks, not of odds. "
        "For a logistic model's odds ratios, use fit.summary(exponentiate=True).",
    },
    "equal-tailed hpd": {"hdi": "The highest density interval is named 'hpd'."},
    "ns bs poly cbind": {
        "s": "The penalized smooth s(x) is a term of its own, and cannot be inside an expression.",
        "te ti t2": "Tensor product smooths are not supported. s(x) is a penalized smooth of one "
        "variable, and s(x, by=g) gives a curve for each level of g.",
        "lo pspline": "That smoother is not supported. s(x) is a penalized cubic spline.",
        "strata": "strata(set) is a term of its own, as in case ~ x + strata(set).",
        "cluster": "For cluster-robust standard errors, name the column in cluster=.",
        "cens surv": "A censored outcome is written Surv(time, event).",
        "lag lead diff cumsum cummax cummin": "Compute it as a column of the data.",
        "ln": "The natural logarithm is log().",
    },
}
"""A hint applies to any of its names, where every name of its context is valid."""

_DISTINCT_TERMS = frozenset().union(
    *(map(_normalize, " ".join(hints).split()) for hints in _HINTS_BY_CONTEXT.values()),
    ("aic", "aicc", "bic", "dic", "waic", "wbic", "press", "r2", "dfbeta", "dffit", "median"),
    ("loglog", "cloglog", "clog", "robit", "clogit", "mlogit", "ologit", "oprobit", "mprobit"),
    ("asin", "acos", "atan", "atanh", "sinh", "cosh", "logb", "cs", "ps", "gp", "mi", "rcs", "nsk"),
    ("cbrt", "sort", "rbind", "mad", "se", "cor", "cot", "cut2", "qcut", "gmean", "polym", "pmean"),
    ("negativebinomial1", "exgaussian", "lognormal", "logitnormal", "zipoisson"),
)
"""Terms that are a typing error away from a valid name, yet mean something else."""


def find_hint(name: str, valid_names: Collection[str]) -> str | None:
    """The table's advice for `name`, where one of `valid_names` was expected."""
    for context, hints in _HINTS_BY_CONTEXT.items():
        for names, text in hints.items() if set(context.split()) <= set(valid_names) else ():
            if _normalize(name) in map(_normalize, names.split()):
                return text
    return None


def _is_within_edits(left: str, right: str, edit_count: int) -> bool:
    """Whether the Damerau-Levenshtein distance is at most `edit_count`."""
    if left == right or not edit_count or abs(len(left) - len(right)) > edit_count:
        return left == right
    pairs = enumerate(zip(left, right, strict=False))
    start = next((i for i, (a, b) in pairs if a != b), min(len(left), len(right)))
    left, right = left[start:], right[start:]
    remainders = [(left[1:], right), (left, right[1:]), (left[1:], right[1:])]
    if left[:2] == right[:2][::-1]:
        remainders.append((left[2:], right[2:]))
    return any(_is_within_edits(a, b, edit_count - 1) for a, b in remainders)


def correct_spelling(name: str, valid_names: Iterable[str]) -> str | None:
    """The one valid name that `name` is a typing error for, if there is one."""
    key = _normalize(name)
    digits = re.findall(r"\d", key)  # x3 is no misspelling of x1
    candidates = {each: _normalize(each) for each in valid_names}
    max_edits = 0 if key in _DISTINCT_TERMS else 1 + (len(key) >= LONG_NAME_LENGTH)
    for edit_count in range(min(max_edits, len(key) - 1) + 1):
        matches = [
            each
            for each, other in candidates.items()
            if _is_within_edits(key, other, edit_count) and re.findall(r"\d", other) == digits
        ]
        if matches:
            return matches[0] if len(matches) == 1 else None
    return None
