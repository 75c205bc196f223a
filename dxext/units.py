"""Drawing hidden units for a shallow net."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from dxext.domain import Plan
from dxext.nets import ACTIVATIONS, BUMP, FRONT, WAVE, Units
from dxext.tensors import Array, to_numpy, to_tensor

GENTLEST = 0.3
STEEPEST = np.array([1.6, 0.5, 0.6])
"""The largest weight of a wave, a front and a bump, times the spacing of the rule."""


class Shapes(NamedTuple):
    """Units as NumPy arrays, each with the point in unit coordinates that it is centred on."""

    kind: np.ndarray
    weight: Array
    centre: Array

    def select(self, index: np.ndarray) -> "Shapes":
        return Shapes(*(part[index] for part in self))

    def joined(self, other: "Shapes") -> "Shapes":
        return Shapes(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def units(self, rng: np.random.Generator) -> Units:
        """Return these units, the waves with random phases."""
        shift = -self.weight * self.centre
        shift[:, 0] += (self.kind == WAVE) * rng.uniform(-np.pi, np.pi, len(shift))
        return Units(to_tensor(self.weight), to_tensor(shift), to_tensor(self.kind).long())


def _kinds(activations: Sequence[str], count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice([ACTIVATIONS.index(name) for name in activations], count)


def smooth_units(
    dim: int, count: int, activations: Sequence[str], rng: np.random.Generator
) -> Units:
    """Draw waves and fronts that vary about once across the domain."""
    kind = _kinds([name for name in activations if name != "gauss"], count, rng)
    weight = rng.normal(size=(count, dim)) * np.where(kind == WAVE, 2.0, 0.7)[:, None] / dim**0.5
    return Shapes(kind, weight, rng.uniform(-1, 1, (count, dim))).units(rng)


class UnitSource:
    """Draws units that a plan can resolve.

    They are centred near the nodes of ``plan.independent()``, drawn by their share of the squared
    ``residual`` if that is given, and otherwise evenly.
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
            density = (self.rules[1][1] * (residual / np.abs(residual).max()) ** 2) ** 0.5
            self.chance = density / density.sum()

    def around(self, shares: Array) -> "UnitSource":
        """Return a source that draws each node by its entry in ``shares``."""
        other = copy.copy(self)
        other.chance = shares / shares.sum()
        return other

    def any_scale(self, count: int) -> Shapes:
        """Draw up to ``count`` units, spread over all the scales."""
        rng, centre = self.rng, self._centres(count)
        kind = _kinds(self.activations, count, rng)
        limit, steepness = self._limits(kind, centre), rng.random((count, 1))
        direction = rng.normal(size=centre.shape)
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        graded = GENTLEST ** (1 - steepness) * limit**steepness
        round_bump = np.minimum(graded.max(1, keepdims=True), limit)
        weight = np.select(
            [kind[:, None] == WAVE, kind[:, None] == FRONT],
            [direction * steepness * limit, direction * graded],
            np.where(rng.random((count, 1)) < 0.5, graded, round_bump),
        )
        # Some units are flattened along some axes, for solutions that vary along the others.
        flat = (rng.random((count, 1)) < 0.3) & (rng.random(centre.shape) < 0.5)
        weight *= np.where(flat, 10 ** rng.uniform(-1.5, 0, centre.shape), 1)
        return self._resolved(Shapes(kind, weight, centre))

    def like(self, parents: Shapes, merit: Array, count: int) -> Shapes:
        """Draw up to ``count`` variations of ``parents``, each parent as often as its ``merit``."""
        rng = self.rng
        kind, weight, centre = parents.select(rng.choice(len(merit), count, p=merit / merit.sum()))
        # Waves and fronts turn, within the proportions that the parents have between the axes.
        turning = parents.weight[parents.kind != BUMP]
        size = np.linalg.norm(weight, axis=1, keepdims=True)
        shares = ((turning / np.linalg.norm(turning, axis=1, keepdims=True)) ** 2).sum(0)
        turn = size * np.sqrt(shares / max(len(turning), 1)) * rng.normal(size=weight.shape)
        turned = weight * rng.choice([-1, 1], weight.shape) + 0.5 * turn
        turned *= size / np.linalg.norm(turned, axis=1, keepdims=True)
        bump = kind[:, None] == BUMP
        # A near copy of a unit adds its derivatives to the span, as training it would.
        near = rng.random((count, 1)) < 0.4
        change = np.where(near, 10 ** rng.uniform(-1, 0, (count, 1)), 1.0)
        weight = np.where(
            bump, weight * np.exp(0.1 * change * rng.normal(size=weight.shape)), turned
        )
        weight *= np.exp(0.2 * change * rng.normal(size=(count, 1)))
        reach = np.minimum(1 / np.where(bump, weight, size), 0.5)
        nearby = (centre + change * reach * rng.normal(size=centre.shape)).clip(
            -1 - reach, 1 + reach
        )
        centre = np.where(near, nearby, self._centres(count))
        limit = self._limits(kind, centre)
        weight /= np.maximum((np.abs(weight) / limit).max(1, keepdims=True), 1)
        return self._resolved(Shapes(kind, weight, centre))

    def _centres(self, count: int) -> Array:
        nodes = self.rules[1][0]
        nodes = nodes[self.rng.choice(len(nodes), count, p=self.chance)]
        return nodes + self.plan.spacing(nodes) * self.rng.uniform(-0.5, 0.5, nodes.shape)

    def _limits(self, kind: np.ndarray, centre: Array) -> Array:
        # A wave is the same everywhere, so the coarsest part of the rule limits it.
        spacing = np.where(kind[:, None] == WAVE, self.plan.coarsest(), self.plan.spacing(centre))
        return STEEPEST[kind, None] / spacing

    def _resolved(self, shapes: Shapes) -> Shapes:
        units = Units(*map(to_tensor, (shapes.weight, -shapes.weight * shapes.centre, shapes.kind)))
        return shapes.select(to_numpy(self.resolves(units, 1e-3)))

    def resolves(self, units: Units, tolerance: float) -> torch.Tensor:
        """Say which units both rules see, and see alike.

        A steep unit can reach out of the fine panels and slip between coarser nodes, and training
        can shrink a bump or move it away. The head would then make a spike that no rule sees.
        """
        weight, shift, kind = units
        limit = to_tensor(STEEPEST)[kind.long(), None] / to_tensor(self.plan.coarsest())
        far = (kind == BUMP) & ((shift.abs() - weight.abs()).clamp(min=0).norm(dim=1) > 3)
        steep = (kind != WAVE) & (weight.abs() > limit).any(1) & ~far
        weight, shift, kind = units.select(steep)
        masses = []
        for x, weights in self.rules:
            z = torch.addcmul(shift.T[:, :, None], weight.T[:, :, None], to_tensor(x.T)[:, None])
            distance = torch.where(kind[:, None] == BUMP, z.square().sum(0), z.sum(0) ** 2)
            masses.append(distance.clamp_(max=120).neg_().exp_() @ to_tensor(weights))
        keep = ~(steep | far)
        keep[steep] = ((masses[0] - masses[1]).abs() < tolerance * masses[1]) & (masses[1] > 1e-30)
        return keep
