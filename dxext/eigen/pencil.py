"""Each method's merit for k states on one trunk, with their heads solved exactly."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

import deepxde as dde
import torch
from torch import Tensor

from dxext.formulations.systems import Iterate, System
from dxext.jets import Integrals, Rows, Stack
from dxext.linalg import Span, gram

RIDGE = 1e-12
"""Below this the rounding of the whitened matrices keeps Newton's method from converging."""
NEWTON_STEPS = 2
ROUNDS = 2
FACTOR_ENTRIES = 2e7
"""States take their steps together, as many as have factors that fit in this many numbers."""


@dataclass(frozen=True)
class Parts:
    """The rows of one state u, built on a scalar twin of the net."""

    operator: Stack
    """(H - σ)u at the points, and then the conditions. Measured data gives it an offset."""
    values: Rows
    """u at the points."""
    paired: Rows
    """The first rows of ``operator`` times these sum to ⟨u, (H - σ)u⟩."""
    norm: float
    """The mean square of a normalised state."""
    energy: float | None
    """E - σ if that is given."""
    longest_step: float
    """The fraction of its norm that a state may move in one step."""
    start: Callable[[float], Tensor]
    """Gives first guesses at the heads, for a ridge."""


@dataclass(frozen=True)
class States(Iterate):
    """``residual`` holds each state's weights on the operator's rows, and ``tested`` its E - σ."""

    merit: float


class Pencil(System):
    """Rayleigh-Ritz orders the states, and Newton's method takes each to the method's optimum.

    Rayleigh-Ritz alone stops near the square root of rounding, and pays for every error of
    quadrature. Newton's steps work on the pointwise residual, which vanishes at the solution.
    """

    solves_head = True

    def __init__(self, net: dde.nn.NN, parts: Parts, unit_metric: Rows) -> None:
        self.net, self.parts = net, parts
        self.unit_metric = unit_metric.on(net)
        count = self.unit_metric.layers().outputs
        self.trial = self.metric = Stack([unit_metric.on(net, state) for state in range(count)])

    @abc.abstractmethod
    def _equations(self, ridge: float, operator: Tensor, paired: Tensor) -> "_Equations": ...

    @abc.abstractmethod
    def _energies(self, paired: Tensor, states: Tensor, applied: Tensor) -> Tensor:
        """Return each state's best E - σ, given its ``paired``, ``values`` and ``operator``."""

    @abc.abstractmethod
    def _merit(self, residuals: Tensor, energies: Tensor) -> tuple[Tensor, float]:
        """Return the weights that the merit's gradient puts on the rows, and the merit."""

    def fit(self, ridge: float = 0.0) -> States:
        parts, ridge = self.parts, max(ridge, RIDGE)
        heads = parts.start(ridge)
        operator, paired = parts.operator.on(self.net).basis(), parts.paired.on(self.net).basis()
        values, offset = paired[:, : parts.values.size], parts.operator.offset
        assert offset is not None
        equations = self._equations(ridge, operator, paired)
        span = equations.span

        def residuals(heads: Tensor) -> tuple[Tensor, Tensor]:
            states, applied = heads @ values, heads @ operator + offset
            energies = self._energies(heads @ paired, states, applied)
            if parts.energy is not None:
                energies = torch.full_like(energies, parts.energy)
            applied[:, : values.shape[1]] -= energies[:, None] * states
            return energies, applied

        size, unit = len(span.r), parts.norm**0.5
        for _ in range(ROUNDS):
            gauge = span.whiten(values @ (heads @ values).T)
            gauge, moved = gauge / gauge.norm(dim=0), 0.0
            for batch in heads.split(max(int(FACTOR_ENTRIES / size**2), 1)):
                solvers = [
                    _bordered(equations.jacobian(*pair), gauge)
                    for pair in zip(residuals(batch)[0], batch @ values, strict=True)
                ]
                for _ in range(NEWTON_STEPS):
                    misses = equations.value(*residuals(batch), batch)
                    whitened = [solve(miss) for solve, miss in zip(solvers, misses, strict=True)]
                    steps = span.coefficients(torch.cat(whitened, 1)).T
                    lengths = (steps @ values).norm(dim=1, keepdim=True) / unit
                    batch -= steps * (parts.longest_step / lengths).clamp(max=1)
                    moved = max(moved, float(lengths.max()))
                del solvers
            states, applied = heads @ values, (heads @ operator + offset)[:, : paired.shape[1]]
            heads = diagonalised(states @ states.T, heads @ paired @ applied.T)[1] @ heads * unit
            if not 1e-3 < moved < 10 * parts.longest_step:
                break
        self.unit_metric.layers().set_head(heads)
        energies, residual = residuals(heads)
        weights, merit = self._merit(residual, energies)
        shrinkage = (span.ridge * heads).flatten()
        return States(weights, energies, span, shrinkage, merit + float(shrinkage @ shrinkage) / 2)

    def decrease(self, before: Iterate, after: Iterate) -> float:
        assert isinstance(before, States) and isinstance(after, States)
        return before.merit - after.merit


@dataclass(frozen=True)
class _Equations:
    """What a state's head must satisfy, in the whitened coordinates of ``span``."""

    span: Span
    jacobian: Callable[[Tensor, Tensor], Tensor]
    """Of one state's energy and values."""
    value: Callable[[Tensor, Tensor, Tensor], Tensor]
    """Of the energies, residuals and heads of some states, one row each."""


