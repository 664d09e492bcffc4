"""The interface between a family and the inference code, with default implementations."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays import Array, PerRow
from ..errors import (
    DataError,
    InputError,
    InvalidRowsError,
    PriorError,
    UnsupportedError,
    format_list,
    suggest_name,
)
from ..priors import RowPrior
from .curvature import Curvature
from .links import LINKS, Link, Log, MeanLink
from .row_posteriors import RowPosterior
from .rows import Piece, RowParameters, Rows, sum_pieces

type Gradient = list[Array]

DISPERSION_REMEDY = "Try dispersion_formula= with the predictors"


class Family(ABC):
    """An outcome's distribution, with its link and its row prior.

    A new family defines `name`, `links`, and the five abstract methods. The other methods default
    to numerical derivatives; override them for speed. Methods take `u`, the rows' linear
    predictors followed by any shared extras, and `rows`, the observations.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The links that may be named; the first is the default."""
    prior_type: ClassVar[type[RowPrior] | None] = None
    prior_subject: ClassVar[str] = "mean"
    """What the row prior is about, for the summary."""

    n_predictors = 1
    n_extras = 0
    n_ordered = 0
    """How many of the last coefficients must increase, as thresholds do."""
    dispersion_name: str | None = None
    """If set, one extra parameter is the log of this dispersion, which all rows share."""
    with_shared_dispersion: Family | None = None
    """Once the dispersion has its own linear predictor: the family as it was before."""
    default_formulas: ClassVar[Mapping[str, str]] = {}
    """For the extras that always have a linear predictor, by their names in `extra_names`."""
    dispersion_may_vanish = False
    """Whether the likelihood is smooth in the dispersion down to zero; see `dispersion_pull`."""
    has_orthogonal_dispersion: ClassVar[bool] = True
    """Whether the MLE's standard errors may treat the dispersion as known."""
    weights_are_precisions: ClassVar[bool] = False
    """Whether variance weights also weight the closed form's projection."""
    linear_normal = False
    """Whether `observed_predictor` is normal with one variance, so posteriors are analytic."""
    resists_outliers: ClassVar[bool] = False
    """Whether its score function redescends, so that outliers can leave a second mode."""
    takes_exposure: ClassVar[bool] = False
    discrete: ClassVar[bool] = False
    categorical: ClassVar[bool] = False
    """Whether `mean` gives one probability for each of `levels`, on a new first axis."""

    has_closed_form = True
    """Whether the likelihood is summarized by h(y), as Das & Dey's estimator and measures require.
    If not, `row_mode` only starts the search for the mode."""
    part: str | None = None
    """Which of `compute_parts` predictions and effects describe, if not the mean."""
    levels: tuple[Hashable, ...] = ()
    flat = False
    """Whether the row prior is left out of the exact posterior."""

    def __init__(self, prior: RowPrior | None = None, link: str | Link | None = None) -> None:
        if prior is not None and not isinstance(prior, self.prior_type or ()):
            expected = f"a {self.prior_type.__name__} prior" if self.prior_type else "no row prior"
            raise PriorError(
                f"{type(self).__name__} takes {expected}; got {prior!r}. A prior on the "
                "coefficients goes in coef_prior=, and a link in link=."
            )
        self.stated_prior = prior
        self.link: Any = self._find_link(self.links[0] if link is None else link)

    def _find_link(self, link: str | Link) -> Link:
        name = link.strip().lower() if isinstance(link, str) else None
        if name in self.links:
            return LINKS[name]
        link_type = next(c for c in type(LINKS[self.links[0]]).__mro__ if Link in c.__bases__)
        if isinstance(link, Link) and isinstance(link, link_type):
            return link
        raise InputError(
            f"{type(self).__name__} has no link {link!r}. {suggest_name(link, self.links)}"
        )

    # Required methods

    @abstractmethod
    def pieces(self, u: RowParameters, rows: Rows, share: PerRow) -> list[Piece]:
        """`rows.copies` log likelihoods plus `share` log priors, less constants."""

    @abstractmethod
    def row_mode(self, rows: Rows) -> Array:
        """h(y), the mode of each row's own posterior: (n,), or (m, n) for several parameters."""

    @abstractmethod
    def variance(self, u: RowParameters, rows: Rows) -> Array:
        """The variance of the outcome."""

    @abstractmethod
    def deviance(self, u: RowParameters, rows: Rows) -> Array:
        """Each row's deviance, for one copy and not divided by a dispersion."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, u: RowParameters, rows: Rows) -> Array:
        """New outcomes on the scale of `rows.y`."""

    @property
    def counts_events(self) -> bool:
        """Whether the outcome is a count or a proportion, with one linear predictor."""
        return self.discrete and not self.categorical and self.n_predictors == 1

    @property
    def extra_names(self) -> list[str]:
        """The parameter block of each extra."""
        return ["dispersion" if self.has_dispersion else "extras"] * self.n_extras

    @property
    def has_dispersion(self) -> bool:
        return bool(self.dispersion_name or self.with_shared_dispersion)

    def with_formulas(self, formulas: Mapping[str, str]) -> tuple[Family, dict[str, str]]:
        """The family in which these extras have formulas, and the formulas with any defaults."""
        if "zero" in formulas and "zero" not in self.extra_names:
            raise InputError(
                f"zero_formula= needs a family with a model for its zeros, and the {self.name} "
                "family has none. Use ZeroInflated(Poisson()) or Hurdle(Poisson()), or either "
                "with NegativeBinomial()."
            )
        if "dispersion" in formulas and not self.has_dispersion:
            raise InputError(
                f"dispersion_formula= needs a family with a dispersion, and the {self.name} family "
                "has none. Use NegativeBinomial for counts, or BetaBinomial for proportions."
            )
        formulas = {**self.default_formulas, **formulas}
        family = self.with_shared_dispersion or self
        if "dispersion" in formulas:
            family = family.replace(
                with_shared_dispersion=family,
                dispersion_name=None,
                has_closed_form=False,
                linear_normal=False,
                dispersion_may_vanish=False,
            )
        return family, {name: formulas[name] for name in self.extra_names if name in formulas}

    def suggest_remedy(self, check_name: str) -> str | None:
        """The family or term to try after a failed check.

        `check_name` begins with "low " if the data's discrepancy is too small.
        """
        if check_name == "spread" and self.dispersion_name:
            return DISPERSION_REMEDY
        return None

    def describe_shapes(self, theta: Array) -> dict[str, Array]:
        """For the summary: draws of the shared extras but a dispersion, from those of `theta`."""
        return {}

    def describe_part(self) -> str:
        """A phrase for `part`, which the outcome's name completes."""
        return f"the {self.part} of"

    def compute_parts(self, u: RowParameters, rows: Rows) -> dict[str, Array]:
        """What can be predicted beside the mean, by name."""
        if not self.has_dispersion:
            return {}
        return {"dispersion": np.exp(u[1 + self.extra_names.index("dispersion")]) + 0 * u[0]}

    # The prior

    def default_prior(self) -> RowPrior | None:
        return None

    @property
    def default_prior_strength(self) -> float | None:
        """With many coefficients, the corrected default prior's gradient over that of Jeffreys'.

        Unless it is None, the default prior's effect on the overall level is cancelled too.
        """
        return None

    def compute_jeffreys_information(self, u: RowParameters, rows: Rows) -> Array:
        """Each row's information, whose square root is Jeffreys' prior in that correction."""
        return self.information(u, rows)[0][0]

    @property
    def prior(self) -> RowPrior | None:
        return self.stated_prior or self.default_prior()

    @property
    def has_row_prior(self) -> bool:
        return not self.flat and self.prior is not None

    def scale_prior(self, prior: RowPrior, factor: float) -> Self:
        """With `factor` times the strength of `prior`, which is the fitted family's."""
        return self.replace(stated_prior=prior.scaled(factor))

    def describe_prior(self) -> str:
        """The row prior in words."""
        if self.prior is None:
            return "flat on the coefficients"
        default = "" if self.stated_prior else " (the default)"
        return f"{self.prior!r} on each row's {self.prior_subject}{default}"

    def describe_extra_prior(self) -> str | None:
        return self.dispersion_name and f"flat on the log of the {self.dispersion_name}"

    @property
    def has_proper_dispersion(self) -> bool:
        """Whether `extra_prior` integrates, for a family that has a dispersion."""
        return not self.dispersion_name

    def extra_prior(self, extras: Array) -> tuple[PerRow, PerRow, PerRow]:
        """For each extra on its own: log prior less a constant, derivative, and curvature."""
        return 0.0, 0.0, 0.0

    def replace(self, **changes: object) -> Self:
        """A copy with some attributes changed."""
        family = copy(self)
        vars(family).update(changes)
        return family

    # Reading the outcome

    def reads_labels(self, numeric: bool) -> bool:
        """Whether the outcome is to be read as labels, and passed on as indices into `levels`."""
        return self.categorical

    def with_levels(self, levels: tuple[Hashable, ...], ordered: bool) -> Self:
        """This family for an outcome with these labels; `ordered` if the user gave their order."""
        if len(levels) < 2:
            listed = format_list(map(repr, levels))
            raise DataError(f"has the one level {listed}; it needs two or more")
        return self.replace(levels=levels)

    def describe_outcome(self, name: str, counted: bool) -> tuple[str, str] | None:
        """A heading and a line on how the outcome was read; `counted` if it has two columns."""
        return ("Levels", format_list(self.levels)) if self.levels else None

    def read(self, values: Array, weight: PerRow) -> tuple[Array, PerRow]:
        """Check the outcome, raising `InvalidRowsError`, and return `Rows.y` and `Rows.weight`."""
        if values.ndim > 1:
            raise DataError("has several columns, which only Binomial takes")
        return values, weight

    @property
    def offset_is_exposure(self) -> bool:
        return self.takes_exposure and self.link.name == "log"

    # Derivatives

    def derivatives(
        self, u: RowParameters, rows: Rows, share: PerRow, second: bool = True
    ) -> tuple[Gradient, Curvature]:
        """The derivatives of `pieces` in `u`, for each row; the curvature only if `second`."""
        u = [np.asarray(values, dtype=float) for values in u]
        m, k = len(u), self.n_predictors
        steps = [1e-4 * np.minimum(self.link.reach(u[j]), 1e2) if j < k else 1e-4 for j in range(m)]

        def evaluate_at(*shifts: tuple[int, int]) -> Array:
            shifted = list(u)
            for j, sign in shifts:
                shifted[j] = shifted[j] + sign * steps[j]
            return sum_pieces(self.pieces(shifted, rows, share))

        def compute_curvature(i: int, j: int) -> Array:
            corners = [a * b * evaluate_at((i, a), (j, b)) for a in (1, -1) for b in (1, -1)]
            return -np.sum(corners, axis=0) / (4 * steps[i] * steps[j])

        gradient = [(evaluate_at((j, 1)) - evaluate_at((j, -1))) / (2 * steps[j]) for j in range(m)]
        curvature = [[compute_curvature(i, j) for j in range(i + 1)] for i in range(m) if second]
        return gradient, curvature

    def information(self, u: RowParameters, rows: Rows) -> Curvature:
        """The expected information on the predictors, for one copy of each row."""
        step = 1e-5 * np.minimum(self.link.reach(u[0]), 1e2)
        above, below = (self.mean([u[0] + s, *u[1:]], rows) for s in (step, -step))
        return [[((above - below) / (2 * step)) ** 2 / self.variance(u, rows)]]

    def compute_reach(self, u: RowParameters, index: int = 0) -> PerRow:
        """How far the predictor `u[index]` can move before the curvature changes materially."""
        return self.link.reach(u[index])

    @property
    def canonical(self) -> bool:
        """Whether the likelihood's curvature is known to equal `information`."""
        return False

    def dispersion_pull(self, u: RowParameters, rows: Rows) -> PerRow:
        """The relative change in a row's derivatives, for a relative change in the dispersion."""
        return 1.0

    def initial_extras(self, eta: RowParameters, rows: Rows) -> Array:
        """Starting values for the extras, given approximate linear predictors."""
        if not self.has_dispersion:
            return np.zeros(self.n_extras)
        deviance = np.sum(rows.copies * self.deviance([*eta, np.zeros(1)], rows))
        return np.log([max(deviance / rows.count, 1e-300)])

    # The closed form

    def require_closed_form(self, operation: str, remedy: str) -> None:
        if not self.has_closed_form:
            raise UnsupportedError(
                f"{operation} is built on h(y), each row's own estimate of its linear predictor, "
                f"which this {self.name} model does not define. {remedy}"
            )

    def row_posterior(self, rows: Rows) -> RowPosterior | None:
        """None where it depends on an unknown dispersion, which then comes from GSSE."""
        return None

    def compute_pooled_gradient(self, u: RowParameters, rows: Rows, share: PerRow) -> Gradient:
        """For sums over rows: the entry of a shared extra may be its mean over the rows."""
        return self.derivatives(u, rows, share, False)[0]

    def row_covariance(self, rows: Rows) -> Array:
        """The inverse observed information of each row's posterior, (m, m, n): the Bayesian CLT."""
        mode = list(np.atleast_2d(self.row_mode(rows)))
        curvature = self.derivatives(mode, rows.single(), 1.0)[1]
        return 1 / curvature[0][0][None, None]

    def observed_predictor(self, rows: Rows) -> Array:
        """The outcome on the link's scale, for `linear_normal` families."""
        raise NotImplementedError

    @property
    def predictor_metric(self) -> Array:
        """M in the sum of squares e'Me of a row's residuals, one for each predictor."""
        return np.eye(self.n_predictors)

    # Coefficients

    def coefficient_names(self, columns: list[str]) -> list[str]:
        return columns

    def coefficient_map(self, columns: list[str]) -> Array | None:
        """The matrix from the internal parameters to the reported ones, unless they are equal."""
        return None

    @property
    def ratio_name(self) -> str | None:
        return self.link.ratio_name

    # The outcome's distribution

    def mean(self, u: RowParameters, rows: Rows) -> Array:
        return rows.exposure * self.link.inverse(u[0])

    def log_constant(self, rows: Rows) -> PerRow:
        """What `pieces` leaves out of one copy's log likelihood."""
        return 0.0

    def log_likelihood(self, u: RowParameters, rows: Rows) -> Array:
        """The normalised log likelihood of one copy of each row."""
        values = sum_pieces(self.pieces(u, rows.single(), 0.0)) + self.log_constant(rows)
        return np.where(np.isnan(values), -np.inf, values)

    def cdf(self, u: RowParameters, rows: Rows) -> tuple[Array, Array]:
        """P(Y < y) and P(Y <= y)."""
        raise UnsupportedError(f"{type(self).__name__} has no distribution function.")

    def response_residual(self, u: RowParameters, rows: Rows) -> Array:
        return rows.y - self.mean(u, rows)

    def pearson_residual(self, u: RowParameters, rows: Rows) -> Array:
        """As in R, it is not divided by an error variance; see `pearson_scale`."""
        residual = self.response_residual(u, rows)
        scaled = residual * np.sqrt(self.pearson_scale(u) / self.variance(u, rows))
        return np.where(residual == 0, 0.0, scaled)

    def pearson_scale(self, u: RowParameters) -> PerRow:
        """The variance that Pearson residuals have under the model."""
        return np.exp(u[1]) if self.weights_are_precisions and self.has_dispersion else 1.0

    def deviance_residual(self, u: RowParameters, rows: Rows) -> Array:
        magnitude = np.sqrt(np.maximum(self.deviance(u, rows), 0))
        return np.copysign(magnitude, self.pearson_residual(u, rows))

    def __repr__(self) -> str:
        prior = f"prior={self.stated_prior!r}, " if self.stated_prior else ""
        return f"{type(self).__name__}({prior}link={self.link!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))


