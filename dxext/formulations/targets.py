"""A condition at the points of a rule."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import deepxde as dde
import torch
from torch import Tensor

from dxext.domain import Rule
from dxext.jets import Integrals, PointRows, Rows, Sum
from dxext.jets.activations import gradients
from dxext.tensors import Array, Pointwise, to_tensor

Side = tuple[Array, Pointwise]
Run = Callable[[Tensor, Pointwise], Tensor]


@dataclass(frozen=True, eq=False)
class Target:
    """What one output, or its normal ``derivative``, must equal.

    That is ``values``, or ``robin(u)``, plus its values at the ``partners`` times their factors.
    """

    rule: Rule
    values: Tensor
    component: int
    derivative: bool = False
    robin: Callable[[Tensor], Tensor] | None = None
    partners: Sequence[tuple[Array, Tensor]] = ()
    averaged: bool = False
    """Whether only the mean of the error must vanish."""

    @property
    def on_boundary(self) -> bool:
        return self.rule.normals is not None

    @property
    def is_wall(self) -> bool:
        """Whether this is a Dirichlet condition."""
        return self.on_boundary and not (self.derivative or self.partners)

    @property
    def shares(self) -> Tensor:
        """The weights, scaled to sum to 1."""
        return to_tensor(self.rule.weights / self.rule.weights.sum())

    def data(self, u: Tensor) -> Tensor:
        return self.values if self.robin is None else self.robin(u)

    @functools.cached_property
    def slopes(self) -> Tensor:
        """The (N,) derivative of Robin's data by u, at u = 0."""
        zero = torch.zeros_like(self.values, requires_grad=True)
        with torch.enable_grad():
            return gradients(self.data(zero).sum(), [zero])[0][:, 0]

    def trace(self, x: Tensor, u: Tensor, derivative: bool) -> Tensor:
        if not derivative:
            return u[:, self.component : self.component + 1]
        slope = dde.grad.jacobian(u, x, i=self.component)
        return (slope * to_tensor(self.rule.normals)).sum(1, keepdim=True)

    def _sides(self, derivative: bool, own: float, others: float) -> list[Side]:
        def side(factor: Tensor | float) -> Pointwise:
            return lambda x, u: factor * self.trace(x, u, derivative)

        return [(self.rule.x, side(own)), *((x, side(others * f)) for x, f in self.partners)]

    @property
    def traces(self) -> list[Side]:
        """The error without its data."""
        return self._sides(self.derivative, 1, -1)

    @property
    def errors(self) -> list[Side]:
        (points, own), *others = self.traces
        return [(points, lambda x, u: own(x, u) - self.data(self.trace(x, u, False))), *others]

    @property
    def duals(self) -> list[Side]:
        """What multiplies the error in Green's identity: v for a flux, and -∂v/∂n for a value."""
        factor = (1 if self.derivative else -1) / (2 if self.partners else 1)
        return self._sides(not self.derivative, factor, factor)

    def rows(self, net: dde.nn.NN, sides: list[Side], scale: Tensor) -> Rows:
        rows = Sum([PointRows(net, to_tensor(x), fn, scale) for x, fn in sides])
        return Integrals(self.shares.sqrt()[None], rows) if self.averaged else rows

    def mean_square(self, run: Run) -> Tensor:
        error = torch.stack([run(to_tensor(x), fn) for x, fn in self.errors]).sum(0)
        return (self.shares @ error).square() if self.averaged else self.shares @ error.square()
