"""The boundary of a plane shape, as loops of curves with the inside on their left."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from dxext.domain.base import Labels
from dxext.domain.shapes import Complex, Curve, Shape, as_points
from dxext.tensors import Array

NEAR = 1e-8
"""Points closer than this fraction of the shape's size are one."""


class Piece(NamedTuple):
    """A curve between two values of its parameter, as a function of s from 0 to 1."""

    curve: Curve
    start: float
    stop: float

    def point(self, s: Array | float) -> Complex:
        return self.curve.point(self.start + np.asarray(s) * (self.stop - self.start))

    def velocity(self, s: Array | float) -> Complex:
        span = self.stop - self.start
        return self.curve.velocity(self.start + np.asarray(s) * span) * span

    def between(self, a: float, b: float) -> "Piece":
        span = self.stop - self.start
        return Piece(self.curve, self.start + a * span, self.start + b * span)

    def cut(self, at: Array) -> "list[Piece]":
        return list(itertools.starmap(self.between, itertools.pairwise([0, *at, 1])))

    @property
    def length(self) -> float:
        return float(np.abs(self.velocity((np.arange(32) + 0.5) / 32)).mean())


class Corner(NamedTuple):
    """Where one piece ends and the next begins, unless they are one smooth curve."""

    before: Piece
    after: Piece

    @property
    def position(self) -> complex:
        return complex(self.after.point(0))

    @property
    def angle(self) -> float:
        """The interior angle."""
        return float(np.pi - np.angle(self.after.velocity(0) / self.before.velocity(1)))

    @property
    def inward(self) -> complex:
        """The unit vector that bisects the angle."""
        return complex(np.exp(1j * (np.angle(self.after.velocity(0)) + self.angle / 2)))

    @property
    def reflects(self) -> bool:
        """Whether the angle is π/k for some k above 1, so that a smooth solution fits."""
        k = np.pi / max(self.angle, 1e-9)
        return abs(k - round(k)) < 1e-6 and round(k) > 1


@dataclass(frozen=True)
class Outline:
    loops: list[list[Piece]]
    switches: tuple[complex, ...] = ()
    """Points inside an edge at which the boundary condition changes."""

    @classmethod
    def of(cls, shape: Shape) -> "Outline":
        size = float(np.ptp(shape.bounds(), axis=0).max())
        pieces = list(_exposed(shape, size))
        if not pieces:
            raise ValueError("The shape is empty: nothing is left of its parts.")
        return cls([_merged(loop) for loop in _linked(pieces, size)])

    @property
    def pieces(self) -> list[Piece]:
        return [piece for loop in self.loops for piece in loop]

    @functools.cached_property
    def polylines(self) -> list[Array]:
        """Points along each loop."""
        fine = np.arange(512) / 512
        return [
            as_points(np.hstack([p.point(fine[:1] if p.curve.straight else fine) for p in loop]))
            for loop in self.loops
        ]

    @functools.cached_property
    def corners(self) -> list[Corner]:
        def smooth(corner: Corner) -> bool:
            before, after = corner
            alike = before.curve is after.curve or (before.curve.straight and after.curve.straight)
            switch = any(abs(corner.position - z) < NEAR * after.length for z in self.switches)
            return alike and abs(corner.angle - np.pi) < 1e-9 and not switch

        joints = (Corner(loop[i - 1], piece) for loop in self.loops for i, piece in enumerate(loop))
        return [corner for corner in joints if not smooth(corner)]

    def holes(self) -> Iterator[tuple[complex, float]]:
        """Yield a point deep in each hole, and its distance from the boundary."""
        for line in self.polylines:
            if not (hole := shapely.Polygon(line)).exterior.is_ccw:
                deepest = shapely.Point(shapely.maximum_inscribed_circle(hole).coords[0])
                depth = deepest.distance(hole.exterior)
                central = hole.centroid.distance(deepest) < 0.05 * depth
                yield complex(*(hole.centroid if central else deepest).coords[0]), depth

    def gaps(self) -> Iterator[tuple[complex, float]]:
        """Yield centres and radii of spaced disks that touch the shape on opposite sides."""
        s = (np.arange(8) + 0.5) / 8
        step = sum(piece.length for piece in self.pieces) / 64
        parts = [
            part
            for piece in self.pieces
            for part in piece.cut(np.linspace(0, 1, int(piece.length / step) + 2)[1:-1])
        ]
        z = np.hstack([part.point(s) for part in parts])
        outward = -1j * np.exp(1j * np.angle(np.hstack([part.velocity(s) for part in parts])))
        chords = z - z[:, None]
        ahead = (chords * outward[:, None].conj()).real
        radii = np.where(ahead > NEAR * step, np.abs(chords) ** 2 / (2 * ahead + 1e-300), np.inf)
        facing = (outward * outward[radii.argmin(1)].conj()).real < -0.4
        radii, taken = radii.min(1), list(self.holes())
        for i in np.argsort(-radii):
            if facing[i] and step / 8 < radii[i] < 8 * step:
                centre = complex(z[i] + radii[i] * outward[i])
                if all(abs(centre - other) > 0.9 * reach for other, reach in taken):
                    taken.append((centre, float(radii[i])))
                    yield taken[-1]

    def clearance(self, corner: Corner) -> float:
        """Return how far one can go straight out from a corner before meeting the shape again."""
        size = np.ptp(np.vstack(self.polylines), axis=0).max()
        ray = corner.position - corner.inward * size * np.array([1e-4, 2])
        rings = shapely.MultiLineString([[*line, line[0]] for line in self.polylines])
        hits = shapely.LineString(as_points(ray)).intersection(rings)
        return np.inf if hits.is_empty else shapely.Point(as_points(ray[0])).distance(hits)

    def split_by(self, labels: Labels) -> "Outline":
        """Return this outline cut where the labels change, or itself if they do only at corners."""
        samples = np.linspace(0.002, 0.998, 250)
        loops: list[list[Piece]] = []
        switches = list(self.switches)
        for loop in self.loops:
            loops.append([])
            for piece in loop:
                parts = piece.cut(_changes(labels, piece, samples))
                switches += [complex(part.point(0)) for part in parts[1:]]
                loops[-1] += parts
            for before, after in zip(loops[-1][-1:] + loops[-1], loops[-1], strict=False):
                ends = labels(as_points(np.array([before.point(0.5), after.point(0.5)])))
                if ends[0] != ends[1] and abs(Corner(before, after).angle - np.pi) < 1e-9:
                    switches.append(complex(after.point(0)))
        return Outline(loops, tuple(switches)) if len(switches) > len(self.switches) else self


