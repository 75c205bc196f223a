"""Rows that a callback gives at points."""

import copy
from collections.abc import Callable, Iterator, Sequence

import deepxde as dde
import torch
from torch import Tensor

from dxext.jets.activations import gradients
from dxext.jets.closed_form import ClosedForm
from dxext.jets.dense import Dense, is_dense
from dxext.jets.frame import Factors, Frame
from dxext.jets.layered import Layered
from dxext.jets.rows import Rows
from dxext.jets.supplier import Layers, Operators, Supplier, at
from dxext.jets.taylor import Jet, Level, affine_parts, linearise, outside_leaves, run
from dxext.jets.traced import Traced
from dxext.nets import Shallow
from dxext.tensors import Array, Pointwise, to_numpy

SURVEYED_POINTS = 128
"""How many of a block's points help to choose a frame."""


def supplier_for(net: dde.nn.NN) -> Supplier:
    if isinstance(net, Shallow):
        return ClosedForm(net)
    return Dense(net) if is_dense(net) else Traced(net)


def count_outputs(net: dde.nn.NN, x: Tensor) -> int:
    """Return the number of outputs before the output transform."""
    return len(supplier_for(net).derivatives(x[:2], [()])[()])


def _on_raw_output(net: dde.nn.NN, fn: Pointwise) -> Pointwise:
    """Fold the net's output transform into ``fn``, so that suppliers need not know of it."""
    transform = net._output_transform
    return fn if transform is None else lambda x, y: fn(x, transform(x, y))


def evaluate(net: dde.nn.NN, x: Tensor, fn: Pointwise) -> Tensor:
    """Return ``fn(x, net(x))`` without a graph, in memory that does not grow with the net."""
    return run(_on_raw_output(net, fn), x, supplier_for(net).level(x)).T


def survey(net: dde.nn.NN, x: Tensor, fn: Pointwise) -> Array:
    """Return ``fn`` on one fixed jet, so that only its sources and coefficients vary with x."""
    outputs = count_outputs(net, x)

    def level(order: int) -> Tensor:
        entries = torch.arange(outputs * x.shape[1] ** order, device=x.device).view(outputs, -1)
        return (0.7 / (order + 1 + entries / 3)).expand(len(x), -1, -1)

    return to_numpy(run(_on_raw_output(net, fn), x, level).sum(0))


class PointRows(Rows):
    """The m columns of ``fn(x, net(x))``, column after column, each point times its ``scale``.

    An affine callback is run only here, to find its coefficients. Any other is linearised afresh
    whenever a Jacobian is asked for. ``variables`` are trained as the end of the trunk.
    """

    def __init__(
        self,
        net: dde.nn.NN,
        x: Tensor,
        fn: Pointwise,
        scale: Tensor,
        variables: Sequence[Tensor] = (),
    ) -> None:
        self.x, self.scale, self.net, self.direct = x, scale, net, fn
        self.supplier, self.variables = supplier_for(net), list(variables)
        self.fn = _on_raw_output(net, lambda x, u: fn(x, u) * scale[:, None])
        self.outputs = slice(None)
        self.leaves: set[Tensor] = set()
        """The trainable tensors in the callback and the output transform."""
        parts = affine_parts(self._watched, x, count_outputs(net, x))
        if self.leaves.intersection(variables):
            parts = None
        self.operators: Operators | None = None if parts is None else dict(enumerate(parts[1]))
        self.offset = None if parts is None else parts[0].flatten()
        self.order = 0
        self.size = len(self.values() if self.offset is None else self.offset)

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

    def layers(self) -> Layers:
        layers = self.supplier.layers(self.x)
        return Layers([*layers.hidden, *self.variables], layers.heads)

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

    @property
    def outruns_autograd(self) -> bool:
        """Whether ``traced_values`` needs neither the callback nor autograd's derivatives in x."""
        return self.offset is not None and not self.leaves and isinstance(self.supplier, Dense)

    def traced_values(self) -> Tensor:
        if not torch.is_grad_enabled():
            return self.values()
        if not self.outruns_autograd:
            return self.direct_values()
        assert isinstance(self.supplier, Dense) and self.operators and self.offset is not None
        return self.offset + self.supplier.apply_with_graph(self.x, self.operators).flatten()

    def direct_values(self) -> Tensor:
        """Return the values as DeepXDE would compute them."""
        x = self.x.detach().requires_grad_()
        return (self.direct(x, self.net(x)[:, self.outputs]).T * self.scale).flatten()

    def basis(self) -> Tensor:
        return self.supplier.basis(self.x, self.linearised())

    def jacobian(self, frame: Frame | None = None) -> Tensor:
        if frame is None:
            by_trunk = self.supplier.jacobian(self.x, self.linearised())
        else:
            assert isinstance(self.supplier, Layered)
            by_trunk = self.supplier.sketch(self.x, self.linearised(), frame)
        return torch.cat([by_trunk, self._by_variables()]) if self.variables else by_trunk

    def _by_variables(self) -> Tensor:
        if not self.leaves.intersection(self.variables):
            return self.x.new_zeros(sum(map(torch.numel, self.variables)), self.size)
        x = self.x.detach().requires_grad_()
        with torch.enable_grad(), Jet(x, self._level()) as jet:
            values = self.fn(x, jet.value).T.flatten()
            jet.follows_x = False
            # The gradient is linear in the dual, and its slope there is a column of the Jacobian.
            dual = torch.zeros_like(values, requires_grad=True)
            slopes = gradients(values @ dual, self.variables, graph=True)
            entries = torch.cat([slope.flatten() for slope in slopes])
            return torch.stack([gradients(entry, [dual])[0] for entry in entries])

    def pullback(self, weights: Tensor) -> Tensor:
        per_point = weights.view(-1, len(self.x))
        combined = {i: operator.contracted(per_point) for i, operator in self.linearised().items()}
        by_trunk = self.supplier.pullback(self.x, combined)
        return torch.cat([by_trunk, self._by_variables() @ weights]) if self.variables else by_trunk

    def factors(self) -> Iterator[Factors]:
        """Yield the layers' factors at a sample of the points, weighted to stand for them all."""
        assert isinstance(self.supplier, Layered)
        stride = -(-len(self.x) // SURVEYED_POINTS)
        sample = slice(None, None, stride)
        root = self.x.new_full((), stride**0.5)
        operators = {i: op.scaled(root) for i, op in at(self.linearised(), sample).items()}
        # A copy leaves the supplier's own record of the points in place.
        for _, _, factors in copy.copy(self.supplier).factors(self.x[sample], operators):
            yield from factors

    def blocks(self) -> list["PointRows"]:
        return [self]

    def mapped(self, change: Callable[["PointRows"], "PointRows"]) -> "PointRows":
        return change(self)

    def tangent(self) -> "PointRows":
        other = copy.copy(self)
        other.operators = self.linearised()
        return other

    def on(self, net: dde.nn.NN, output: int = 0) -> "PointRows":
        other = copy.copy(self)
        other.operators = dict(enumerate(self.linearised().values(), output))
        other.outputs = slice(output, output + len(other.operators))
        other.offset, other.variables = self.x.new_zeros(self.size), []
        other.net, other.supplier = net, supplier_for(net)
        return other
