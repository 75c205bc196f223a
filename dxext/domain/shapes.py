"""DeepXDE's geometries, read as descriptions. A new shape is a class here and a line in
``shape_of``. Points of the plane are complex numbers."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import deepxde as dde
import numpy as np
import shapely
import torch
from torch import Tensor

from dxext.tensors import Array, to_tensor

Complex = np.ndarray
MAX_VERTICES = 256


def as_points(z: Complex) -> Array:
    return np.stack([z.real, z.imag], -1)


class Quadric(NamedTuple):
    """The function constant + y·linear + y·square·y of y = x - origin."""

    origin: Array
    constant: float
    linear: Array
    square: Array

    @classmethod
    def plane(cls, origin: Array, normal: Array) -> "Quadric":
        return cls(origin, 0.0, normal, np.zeros((len(origin),) * 2))

    def __call__(self, x: Any) -> Any:
        origin, constant, linear, square = map(to_tensor, self) if torch.is_tensor(x) else self
        y = x - origin
        return constant + (y * (linear + y @ square)).sum(-1)


@dataclass(frozen=True, eq=False)
class Curve:
    """A curve for t from 0 to 1, and a ``wall`` that is about the signed distance from it."""

    point: Callable[[Array], Complex]
    velocity: Callable[[Array], Complex]
    wall: Any
    straight: bool = False

    @classmethod
    def segment(cls, start: complex, stop: complex) -> "Curve":
        left = np.array(1j * (stop - start) / abs(stop - start))
        wall = Quadric.plane(as_points(np.array(start)), as_points(left))
        return cls(lambda t: start + t * (stop - start), lambda t: stop - start + 0 * t, wall, True)


class Shape(abc.ABC):
    @abc.abstractmethod
    def bounds(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        """Say which points are inside the shape, grown by about the length ``margin``."""

    @abc.abstractmethod
    def level(self, x: Tensor) -> Tensor:
        """Return (N,) values that are positive inside, and near the boundary about the depth."""

    def curves(self) -> list[Curve]:
        """Return the boundary of a plane primitive."""
        raise NotImplementedError

    def primitives(self) -> "list[Shape]":
        return [self]

    def walls(self) -> list[Any]:
        """Return functions that are zero on the boundary."""
        return [curve.wall for curve in self.curves()]


@dataclass(frozen=True, eq=False)
class Cuboid(Shape):
    lower: Array
    upper: Array

    def __post_init__(self) -> None:
        lower, upper = self.lower, self.upper
        if not (lower.size and np.all(lower < upper) and np.all(np.isfinite(upper - lower))):
            raise ValueError(
                f"The box from {lower.tolist()} to {upper.tolist()} is empty or unbounded: "
                "each lower end must be finite and below its upper end."
            )

    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        return np.all((x > self.lower - margin) & (x < self.upper + margin), axis=-1)

    def level(self, x: Tensor) -> Tensor:
        lower, upper = to_tensor(self.lower), to_tensor(self.upper)
        return functools.reduce(_both, ((x - lower) * (upper - x) / (upper - lower)).unbind(1))

    def curves(self) -> list[Curve]:
        (a, b), (c, d) = self.lower, self.upper
        return Polygon(np.array([[a, b], [c, b], [c, d], [a, d]])).curves()

    def walls(self) -> list[Any]:
        axes = np.eye(len(self.lower))
        return [Quadric.plane(end, axis) for end in self.bounds() for axis in axes]


@dataclass(frozen=True, eq=False)
class Ellipsoid(Shape):
    """The image of the unit ball under the matrix ``axes``, whose columns are orthogonal."""

    centre: Array
    axes: Array

    def __post_init__(self) -> None:
        if not (np.all(self.radii > 0) and np.isfinite([*self.radii, *self.centre]).all()):
            raise ValueError(f"A round shape with radii {self.radii} is empty or unbounded.")

    @property
    def radii(self) -> Array:
        return np.linalg.norm(self.axes, axis=0)

    @functools.cached_property
    def wall(self) -> Quadric:
        inverse, size = np.linalg.inv(self.axes), self.radii.min() / 2
        return Quadric(self.centre, size, 0 * self.centre, -size * inverse.T @ inverse)

    def bounds(self) -> tuple[Array, Array]:
        reach = np.linalg.norm(self.axes, axis=1)
        return self.centre - reach, self.centre + reach

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        return self.wall(x) > -margin

    def level(self, x: Tensor) -> Tensor:
        return self.wall(x)

    def curves(self) -> list[Curve]:
        centre, (a, b) = complex(*self.centre), self.axes[0] + 1j * self.axes[1]

        def offset(t: Array) -> Complex:
            return a * np.cos(2 * np.pi * t) + b * np.sin(2 * np.pi * t)

        return [
            Curve(lambda t: centre + offset(t), lambda t: 2 * np.pi * offset(t + 0.25), self.wall)
        ]

    def walls(self) -> list[Any]:
        return [self.wall]


@dataclass(frozen=True, eq=False)
class Star(Shape):
    """The points within the radius Re Σ modes[k] e^(ikθ) of the centre."""

    centre: Array
    modes: Complex

    def __post_init__(self) -> None:
        if not (least := self.radius(np.linspace(0, 2 * np.pi, 4096)).min()) > 0:
            raise ValueError(f"The star crosses itself: its radius falls to {least:.3g}.")

    def radius(self, angle: Array, derivative: int = 0) -> Array:
        k = np.arange(len(self.modes))
        return (
            np.exp(1j * np.multiply.outer(angle, k)) @ (self.modes * (1j * k) ** derivative)
        ).real

    def wall(self, x: Array) -> Array:
        z = (x - self.centre) @ [1, 1j]
        return self.radius(np.angle(z)) - np.abs(z)

    def bounds(self) -> tuple[Array, Array]:
        reach = np.abs(self.modes).sum()
        return self.centre - reach, self.centre + reach

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        return self.wall(x) > -margin

    def level(self, x: Tensor) -> Tensor:
        y, mean = x - to_tensor(self.centre), self.modes[0].real
        # The level is flat at the centre, where the angle has no derivative.
        y = torch.where(y.norm(dim=1, keepdim=True) > 1e-9 * mean, y, 1e-9 * mean)
        angles = torch.atan2(y[:, 1:], y[:, :1]) * to_tensor(np.arange(len(self.modes)))
        radius = angles.cos() @ to_tensor(self.modes.real) - angles.sin() @ to_tensor(
            self.modes.imag
        )
        square = y.square().sum(1) / radius**2
        return mean * (1 - square * torch.exp((1 - 1 / square) / 4)) / 2.5

    def curves(self) -> list[Curve]:
        def point(t: Array) -> Complex:
            return complex(*self.centre) + self.radius(2 * np.pi * t) * np.exp(2j * np.pi * t)

        def velocity(t: Array) -> Complex:
            angle = 2 * np.pi * t
            return (
                2 * np.pi * (self.radius(angle, 1) + 1j * self.radius(angle)) * np.exp(1j * angle)
            )

        return [Curve(point, velocity, self.wall)]


@dataclass(frozen=True, eq=False)
class Polygon(Shape):
    vertices: Array

    @classmethod
    def through(cls, vertices: Array) -> "Polygon":
        """Take the vertices in either order, and without repeats such as a closing one."""
        vertices = vertices[(vertices != np.roll(vertices, 1, 0)).any(1)]
        if not (3 <= len(vertices) <= MAX_VERTICES and np.isfinite(vertices).all()):
            raise ValueError(
                f"A polygon takes 3 to {MAX_VERTICES} finite vertices, not {len(vertices)}."
            )
        region = shapely.Polygon(vertices)
        if region.convex_hull.area <= 1e-14 * region.length**2:
            raise ValueError("The polygon is empty: its vertices lie on one line.")
        if not region.is_valid:
            raise ValueError(f"The polygon crosses itself: {shapely.is_valid_reason(region)}.")
        return cls(vertices if region.exterior.is_ccw else vertices[::-1].copy())

    def bounds(self) -> tuple[Array, Array]:
        return self.vertices.min(0), self.vertices.max(0)

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        region = shapely.Polygon(self.vertices)
        return shapely.contains_xy(
            region.buffer(margin) if margin else region, x[..., 0], x[..., 1]
        )

    def level(self, x: Tensor) -> Tensor:
        return edge_level(x, to_tensor(self.vertices), to_tensor(np.roll(self.vertices, -1, 0)))

    def curves(self) -> list[Curve]:
        z = self.vertices @ [1, 1j]
        return list(map(Curve.segment, z, np.roll(z, -1)))


def edge_level(x: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    """Return a signed level of the region on the left of some edges. It is smooth but at vertices.

    It is the reciprocal of the sum of the mean value weights (Hormann and Floater, 2006). The
    weight of the edge that subtends the largest angle is inverted first, being infinite on it.
    """
    a, b = starts - x[:, None], stops - x[:, None]
    ra, rb = ((part.square().sum(2) + 1e-100).sqrt() for part in (a, b))
    sine = (a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]) / (ra * rb)
    cosine, reach = (a * b).sum(2) / (ra * rb), 1 / ra + 1 / rb
    nearest = torch.zeros_like(cosine, dtype=torch.bool).scatter(1, cosine.argmin(1)[:, None], True)
    others = torch.where(nearest, 0, reach * sine / torch.where(nearest, 1, 1 + cosine)).sum(1)
    first = torch.where(nearest, sine / reach / torch.where(nearest, 1 - cosine, 1), 0).sum(1)
    return 2 * first / (1 + first * others)


def _both(a: Tensor, b: Tensor) -> Tensor:
    """Rvachev's conjunction: positive where both are."""
    return a + b - (a**2 + b**2 + 1e-100).sqrt()


