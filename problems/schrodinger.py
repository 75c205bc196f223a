"""Schrödinger problems with known spectra. The answers are for measuring errors only."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import deepxde as dde
import numpy as np
import torch
from dxext.problems.poisson import box
from scipy.special import eval_hermite
from torch import Tensor

from dxext.dynamics.fields import Pulse
from dxext.equations import Schrodinger
from dxext.reference.spectra import Known, finite_differences
from dxext.tensors import Array


class Case(NamedTuple):
    problem: Schrodinger
    answer: Callable[[int], Known]
    """Gives at least the k lowest states, and the whole of the last level."""


def _separable(
    energy: Callable[[int, int], float], state: Callable[[int, int, Array], Array], dim: int
) -> Callable[[int], Known]:
    """Return the answer for a sum of one-dimensional problems, given by axis and quantum number."""

    def answer(k: int) -> Known:
        def total(numbers: tuple[int, ...]) -> float:
            return sum(itertools.starmap(energy, enumerate(numbers)))

        ranked = sorted(itertools.product(range(k), repeat=dim), key=total)
        kept = [
            numbers for numbers in ranked if total(numbers) <= total(ranked[k - 1]) * (1 + 1e-12)
        ]

        def states(x: Array) -> Array:
            factors = [[state(axis, n, x[:, axis]) for axis, n in enumerate(ns)] for ns in kept]
            return np.prod(factors, axis=1).T

        return Known(np.array([total(numbers) for numbers in kept]), states)

    return answer


def well(dim: int, length: float = 2.0) -> Case:
    """The infinite well on (0, length)^d."""
    answer = _separable(
        lambda axis, n: ((n + 1) * np.pi / length) ** 2 / 2,
        lambda axis, n, x: np.sqrt(2 / length) * np.sin((n + 1) * np.pi * x / length),
        dim,
    )
    return Case(Schrodinger(box(0.0, length, dim)), answer)


def oscillator(omegas: Sequence[float], half_width: float = 6.0) -> Case:
    """V = Σ ωᵢ²xᵢ²/2 with walls at ±``half_width``. The answer is that of the whole space."""

    def potential(x: Tensor) -> Tensor:
        return (x * x.new_tensor(omegas)).square().sum(1) / 2

    def state(axis: int, n: int, x: Array) -> Array:
        z = math.sqrt(omegas[axis]) * x
        norm = (omegas[axis] / np.pi) ** 0.25 / math.sqrt(2.0**n * math.factorial(n))
        return norm * eval_hermite(n, z) * np.exp(-(z**2) / 2)

    problem = Schrodinger(box(-half_width, half_width, len(omegas)), potential)
    return Case(problem, _separable(lambda axis, n: omegas[axis] * (n + 0.5), state, len(omegas)))


def soft_core(x: Tensor) -> Tensor:
    """The short-range potential of a model atom."""
    return -24.856 * torch.exp(-(x**2 + 16).sqrt()) / (x**2 + 6.27**2).sqrt()


def kramers_henneberger(alpha: float, half_width: float = 60.0) -> Case:
    """A model atom in a fast laser field: its potential averaged over the quiver α sin θ."""
    # The midpoint rule converges geometrically, at a rate set by the poles at x = ±4i.
    potential = Pulse(alpha, 1.0).dressed(soft_core, 16 + math.ceil(5 * abs(alpha)))
    problem = Schrodinger(dde.geometry.Interval(-half_width, half_width), potential)
    # Not the default grid, so that finite differences are never measured against themselves.
    return Case(problem, lambda k: finite_differences(problem, k, cells=700))
