"""Reading ``dde.icbc`` objects as descriptions, and placing them on a rule."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.domain import Box, Plan, Rule
from dxext.tensors import column, require_finite, to_tensor


@dataclass(frozen=True)
class Target:
    """Values that one output must take at the points of a rule."""

    rule: Rule
    values: Tensor
    component: int

    @property
    def on_boundary(self) -> bool:
        return self.rule.normals is not None

    @property
    def shares(self) -> Tensor:
        """The weights, scaled to sum to 1."""
        return to_tensor(self.rule.weights / self.rule.weights.sum())

    def error(self, x: Tensor, u: Tensor) -> Tensor:
        return u[:, self.component : self.component + 1] - self.values


@dataclass(frozen=True)
class Sample:
    """All the points of one plan: the interior, each condition's, and the rest of the boundary."""

    plan: Plan
    interior: Rule
    targets: list[Target]
    free_boundary: Rule

    @classmethod
    def of(cls, box: Box, plan: Plan, bcs: Sequence[Any]) -> "Sample":
        boundary = box.boundary(plan)
        free = np.ones(len(boundary.x), dtype=bool)
        targets = []
        for i, bc in enumerate(bcs):
            if isinstance(bc, dde.icbc.PointSetBC):
                targets.append(_measured(bc, box, f"bcs[{i}]"))
                continue
            chosen = _selection(bc, boundary, f"bcs[{i}]")
            targets.append(_dirichlet(bc, boundary.select(chosen), f"bcs[{i}]"))
            free &= ~chosen
        return cls(plan, box.interior(plan), targets, boundary.select(free))

    def require_closed(self) -> None:
        if len(self.free_boundary.x):
            raise ValueError(
                "Part of the boundary has no condition, such as "
                f"x = {self.free_boundary.x[0].tolist()}. The DirichletBCs must cover all of it."
            )


def with_walls(geom: dde.geometry.Geometry, bcs: Any) -> list[Any]:
    """Return the conditions, and last u = 0 on the whole boundary if none of them is Dirichlet."""
    bcs = as_list(bcs)
    if any(isinstance(bc, dde.icbc.DirichletBC) for bc in bcs):
        return bcs
    return [*bcs, dde.icbc.DirichletBC(geom, lambda x: 0.0, lambda x, on: on)]


def as_list(bcs: Any) -> list[Any]:
    """Return the conditions as a list, refusing kinds that cannot be imposed."""
    bcs = list(bcs) if isinstance(bcs, list | tuple) else [bcs]
    for i, bc in enumerate(bcs):
        if type(bc) not in (dde.icbc.DirichletBC, dde.icbc.PointSetBC):
            raise NotImplementedError(
                f"bcs[{i}] is a {type(bc).__name__}. The conditions must be "
                "dde.icbc.DirichletBC or, for measured data, dde.icbc.PointSetBC."
            )
    return bcs


def _selection(bc: Any, boundary: Rule, name: str) -> np.ndarray:
    # The geometry's own boundary test fails on small and distant boxes, so say that all are on it.
    chosen = bc.on_boundary(boundary.x, np.ones(len(boundary.x), dtype=bool)).astype(bool).ravel()
    if not chosen.any():
        raise ValueError(f"{name} selects no point of the boundary; check its on_boundary.")
    return chosen


def _dirichlet(bc: Any, rule: Rule, name: str) -> Target:
    # DeepXDE caches values by the identity of the array, which goes stale when points change.
    values = to_tensor(inspect.unwrap(bc.func)(rule.x))
    values = column(values.expand(len(rule.x)) if values.ndim == 0 else values, rule.x, name)
    return Target(rule, require_finite(values, rule.x, name), bc.component)


def _measured(bc: Any, box: Box, name: str) -> Target:
    x = bc.points
    if x.dtype != np.float64 or bc.values.dtype != torch.float64:
        raise ValueError(f"{name} was built in float32. Import dxext before building it.")
    if x.ndim != 2 or x.shape[1] != box.dim or not len(x):
        raise ValueError(f"{name} has points of shape {x.shape}; they must be (N, {box.dim}).")
    box.require_inside(x, f"The points of {name}")
    values = to_tensor(bc.values)
    values = column(values.expand(len(x)) if values.ndim == 0 else values, x, name)
    rule = Rule(x, np.full(len(x), 1 / len(x)))
    return Target(rule, require_finite(values, x, name), bc.component)
