"""A few large, curved triangles that tile an outline."""

import itertools
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import Delaunay

from dxext.domain.outline import NEAR, Corner, Outline, Piece
from dxext.domain.shapes import Complex, Curve, as_points
from dxext.tensors import Array

MOST_TURN = np.pi / 4
"""How far the tangent may turn along one curved side."""
MOST_VERTICES = 2000
ROUNDS = 24


class Patch(NamedTuple):
    """A triangle as the image of the unit square, with the side s = 0 collapsed into its apex."""

    right: Piece
    left: Piece
    """Both run from the apex."""
    base: Piece
    graded: bool
    """Whether the apex is a singular corner."""

    def mapped(self, s: Array, t: Array) -> tuple[Complex, Complex, Complex]:
        """Return the points of a grid, and their derivatives by s and by t."""
        right, left, base = self[:3]
        chord = base.point(1) - base.point(0)
        bulge, s = base.point(t) - base.point(0) - t * chord, s[:, None]
        width = left.point(s) - right.point(s)
        return (
            right.point(s) + t * width + s**2 * bulge,
            (1 - t) * right.velocity(s) + t * left.velocity(s) + 2 * s * bulge,
            width + s**2 * (base.velocity(t) - chord),
        )

    @property
    def sound(self) -> bool:
        """Whether the map is far from folding."""
        s = np.linspace(0.02, 1, 9)
        _, along, across = self.mapped(s, np.linspace(0, 1, 9))
        areas = (along.conj() * across).imag / s[:, None]
        return bool(areas.min() > 0.1 * areas.max())


class Edge(NamedTuple):
    """A side of a patch on the boundary. It is graded into an end that is a singular corner."""

    piece: Piece
    graded: tuple[bool, bool]


def triangulate(outline: Outline) -> tuple[list[Patch], list[Edge]] | None:
    """Return None if the boundary touches itself, so that no triangle fits in between.

    Sides of the boundary are halved until Delaunay's triangulation holds them all, and until no
    triangle folds or has two singular corners.
    """
    region = _filled(outline.polylines)
    size = min(region.area**0.5 / 2, 6 * region.area / region.length)
    singular = np.array([c.position for c in outline.corners if not c.reflects] + [np.inf])
    loops = [[side for piece in loop for side in _sides(piece, size)] for loop in outline.loops]
    inner = _lattice(region, size)
    for _ in range(ROUNDS):
        sides = [side for loop in loops for side in loop]
        ends = np.cumsum([0, *map(len, loops)])
        following = np.hstack(
            [np.roll(np.arange(a, b), -1) for a, b in zip(ends, ends[1:], strict=False)]
        )
        z = np.array([*(side.point(0) for side in sides), *inner])
        if len(z) > MOST_VERTICES:
            break
        marked = np.abs(z[:, None] - singular).min(1) < NEAR * size
        on_boundary = {
            (i, int(j)): side for (i, side), j in zip(enumerate(sides), following, strict=True)
        }
        triangles = _triangles(z, _filled([as_points(part) for part in np.split(z, ends[1:])[:-1]]))
        present = {(int(t[k - 1]), int(t[k])) for t in triangles for k in range(3)}
        bad = {pair for pair in on_boundary if pair not in present}
        patches, count = [], len(inner)
        for triangle in [] if bad else triangles:
            pairs = [(int(triangle[k - 2]), int(triangle[k - 1])) for k in range(3)]
            patches.append(_patch(z, pairs, on_boundary, marked[triangle]))
            outer = [on_boundary[pair] for pair in pairs if pair in on_boundary]
            crowded = [pair for pair in pairs if marked[list(pair)].all()]
            bad.update(pair for pair in crowded if pair in on_boundary)
            inner += [z[list(p)].mean() for p in crowded if p not in on_boundary and p[0] < p[1]]
            if not patches[-1].sound:
                # Two sides along one curve leave no angle between them, however short they are.
                if len(outer) > 1 and (point := _opposite(outer, region, inner)) is not None:
                    inner.append(point)
                else:
                    bad.update(pair for pair in pairs if pair in on_boundary)
        if not bad and len(inner) == count:
            return patches, [
                Edge(side, (marked[i], marked[j])) for (i, j), side in on_boundary.items()
            ]
        halved = {i for i, _ in bad}
        loops = [
            [part for i in range(a, b) for part in sides[i].cut(np.array([0.5] * (i in halved)))]
            for a, b in zip(ends, ends[1:], strict=False)
        ]
    return None


