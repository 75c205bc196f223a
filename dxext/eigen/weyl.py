"""Where the lowest states live, by Weyl's law, before anything is solved."""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from dxext.domain import Box, Domain, plan_for
from dxext.domain.plans import Focus, Grid
from dxext.eigen.hamiltonian import coefficients
from dxext.tensors import Array, to_numpy, to_tensor

FOCUS_WIDTH = 2.0
"""Nodes are densest within this many standard deviations of the states' centre."""


def classical_density(
    box: Domain, weights: Array, kinetic: Array, potential: Array, k: int
) -> Array:
    """Return each node's share of the phase space that holds ``k`` states."""
    dim = box.dim
    ball = np.pi ** (dim / 2) / math.gamma(dim / 2 + 1)
    cells = box.volume * weights * ball / (2 * np.pi) ** dim / np.sqrt(kinetic.prod())

    def counts(energy: float) -> Array:
        return cells * np.maximum(energy - potential, 0) ** (dim / 2)

    low, high = potential.min(), potential.max() + 2 * (k / cells.sum()) ** (2 / dim)
    shares = counts(brentq(lambda e: counts(e).sum() - k, low, high, xtol=1e-12 * (high - low)))
    return shares / shares.sum()


def focused(plan: Grid, box: Box, problem: Any, method: str, k: int) -> Grid:
    """Draw the nodes in towards the states, along the axes where these fill little of the box."""
    probe = plan_for(box.dim, 4096, 0)
    assert isinstance(probe, Grid)
    # Each pass looks more closely, so a well may be far narrower than the first spacing.
    for _ in range(3):
        unit, weights = probe.nodes()
        x = to_tensor(box.interior(probe).x)
        kinetic, potential = map(to_numpy, coefficients(problem, method, x))
        # One more state allows for the zero-point spread, which the classical count misses.
        shares = classical_density(box, weights, kinetic, potential, k + 1)
        centres = shares @ unit
        spreads = np.sqrt(shares @ ((unit - centres) ** 2 + probe.spacing(unit) ** 2 / 12))
        foci = [
            # An axis that the survey has cut already has its nodes where they are needed.
            Focus(centre, width) if width < 0.6 and len(axis) == 1 else None
            for centre, width, axis in zip(centres, FOCUS_WIDTH * spreads, plan.axes, strict=True)
        ]
        probe = Grid(probe.axes, tuple(foci))
    return Grid(plan.axes, probe.foci)
