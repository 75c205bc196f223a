"""Drawing hidden units for a shallow net."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from dxext.domain import Plan
from dxext.nets import Units
from dxext.tensors import Array, to_numpy, to_tensor

GENTLEST_FRONT = 0.3


class Scales(NamedTuple):
    """The kind of each unit, and its steepness from 0 (flat) to 1 (the limit of the rule)."""

    sine: np.ndarray
    steepness: Array

    def select(self, index: np.ndarray) -> "Scales":
        return Scales(self.sine[index], self.steepness[index])


def smooth_units(
    dim: int, count: int, activations: Sequence[str], rng: np.random.Generator
) -> Units:
    """Draw units that vary about once across the domain."""
    sine = rng.choice(activations, count) == "sin"
    weight = rng.normal(size=(count, dim)) * np.where(sine, 2.0, 0.7)[:, None] / dim**0.5
    return _through(weight, rng.uniform(-1, 1, (count, dim)), sine, rng)


class UnitSource:
    """Draws units that a plan can resolve.

    Each passes through a node of ``plan.independent()``. Nodes are drawn by their share of the
    squared ``residual`` if that is given, and otherwise evenly.
    """

    def __init__(
        self,
        plan: Plan,
        activations: Sequence[str],
        rng: np.random.Generator,
        residual: Array | None = None,
    ) -> None:
        self.plan, self.activations, self.rng = plan, activations, rng
        self.rules = plan.nodes(), plan.independent().nodes()
        self.chance = None
        if residual is not None and residual.any():
            density = self.rules[1][1] * (residual / np.abs(residual).max()) ** 2
            self.chance = density / density.sum()

    def any_scale(self, count: int) -> tuple[Units, Scales]:
        """Draw up to ``count`` units, spread over all the scales."""
        sine = self.rng.choice(self.activations, count) == "sin"
        return self._draw(Scales(sine, self.rng.random(count)))

    def like(self, scales: Scales, count: int) -> Units:
        """Draw up to ``count`` units, on scales near the given ones."""
        sine, steepness = scales.select(self.rng.integers(len(scales.sine), size=count))
        spread = self.rng.normal(size=count)
        steepness = np.where(sine, steepness * np.exp(0.15 * spread), steepness + 0.04 * spread)
        return self._draw(Scales(sine, steepness.clip(max=1)))[0]

    def _draw(self, scales: Scales) -> tuple[Units, Scales]:
        rng, nodes, sine = self.rng, self.rules[1][0], scales.sine
        count, dim = len(sine), nodes.shape[1]
        centres = nodes[rng.choice(len(nodes), count, p=self.chance)]
        direction = rng.normal(size=(count, dim))
        along_axis = rng.random(count) < min(0.15, 16 * dim / max(count, 1))
        direction[along_axis] = np.eye(dim)[rng.integers(dim, size=along_axis.sum())]
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        steepness = scales.steepness[:, None]
        # A sine is the same everywhere, so the coarsest part of the rule limits it.
        wave = steepness * 2 / self.plan.coarsest()
        front = GENTLEST_FRONT ** (1 - steepness) * (0.5 / self.plan.spacing(centres)) ** steepness
        units = _through(direction * np.where(sine[:, None], wave, front), centres, sine, rng)
        keep = self._resolved(units)
        return units.select(keep), scales.select(to_numpy(keep))

    def _resolved(self, units: Units) -> torch.Tensor:
        """A steep front can leave the fine panels where it was drawn, and slip between nodes."""
        steep = ~units.sine & (units.weight.abs() * to_tensor(self.plan.coarsest()) > 0.5).any(1)
        fronts = units.select(steep)
        first, second = (
            torch.addmm(fronts.bias[:, None], fronts.weight, to_tensor(x).T).square_().neg_().exp_()
            @ to_tensor(weights)
            for x, weights in self.rules
        )
        keep = ~steep
        keep[steep] = (first - second).abs() < 0.01 * second
        return keep


def _through(weight: Array, centres: Array, sine: np.ndarray, rng: np.random.Generator) -> Units:
    phase = np.where(sine, rng.uniform(-np.pi, np.pi, len(sine)), rng.normal(size=len(sine)) / 2)
    bias = phase - (weight * centres).sum(1)
    return Units(to_tensor(weight), to_tensor(bias), to_tensor(sine).bool())