def require(valid: PerRow, problem: str, remedy: str = "") -> None:
    """Raise `InvalidRowsError` unless every row is valid."""
    if not valid.all():
        raise InvalidRowsError(~valid, problem, remedy)


def expand_root_exponential(log_dispersion: Array) -> tuple[Array, Array, Array]:
    """`extra_prior` for Exponential(1) on a dispersion's square root (Simpson et al. 2017)."""
    root = np.exp(log_dispersion / 2)
    return log_dispersion / 2 - root, (1 - root) / 2, root / 4


def is_integer_valued(values: Array) -> Array:
    return np.abs(values - np.rint(values)) <= 1e-8 + 1e-12 * np.abs(values)


def apply_link_chain_rule(
    link: MeanLink, eta: Array, gradient: Gradient, curvature: Curvature
) -> tuple[Gradient, Curvature]:
    """Turn derivatives in log(mean), and any extras, into derivatives in the linear predictor."""
    if type(link) is Log:
        return gradient, curvature
    derivative, second_derivative = link.slopes(eta)
    if curvature:
        eta_curvature = curvature[0][0] * derivative * derivative - gradient[0] * second_derivative
        curvature = [[eta_curvature], *([row[0] * derivative, *row[1:]] for row in curvature[1:])]
    return [gradient[0] * derivative, *gradient[1:]], curvature
