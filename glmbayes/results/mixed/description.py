"""A latent model's groups, smooths and variance priors in words, as facts for a table."""

from ...design.latent_terms import GroupSpec, SmoothSpec
from ...inference.latent.components import list_correlation_labels
from ...inference.latent.estimation import LatentEstimation
from ...names import Name, Text, join_parts, list_names

type Facts = list[tuple[str, str]]

MAX_LISTED_SMOOTHS = 20
MAX_DF_FRACTION = 0.9  # beyond it, the basis limits the curve more than the penalty does


def _list_smooths(
    latent: LatentEstimation, fixed_columns: set[int]
) -> list[tuple[str, float, int]]:
    """Each curve's label, effective df and basis size, with its unpenalized columns."""
    smooths = []
    for index, spec in enumerate(latent.specs):
        if isinstance(spec, SmoothSpec):
            count = len(fixed_columns.intersection(spec.fixed_columns))
            size = count + spec.spline.linear_parts.shape[1]
            smooths.append((spec.label, count + latent.effective_df[index], size))
    return smooths


def explain_terms(latent: LatentEstimation, fixed_columns: set[int]) -> list[str]:
    """Notes on how to read the coefficients beside latent terms."""
    notes, smooths = [], _list_smooths(latent, fixed_columns)
    link, has_groups = latent.model.family.link, len(smooths) < len(latent.specs)
    if has_groups and link.name not in ("identity", "log"):  # their slopes are also marginal
        notes.append(
            "Coefficients compare rows with the same group effects. marginal_effects() gives "
            "effects on the outcome's scale."
        )
    if smooths:
        notes.append(
            "A smooth's coefficient is only its linear trend, for one sd of the covariate. "
            "plot_curve() shows the whole curve."
        )
    if saturated := [label for label, df, max_df in smooths if df > MAX_DF_FRACTION * max_df]:
        notes.append(
            Text("Nearly all the df of ", list_names(saturated), " are used. Try a larger k.")
        )
    return notes


def describe_terms(latent: LatentEstimation, fixed_columns: set[int]) -> Facts:
    """`fixed_columns` are the indices of the design's columns that the model retains."""
    counts = {s.group: len(s.levels) for s in latent.specs if isinstance(s, GroupSpec)}
    groups = list_names(Text(Name(name), f" ({count:,} levels)") for name, count in counts.items())
    smooths = [
        Text(Name(label), f" ({df:.1f} effective df of {max_df})")
        for label, df, max_df in _list_smooths(latent, fixed_columns)
    ]
    facts: Facts = [("Groups", groups), ("Smooths", list_names(smooths, MAX_LISTED_SMOOTHS))]
    if latent.theta_map is not None:
        df, count = latent.effective_df[len(latent.specs)], len(latent.model.columns) - 1
        facts.append(("Ridge", f"{df:.1f} effective df for {count:,} slope{'s' * (count != 1)}"))
    return [(label, text) for label, text in facts if text]


def describe_variance_priors(latent: LatentEstimation) -> Facts:
    priors = latent.priors
    labels: dict[tuple[str, bool], list[str]] = {}
    for each in priors.sds:
        labels.setdefault((repr(each.prior), each.is_default), []).append(each.label)
    parts = [
        Text(f"{prior} on ", list_names(names, 4), " (the default)" * is_default)
        for (prior, is_default), names in labels.items()
    ]
    facts: Facts = [("SD prior", join_parts("; ", parts))]
    if any(map(list_correlation_labels, latent.specs)):
        facts.append(("Correlation prior", f"{priors.correlation!r} on each correlation matrix"))
    return facts
