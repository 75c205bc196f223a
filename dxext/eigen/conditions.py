"""The conditions on an eigenstate, as rows: lower states, parity, walls and measured values."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dxext.eigen.hamiltonian import Hamiltonian
from dxext.formulations.conditions import Sample
from dxext.formulations.flux import is_forced
from dxext.formulations.targets import Target
from dxext.jets import Integrals, PointRows, Rows
from dxext.tensors import to_tensor

if TYPE_CHECKING:
    from dxext.eigen.data import Eigenproblem

STIFF = 1e4
"""The weight of a condition that an exact solve can meet without harm, in kinetic energies."""
DATA_WEIGHT = 30.0
"""Values on part of the domain must outweigh the residual on the way from one state to another."""
MIRROR_POINTS = 256
NEIGHBOURS = 16
"""How many Ritz states on each side of one may be mixed with it."""


class Conditions:
    """The rows of each condition on one sample. The squares of each sum to its mean square."""

    def __init__(self, data: "Eigenproblem", sample: Sample, h: Hamiltonian) -> None:
        self.data, self.sample, self.h = data, sample, h
        self.lower = data.lower_states(sample)
        self.walls_forced = all(
            t.is_wall and is_forced(h.twin, t.rule) for t in sample.targets if t.on_boundary
        )
        self.bounding = [t for t in sample.targets if t.on_boundary and not self.walls_forced]
        self.mirrors = [self._mirror(axis, sign) for axis, sign in data.parity.items()]

    def _mirror(self, axis: int, sign: float) -> tuple[Tensor, Tensor]:
        """Return some points and their images, and weights that take the part of wrong parity."""
        rule = self.sample.interior
        rule = rule.select(np.random.default_rng(0).permutation(len(rule.x))[:MIRROR_POINTS])
        images = rule.x.copy()
        images[:, axis] = 2 * self.data.domain.centre[axis] - images[:, axis]
        half = to_tensor(rule.weights / rule.weights.sum()).sqrt().diag() / 2
        return to_tensor(np.vstack([rule.x, images])), torch.cat([half, -sign * half], 1)

    def rows(
        self,
        weights: Sequence[float],
        scale: float,
        wall: float,
        data: float = DATA_WEIGHT,
        fluxes: bool = True,
    ) -> list[Rows]:
        """Return the rows, the square of each weighted by its loss weight times ``scale``."""
        twin = self.h.twin
        parts: list[Rows] = []
        overlap, parity, *rest = (scale * weight / weights[0] for weight in weights[2:])
        if len(self.lower):
            parts.append(Integrals(self.lower * (STIFF * overlap) ** 0.5, self.h.values))
        for x, mix in self.mirrors:
            values = PointRows(twin, x, lambda x, u: u, x.new_ones(len(x)))
            parts.append(Integrals(mix * (STIFF * parity) ** 0.5, values))
        for target, weight in zip(self.sample.targets, rest, strict=True):
            weight *= wall * (not self.walls_forced) if target.on_boundary else data
            if target.derivative:
                weight *= fluxes / self.data.domain.lowest_mode
            if weight:
                parts.append(target.rows(twin, target.errors, (weight * target.shares).sqrt()))
        return parts

    def _root(self, target: Target) -> Tensor:
        conductance = to_tensor(target.rule.normals).square() @ self.h.kinetic
        return (conductance * to_tensor(target.rule.weights)).sqrt()

    @functools.cached_property
    def green(self) -> list[tuple[Target, Rows, Rows]]:
        """Each condition's error and its dual. Their products make ⟨u, Hu⟩ stationary."""
        twin = self.h.twin
        return [
            (t, t.rows(twin, t.errors, self._root(t)), t.rows(twin, t.duals, self._root(t)))
            for t in self.bounding
        ]

    @functools.cached_property
    def springs(self) -> list[tuple[Rows, Tensor]]:
        """The values under Robin's conditions, and the factors of their squares in the energy."""
        return [(dual, -t.slopes) for t, _, dual in self.green if t.robin is not None]


def fitting_mix(
    energies: Tensor,
    fitted: Tensor,
    values: Tensor,
    scale: float,
    per_energy: float,
    around: Tensor | None = None,
) -> Tensor:
    """Return the unit mix of Ritz states that best suits measured ``values``.

    Row i of ``fitted`` is state i at the measured points. The member of a degenerate level that was
    measured is no single Ritz state, so each state ``around`` is also tried mixed with its
    neighbours, at the price of the variance in energy. Energy itself costs ``per_energy``.
    """
    every = torch.arange(len(energies), device=energies.device)
    around = every if around is None else around
    near = around[:, None] + torch.arange(-NEIGHBOURS, NEIGHBOURS + 1, device=every.device)
    exists, near = (near >= 0) & (near < len(every)), near.clamp(0, len(every) - 1)
    prices = (energies[near] - energies[around, None]).square() / scale + 1e-12 * scale
    overlaps = (fitted @ fitted.T)[near[:, :, None], near[:, None]] * exists[:, None]
    overlaps, pulls = overlaps * exists[:, :, None], (fitted @ values)[near] * exists
    mixed = torch.linalg.solve_ex(overlaps + prices.diag_embed(), pulls).result
    pure = torch.zeros_like(mixed)
    pure[:, NEIGHBOURS] = pulls[:, NEIGHBOURS].sign().add(0.5).sign()
    mixes = torch.stack([pure, mixed / mixed.norm(dim=1, keepdim=True)])
    misfit = (mixes * ((overlaps @ mixes[..., None])[..., 0] - 2 * pulls)).sum(2)
    cost = misfit + (mixes.square() * (prices + per_energy * energies[near])).sum(2)
    kind, best = divmod(int(cost.nan_to_num(torch.inf).argmin()), len(around))
    return torch.zeros_like(energies).index_add_(0, near[best], mixes[kind, best])
