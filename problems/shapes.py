"""Problems on shapes, with known answers. The answers are for measuring errors only."""

from collections.abc import Callable, Sequence
from typing import Any

import deepxde as dde
import numpy as np
import torch
from dxext.problems.poisson import Case, manufactured
from dxext.problems.potentials import Levels
from scipy.optimize import brentq
from scipy.special import jn_zeros, jv, mathieu_a, mathieu_b, mathieu_modcem1, mathieu_modsem1, yv
from torch import Tensor

from dxext.equations import Poisson, Schrodinger
from dxext.formulations.conditions import BlochBC
from dxext.tensors import Array, to_numpy, to_tensor

geometry = dde.geometry
L_SHAPE = [[-1, -1], [0, -1], [0, 0], [1, 0], [1, 1], [-1, 1]]
DRUM = [[-1, -1], [1, -1], [1, -3], [3, -1], [3, 1], [-1, 1], [-1, 3], [-3, 1]]
"""One of Gordon, Webb and Wolpert's two isospectral drums. Two of its corners are re-entrant."""

SHAPES: dict[str, Callable[[], Any]] = {
    "disk": lambda: geometry.Disk([0, 0], 1),
    "ellipse": lambda: geometry.Ellipse([0, 0], 1.5, 1),
    "annulus": lambda: geometry.Disk([0, 0], 1) - geometry.Disk([0, 0], 0.4),
    "star": lambda: geometry.StarShaped([0, 0], 1, [0, 0, 0.2], [0, 0.1, 0]),
    "triangle": lambda: geometry.Triangle([0, 0], [1.3, 0.2], [0.4, 1]),
    "equilateral": lambda: geometry.Triangle([0, 0], [1, 0], [0.5, 0.75**0.5]),
    "l-shape": lambda: geometry.Polygon(L_SHAPE),
    "isospectral": lambda: geometry.Polygon(DRUM),
    "stadium": lambda: (
        geometry.Rectangle([-1, -1], [1, 1]) | geometry.Disk([-1, 0], 1) | geometry.Disk([1, 0], 1)
    ),
    "plate": lambda: geometry.Rectangle([0, 0], [2, 1]) - geometry.Disk([0.7, 0.5], 0.25),
    "ball": lambda: geometry.Sphere([0, 0, 0], 1),
}


def _lowest_roots(function: Callable[[int, Array], Array], orders: Sequence[int]) -> list[float]:
    """Return the six lowest roots over all the ``orders``."""
    t, roots = np.linspace(0.05, 12, 400), []
    for n in orders:
        values = function(n, t)
        cells = np.flatnonzero(values[:-1] * values[1:] < 0)
        roots += [brentq(lambda s, n=n: function(n, s), t[i], t[i + 1], xtol=1e-15) for i in cells]
    return sorted(roots)[:6]


def _radial_mathieu(n: int, q: Array) -> Array:
    """On the ellipse with the half axes 1.5 and 1. A negative order is an odd function."""
    return (mathieu_modsem1 if n < 0 else mathieu_modcem1)(abs(n), q, np.arctanh(1 / 1.5))[0]


def _annular_bessel(n: int, k: Array) -> Array:
    return jv(n, k) * yv(n, 0.4 * k) - jv(n, 0.4 * k) * yv(n, k)


LEVELS = {
    "ellipse": [4 * q / 1.25 for q in _lowest_roots(_radial_mathieu, range(-4, 5))],
    "annulus": [k**2 for k in _lowest_roots(_annular_bessel, range(-3, 4))],
    "isospectral": [
        2.53794399980, 3.65550971352, 5.17555935622, 6.53755744376, 7.24807786256, 9.20929499840,
    ],
    "disk": np.sort([z**2 for n in range(-3, 4) for z in jn_zeros(abs(n), 2)])[:6].tolist(),
    "equilateral": [16 * np.pi**2 / 9 * n for n in (3, 7, 7, 12, 13, 13)],
    "l-shape": [
        9.63972384402194, 15.197251926454, 19.739208802178716,
        29.521481114145, 31.912635957138, 41.474509890215,
    ],
}  # fmt: skip
"""Of -Δ. The L-shape's are from R. S. Jones and from public tables that agree to 14 digits. The
isospectral drum's are Driscoll's (SIAM Review 39, 1997), as quoted in libMesh's examples."""


