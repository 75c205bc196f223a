"""Plane shapes, on a mesh of curved triangles."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from dxext.domain.base import Domain, Labels, Rule
from dxext.domain.mesh import Mesh
from dxext.domain.outline import Outline
from dxext.domain.plans import Plan
from dxext.domain.shapes import Shape
from dxext.domain.triangulation import triangulate
from dxext.tensors import Array


@dataclass(frozen=True, eq=False)
class Shaped(Domain):
    """A domain that is no box."""

    shape: Shape
    lower: Array
    upper: Array

    @functools.cached_property
    def lowest_mode(self) -> float:
        # For a ball, a cube and a slab it is 1.1 to 2.5 times the square of surface over volume.
        return 1.4 * float(self.boundary(self.plan(1024, 0)).weights.sum()) ** 2

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        return self.shape.contains(x, margin * float(self.half.max()))

    def on_end(self, rule: Rule, axis: int) -> np.ndarray:
        outermost = np.abs(rule.x[:, axis] - self.centre[axis]) > self.half[axis] * (1 - 1e-9)
        return super().on_end(rule, axis) & outermost


@dataclass(frozen=True, eq=False)
class Planar(Shaped):
    curves: Outline
    mesh: Mesh

    @classmethod
    def of(cls, shape: Shape, outline: Outline) -> "Planar | None":
        """Return None if the shape cannot be triangulated."""
        if (tiles := triangulate(outline)) is None:
            return None
        points = np.vstack(outline.polylines)
        lower, upper = points.min(0), points.max(0)
        mesh = Mesh.of(*tiles, (lower + upper) / 2, (upper - lower) / 2)
        return cls(shape, lower, upper, outline, mesh)

    @property
    def outline(self) -> Outline:
        return self.curves

    @functools.cached_property
    def volume(self) -> float:
        return float(replace(self.mesh, extra=16).table[1].sum())

    def plan(self, size: int, seed: int, *, exact: bool = False) -> Plan:
        return self.mesh.resized(size)

    def boundary(self, plan: Plan) -> Rule:
        assert isinstance(plan, Mesh)
        rule = plan.boundary()
        return replace(rule, weights=rule.weights / self.volume)

    def split_by(self, labels: Labels) -> Domain:
        split = self.outline.split_by(labels)
        return self if split is self.outline else Planar.of(self.shape, split) or self
