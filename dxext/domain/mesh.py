"""Gauss rules on curved triangles, graded into singular corners."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial import cKDTree

from dxext.domain.base import Rule
from dxext.domain.plans import Plan, gauss
from dxext.domain.shapes import as_points
from dxext.domain.triangulation import Edge, Patch
from dxext.tensors import Array

LEAST_ORDER = 4
BOUNDARY_DENSITY = 1.6
"""Conditions are cheap, and hold a wide net only if their points are the denser."""


def _line(order: int, graded: bool) -> tuple[Array, Array]:
    """Return a rule on (0, 1). Grading squares the distance from 0, which doubles each exponent."""
    nodes, weights = gauss(order)
    s = (nodes + 1) / 2
    return (s**2, s * weights) if graded else (s, weights / 2)


@dataclass(frozen=True, eq=False)
class Mesh(Plan):
    patches: list[Patch]
    edges: list[Edge]
    centre: Array
    half: Array
    lengths: Array
    """Of each patch, from the apex and across, stretched where it is graded."""
    densities: Array
    """Each patch's nodes per length."""
    extra: int = 0
    """Added to every order, so that no node is one of a coarser rule."""

    @classmethod
    def of(cls, patches: list[Patch], edges: list[Edge], centre: Array, half: Array) -> "Mesh":
        lengths = np.array(
            [(max(p.left.length, p.right.length) * 1.4**p.graded, p.base.length) for p in patches]
        )
        return cls(patches, edges, centre, half, lengths, np.full(len(patches), 1 / lengths.max()))

    @functools.cached_property
    def orders(self) -> np.ndarray:
        wanted = np.ceil(self.lengths * self.densities[:, None]).astype(int) + 1
        return np.maximum(wanted, LEAST_ORDER) + self.extra

    @property
    def size(self) -> int:  # type: ignore[override]
        return int(self.orders.prod(1).sum())

    @functools.cached_property
    def table(self) -> tuple[Array, Array, Array, np.ndarray]:
        """The points sorted by x, with their areas, the gaps around them, and their patches."""
        parts = []
        for i, (patch, (m, n)) in enumerate(zip(self.patches, self.orders, strict=True)):
            (s, ds), (t, dt) = _line(m, patch.graded), _line(n, False)
            z, along, across = patch.mapped(s, t)
            areas = (along.conj() * across).imag * np.outer(ds, dt)
            gaps = np.maximum(
                np.abs(along) * maximum_filter1d(ds, 3)[:, None],
                np.abs(across) * maximum_filter1d(dt, 3),
            )
            parts.append([part.ravel() for part in (z, areas, gaps, np.full(z.shape, i))])
        z, areas, gaps, owners = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(z)
        return as_points(z[order]), areas[order], gaps[order], owners[order]

    def nodes(self) -> tuple[Array, Array]:
        x, areas = self.table[:2]
        return (x - self.centre) / self.half, areas / areas.sum()

    @functools.cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(self.table[0])

    def spacing(self, points: Array) -> Array:
        nearest = self._tree.query(self.centre + self.half * points)[1]
        return self.table[2][nearest, None] / self.half

    def coarsest(self) -> Array:
        return 2 / np.pi * self.table[2].max() / self.half

    def resized(self, size: int) -> "Mesh":
        mesh = self
        while mesh.size < size:
            mesh = replace(mesh, densities=mesh.densities * max((size / mesh.size) ** 0.4, 1.02))
        return mesh

    def independent(self) -> "Mesh":
        return replace(self, densities=1.12 * self.densities, extra=self.extra + 1)

    def adapted(self, size: int, residual: Array) -> "Mesh":
        """Give the patches with the largest residual up to twice the density of the others."""
        if size <= self.size:
            return self
        _, areas, _, owners = self.independent().table
        squares = np.bincount(owners, areas * residual**2) / np.bincount(owners, areas)
        shares = np.nan_to_num(squares / (squares.max() or 1.0)) ** 0.25
        densities = self.densities * (size / self.size) ** (shares / 2)
        return replace(self, densities=np.minimum(densities, 2 * densities.min())).resized(size)

    def boundary(self) -> Rule:
        """Return the rule of the boundary, with its weights as lengths."""
        rules = []
        for piece, graded in self.edges:
            nodes = BOUNDARY_DENSITY * self.densities.max() * piece.length * 1.4 ** any(graded)
            s, weights = _line(int(nodes) + 6 + self.extra, any(graded))
            s = 1 - s if graded[1] else s
            velocity = piece.velocity(s)
            x, probes = (as_points(piece.point(at)) for at in (s, np.full_like(s, 0.5)))
            normals = as_points(-1j * velocity / np.abs(velocity))
            rules.append(Rule(x, weights * np.abs(velocity), normals, probes))
        return Rule.joined(rules)
