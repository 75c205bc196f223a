"""Run DeepXDE-style callbacks on the derivatives of a function, without the function."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import deepxde as dde
import torch
from torch import Tensor

from dxext.tensors import Pointwise

Index = tuple[int, ...]
"""The sorted axes of a partial derivative: () is the value and (0, 0) is ∂²/∂x₀²."""
Level = Callable[[int], Tensor]
"""Gives all derivatives of one order k, with shape (N, outputs, d^k)."""


def indices(dim: int, order: int) -> list[Index]:
    """Return the index of each entry of a level. Mixed derivatives appear more than once."""
    return [tuple(sorted(axes)) for axes in itertools.product(range(dim), repeat=order)]


@dataclass(frozen=True)
class Operator:
    """Linear differential operators Σ terms[α] ∂^α, with coefficients of shape (m, N)."""

    terms: dict[Index, Tensor]

    def apply(self, derivatives: dict[Index, Tensor]) -> Tensor:
        """Return the (m, N) values, given each derivative at the N points."""
        return torch.stack([c * derivatives[index] for index, c in self.terms.items()]).sum(0)

    def scaled(self, factor: Tensor) -> "Operator":
        return Operator({index: c * factor for index, c in self.terms.items()})

    def contracted(self, weights: Tensor) -> "Operator":
        """Combine the m operators at each point into one, with (m, N) ``weights``."""
        return Operator({i: (c * weights).sum(0, keepdim=True) for i, c in self.terms.items()})

    def rows(self, chosen: slice) -> "Operator":
        return Operator({index: c[chosen] for index, c in self.terms.items()})

    def at(self, points: slice) -> "Operator":
        return Operator({index: c[:, points] for index, c in self.terms.items()})


class Jet:
    """A stand-in for a function at the points ``x``, on which ``dde.grad`` works to any order.

    Each order is fetched from ``level`` when a callback first differentiates that far, and is
    a leaf of the graph, so autograd gives the callback's dependence on every derivative.
    Use it as a context manager, which yields the jet and releases its graph afterwards.
    """

    def __init__(self, x: Tensor, level: Level) -> None:
        self.x = x
        self.level = level
        self.leaves: list[Tensor] = []
        self.nodes: list[Tensor] = []
        self.follows_x = True

    def __enter__(self) -> "Jet":
        return self

    def __exit__(self, *exception: object) -> None:
        self.follows_x = False
        self.leaves, self.nodes = [], []
        dde.grad.clear()

    @property
    def value(self) -> Tensor:
        return self.node(0)[:, :, 0]

    def node(self, order: int) -> Tensor:
        if order == len(self.nodes):
            with torch.enable_grad():
                self.leaves.append(self.level(order).detach().requires_grad_())
                self.nodes.append(_Derivative.apply(self.x, self.leaves[order], self, order))
        return self.nodes[order]

    def cotangents(self, values: Tensor, *, create_graph: bool = False) -> list[Tensor]:
        """Return the derivative of each point's value with respect to each level."""
        self.follows_x = False
        if not values.requires_grad:
            return [torch.zeros_like(leaf) for leaf in self.leaves]
        return list(
            torch.autograd.grad(
                values.sum(),
                self.leaves,
                retain_graph=True,
                create_graph=create_graph,
                materialize_grads=True,
            )
        )

    def operators(self, values: Tensor) -> list[Operator]:
        """Linearise (N, m) ``values``: return the operator that acts on each output of the jet."""
        per_level = zip(*(self.cotangents(part) for part in values.unbind(1)), strict=True)
        terms: list[dict[Index, Tensor]] = [{} for _ in range(self.leaves[0].shape[1])]
        for order, parts in enumerate(per_level):
            cotangent = torch.stack(parts)
            names = indices(self.x.shape[1], order)
            used = (cotangent != 0).flatten(0, 1).any(0)
            for output, entry in used.nonzero().tolist():
                total = terms[output].get(names[entry], 0)
                terms[output][names[entry]] = total + cotangent[:, :, output, entry].contiguous()
        return [Operator(part or {(): torch.zeros_like(values.T)}) for part in terms]


class _Derivative(torch.autograd.Function):
    """One level of a jet. Its derivative with respect to x is the next level."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, leaf: Tensor, jet: Jet, order: int) -> Tensor:
        ctx.jet, ctx.order = jet, order
        return leaf.view_as(leaf)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        jet = ctx.jet
        if not jet.follows_x:
            return None, cotangent, None, None
        count, dim = jet.x.shape
        following = jet.node(ctx.order + 1).reshape(count, -1, dim)
        return (cotangent.reshape(count, -1, 1) * following).sum(1), cotangent, None, None


def outside_leaves(values: Tensor, x: Tensor) -> set[Tensor]:
    """Return the trainable tensors that a callback's ``values`` depend on, apart from its jet."""
    nodes: list[Any] = [values.grad_fn]
    seen = {None, *nodes}
    for node in nodes:
        if node is not None and not hasattr(node, "jet"):
            following = {child for child, _ in node.next_functions} - seen
            seen |= following
            nodes += following
    return {node.variable for node in nodes if hasattr(node, "variable")} - {x}


def zero_level(x: Tensor, outputs: int) -> Level:
    return lambda order: x.new_zeros(len(x), outputs, x.shape[1] ** order)


def linearise(fn: Pointwise, x: Tensor, level: Level) -> tuple[Tensor, list[Operator]]:
    """Return the (m, N) values of ``fn`` on a jet, and its linearisation there."""
    x = x.detach().requires_grad_()
    with torch.enable_grad(), Jet(x, level) as jet:
        values = fn(x, jet.value)
        return values.detach().T, jet.operators(values)


def run(fn: Pointwise, x: Tensor, level: Level) -> Tensor:
    """Return the (m, N) values of ``fn`` on a jet."""
    x = x.detach().requires_grad_()
    with torch.enable_grad(), Jet(x, level) as jet:
        return fn(x, jet.value).detach().T


def affine_parts(fn: Pointwise, x: Tensor, outputs: int) -> tuple[Tensor, list[Operator]] | None:
    """Return the offset and operators of ``fn`` if it is affine in u at every point, else None."""
    offset, operators = linearise(fn, x, zero_level(x, outputs))
    generator = torch.Generator(x.device).manual_seed(0)
    # Sizes span many decades, so a nonlinearity shows whatever the units of u.
    size = 10 ** x.new_empty(len(x)).uniform_(-6, 24, generator=generator)
    probe: dict[Index, Tensor] = {}

    def level(order: int) -> Tensor:
        names = indices(x.shape[1], order)
        for name in dict.fromkeys(names):
            probe[name] = size * x.new_empty(outputs, len(x)).uniform_(-1, 1, generator=generator)
        return torch.stack([probe[name].T for name in names], 2)

    miss, bound = run(fn, x, level) - offset, offset.abs()
    for output, operator in enumerate(operators):
        miss = miss - operator.apply({name: values[output] for name, values in probe.items()})
        bound = bound + size * sum(c.abs() for c in operator.terms.values())
    return (offset, operators) if bool((miss.abs() <= 1e-11 * bound).all()) else None
