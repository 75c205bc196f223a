"""Vectors of weighted quantities that depend on a net, with their Jacobians."""

import abc
import copy
from collections.abc import Sequence

import deepxde as dde
import torch
from torch import Tensor

from dxext.jets.closed_form import ClosedForm
from dxext.jets.supplier import Layers, Supplier
from dxext.jets.taylor import Operator, affine_parts, linearise, run
from dxext.jets.traced import Traced
from dxext.nets import Shallow
from dxext.tensors import Array, Pointwise, to_numpy

PULLBACK_ENTRIES = 2**21


def supplier_for(net: dde.nn.NN) -> Supplier:
    return ClosedForm(net) if isinstance(net, Shallow) else Traced(net)


def _on_raw_output(net: dde.nn.NN, fn: Pointwise) -> Pointwise:
    """Fold the net's output transform into ``fn``, so that suppliers need not know of it."""
    transform = net._output_transform
    return fn if transform is None else lambda x, y: fn(x, transform(x, y))


def evaluate(net: dde.nn.NN, x: Tensor, fn: Pointwise) -> Tensor:
    """Return ``fn(x, net(x))`` without a graph, in memory that does not grow with the net."""
    return run(_on_raw_output(net, fn), x, supplier_for(net).level(x)).T


def survey(net: dde.nn.NN, x: Tensor, fn: Pointwise) -> Array:
    """Return ``fn`` on one fixed jet, so that only its sources and coefficients vary with x."""
    outputs = len(supplier_for(net).derivatives(x[:1], [()])[()])
    values = run(fn, x, lambda k: x.new_full((len(x), outputs, x.shape[1] ** k), 0.7 / (k + 1)))
    return to_numpy(values.sum(0))


def joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), -1)


class Rows(abc.ABC):
    """A vector of ``size`` quantities. Its Jacobians are stored transposed: (parameters, size)."""

    size: int
    offset: Tensor | None
    """The values under a zero head if they are affine in the head, and otherwise None."""

    @abc.abstractmethod
    def layers(self) -> Layers: ...

    @abc.abstractmethod
    def values(self) -> Tensor: ...

    @abc.abstractmethod
    def basis(self) -> Tensor:
        """Return the Jacobian in the head."""

    @abc.abstractmethod
    def jacobian(self) -> Tensor:
        """Return the Jacobian in the trunk."""

    @abc.abstractmethod
    def pullback(self, weights: Tensor) -> Tensor:
        """Return ``jacobian() @ weights``, without holding the Jacobian."""

    @abc.abstractmethod
    def on(self, net: dde.nn.NN, output: int = 0) -> "Rows":
        """Return the linear part of these rows, acting on a raw output of another net."""


