"""What every domain offers: its bounds, its weighted rules, and a test of what is inside."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dxext.domain.plans import Plan
from dxext.tensors import Array

if TYPE_CHECKING:
    from dxext.domain.outline import Outline

Labels = Callable[[Array], np.ndarray]
"""Gives each boundary point a number that tells which conditions hold there."""


@dataclass(frozen=True)
class Rule:
    """Points with weights, and outward unit normals if they lie on the boundary.

    Weights are divided by the domain's volume, so interior ones sum to 1 at any size and dimension.
    ``probes`` stand for boundary points before a user's predicate. They keep clear of corners,
    where ``np.isclose`` would take a point for one of the next edge.
    """

    x: Array
    weights: Array
    normals: Array | None = None
    probes: Array | None = None

    def select(self, keep: np.ndarray) -> "Rule":
        normals, probes = (None if a is None else a[keep] for a in (self.normals, self.probes))
        return Rule(self.x[keep], self.weights[keep], normals, probes)

    @classmethod
    def joined(cls, rules: "list[Rule]") -> "Rule":
        """Join parts of a boundary."""
        parts = [(r.x, r.weights, r.normals, r.x if r.probes is None else r.probes) for r in rules]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Domain(abc.ABC):
    """A region inside a box, whose unit coordinates run from -1 to 1 along each axis."""

    lower: Array
    upper: Array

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
    def outline(self) -> "Outline | None":
        """The boundary as curves, in two dimensions."""
        return None

    @property
    @abc.abstractmethod
    def volume(self) -> float: ...

    @property
    @abc.abstractmethod
    def lowest_mode(self) -> float:
        """About the lowest Dirichlet eigenvalue of -Δ: the scale of two derivatives here."""

    @abc.abstractmethod
    def plan(self, size: int, seed: int, *, exact: bool = False) -> Plan:
        """Return a plan of at least ``size`` points. ``exact`` is as for ``plan_for``."""

    @abc.abstractmethod
    def boundary(self, plan: Plan) -> Rule:
        """Return an open rule. No point lies on an edge, so each has one normal."""

    @abc.abstractmethod
    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        """Say which points are inside, or outside by less than ``margin`` times the size."""

    def interior(self, plan: Plan) -> Rule:
        unit, weights = plan.nodes()
        return Rule(self.centre + self.half * unit, weights)

    def split_by(self, labels: Labels) -> "Domain":
        """Return a domain whose rules are cut, and graded, where the labels change on an edge."""
        return self

    def period(self, axis: int) -> float:
        return float(2 * self.half[axis])

    def on_end(self, rule: Rule, axis: int) -> np.ndarray:
        """Say which points of the boundary are on the two flat faces that ``axis`` runs between."""
        assert rule.normals is not None
        return np.abs(rule.normals[:, axis]) > 1 - 1e-12

    def partners(self, x: Array, axis: int, phase: float) -> list[tuple[Array, Array]]:
        """Return the points and factors whose sum is a Bloch function's value on the face ``x``."""
        if abs(np.sin(phase)) > 1e-12:
            raise NotImplementedError(
                f"A Bloch phase of {phase:g} makes u complex, which only eigenstates handles."
            )
        across = x - self.period(axis) * np.eye(self.dim)[axis]
        return [(across, np.full(len(x), np.cos(phase)))]

    def random_points(self, count: int, rng: np.random.Generator) -> Array:
        found = np.empty((0, self.dim))
        while len(found) < count:
            x = rng.uniform(self.lower, self.upper, (count, self.dim))
            found = np.vstack([found, x[self.contains(x)]])
        return found[:count]

    def require_inside(self, x: Array, name: str) -> None:
        """Refuse points that lie outside by more than single-precision rounding."""
        outside = ~self.contains(x, 1e-6)
        if outside.any():
            raise ValueError(
                f"{name} must lie in the domain, which spans {self.lower.tolist()} to "
                f"{self.upper.tolist()}, but {outside.sum()} do not, such as "
                f"{x[outside][0].tolist()}."
            )