def _filled(lines: list[Array]) -> shapely.Geometry:
    regions = [shapely.make_valid(shapely.Polygon(line)) for line in lines]
    total = regions[0]
    for region in regions[1:]:
        total = total.symmetric_difference(region)
    return total


def _sides(piece: Piece, size: float) -> list[Piece]:
    """Cut a piece into sides that are neither long nor sharply bent."""
    s = np.linspace(0, 1, 1025)
    velocity = piece.velocity(s)
    turning = np.abs(np.angle(velocity[1:] / velocity[:-1])) / MOST_TURN
    cost = np.cumsum([0, *np.maximum(turning, np.abs(velocity[1:]) / 1024 / (1.3 * size))])
    count = int(np.ceil(cost[-1] - 1e-6))
    return piece.cut(np.interp(np.arange(1, count) * cost[-1] / max(count, 1), cost, s))


def _lattice(region: shapely.Geometry, size: float) -> list[complex]:
    a, b, c, d = region.bounds
    columns, rows = (np.arange(-n, n + 1) for n in (int((c - a) / size), int((d - b) / size)))
    z = (
        complex(a + c, b + d) / 2
        + size * (columns + (rows % 2 / 2 + 0.866j * rows)[:, None]).ravel()
    )
    return list(z[shapely.contains_xy(region.buffer(-0.55 * size), z.real, z.imag)])


def _opposite(sides: list[Piece], region: shapely.Geometry, taken: list[complex]) -> complex | None:
    """Return a point inwards from where two sides meet, if there is room for one."""
    before, after = sorted(
        itertools.permutations(sides, 2), key=lambda pair: abs(pair[0].point(1) - pair[1].point(0))
    )[0]
    corner, reach = Corner(before, after), 0.8 * min(before.length, after.length)
    point = corner.position + reach * corner.inward
    clear = shapely.contains_xy(region.buffer(-0.3 * reach), point.real, point.imag)
    return point if clear and all(abs(point - other) > 0.3 * reach for other in taken) else None


def _triangles(z: Complex, region: shapely.Geometry) -> np.ndarray:
    """Return the anticlockwise triangles inside ``region``."""
    unit = (z - z.mean()) / np.abs(z - z.mean()).max()
    # Distant points keep the boundary off the convex hull, where flat triangles would appear.
    triangles = Delaunay(as_points(np.append(unit, 9 * 1j ** np.arange(4)))).simplices
    triangles = triangles[(triangles < len(z)).all(1)]
    a, b, c = z[triangles].T
    triangles = np.where(
        ((b - a).conj() * (c - a)).imag[:, None] > 0, triangles, triangles[:, ::-1]
    )
    return triangles[shapely.contains_xy(region, *as_points((a + b + c) / 3).T)]


def _patch(
    z: Complex,
    pairs: list[tuple[int, int]],
    on_boundary: dict[tuple[int, int], Piece],
    marked: np.ndarray,
) -> Patch:
    """``pairs[k]`` is the side opposite vertex k. The apex is a singular corner, or else faces a
    curved side, or else the shortest."""
    sides = [on_boundary.get(pair) or Piece(Curve.segment(*z[list(pair)]), 0, 1) for pair in pairs]
    apex = max(range(3), key=lambda k: (marked[k], not sides[k].curve.straight, -sides[k].length))
    return Patch(sides[apex - 1], sides[apex - 2].between(1, 0), sides[apex], bool(marked[apex]))