class PointRows(Rows):
    """The m columns of ``fn(x, net(x))``, column after column, each point times its ``scale``.

    An affine callback is run only here, to find its coefficients. Any other is linearised afresh
    whenever a Jacobian is asked for.
    """

    def __init__(self, net: dde.nn.NN, x: Tensor, fn: Pointwise, scale: Tensor) -> None:
        self.x, self.scale, self.net, self.direct = x, scale, net, fn
        self.supplier = supplier_for(net)
        self.fn = _on_raw_output(net, lambda x, u: fn(x, u) * scale[:, None])
        outputs = len(self.supplier.derivatives(x[:1], [()])[()])
        self.outputs = slice(0, outputs)
        parts = affine_parts(self.fn, x, outputs)
        self.operators = None if parts is None else parts[1]
        self.offset = None if parts is None else parts[0].flatten()
        self.size = len(self.values() if self.offset is None else self.offset)

    def layers(self) -> Layers:
        return self.supplier.layers(self.x)

    def linearised(self) -> list[Operator]:
        return self.operators or linearise(self.fn, self.x, self.supplier.level(self.x))[1]

    def values(self) -> Tensor:
        if self.operators is None or self.offset is None:
            return run(self.fn, self.x, self.supplier.level(self.x)).flatten()
        names = dict.fromkeys(name for operator in self.operators for name in operator.terms)
        jet = self.supplier.derivatives(self.x, names)
        total = self.offset
        for output, operator in enumerate(self.operators, self.outputs.start):
            total = total + operator.apply({name: jet[name][output] for name in names}).flatten()
        return total

    def pointwise(self) -> Tensor:
        """Return one unscaled value per point: the column, or the norm of several."""
        values = self.values().view(-1, len(self.x)) / self.scale
        return values[0] if len(values) == 1 else values.norm(dim=0)

    def traced_values(self) -> Tensor:
        """Return the values by plain autograd, with their graph."""
        x = self.x.detach().requires_grad_()
        return (self.direct(x, self.net(x)).T * self.scale).flatten()

    def basis(self) -> Tensor:
        parts = [self.supplier.basis(self.x, operator) for operator in self.linearised()]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def jacobian(self) -> Tensor:
        pairs = zip(self.linearised(), self.layers().head()[self.outputs], strict=True)
        parts = (self.supplier.jacobian(self.x, operator, head) for operator, head in pairs)
        total = next(parts)
        for part in parts:
            total += part
        return total

    def pullback(self, weights: Tensor) -> Tensor:
        layers, weights = self.layers(), weights.view(-1, len(self.x))
        total = torch.zeros_like(layers.trunk())
        step = max(PULLBACK_ENTRIES // max(len(total), 1), 64)
        for operator, head in zip(self.linearised(), layers.head()[self.outputs], strict=True):
            combined = operator.contracted(weights)
            for start in range(0, len(self.x), step):
                points = slice(start, start + step)
                total += self.supplier.jacobian(self.x[points], combined.at(points), head).sum(1)
        return total

    def on(self, net: dde.nn.NN, output: int = 0) -> "PointRows":
        other = copy.copy(self)
        other.operators, other.offset = self.linearised(), self.x.new_zeros(self.size)
        other.net, other.supplier = net, supplier_for(net)
        other.outputs = slice(output, output + len(other.operators))
        return other


class Stack(Rows):
    """Several sets of rows, end to end."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self.parts = list(parts)
        self.size = sum(part.size for part in parts)
        offsets = [part.offset for part in parts if part.offset is not None]
        self.offset = joined(offsets) if len(offsets) == len(parts) else None

    def layers(self) -> Layers:
        return self.parts[0].layers()

    def values(self) -> Tensor:
        return joined([part.values() for part in self.parts])

    def basis(self) -> Tensor:
        return joined([part.basis() for part in self.parts])

    def jacobian(self) -> Tensor:
        return joined([part.jacobian() for part in self.parts])

    def pullback(self, weights: Tensor) -> Tensor:
        pairs = zip(self.parts, weights.split([part.size for part in self.parts]), strict=True)
        return torch.stack([part.pullback(w) for part, w in pairs]).sum(0)

    def on(self, net: dde.nn.NN, output: int = 0) -> "Stack":
        return Stack([part.on(net, output) for part in self.parts])


class Integrals(Rows):
    """Weighted sums of other rows, such as weak residuals, norms and overlaps."""

    def __init__(self, weights: Tensor, rows: Rows) -> None:
        self.weights, self.rows = weights, rows
        self.size = len(weights)
        self.offset = None if rows.offset is None else weights @ rows.offset

    def layers(self) -> Layers:
        return self.rows.layers()

    def values(self) -> Tensor:
        return self.weights @ self.rows.values()

    def basis(self) -> Tensor:
        return self.rows.basis() @ self.weights.T

    def jacobian(self) -> Tensor:
        return self.rows.jacobian() @ self.weights.T

    def pullback(self, weights: Tensor) -> Tensor:
        return self.rows.pullback(weights @ self.weights)

    def on(self, net: dde.nn.NN, output: int = 0) -> "Integrals":
        return Integrals(self.weights, self.rows.on(net, output))