@dataclass(frozen=True, eq=False)
class Combined(Shape):
    """A union, difference or intersection. By De Morgan's laws each is a signed intersection."""

    first: Shape
    second: Shape
    signs: tuple[int, int, int]
    """Of the result and of the two operands. -1 stands for the complement."""

    def bounds(self) -> tuple[Array, Array]:
        (a, b), (c, d) = self.first.bounds(), self.second.bounds()
        if self.signs[0] < 0:
            return np.minimum(a, c), np.maximum(b, d)
        return (a, b) if self.signs[2] < 0 else (np.maximum(a, c), np.minimum(b, d))

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        whole, *signs = self.signs
        a, b = (
            shape.contains(x, whole * sign * margin) == (sign > 0)
            for shape, sign in zip((self.first, self.second), signs, strict=True)
        )
        return (a & b) == (whole > 0)

    def level(self, x: Tensor) -> Tensor:
        whole, a, b = self.signs
        return whole * _both(a * self.first.level(x), b * self.second.level(x))

    def primitives(self) -> list[Shape]:
        return self.first.primitives() + self.second.primitives()

    def walls(self) -> list[Any]:
        return self.first.walls() + self.second.walls()


def shape_of(geom: dde.geometry.Geometry) -> Shape:
    g = dde.geometry
    match geom:
        case g.Interval() | g.Hypercube():
            return Cuboid(*map(_exact, geom.bbox))
        case g.Hypersphere():
            return Ellipsoid(_exact(geom.center), max(geom.radius, 0) * np.eye(geom.dim))
        case g.Ellipse():
            return Ellipsoid(
                _exact(geom.center), geom.rotation_mat * [geom.semimajor, geom.semiminor]
            )
        case g.StarShaped():
            modes = [a - 1j * b for a, b in zip(geom.coeffs_cos, geom.coeffs_sin, strict=True)]
            return Star(_exact(geom.center), np.array([geom.radius, *modes], dtype=complex))
        case g.Triangle():
            return Polygon.through(_exact(np.array([geom.x1, geom.x2, geom.x3])))
        case g.Polygon():
            return Polygon.through(_exact(geom.vertices))
        case g.CSGUnion():
            return Combined(shape_of(geom.geom1), shape_of(geom.geom2), (-1, -1, -1))
        case g.CSGDifference():
            return Combined(shape_of(geom.geom1), shape_of(geom.geom2), (1, 1, -1))
        case g.CSGIntersection():
            return Combined(shape_of(geom.geom1), shape_of(geom.geom2), (1, 1, 1))
    raise NotImplementedError(
        "The domain must be a dde.geometry box, ball, ellipse, triangle, polygon or star, or a "
        f"union, difference or intersection of those, not {type(geom).__name__}."
    )


def _exact(values: np.ndarray) -> Array:
    if values.dtype in (np.float16, np.float32):
        raise ValueError(
            "The geometry was built in float32, which has already rounded its coordinates. "
            "Import dxext before building it, and give them in float64."
        )
    return np.array(values, dtype=np.float64)
