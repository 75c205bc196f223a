"""The flux of a form: its derivatives by the test function v and by the derivatives of v."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.domain import Rule
from dxext.jets import Jet, Operator
from dxext.jets.taylor import Index, indices, zero_level
from dxext.tensors import Pointwise, to_tensor

Form = Callable[[Tensor, Tensor, Tensor], Tensor]


class Slots(NamedTuple):
    """The columns of a flux: output after output, each with its derivatives up to ``order``."""

    dim: int
    outputs: int
    order: int

    @classmethod
    def of(cls, columns: int, dim: int, outputs: int) -> "Slots":
        return cls(dim, outputs, 1 if columns == outputs * (dim + 1) else 2)

    @property
    def names(self) -> list[Index]:
        return [n for k in range(self.order + 1) for n in dict.fromkeys(indices(self.dim, k))]

    def of_output(self, columns: Tensor, output: int) -> Tensor:
        return columns.unflatten(1, (self.outputs, -1))[:, output]

    def read(self, x: Tensor, u: Tensor) -> Tensor:
        """Return the derivatives of u that the columns belong to."""
        columns = []
        for output in range(self.outputs):
            columns += [u[:, output : output + 1], dde.grad.jacobian(u, x, i=output)]
            seconds = self.names[self.dim + 1 :]
            columns += [dde.grad.hessian(u, x, component=output, i=i, j=j) for i, j in seconds]
        return torch.cat(columns, 1)

    def matrices(self, operators: list[Operator]) -> Tensor:
        """Return the (N, columns, columns) derivative of a flux by the same derivatives of u."""
        zero = torch.zeros_like(next(iter(operators[0].terms.values())))
        pairs = itertools.product(operators, self.names)
        return torch.stack([op.terms.get(name, zero) for op, name in pairs], 1).permute(2, 0, 1)


def flux_of(form: Form) -> Pointwise:
    """Return the callback that differentiates ``form(x, u, v)`` at v = 0, by each of its slots."""

    def flux(x: Tensor, u: Tensor) -> Tensor:
        with Jet(x, zero_level(x, u.shape[1])) as v:
            values = form(x, u, v.value)
            if len(v.leaves) > 3:
                raise NotImplementedError(
                    "An energy or a weak form may hold up to second derivatives of the function "
                    "that is varied."
                )
            v.node(1)
            levels = v.cotangents(values, create_graph=True)
        if len(levels) > 2:
            square = levels[2].unflatten(2, (x.shape[1], -1))
            i, j = torch.triu_indices(*square.shape[2:], device=x.device)
            levels[2] = (square + square.mT.triu(1))[..., i, j]
        return torch.cat(levels, 2).flatten(1)

    return flux


def constant_stiffness(offset: Tensor, operator: Operator) -> Tensor | None:
    """Return A if the rows g of a flux are A∇u with one A at every point, and otherwise None."""
    matrix = offset.new_zeros(len(offset), len(offset))
    for index, coefficients in operator.terms.items():
        expected = offset.new_zeros(len(offset), 1)
        if len(index) == 1:
            matrix[:, index] = expected = coefficients[:, :1]
        if not bool((coefficients == expected).all()):
            return None
    return None if offset.any() else matrix


def energy_rows(roots: Tensor, slots: Slots, seed: int) -> Pointwise:
    """Return rows whose squares sum to those of the slots times the (N, columns) ``roots``."""
    used = roots.any(0)
    if used.sum() <= 2:
        return lambda x, u: (roots * slots.read(x, u))[:, used]
    # One randomly signed sum per point has the same expected square, at a fraction of the cost.
    roots = roots * to_tensor(np.random.default_rng(seed).choice([-1.0, 1.0], roots.shape))
    return lambda x, u: (roots * slots.read(x, u)).unflatten(1, (slots.outputs, -1)).sum(2)


def hessian_rows(matrices: Tensor, slots: Slots) -> Pointwise:
    """Return rows whose squares sum to the form of ``matrices``, made positive."""
    values, vectors = torch.linalg.eigh((matrices + matrices.mT) / 2)
    values = values.abs()
    # A degenerate energy, as of the p-Laplacian where ∇u = 0, would leave u free there.
    roots = (values + 1e-3 * values.mean(0)).sqrt()[:, :, None] * vectors.mT
    roots = roots[:, values.amax(0) > 1e-12 * values.max()]
    return lambda x, u: (roots * slots.read(x, u)[:, None]).sum(2)


def is_forced(net: dde.nn.NN, rule: Rule) -> bool:
    """Say whether no weight of a net with one output can change u at the points of ``rule``."""
    x, transform = to_tensor(rule.x), net._output_transform
    if transform is None or not len(x):
        return not len(x)
    return torch.equal(transform(x, x.new_zeros(len(x), 1)), transform(x, x.new_ones(len(x), 1)))