def drum(name: str) -> Schrodinger:
    """-Δu = λu, with u = 0 on the boundary."""
    return Schrodinger(SHAPES[name](), mass=0.5)


def mathieu(phase: float, q: float = 1.0) -> Levels:
    """-u'' + 2q cos(2x) u on (0, π), periodic for a phase of 0 and antiperiodic for π."""
    line, orders = geometry.Interval(0, np.pi), range(1 if phase else 0, 7, 2)
    energies = [mathieu_a(n, q) for n in orders] + [mathieu_b(n, q) for n in orders if n]
    problem = Schrodinger(line, lambda x: 2 * q * torch.cos(2 * x), 0.5, BlochBC(line, 0, phase))
    return Levels(problem, sorted(energies)[:5])


def smooth(name: str, condition: str) -> Case:
    """u = exp(x/2) cos(2y - z) + x y², under "dirichlet", "neumann", "robin" or "mixed" data."""
    geom = SHAPES[name]()

    def solution(x: Tensor) -> Tensor:
        wave = torch.cos(2 * x[:, 1:2] - x[:, 2:].sum(1, keepdim=True))
        return torch.exp(x[:, :1] / 2) * wave + x[:, :1] * x[:, 1:2] ** 2

    def value(x: Array) -> Array:
        return to_numpy(solution(to_tensor(x)))

    def flux(x: Array) -> Array:
        points = to_tensor(x).requires_grad_()
        with torch.enable_grad():
            slope = to_numpy(torch.autograd.grad(solution(points).sum(), points)[0])
        return (slope * _normals(name, x)).sum(1, keepdims=True)

    def low(x: Array, on: bool) -> bool:
        return on and x[1] < 0.3

    everywhere = {"on_boundary": lambda x, on: on}
    bcs = {
        "dirichlet": [dde.icbc.DirichletBC(geom, value, **everywhere)],
        "neumann": [dde.icbc.NeumannBC(geom, flux, **everywhere)],
        "robin": [
            dde.icbc.RobinBC(geom, lambda x, u: to_tensor(flux(x) + value(x)) - u, **everywhere)
        ],
        "mixed": [
            dde.icbc.DirichletBC(geom, value, low),
            dde.icbc.NeumannBC(geom, flux, lambda x, on: not low(x, on)),
        ],
    }
    return manufactured(geom, solution, tuple(bcs[condition]))


def _normals(name: str, x: Array) -> Array:
    """DeepXDE's are missing on an ellipse, and fail near the corners of a triangle."""
    if name == "triangle":
        corners = np.array([[0, 0], [1.3, 0.2], [0.4, 1]])
        outward = (np.roll(corners, -1, 0) - corners) @ [[0, -1], [1, 0]]
        outward /= np.linalg.norm(outward, axis=1, keepdims=True)
        return outward[((x[:, None] - corners) * outward).sum(2).argmax(1)]
    normals = x / [1.5**2, 1] if name == "ellipse" else x
    inner = (name == "annulus") & (np.linalg.norm(x, axis=1, keepdims=True) < 0.7)
    return np.where(inner, -1, 1) * normals / np.linalg.norm(normals, axis=1, keepdims=True)


def reentrant() -> Case:
    """Laplace's equation on the L-shape, with the data of u = r^(2/3) sin(2θ/3)."""

    def exact(x: Array) -> Array:
        turned = (x[:, :1] + 1j * x[:, 1:]) * np.exp(-0.75j * np.pi)
        return (turned ** (2 / 3)).real

    geom = SHAPES["l-shape"]()
    data = dde.icbc.DirichletBC(geom, exact, lambda x, on: on)
    return Case(Poisson(geom, lambda x: torch.zeros_like(x[:, :1]), [data]), exact)


def plate() -> Case:
    """A rectangle with a round hole, off whose centre the solution has a charge."""

    def solution(x: Tensor) -> Tensor:
        charge = (x - x.new_tensor([0.78, 0.45])).square().sum(1, keepdim=True).log()
        return charge + torch.sin(2 * x[:, :1]) * x[:, 1:] ** 2

    geom = SHAPES["plate"]()
    data = dde.icbc.DirichletBC(geom, lambda x: to_numpy(solution(to_tensor(x))), lambda x, on: on)
    return manufactured(geom, solution, (data,))
