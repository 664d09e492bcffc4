"""Where each named block of parameters lies in the vector `theta`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from ..arrays import Array
from ..blocks import Block
from ..families import Family

COEFFICIENTS = "coefficients"
DISPERSION = "dispersion"


@dataclass(frozen=True)
class ParameterBlock:
    name: str
    indices: slice
    bijector: Callable[[Array], Array] = np.asarray
    """From its entries of `theta` to the scale on which it is reported."""
    is_positive: bool = False
    """Whether its entries of `theta` must be positive. Samplers may then move their logs."""


@dataclass(frozen=True)
class ParameterLayout:
    """The mean's coefficients come first, one predictor after another; then the family's extras.

    An extra with a design matrix of its own has a block of coefficients, and otherwise one entry.
    """

    blocks: Sequence[ParameterBlock]

    @classmethod
    def from_family(cls, family: Family, block: Block) -> ParameterLayout:
        """`block` is any block of the model's rows; only its design matrices' widths are read."""
        designs = block.extra_designs or [None] * family.n_extras
        sizes = {COEFFICIENTS: family.n_predictors * block.X.width}
        for name, group in groupby(zip(family.extra_names, designs, strict=True), lambda e: e[0]):
            sizes[name] = sum(design.width if design else 1 for _, design in group)
        bounds = pairwise(accumulate(sizes.values(), initial=0))
        blocks = []
        for name, bound in zip(sizes, bounds, strict=True):
            bijector = np.exp if family.dispersion_name and name == DISPERSION else np.asarray
            is_positive = name != COEFFICIENTS and family.n_ordered > 1
            blocks.append(ParameterBlock(name, slice(*bound), bijector, is_positive))
        return cls(blocks)

    @property
    def dimension(self) -> int:
        return int(self.blocks[-1].indices.stop)

    @property
    def coefficients(self) -> slice:
        return self.blocks[0].indices

    @property
    def extras(self) -> slice:
        return slice(self.coefficients.stop, self.dimension)

    def __contains__(self, name: str) -> bool:
        return any(block.name == name for block in self.blocks)

    def __getitem__(self, name: str) -> ParameterBlock:
        return {block.name: block for block in self.blocks}[name]

    def get_index(self, name: str) -> int:
        """The index in `theta` of a block with one entry."""
        return int(self[name].indices.start)

    def extract(self, name: str, theta: Array) -> Array:
        """One block on its reported scale. `theta` may have leading axes of chains and draws."""
        block = self[name]
        return block.bijector(theta[..., block.indices])