class RayleighQuotient(Pencil):
    """Deep Ritz: the merit is the sum of the states' Rayleigh quotients."""

    def _equations(self, ridge: float, operator: Tensor, paired: Tensor) -> _Equations:
        span, count = Span(self.unit_metric.basis(), ridge), self.parts.values.size
        tests, shrink = span.whiten(paired), span.whiten(span.ridge.diag())
        stiffness = span.whiten(operator @ tests.T).T + shrink @ shrink.T
        mass = gram(tests[:, :count])
        return _Equations(
            span,
            lambda energy, state: stiffness - energy * mass,
            lambda energy, residual, head: residual @ tests.T + (span.ridge * head) @ shrink.T,
        )

    def _energies(self, paired: Tensor, states: Tensor, applied: Tensor) -> Tensor:
        return (paired * applied).sum(1) / states.square().sum(1)

    def _merit(self, residuals: Tensor, energies: Tensor) -> tuple[Tensor, float]:
        parts = self.parts
        assert parts.operator.offset is not None
        # The quotient holds ⟨Du, Du - y⟩ of the misfit to data y, whose square is wanted.
        misfit = float(residuals[0] @ parts.operator.offset)
        return residuals, (float(energies.sum()) * parts.norm + misfit) / 2

    def gradient(self, at: Iterate) -> Tensor:
        parts = [self.parts.paired.on(self.net, j).pullback(w) for j, w in enumerate(at.residual)]
        return torch.stack(parts).sum(0)

    def unit_gradients(self, at: Iterate, net: dde.nn.NN | None = None) -> Tensor:
        return self.parts.paired.on(net or self.net).basis() @ at.residual.T


class LeastResidual(Pencil):
    """The PINN's merit is the squared strong residual. With ``tests`` it is the WAN's weak one."""

    def __init__(self, net: dde.nn.NN, parts: Parts, tests: Tensor | None = None) -> None:
        self.tests = tests
        super().__init__(
            net, parts, parts.operator if tests is None else Integrals(tests, parts.operator)
        )

    def _tested(self, rows: Tensor) -> Tensor:
        return rows if self.tests is None else rows @ self.tests[:, : rows.shape[-1]].T

    def _equations(self, ridge: float, operator: Tensor, paired: Tensor) -> _Equations:
        operator = self._tested(operator)
        span = Span(operator, ridge)
        values = span.whiten(self._tested(paired[:, : self.parts.values.size]))
        count = values.shape[1]
        # The whitened operator has orthonormal rows, so the normal equations are well conditioned
        # away from the states themselves, and the bordering takes those out.
        cross = span.q[:, :count] @ values.T
        cross, mass = cross + cross.T, gram(values)
        identity = torch.eye(len(mass), device=mass.device)

        def value(energy: Tensor, residual: Tensor, head: Tensor) -> Tensor:
            residual = self._tested(residual)
            extended = torch.cat([residual, span.ridge * head], 1)
            return extended @ span.q.T - energy[:, None] * (residual[:, :count] @ values.T)

        def jacobian(energy: Tensor, state: Tensor) -> Tensor:
            matrix = identity - energy * cross + energy**2 * mass
            if self.parts.energy is not None:
                return matrix
            # A free energy takes up the part of any change that lies along the state.
            along = torch.nn.functional.normalize(self._tested(state), dim=0)
            taken = span.q[:, :count] @ along - energy * values @ along
            return matrix.addr_(taken, taken, alpha=-1)

        return _Equations(span, jacobian, value)

    def _energies(self, paired: Tensor, states: Tensor, applied: Tensor) -> Tensor:
        states = self._tested(states)
        return (states * self._tested(applied)[:, : states.shape[1]]).sum(1) / states.square().sum(
            1
        )

    def _merit(self, residuals: Tensor, energies: Tensor) -> tuple[Tensor, float]:
        tested = self._tested(residuals)
        return residuals if self.tests is None else tested @ self.tests, float(
            tested.square().sum()
        ) / 2

    def gradient(self, at: Iterate) -> Tensor:
        operator, values = self.parts.operator, self.parts.values
        parts = [
            operator.on(self.net, j).pullback(w)
            - e * values.on(self.net, j).pullback(w[: values.size])
            for j, (w, e) in enumerate(zip(at.residual, at.tested, strict=True))
        ]
        return torch.stack(parts).sum(0)

    def unit_gradients(self, at: Iterate, net: dde.nn.NN | None = None) -> Tensor:
        operator, values = (
            rows.on(net or self.net) for rows in (self.parts.operator, self.parts.values)
        )
        return operator.basis() @ at.residual.T - at.tested * (
            values.basis() @ at.residual[:, : values.size].T
        )


def _bordered(matrix: Tensor, gauge: Tensor) -> Callable[[Tensor], Tensor]:
    """Factorise ``matrix`` on the directions that are orthogonal to the columns of ``gauge``."""
    size, count = gauge.shape
    bordered = matrix.new_zeros(size + count, size + count)
    bordered[:size, :size], bordered[:size, size:], bordered[size:, :size] = matrix, gauge, gauge.T
    # The partner of a state whose degenerate level was cut leaves the matrix singular.
    bordered.diagonal()[:size] += 1e-12
    factors = torch.linalg.lu_factor_ex(bordered)[:2]
    pad = torch.nn.functional.pad
    return lambda value: torch.linalg.lu_solve(*factors, pad(value, (0, count))[:, None])[:size]


def diagonalised(overlaps: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues within a few states, ascending, and the mixes of unit norm."""
    factor, failed = torch.linalg.cholesky_ex(overlaps)
    if failed or not matrix.isfinite().all():
        raise FloatingPointError("The states collapsed to zero or onto each other, or became NaN.")
    inverse = torch.linalg.inv(factor)
    energies, vectors = torch.linalg.eigh(inverse @ (matrix + matrix.T) @ inverse.T / 2)
    return energies, (vectors * vectors.diagonal().sign().add(0.5).sign()).T @ inverse