def _changes(labels: Callable[[Array], np.ndarray], piece: Piece, samples: Array) -> Array:
    """Return by bisection the values of s at which ``labels`` changes between samples."""
    found = labels(as_points(piece.point(samples)))
    cells = np.flatnonzero(found[:-1] != found[1:])
    low, high = samples[cells], samples[cells + 1]
    for _ in range(50 if len(cells) else 0):
        middle = (low + high) / 2
        same = labels(as_points(piece.point(middle))) == found[cells]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return high


def _exposed(shape: Shape, size: float) -> Iterator[Piece]:
    """Cut each primitive's curves by the others' walls. Yield what has the shape on one side."""
    parts = [primitive.curves() for primitive in shape.primitives()]
    samples, seen = np.linspace(0, 1, 2049), np.empty(0, complex)
    for own in parts:
        walls = [curve.wall for other in parts if other is not own for curve in other]
        for whole in (Piece(curve, 0, 1) for curve in own):
            cuts = [np.empty(0)]
            for wall in walls:
                # A curve that runs along a wall changes its side by rounding alone.
                clear = np.abs(wall(as_points(whole.point(samples)))) > 1e-12 * size
                cuts.append(_changes(lambda x, w=wall: w(x) > 0, whole, samples[clear]))  # type: ignore[misc]
            at = np.sort(np.concatenate(cuts))
            for piece in whole.cut(at[(np.diff(at, prepend=0) > NEAR) & (at < 1 - NEAR)]):
                middle, probe = piece.point(0.5), piece.point(0.4871)
                step = 1j * NEAR * size * np.exp(1j * np.angle(piece.velocity(0.4871)))
                left, right = shape.contains(as_points(np.array([probe + step, probe - step])))
                if left != right and not (np.abs(seen - middle) < NEAR * size).any():
                    seen = np.append(seen, middle)
                    yield piece if left else piece.between(1, 0)


def _linked(pieces: list[Piece], size: float) -> Iterator[list[Piece]]:
    starts = np.array([piece.point(0) for piece in pieces])
    unused = np.ones(len(pieces), dtype=bool)
    while unused.any():
        chain = [int(unused.argmax())]
        while True:
            unused[chain[-1]] = False
            gaps = np.abs(starts - pieces[chain[-1]].point(1))
            if gaps[chain[0]] <= np.where(unused, gaps, np.inf).min() + NEAR * size:
                break
            chain.append(int(np.where(unused, gaps, np.inf).argmin()))
        yield [pieces[i] for i in chain]


def _merged(loop: list[Piece]) -> list[Piece]:
    """Undo the cuts that made no difference."""
    merged = loop[:1]
    for piece in loop[1:]:
        last = merged[-1]
        if piece.curve is last.curve and abs(piece.start - last.stop) < NEAR:
            merged[-1] = last._replace(stop=piece.stop)
        else:
            merged.append(piece)
    return merged
