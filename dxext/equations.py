"""Equations, each in strong, energy and weak form. They know neither points nor optimisers."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import deepxde as dde
from torch import Tensor

from dxext.domain import Box
from dxext.formulations.conditions import as_list
from dxext.tensors import column, require_finite

Field = Callable[[Tensor], Tensor]


@runtime_checkable
class Problem(Protocol):
    """What ``solve`` needs. Without a Dirichlet condition in ``bcs``, u = 0 on the boundary."""

    geom: dde.geometry.Geometry
    bcs: Any

    def pde(self, x: Tensor, u: Tensor) -> Tensor: ...

    def energy(self, x: Tensor, u: Tensor) -> Tensor: ...

    def form(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor: ...


def gradient(u: Tensor, x: Tensor) -> Tensor:
    return dde.grad.jacobian(u, x, i=0)


def laplacian(u: Tensor, x: Tensor) -> Tensor:
    return sum(dde.grad.hessian(u, x, i=i, j=i) for i in range(x.shape[1]))


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def sample_field(field: Field, x: Tensor, name: str) -> Tensor:
    """Return a user's function at ``x`` as a finite (N, 1) tensor."""
    # The function may itself differentiate by x, as a manufactured source does.
    values = column(field(x.detach().clone().requires_grad_()), x, name).detach()
    return require_finite(values, x, name)


class Poisson:
    """The equation -Δu = source.

    Args:
        geom: An interval or a box.
        source: Maps a torch (N, d) tensor to (N, 1) or (N,).
        bcs: ``dde.icbc.DirichletBC`` conditions that cover the boundary, and ``PointSetBC``
            measurements. With no Dirichlet condition, u = 0 on the whole boundary.
    """

    def __init__(self, geom: dde.geometry.Geometry, source: Field, bcs: Any = ()) -> None:
        Box.of(geom)
        if not callable(source):
            raise TypeError(f"source must be a function of x, not {type(source).__name__}.")
        self.geom, self.source, self.bcs = geom, source, as_list(bcs)

    def f(self, x: Tensor) -> Tensor:
        return sample_field(self.source, x, "source")

    def pde(self, x: Tensor, u: Tensor) -> Tensor:
        return -laplacian(u, x) - self.f(x)

    def energy(self, x: Tensor, u: Tensor) -> Tensor:
        return dot(gradient(u, x), gradient(u, x)) / 2 - self.f(x) * u

    def form(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return dot(gradient(u, x), gradient(v, x)) - self.f(x) * v
