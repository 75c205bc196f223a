"""One window of time, on which the last layer is a polynomial that is solved for."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from dxext.dynamics.trunk import Sampled, Trunk, times
from dxext.tensors import Array, to_tensor

DEGREE = 16
TIMES = DEGREE + 2
"""More than the unknowns: collocation would let the trunk's stiffest modes ring undamped."""
MOST_ITERATIONS = 150
RETUNED = 500
"""Up to this many features, each window's preconditioner includes the mean of its drive."""

Potential = Callable[[Tensor, Array], Tensor]
"""Gives the complex (N, times) potential beyond the static one."""
Linear = Callable[[Tensor], Tensor]


class Window(NamedTuple):
    coefficients: Tensor
    """(n, DEGREE + 1), of Legendre polynomials."""
    residual: float
    """Its root mean square over time, on points and times that the solve has not met."""
    temporal: float
    """The part of it in the trunk's span, which a shorter window would lower."""


@functools.cache
def _nodes(count: int) -> tuple[np.ndarray, ...]:
    """Return Gauss times in (0, 1), the roots of their weights, and the polynomials and slopes."""
    s, weights = legendre.leggauss(count)
    slopes = legendre.legvander(s, DEGREE - 1) @ legendre.legder(np.eye(DEGREE + 1))
    return (s + 1) / 2, np.sqrt(weights / 2), legendre.legvander(s, DEGREE), 2 * slopes


class _Residual:
    """The weighted iψ_t - Hψ at the points of a rule and ``count`` times, and its adjoint."""

    def __init__(
        self, on: Sampled, potential: Potential, start: float, span: float, count: int
    ) -> None:
        fractions, roots, values, slopes = _nodes(count)
        self.on, self.extra = on, potential(on.x, start + span * fractions)
        self.values = to_tensor(roots[:, None] * values).T + 0j
        self.slopes = 1j * to_tensor(roots[:, None] * slopes / span).T

    def __call__(self, coefficients: Tensor) -> Tensor:
        heads = coefficients @ self.values
        rates, psi = times(self.on.values, torch.cat([coefficients @ self.slopes, heads], 1)).chunk(
            2, 1
        )
        return rates - self.extra * psi - times(self.on.applied, heads)

    def adjoint(self, rows: Tensor) -> Tensor:
        rates, psi = times(self.on.values.T, torch.cat([rows, self.extra.conj() * rows], 1)).chunk(
            2, 1
        )
        return rates @ self.slopes.mH - (psi + times(self.on.applied.T, rows)) @ self.values.mH


class Stepper:
    """Solves windows on one trunk. The methods differ in what the residual is tested against.

    The PINN squares all of it. Deep Ritz follows McLachlan's principle, and squares its part in
    the trunk's span. The WAN takes its largest space-time integral against the critic.
    """

    def __init__(self, trunk: Trunk, method: str, potential: Potential) -> None:
        self.trunk, self.potential, on = trunk, potential, trunk.train
        self.tests = {"pinn": None, "drm": on.values, "wan": trunk.critic}[method]
        self.static = on.values.T @ on.applied
        self.modes = self._modes(self.static)
        # Each free polynomial vanishes at the start of the window.
        self.free = (
            to_tensor(np.hstack([(-1.0) ** np.arange(DEGREE)[:, None], np.eye(DEGREE)])) + 0j
        )

    def _modes(self, matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the energies and modes of ``matrix``, and how far H takes each out of the span."""
        on = self.trunk.train
        energies, modes = torch.linalg.eigh((matrix + matrix.T) / 2)
        outside = on.applied - on.values @ self.static
        outside = outside if self.tests is None else self.tests.T @ outside
        return energies, modes, (outside @ modes).norm(dim=0)

    def _preconditioner(self, residual: _Residual) -> tuple[Linear, Linear]:
        """Return the map that would whiten the problem if H were constant, and its adjoint."""
        on, (energies, modes, leaks) = self.trunk.train, self.modes
        if len(modes) <= RETUNED and residual.extra.real.any():
            mean = residual.extra.real.mean(1, keepdim=True)
            energies, modes, leaks = self._modes(self.static + on.values.T @ (mean * on.values))
        damping = (
            (on.values @ modes).square().T @ residual.extra.imag[:, 0]
            if len(modes) <= RETUNED
            else 0
        )
        values, slopes = ((self.free @ part).T for part in (residual.values, residual.slopes))
        shifted = slopes - (energies + 1j * damping)[:, None, None] * values
        factors = torch.linalg.qr(
            torch.cat([shifted, leaks[:, None, None] * values], 1), mode="r"
        ).R
        inverse = self.free.T @ torch.linalg.inv(factors)
        return (
            lambda y: times(modes, (inverse @ y[:, :, None])[:, :, 0]),
            lambda c: (inverse.mH @ times(modes.T, c)[:, :, None])[:, :, 0],
        )

    def solve(self, head: Tensor, start: float, span: float, goal: float) -> Window:
        """Return the window that begins with ``head``. A residual below ``goal`` is enough."""
        trunk, tests = self.trunk, self.tests
        residual = _Residual(trunk.train, self.potential, start, span, TIMES)
        spread, gather = self._preconditioner(residual)

        def tested(coefficients: Tensor) -> Tensor:
            rows = residual(coefficients)
            return rows if tests is None else times(tests.T, rows)

        def pulled(rows: Tensor) -> Tensor:
            return gather(residual.adjoint(rows if tests is None else times(tests, rows)))

        constant = torch.nn.functional.pad(head, (0, DEGREE))
        step = _least_squares(lambda y: tested(spread(y)), pulled, -tested(constant), goal / 30)
        coefficients = constant + spread(step)
        rows = _Residual(trunk.check, self.potential, start, span, DEGREE + 5)(coefficients)
        return Window(
            coefficients, float(rows.norm()), float(times(trunk.check.values.T, rows).norm())
        )


def _least_squares(apply: Linear, adjoint: Linear, target: Tensor, enough: float) -> Tensor:
    """Conjugate gradients on the normal equations, until the residual is all but orthogonal."""
    direction = slope = adjoint(target)
    solution, size = torch.zeros_like(slope), float(slope.norm())
    for _ in range(MOST_ITERATIONS):
        if size <= max(enough, 0.01 * float(target.norm())):
            break
        image = apply(direction)
        length = (size / float(image.norm())) ** 2
        solution, target = solution + length * direction, target - length * image
        slope, before = adjoint(target), size
        size = float(slope.norm())
        direction = slope + (size / before) ** 2 * direction
    return solution
