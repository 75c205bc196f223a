"""Points as DeepXDE users draw them, for comparison with the weighted rules."""

from dataclasses import dataclass

import numpy as np

from dxext.domain.plans import Cloud, Plan, plan_for
from dxext.tensors import Array


@dataclass(frozen=True)
class Scatter(Cloud):
    """Points of equal weight: the midpoints of a "uniform" grid, or "pseudo"-random ones.

    The rule that checks them is of the usual kind.
    """

    distribution: str

    @classmethod
    def of(cls, dim: int, size: int, seed: tuple[int, ...], distribution: str) -> "Scatter":
        """Return about ``size`` points: a grid has the same number along each axis."""
        if distribution not in ("uniform", "pseudo"):
            raise ValueError(
                f"distribution must be 'uniform', 'pseudo' or None, not {distribution!r}."
            )
        if distribution == "uniform" or dim == 0:
            size = _side(dim, size) ** dim
        return cls(dim, size, seed, distribution)

    def nodes(self) -> tuple[Array, Array]:
        if self.distribution == "uniform":
            side = _side(self.dim, self.size)
            cells = np.indices((side,) * self.dim).reshape(self.dim, self.size).T
            points = (2 * cells + 1) / side - 1
        else:
            points = np.random.default_rng(self.seed).uniform(-1, 1, (self.size, self.dim))
        return points, np.full(self.size, 1 / self.size)

    def face(self, axis: int, sign: int) -> "Scatter":
        """Return one face's share of a boundary with a fifth as many points as the interior."""
        size, seed = max(self.size // (10 * self.dim), 2), (*self.seed, 2 + axis, 2 + sign)
        return Scatter.of(self.dim - 1, size, seed, self.distribution)

    def independent(self) -> Plan:
        return plan_for(self.dim, max(self.size, 256), self.seed[0]).independent()


def _side(dim: int, size: int) -> int:
    return max(round(size ** (1 / max(dim, 1))), 2)
