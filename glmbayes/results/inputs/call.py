"""The arguments of one call to `glm_bayes`, checked, and the steps from them to a model."""

import secrets
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

import pandas as pd

from ...blocks import MemorySource, Source
from ...design import Design, DesignRequest, build_design
from ...design.data.frames import get_column_names, is_dask, locate_columns
from ...design.outcome import ROLES
from ...errors import (
    DataError,
    FormulaError,
    InputError,
    PriorError,
    UnsupportedError,
    check_choice,
    check_count,
    format_list,
)
from ...families import Family, as_family
from ...families.conditional import ConditionalLogit
from ...inference import Estimation
from ...inference.conditional.build import build_conditional_estimation
from ...inference.latent.build import build_latent_estimation, check_latent_design
from ...model import Model, build_model
from ...priors import LKJ, Ridge
from ...priors.variance import SdPriors
from .checksums import NO_CHECKSUMS, Checksums
from .sandwich import build_sandwich_estimation, check_sandwich_design
from .types import CoefPrior, DataFrameLike, Roles

if TYPE_CHECKING:  # it imports Dask, which is optional
    from ...partitions.source import PartitionSource

METHODS = ("exact", "closed_form")
MAX_DRAWS = 1_000_000
MAX_DRAWN_VALUES = 200_000_000
MAX_UNIDENTIFIED_COLUMNS = 2000  # finding the aliased ones among more would take seconds


@runtime_checkable
class SupportsAsPrior(Protocol):
    def as_prior(self) -> CoefPrior: ...


