"""Intervals and boxes, and the weighted rules on them."""

from dataclasses import dataclass

import deepxde as dde
import numpy as np

from dxext.domain.plans import Plan
from dxext.tensors import Array


@dataclass(frozen=True)
class Rule:
    """Points with weights, and outward unit normals if they lie on the boundary.

    Weights are divided by the domain's volume, so interior ones sum to 1 at any size and dimension.
    """

    x: Array
    weights: Array
    normals: Array | None = None

    def select(self, keep: np.ndarray) -> "Rule":
        normals = None if self.normals is None else self.normals[keep]
        return Rule(self.x[keep], self.weights[keep], normals)


@dataclass(frozen=True)
class Box:
    """An axis-aligned box. Its unit coordinates run from -1 to 1 along each axis."""

    lower: Array
    upper: Array

    @classmethod
    def of(cls, geom: dde.geometry.Geometry) -> "Box":
        """Read a DeepXDE interval, rectangle, cuboid or hypercube."""
        if not isinstance(geom, dde.geometry.Interval | dde.geometry.Hypercube):
            raise NotImplementedError(
                "The domain must be a dde.geometry Interval, Rectangle, Cuboid or Hypercube, "
                f"not {type(geom).__name__}."
            )
        if any(corner.dtype in (np.float16, np.float32) for corner in geom.bbox):
            raise ValueError(
                "The geometry was built in float32, which has already rounded its corners. "
                "Import dxext before building it, and give the corners in float64."
            )
        lower, upper = (np.array(corner, dtype=np.float64) for corner in geom.bbox)
        if not (lower.size and np.all(lower < upper) and np.all(np.isfinite(upper - lower))):
            raise ValueError(
                f"The box from {lower.tolist()} to {upper.tolist()} is empty or unbounded: "
                "each lower end must be finite and below its upper end."
            )
        return cls(lower, upper)

    @property
    def dim(self) -> int:
        return len(self.lower)

    @property
    def centre(self) -> Array:
        return (self.lower + self.upper) / 2

    @property
    def half(self) -> Array:
        return (self.upper - self.lower) / 2

    @property
    def volume(self) -> float:
        return float(np.prod(self.upper - self.lower))

    @property
    def lowest_mode(self) -> float:
        """The lowest Dirichlet eigenvalue of -Δ: the scale of two derivatives on this box."""
        return float(np.sum((np.pi / 2 / self.half) ** 2))

    def interior(self, plan: Plan) -> Rule:
        unit, weights = plan.nodes()
        return Rule(self.centre + self.half * unit, weights)

    def boundary(self, plan: Plan) -> Rule:
        """Return open rules on all faces. No point lies on an edge, so each has one normal."""
        points, weights, normals = [], [], []
        for axis in range(self.dim):
            for sign, end in ((-1, self.lower), (1, self.upper)):
                unit, face_weights = plan.face(axis, sign).nodes()
                x = self.centre + self.half * np.insert(unit, axis, 0.0, axis=1)
                x[:, axis] = end[axis]
                points.append(x)
                weights.append(face_weights / (2 * self.half[axis]))
                normals.append(np.tile(sign * np.eye(self.dim)[axis], (len(x), 1)))
        return Rule(np.vstack(points), np.concatenate(weights), np.vstack(normals))

    def random_points(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.lower, self.upper, (count, self.dim))

    def require_inside(self, x: Array, name: str) -> None:
        """Refuse points that lie outside by more than single-precision rounding."""
        outside = ~(np.abs(x - self.centre) <= self.half * (1 + 1e-6)).all(1)
        if outside.any():
            raise ValueError(
                f"{name} must lie in the box from {self.lower.tolist()} to {self.upper.tolist()}, "
                f"but {outside.sum()} do not, such as {x[outside][0].tolist()}."
            )
