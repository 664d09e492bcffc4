"""Definitions of the technical terms that a report's tables and captions use."""

import re

# The heading, the pattern that shows the term is used, and the definition.
_TERMS = [
    (
        "P(> 0), P(> 1)",
        r"P\(> [01]\)",
        "the probability, given the model and the data, that the value is above 0, or above 1.",
    ),
    (
        "Prior",
        r"\b[Pp]rior\b",
        "what the model assumes before it sees the data. The posterior combines the two.",
    ),
    (
        "Row prior",
        r"[Rr]ow prior|on each row's",
        "a prior stated for each row's expected outcome, which acts as a little extra data.",
    ),
    ("Mode", r"\b[Mm]ode\b", "the most probable value under the posterior."),
    (
        "SD",
        r"\bSDs?\b",
        "standard deviation. That of an estimate measures its uncertainty, as a standard error "
        "(SE) does.",
    ),
    (
        "sd( ), cor( )",
        r"\b(?:sd|cor)\(",
        "how much an effect varies, as between groups, and how two such effects correlate.",
    ),
    ("MLE", r"\bMLEs?\b", "maximum likelihood estimate: the classical one, which has no prior."),
    ("REML", r"\bREML\b", "restricted maximum likelihood, the classical fit of a mixed model."),
    (
        "Closed form",
        r"[Cc]losed form",
        "Das and Dey's approximation to the posterior, a least-squares fit that needs no "
        "simulation.",
    ),
    (
        "h(y)",
        r"h\(y\)",
        "each outcome, moved slightly toward the prior and put on the coefficients' scale. The "
        "closed form is fitted to these values.",
    ),
    (
        "GSS, GMS",
        r"\bGSS|\bGMS",
        "generalized sum of squares, and its mean for each df: how much of the variation in the "
        "closed form's outcome a term explains. GSST is the total, GSSR the part explained and "
        "GSSE the rest, whose mean is GMSE. F is a term's GMS over GMSE.",
    ),
    (
        "GR2",
        r"\bGR2",
        "the fraction of the variation in the closed form's outcome that the model explains, "
        "about its mean or, if uncentred, about zero.",
    ),
    (
        "GPRESS",
        r"GPRESS",
        "the closed form's squared error in predicting each row from the others. It serves to "
        "compare models, and lower is better.",
    ),
    ("df", r"\bdf\b(?!=)", "degrees of freedom: a count of coefficients, or of rows beyond them."),
    (
        "Deviance",
        r"\b[Dd]eviance",
        "a measure of lack of fit. A term's deviance is how much worse the fit is without it.",
    ),
    (
        "Residual",
        r"\b[Rr]esiduals?\b",
        "what the model leaves unexplained, such as the gap between an outcome and its prediction.",
    ),
    ("Leverage", r"\b[Ll]everage", "how unusual a row's predictors are, from 0 to 1."),
    (
        "Cook's distance (D)",
        r"Cook's",
        "how far all the estimates together move if a row or a group is left out.",
    ),
    ("KL", r"\bKL\b", "Kullback-Leibler divergence: how much the whole posterior then changes."),
    (
        "Pareto k",
        r"Pareto k",
        "a check on the approximation for leaving data out, which is reliable below 0.7.",
    ),
    (
        "Over-dispersed",
        r"over-dispersed",
        "more variable than the model's distribution allows.",
    ),
    (
        "Sandwich adjustment",
        r"[Ss]andwich",
        "the uncertainty is measured from how much the rows or clusters disagree (their scores), "
        "so it holds even if the model's variance is wrong.",
    ),
    ("Wald test", r"\bWald\b", "a test of how far estimates are from zero, for their uncertainty."),
    ("Aliased", r"[Aa]liased", "implied by other columns, so that the data cannot separate them."),
    (
        "Draws, seed",
        r"\bdraws\b",
        "simulated values from the posterior, and the number that makes them reproducible.",
    ),
    (
        "Importance sampling",
        r"importance sampling",
        "a simulation that draws from an approximation, and then weights the draws to correct it.",
    ),
    (
        "Taylor surrogate, coreset, subsample",
        r"surrogate|coreset|subsampl",
        "faster substitutes for a sum over many rows, whose error is checked.",
    ),
    (
        "HMC, chains",
        r"HMC|Hamiltonian|Gibbs|\bchains\b",
        "Hamiltonian Monte Carlo and related simulations move step by step through the posterior. "
        "Each run is a chain.",
    ),
    (
        "ESS",
        r"\bESS\b|effective sample size",
        "effective sample size: how many independent draws the simulation is worth. About 1,000 "
        "is enough for an interval.",
    ),
    ("R-hat", r"R-hat", "whether the chains agree. They do if it is below about 1.01."),
    (
        "Divergences",
        r"\d divergence",
        "steps at which a chain failed. There should be few or none.",
    ),
    (
        "Monte Carlo error",
        r"Monte Carlo error",
        "how much a result would vary if the simulation were repeated.",
    ),
]


def find_definitions(text: str) -> dict[str, str]:
    return {term: definition for term, pattern, definition in _TERMS if re.search(pattern, text)}
