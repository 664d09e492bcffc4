"""From a design and its ordinary estimation to the sandwich-adjusted one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...arrays import Array, equals_scalar
from ...blocks import Source
from ...design import Design
from ...design.data.identifiers import check_exact_identifiers
from ...errors import DataError, UnsupportedError
from ...families import Poisson
from ...inference import Estimation
from ...inference.sandwich.estimation import ARGUMENTS, CLOSED_FORM_ERROR, SandwichEstimation
from ...inference.sandwich.scores import Units


def check_sandwich_design(design: Design, source: Source, method: str, is_ridge: bool) -> None:
    if method != "exact":
        raise UnsupportedError(CLOSED_FORM_ERROR)
    if design.spec.latent_terms or is_ridge:
        raise UnsupportedError(
            f"A fit with {ARGUMENTS} cannot have group terms, smooths or Ridge(), whose "
            "variance components have no sandwich. Use cluster= in place of a group term, "
            "bs(x, df=5) in place of s(x), and Normal(0, sd) in place of Ridge()."
        )
    if not source.in_memory:
        raise UnsupportedError(
            f"A fit with {ARGUMENTS} needs the rows in memory, and data is a Dask frame. Pass "
            "data.compute() with the columns that the model uses."
        )


def read_clusters(design: Design) -> tuple[Array, pd.Index] | None:
    """Each row's code, and the clusters' labels."""
    if not (name := design.spec.roles.get("cluster")):
        return None
    values = design.frame.variables[name].values
    check_exact_identifiers("cluster", values)
    codes, labels = pd.factorize(values, sort=True)
    if len(labels) < 2:
        raise DataError(
            "cluster has one value in the rows used, and a variance needs two or more clusters. "
            "For independent rows, use robust=True in its place."
        )
    return codes, pd.Index(np.asarray(labels).tolist(), name=name, tupleize_cols=False)


def build_sandwich_estimation(design: Design, estimation: Estimation) -> SandwichEstimation:
    model, frame, rows = estimation.model, design.frame, design.arrays.rows
    is_binary = equals_scalar(rows.exposure * rows.weight, 1) and np.isin(rows.y, (0, 1)).all()
    if is_binary and type(model.family) is Poisson:
        model = replace(model, family=model.family.replace(models_risk=True))
    assert design.spec.outcome
    frequencies = design.spec.outcome.read_role("freq_weights", frame.variables, frame.labels)
    clusters = read_clusters(design)
    units = Units(clusters[0] if clusters else None, frequencies)
    return SandwichEstimation(model, "exact", estimation.draw_count, estimation.seed, units=units)
