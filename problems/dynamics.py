"""Time-dependent problems. The closed forms are for measuring errors only."""

from collections.abc import Callable
from typing import Any, NamedTuple

import deepxde as dde
import numpy as np
import torch
from dxext.problems import schrodinger
from dxext.problems.poisson import box

import dxext
from dxext.tensors import Array


class Motion(NamedTuple):
    problem: dxext.Schrodinger
    psi0: Any
    t_end: float
    drive: Any = None
    absorber: Any = None
    exact: Callable[[Array, float], np.ndarray] | None = None


def _coherent(x: Array, centre: float, momentum: float, phase: float) -> np.ndarray:
    return np.pi**-0.25 * np.exp(-((x - centre) ** 2) / 2 + 1j * (momentum * (x - centre) + phase))


def driven_oscillator() -> Motion:
    """V = x²/2 + x sin(t/2)/2 from the ground state, which follows the classical orbit."""

    def orbit(t: Any) -> tuple[Any, Any]:
        return -2 / 3 * (np.sin(t / 2) - np.sin(t) / 2), -(np.cos(t / 2) - np.cos(t)) / 3

    def exact(x: Array, t: float) -> np.ndarray:
        nodes, weights = np.polynomial.legendre.leggauss(60)
        q, p = orbit(s := t * (nodes + 1) / 2)
        action = t / 2 * weights @ (p**2 / 2 - q**2 / 2 - q * np.sin(s / 2) / 2)
        return _coherent(x, *orbit(t), action - t / 2)

    problem = schrodinger.oscillator([1.0], 8).problem
    return Motion(
        problem,
        lambda x: exact(x, 0),
        4 * np.pi,
        lambda x, t: x * torch.sin(t / 2) / 2,
        None,
        exact,
    )


def free_packet() -> Motion:
    def exact(x: Array, t: float) -> np.ndarray:
        return np.exp(-((x - 2 * t) ** 2) / (2 + 2j * t) + 2j * (x - t)) / np.sqrt(1 + 1j * t)

    problem = dxext.Schrodinger(dde.geometry.Interval(-20, 32))
    return Motion(problem, lambda x: exact(x, 0), 3.0, exact=exact)


def displaced_oscillator() -> Motion:
    """The plane oscillator's ground state, moved by 1, for one period."""

    def exact(x: Array, t: float) -> np.ndarray:
        along = _coherent(x[:, :1], np.cos(t), -np.sin(t), -np.sin(2 * t) / 4 - t / 2)
        return along * _coherent(x[:, 1:], 0, 0, -t / 2)

    return Motion(
        schrodinger.oscillator([1.0, 1.0], 7).problem, lambda x: exact(x, 0), 2 * np.pi, exact=exact
    )


def driven_atom(omega: float = 0.5, t_end: float = 40 * np.pi) -> Motion:
    """The dressed ground state at α = 10 on (-40, 40), in the Kramers-Henneberger frame."""
    line = box(-40.0, 40.0, 1)
    dressed = dxext.eigenstates(schrodinger.kramers_henneberger(10, 40).problem, 1, tol=1e-8)
    drive = dxext.Pulse(10, omega).kramers_henneberger(schrodinger.soft_core)
    return Motion(dxext.Schrodinger(line), dressed, t_end, drive, dxext.absorbing_edge(line, 12))


MOTIONS: dict[str, Callable[[], Motion]] = {
    motion.__name__: motion
    for motion in (driven_oscillator, free_packet, driven_atom, displaced_oscillator)
}
