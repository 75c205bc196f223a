"""The study's own recipe: Adam at 1e-3 on three tanh layers of 50, with its loss weights."""

from collections.abc import Sequence
from typing import Any

import deepxde as dde

import dxext
from dxext.formulations import Formulation
from dxext.formulations.conditions import with_walls
from dxext.solve import FORMULATIONS
from experiments.cells import Cell

ITERATIONS = 10_000
POINTS = 1000
CRITICS = {"poisson": [64] * 2, "kh": [50] * 3}
"""Other problems have the well's critic, and its loss weights."""


def _net(dim: int, hidden: Sequence[int], activation: str | None = None) -> dde.nn.FNN:
    return dde.nn.FNN([dim, *hidden, 1], activation or "tanh", "Glorot uniform")


def _options(cell: Cell, points: int | None) -> dict[str, Any]:
    distribution = cell.distribution or "uniform"
    fixed = {"num_domain": points or POINTS, "distribution": distribution, "seed": cell.seed}
    return fixed | {"balanced": False}


def _compiled(cell: Cell, data: Formulation, transform: Any, weights: list[float]) -> dxext.Model:
    dde.config.set_random_seed(cell.seed)
    net = _net(cell.dim, [cell.width or 50] * (cell.depth or 3), cell.activation)
    net.apply_output_transform(transform)
    if data.adversarial:
        critic = _net(cell.dim, CRITICS.get(cell.problem, [20] * 3))
        model: dxext.Model = dxext.AdversarialModel(data, net, critic)
    else:
        model = dxext.Model(data, net)
    model.compile("adam", lr=1e-3, loss_weights=weights, verbose=0)
    return model


def poisson_model(cell: Cell, problem: dxext.Poisson, points: int | None = None) -> dxext.Model:
    forced, geom = cell.technique != "bc", problem.geom
    bcs = problem.bcs if forced else with_walls(geom, problem.bcs)
    kind, callback = FORMULATIONS[cell.method]
    data = kind(geom, getattr(problem, callback), bcs, **_options(cell, points))
    transform = dxext.ForcedBoundary(geom) if forced else None
    return _compiled(cell, data, transform, [1.0] + [1e4] * len(bcs))


def eigen_model(
    cell: Cell, problem: dxext.Schrodinger, walls: Any, energy: float | None, points: int | None
) -> dxext.Model:
    parity = None
    if cell.problem == "kh":
        parity = "odd" if cell.nodes[0] % 2 else "even"
        equation, norm, orthogonality, wall = 10.0, 10.0, 1e4, 1e4
    else:
        equation, norm = (10.0, 0.0) if cell.method == "drm" else (1.0, 1.0)
        orthogonality, wall = 1e4 if cell.method == "wan" else 1e3, 1e3
    aids: dict[str, Any] = {"method": cell.method, "energy": energy, "parity": parity}
    data = dxext.Eigenproblem(problem, **aids, **_options(cell, points))
    weights = [equation, norm, orthogonality, 1e4, *[1e4] * len(problem.bcs), wall]
    return _compiled(cell, data, walls, weights)
