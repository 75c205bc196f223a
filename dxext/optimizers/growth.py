"""Widening a shallow net by the kind of unit that lowers its merit most."""

import dataclasses

import numpy as np
from torch import Tensor

from dxext.formulations.systems import Iterate, System
from dxext.linalg import Span, greedy_choice
from dxext.nets import Shallow
from dxext.tensors import Array, to_numpy
from dxext.units import Shapes, UnitSource

POOL = 384
CHOSEN = 64


class Breeder:
    """Adds the best units of a pool, and variations of them.

    The pool holds units on all scales and variations of the last winners, so the net finds the
    bandwidth, the directions and the places that the solution needs without being told.
    """

    def __init__(self, net: Shallow) -> None:
        self.net = net
        self.winners: tuple[Shapes, Array] | None = None

    def widen(self, system: System, at: Iterate, source: UnitSource, count: int) -> None:
        """Add about ``count`` units."""
        size = min(POOL, 8 * count)
        pool = source.any_scale(size if self.winners is None else size * 2 // 3)
        if self.winners is not None:
            pool = pool.joined(source.like(*self.winners, size // 3))
        # In the order of a net, so that a row of its basis is an entry of the pool.
        pool = pool.select(np.argsort(pool.kind, kind="stable"))
        units = pool.units(source.rng)
        most = min(count, CHOSEN, len(pool.kind))
        chosen, gains = _best(system, at, Shallow(self.net.geom, units), most)
        self.winners = pool.select(to_numpy(chosen)), np.sqrt(to_numpy(gains)) + 1e-300
        offspring = source.like(*self.winners, count - most).units(source.rng)
        self.net.widen(units.select(chosen).joined(offspring))


def _best(system: System, at: Iterate, candidates: Shallow, count: int) -> tuple[Tensor, Tensor]:
    """Choose among the units of ``candidates``, given that the head will be solved again."""
    if at.span is None:
        span = Span(system.metric.basis(), 1e-8)
        at = dataclasses.replace(at, span=span, shrinkage=0 * span.ridge)
    assert at.span is not None
    basis = system.unit_metric.on(candidates).basis()[:-1]
    floor = (basis.norm(dim=1) * at.span.relative_ridge) ** 2
    inside, remainder = at.span.project_out(basis)
    gradient = system.unit_gradients(at, candidates)[:-1]
    gradient -= inside @ system.head_gradient(at).view(-1, len(at.span.r)).T
    return greedy_choice(basis @ basis.T + remainder @ remainder.T, gradient, floor, count)
