"""Two copies of a box, on which one real function holds both parts of a complex one."""

from dataclasses import replace

import numpy as np

from dxext.domain.base import Domain, Labels, Rule
from dxext.domain.box import Box
from dxext.domain.plans import Grid, Panel, Plan
from dxext.tensors import Array

FILL = 0.8
"""The copies lie side by side along the first axis, with half of one between them."""


class Cells(Box):
    @classmethod
    def doubling(cls, box: Box) -> "Cells":
        upper = box.upper.copy()
        upper[0] += 3 * box.half[0]
        return cls(box.lower, upper)

    @property
    def shift(self) -> Array:
        """From the copy of the real part to that of the imaginary part."""
        return 1.5 * self.period(0) * np.eye(self.dim)[0]

    @property
    def cell(self) -> Box:
        return Box(self.lower, self.upper - self.shift)

    @property
    def outline(self) -> None:
        return None

    @property
    def volume(self) -> float:
        return 2 * self.cell.volume

    @property
    def lowest_mode(self) -> float:
        return self.cell.lowest_mode

    def offsets(self, x: Array) -> Array:
        """Return what takes each point back to the first copy."""
        return (x[:, :1] > self.centre[0]) * self.shift

    def plan(self, size: int, seed: int, *, exact: bool = False) -> Plan:
        first = (Panel(-1.0, FILL - 1, 4), Panel(1 - FILL, 1.0, 4))
        axes = (first, *[(Panel(-1.0, 1.0, 4),)] * (self.dim - 1))
        return Grid(axes, (None,) * self.dim).resized(size)

    def interior(self, plan: Plan) -> Rule:
        rule = super().interior(plan)
        return replace(rule, weights=rule.weights / FILL)

    def boundary(self, plan: Plan) -> Rule:
        ends = (1, self.cell.upper[0]), (-1, self.lower[0] + self.shift[0])
        rule = Rule.joined([super().boundary(plan), *(self.face(plan, 0, *end) for end in ends)])
        assert rule.probes is not None
        probes = rule.probes - self.offsets(rule.probes)
        return replace(rule, weights=rule.weights / FILL, probes=probes)

    def contains(self, x: Array, margin: float = 0.0) -> np.ndarray:
        return self.cell.contains(x - self.offsets(x), margin)

    def split_by(self, labels: Labels) -> Domain:
        return self

    def period(self, axis: int) -> float:
        return super().period(axis) * (FILL / 2 if axis == 0 else 1)

    def partners(self, x: Array, axis: int, phase: float) -> list[tuple[Array, Array]]:
        ((across, ones),) = super().partners(x, axis, 0.0)
        towards = np.where(x[:, 0] > self.centre[0], -1.0, 1.0)
        other = across + towards[:, None] * self.shift
        return [(across, np.cos(phase) * ones), (other, -np.sin(phase) * towards)]
