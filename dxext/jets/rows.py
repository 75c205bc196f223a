"""Vectors of weighted quantities that depend on a net, with their Jacobians."""

import abc
import copy
from collections.abc import Sequence

import deepxde as dde
import torch
from torch import Tensor

from dxext.jets.closed_form import ClosedForm
from dxext.jets.dense import Dense, is_dense
from dxext.jets.supplier import Layers, Operators, Supplier
from dxext.jets.taylor import Level, affine_parts, linearise, outside_leaves, run
from dxext.jets.traced import Traced
from dxext.nets import Shallow
from dxext.tensors import Array, Pointwise, to_numpy


def supplier_for(net: dde.nn.NN) -> Supplier:
    if isinstance(net, Shallow):
        return ClosedForm(net)
    return Dense(net) if is_dense(net) else Traced(net)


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
        self.leaves: set[Tensor] = set()
        """The trainable tensors in the callback and the output transform."""
        parts = affine_parts(self._watched, x, outputs)
        self.operators = None if parts is None else dict(enumerate(parts[1]))
        self.offset = None if parts is None else parts[0].flatten()
        self.order = 0
        self.size = len(self.values() if self.offset is None else self.offset)

    def layers(self) -> Layers:
        return self.supplier.layers(self.x)

    def _watched(self, x: Tensor, y: Tensor) -> Tensor:
        values = self.fn(x, y)
        self.leaves |= outside_leaves(values, x)
        return values

    def _level(self) -> Level:
        """Return the net's jet. It remembers how far the callback differentiates."""
        level = self.supplier.level(self.x, self.order)

        def remembered(order: int) -> Tensor:
            self.order = max(self.order, order)
            return level(order)

        return remembered

    def linearised(self) -> Operators:
        return self.operators or dict(enumerate(linearise(self.fn, self.x, self._level())[1]))

    def values(self) -> Tensor:
        if self.operators is None or self.offset is None:
            return run(self.fn, self.x, self._level()).flatten()
        return self.offset + self.supplier.apply(self.x, self.operators).flatten()

    def pointwise(self) -> Tensor:
        """Return one unscaled value per point: the column, or the norm of several."""
        values = self.values().view(-1, len(self.x)) / self.scale
        return values[0] if len(values) == 1 else values.norm(dim=0)

    def traced_values(self) -> Tensor:
        """Return the values with their graph, unless gradients are off."""
        if not torch.is_grad_enabled():
            return self.values()
        if self.operators is not None and self.offset is not None and not self.leaves:
            applied = self.supplier.apply_with_graph(self.x, self.operators)
            if applied is not None:
                return self.offset + applied.flatten()
        x = self.x.detach().requires_grad_()
        return (self.direct(x, self.net(x)[:, self.outputs]).T * self.scale).flatten()

    def basis(self) -> Tensor:
        return self.supplier.basis(self.x, self.linearised())

    def jacobian(self) -> Tensor:
        return self.supplier.jacobian(self.x, self.linearised())

    def pullback(self, weights: Tensor) -> Tensor:
        weights = weights.view(-1, len(self.x))
        combined = {i: operator.contracted(weights) for i, operator in self.linearised().items()}
        return self.supplier.pullback(self.x, combined)

    def on(self, net: dde.nn.NN, output: int = 0) -> "PointRows":
        other = copy.copy(self)
        other.operators = dict(enumerate(self.linearised().values(), output))
        other.outputs = slice(output, output + len(other.operators))
        other.offset = self.x.new_zeros(self.size)
        other.net, other.supplier = net, supplier_for(net)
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