@dataclass(frozen=True)
class Call:
    formula: str
    data: DataFrameLike
    family: Family
    method: str
    coef_prior: CoefPrior
    roles: Roles
    """The offset, exposure, weights and cluster that were given."""
    draws: int
    seed: int
    missing: str
    progress: bool | None
    sd_prior: SdPriors = None
    correlation_prior: LKJ | None = None
    robust: bool = False
    zero_formula: str | None = None
    dispersion_formula: str | None = None
    is_pruned: bool = False
    """Whether `data` has only the columns that a saved or pickled model used."""
    checksums: Checksums = NO_CHECKSUMS

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Call:
        """From those of `glm_bayes`, with copies of the ones that the user may go on to change."""
        values = {name: value for name, value in arguments.items() if name not in ROLES}
        roles = {role: copy(arguments[role]) for role in ROLES if arguments[role] is not None}
        coef_prior = values["coef_prior"]
        if isinstance(coef_prior, SupportsAsPrior):
            coef_prior = coef_prior.as_prior()
        if isinstance(coef_prior, Mapping) and Ridge in map(type, coef_prior.values()):
            raise PriorError("Ridge() covers every slope; pass it as coef_prior itself.")
        for name, prior in {"coef_prior": coef_prior, "sd_prior": values["sd_prior"]}.items():
            values[name] = dict(prior) if isinstance(prior, Mapping) else prior
        values |= {"data": copy_data(values["data"]), "family": as_family(values["family"])}
        if values["seed"] is None:
            values["seed"] = secrets.randbits(32)
        return cls(roles=roles, **values)

    def to_arguments(self) -> dict[str, Any]:
        arguments = vars(self) | dict.fromkeys(ROLES) | dict(self.roles)
        return {k: v for k, v in arguments.items() if k not in ("roles", "is_pruned", "checksums")}

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("missing", self.missing, ("drop", "raise"))
        check_choice("progress", self.progress, (None, True, False))
        check_choice("robust", self.robust, (False, True))
        check_count("draws", self.draws, 10, MAX_DRAWS)
        check_count("seed", self.seed, 0, 2**128)

    @property
    def is_robust(self) -> bool:
        """Whether the posterior is sandwich-adjusted."""
        return bool(self.robust or self.roles.keys() & {"sampling_weights", "cluster"})

    def build_request(self, caller: Mapping[str, object]) -> DesignRequest:
        """`caller` holds the caller's variables, which the formula may use."""
        stated = {"zero": self.zero_formula, "dispersion": self.dispersion_formula}
        formulas = {name: text for name, text in stated.items() if text is not None}
        roles = dict(self.roles)
        return DesignRequest(self.formula, self.family, roles, self.missing, caller, formulas)

    def read_data(self, caller: Mapping[str, object]) -> tuple[Design, Source]:
        request = self.build_request(caller)
        if is_dask(self.data):
            if formulas := request.parameter_formulas:
                raise UnsupportedError(
                    f"{min(formulas)}_formula= needs the rows in memory, and the data are a Dask "
                    "frame. Fit the model to data.compute(), or to a sample."
                )
            from ...partitions import read_partitions

            design, source = read_partitions(request, self.data)
            return design, self._detach_frame(design, cast("PartitionSource", source))
        design = build_design(request, self.data)
        return design, MemorySource(design.arrays)

    def _detach_frame(self, design: Design, source: PartitionSource) -> Source:
        """A Dask source whose frame is its own partitions, so its pickle has no other columns."""
        import dask.dataframe as dd

        meta = self.data._meta[list(self.locate_used_columns(design).values())]
        divisions = source.data.divisions
        divisions = divisions if len(divisions) == len(source.partitions) + 1 else None
        data = dd.from_delayed(source.partitions, meta, divisions, verify_meta=False)
        return replace(source, data=data)

    def locate_used_columns(self, design: Design) -> dict[str, Hashable]:
        """The column of `data` for each variable that the model reads from it."""
        roles = design.spec.roles
        arrays = {roles[role] for role, value in self.roles.items() if not isinstance(value, str)}
        arrays |= design.external_arrays.keys()
        names = (n for n in design.frame.variables if n not in arrays)
        return locate_columns(names, get_column_names(self.data))

    def add_checksums(self, design: Design) -> Call:
        columns = {**self.roles, **design.external_arrays}
        is_lazy = is_dask(self.data) or hasattr(type(self.data), "collect")
        if not is_lazy:
            used = self.locate_used_columns(design)
            columns |= {name: self.data[column] for name, column in used.items()}
        return replace(self, checksums=Checksums.from_columns(columns))

    @contextmanager
    def explain_pruned_columns(self) -> Iterator[None]:
        """Around code that reads `data`: add the remedy for a column that pickling removed."""
        try:
            yield
        except (DataError, FormulaError) as error:
            if self.is_pruned:
                error.args = (
                    f"{error} A saved or pickled fit holds only the columns that its model uses. "
                    "To use others, pass the whole table to update() as data=.",
                )
            raise

    def build_estimation(self, design: Design, source: Source) -> Estimation:
        draws, seed, is_ridge = int(self.draws), int(self.seed), isinstance(self.coef_prior, Ridge)
        estimation: Estimation
        if design.spec.formula.strata:
            self._check_conditional(design)
        elif isinstance(self.family, ConditionalLogit):
            raise FormulaError(
                f"family= is the conditional logistic family of a fit with strata(), and "
                f'{self.formula} has no strata() term. Add one, or pass family="binomial" for '
                "an unconditional model."
            )
        if self.is_robust:
            check_sandwich_design(design, source, self.method, is_ridge)
        if design.spec.latent_terms or is_ridge:
            check_latent_design(design, source, self.method)
            model = None if is_ridge else self._build_model(design, source)
            estimation = build_latent_estimation(
                design, source, model, self.sd_prior, self.correlation_prior, draws, seed
            )
        elif self.sd_prior is not None or self.correlation_prior is not None:
            argument = "correlation_prior" if self.sd_prior is None else "sd_prior"
            raise PriorError(
                f"{argument}= is for the variance components of group terms such as (x | g), "
                f"smooths and Ridge(), and {self.formula} has none. Remove it, or add such a term."
            )
        elif design.spec.formula.strata:
            estimation = build_conditional_estimation(design, source, self.coef_prior, draws, seed)
        else:
            estimation = Estimation(self._build_model(design, source), self.method, draws, seed)
        if self.is_robust:
            estimation = build_sandwich_estimation(design, estimation)
        if (dimension := estimation.model.dimension) * draws > MAX_DRAWN_VALUES:
            raise InputError(
                f"{draws:,} draws of {dimension:,} parameters pass the limit of "
                f"{MAX_DRAWN_VALUES:,} values. Ask for fewer draws."
            )
        return estimation

    def _check_conditional(self, design: Design) -> None:
        is_given = {
            **{f"{role}=": role != "offset" for role in self.roles},
            "robust=True": self.robust,
            'method="closed_form"': self.method != "exact",
            "Ridge()": isinstance(self.coef_prior, Ridge),
            "a group term or smooth": design.spec.latent_terms,
        }
        for option in filter(is_given.get, is_given):
            raise UnsupportedError(
                f"strata() cannot be combined with {option}, since its likelihood is of whole "
                "sets. Remove one of them; (1 | set) models the sets without conditioning."
            )

    def _build_model(self, design: Design, source: Source) -> Model:
        design_spec, columns = design.spec, design.spec.columns
        if not self.coef_prior and source.width > max(source.n, MAX_UNIDENTIFIED_COLUMNS):
            raise DataError(
                f"There are {source.width:,} columns and only {source.n:,} rows. Without a "
                f"coef_prior, columns that outnumber the rows are limited to "
                f"{MAX_UNIDENTIFIED_COLUMNS:,}. Remove terms, or give coef_prior=Ridge()."
            )
        terms = {term.name: term.columns for term in design_spec.terms}
        family, parameters = design_spec.family, design_spec.parameters
        model = build_model(family, source, columns, terms, self.coef_prior, parameters=parameters)
        is_exempt = self.coef_prior or self.family.stated_prior or "freq_weights" in self.roles
        needs_residuals = model.family.dispersion_name and not is_exempt
        if model.aliasing and model.rank == source.n and needs_residuals:
            aliased = format_list(design_spec.columns[j] for j in model.aliasing.aliased)
            raise DataError(
                f"There are {len(design_spec.columns):,} columns and only {source.n:,} rows. Even "
                f"without the aliased columns ({aliased}), no residual degrees of freedom are "
                f"left to estimate the {model.family.dispersion_name}. Remove terms, or give "
                "a proper prior such as coef_prior=Normal(0, 1)."
            )
        return model


def copy_data(data: DataFrameLike) -> DataFrameLike:
    """The data as they are now, for later refits. pandas and polars copy only on a write."""
    if isinstance(data, Mapping):
        return {name: copy(column) for name, column in data.items()}
    if hasattr(type(data), "clone"):  # polars
        return data.clone()
    return data.copy(deep=False) if isinstance(data, pd.DataFrame) or is_dask(data) else data
