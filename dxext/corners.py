"""Finding, from a problem's shape, conditions and data, the singularities of its solution.

At a corner of angle ω the Laplacian has the solutions r^ν sin νθ, with ν = kπ/ω between conditions
of one kind and (k - 1/2)π/ω between Dirichlet and Neumann. An integer ν is smooth, but data then
resonates with it and gives r^ν log r.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import deepxde as dde
import numpy as np

from dxext.domain import Domain
from dxext.domain.outline import Corner, Piece
from dxext.domain.shapes import as_points
from dxext.equations import Poisson, Schrodinger
from dxext.formulations.conditions import selection
from dxext.singular import Power
from dxext.tensors import Array, to_numpy, to_tensor

HIGHEST_POWERS = (9.0, 7.0, 5.5, 4.0, 3.0, 2.0, 1.5, 1.0)
MOST_UNITS = 500
"""The highest power is the first that keeps the units below this number."""
IN_HOLE, IN_GAP = 12, 4
"""The highest multipoles. A smooth net cannot take unrelated values across a narrow gap."""


class _Sector(NamedTuple):
    corner: Corner
    dirichlet: tuple[bool, bool]
    """On the side that leaves the corner, and on the side that arrives."""
    plain: bool
    """Whether the sides are straight, the potential is constant and no condition is Robin's."""
    clearance: float


def singular_units(
    problem: Any, domain: Domain, bcs: Sequence[Any], *, forceable: bool
) -> list[Power]:
    """Return the units for a plane ``Poisson`` or ``Schrodinger`` problem.

    A ``forceable`` problem gets none unless a corner is certain to be singular.
    """
    outline = domain.outline
    if outline is None or not isinstance(problem, Poisson | Schrodinger):
        return []
    driven = isinstance(problem, Poisson)
    field = problem.f if isinstance(problem, Poisson) else problem.v

    def data(x: Array) -> Array:
        return to_numpy(field(to_tensor(x)))

    inside, size = data(domain.interior(domain.plan(256, 0)).x), 2 * np.linalg.norm(domain.half)

    def loaded(corner: Corner) -> bool:
        x = as_points(np.array([corner.position + 1e-7 * size * corner.inward]))
        return driven and bool(np.abs(data(x)) > 1e-4 * np.abs(inside).max())

    if forceable and all(corner.reflects and not loaded(corner) for corner in outline.corners):
        return []
    sectors = []
    for corner in outline.corners:
        kinds = [_kind(bcs, side) for side in (corner.after, corner.before)]
        if dde.icbc.PeriodicBC not in kinds:
            straight = corner.before.curve.straight and corner.after.curve.straight
            clearance = outline.clearance(corner)
            plain = straight and dde.icbc.RobinBC not in kinds and (driven or not np.ptp(inside))
            dirichlet = kinds[0] is dde.icbc.DirichletBC, kinds[1] is dde.icbc.DirichletBC
            sectors.append(_Sector(corner, dirichlet, plain and clearance == np.inf, clearance))
    holes = [unit for hole in outline.holes() for unit in _multipoles(*hole, IN_HOLE, driven)]
    holes += [unit for gap in outline.gaps() for unit in _multipoles(*gap, IN_GAP, driven)]
    for highest in HIGHEST_POWERS:
        units = [unit for s in sectors for unit in _powers(s, float(size), highest, driven)]
        if len(units) <= MOST_UNITS:
            break
    return units + holes[:MOST_UNITS]


def _kind(bcs: Sequence[Any], side: Piece) -> type | None:
    x = as_points(side.point(np.array([0.5])))
    kinds = (bc for bc in bcs if isinstance(bc, dde.icbc.BC) and selection(bc, x).all())
    found = next(kinds, None)
    if found is None or isinstance(found, dde.icbc.PeriodicBC):
        return dde.icbc.PeriodicBC
    return type(found)


def _powers(sector: _Sector, size: float, highest: float, driven: bool) -> Iterator[Power]:
    """Yield a corner's units, up to the power r^``highest``."""
    corner, (first, second) = sector.corner, sector.dirichlet
    # The cut runs straight out of the corner. If it would meet the shape again it ends halfway.
    reach = min(sector.clearance / 2, size)
    frame = corner.position, corner.inward.conjugate() / reach, float(sector.clearance < np.inf)
    highest = highest if sector.plain else 0.75 * highest + 0.25
    exponents = (np.arange(1, 40) - 0.5 * (first != second)) * np.pi / max(corner.angle, 1e-9)
    found: dict[tuple[float, int, int], list[complex]] = {}
    for nu in exponents[exponents <= highest]:
        whole = abs(nu - round(nu)) < 1e-6
        phase = np.exp(0.5j * nu * corner.angle) * (-1j if first else 1)
        for p, q in np.ndindex(10, 1 if driven else 10):
            if nu + p + q > highest or (sector.plain and p != q):
                continue
            if not whole:
                found[round(nu + p, 12), q, 0] = [phase] if sector.plain else [1, 1j]
            # Close to a whole power, the difference of the two is the logarithm.
            if abs(nu - round(nu)) < 0.02 and (driven or not sector.plain):
                found[round(nu) + p, q, 1] = [1, 1j]
    if driven and first and second:
        # The angle itself carries a jump in Dirichlet data.
        found[0, 0, 1] = [1j]
    for (p, q, logs), phases in found.items():
        yield from (Power(*frame, p, q, logs, phase) for phase in phases)


def _multipoles(centre: complex, depth: float, orders: int, driven: bool) -> Iterator[Power]:
    """Yield what a solution may have outside the shape: a charge, a dipole, and so on."""
    yield Power(centre, 1 / depth, 0, 0, 0, 1, 1)
    for n, q in np.ndindex(orders, 1 if driven else 2):
        yield from (Power(centre, 1 / depth, 0, q - n - 1, q, 0, phase) for phase in (1, 1j))
