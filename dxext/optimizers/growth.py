"""Widening a shallow net by the kind of unit that lowers its merit most."""

from torch import Tensor

from dxext.formulations.systems import Galerkin, Iterate
from dxext.linalg import greedy_choice
from dxext.nets import Shallow, Units
from dxext.tensors import to_numpy
from dxext.units import UnitSource
import os
POOL = int(os.environ.get("POOL",384))
CHOSEN = int(os.environ.get("CHOSEN",64))


def new_units(
    system: Galerkin, at: Iterate, net: Shallow, source: UnitSource, count: int
) -> Units:
    """Return about ``count`` units: the best of a pool on all scales, and more on their scales."""
    pool, scales = source.any_scale(min(POOL, 6 * count))
    order = _best(system, at, Shallow(net.geom, pool), min(count, CHOSEN, len(pool.bias)))
    chosen = pool.sorting()[order]
    winners = scales.select(to_numpy(chosen))
    return pool.select(chosen).joined(source.like(winners, count - len(chosen)))


def _best(system: Galerkin, at: Iterate, candidates: Shallow, count: int) -> Tensor:
    """Choose among the units of ``candidates``, given that the head will be solved again."""
    assert at.span is not None
    basis = system.metric.on(candidates).basis()[:-1]
    tests = basis if system.test is system.metric else system.test.on(candidates).basis()[:-1]
    gradient = tests @ at.residual
    floor = (basis.norm(dim=1) * at.span.relative_ridge) ** 2
    inside, remainder = at.span.project_out(basis)
    gradient -= inside @ system.head_gradient(at)
    return greedy_choice(basis @ basis.T + remainder @ remainder.T, gradient, floor, count)
