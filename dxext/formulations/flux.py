"""The weak residual ∫ g₀v + g·∇v of a flux (g₀, g), as rows. Deep Ritz and the WAN share it."""

from collections.abc import Callable, Sequence

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.domain import Rule
from dxext.formulations.conditions import Sample, Target
from dxext.formulations.systems import Galerkin
from dxext.jets import Jet, Operator, PointRows, Stack, affine_parts
from dxext.jets.taylor import linearise, zero_level
from dxext.tensors import Pointwise, to_tensor

Form = Callable[[Tensor, Tensor, Tensor], Tensor]

PLAIN_RIDGE = 1e-9
"""Unless integrated by parts, the summands stay large at the solution, and so does rounding."""


def flux_of(form: Form) -> Pointwise:
    """Return the callback that gives the derivatives of ``form(x, u, v)`` by (v, ∇v) at v = 0."""

    def flux(x: Tensor, u: Tensor) -> Tensor:
        if u.shape[1] != 1:
            raise NotImplementedError(f"The net must have one output, not {u.shape[1]}.")
        with Jet(x, zero_level(x, 1)) as v:
            values = form(x, u, v.value)
            if len(v.leaves) > 2:
                raise NotImplementedError(
                    "An energy or a weak form may hold only first derivatives of the function "
                    "that is varied."
                )
            v.node(1)
            return torch.cat(v.cotangents(values, create_graph=True), 2)[:, 0]

    return flux


def constant_stiffness(offset: Tensor, operator: Operator) -> Tensor | None:
    """Return A if the flux is g = A∇u with one matrix A at every point, and otherwise None."""
    dim = len(offset) - 1
    matrix = offset.new_zeros(dim, dim)
    for index, coefficients in operator.terms.items():
        expected = offset.new_zeros(dim, 1)
        if len(index) == 1:
            matrix[:, index] = expected = coefficients[1:, :1]
        if not bool((coefficients[1:] == expected).all()):
            return None
    return None if offset[1:].any() else matrix


class WeakRows(Galerkin):
    """A flux on one sample, with its conditions.

    Where g = A∇u for a constant A, and ``by_parts`` allows it, g·∇v is integrated by parts. The
    integral is the same, but its integrand then vanishes at the solution, and so do the errors of
    quadrature and rounding. Otherwise only first derivatives are used.

    A Dirichlet condition adds β(u - data)v and takes away the flux through its boundary, as in
    Nitsche's method, so the exact solution has no residual whatever β is.
    """

    def __init__(
        self,
        net: dde.nn.NN,
        flux: Pointwise,
        sample: Sample,
        penalties: Sequence[float],
        *,
        by_parts: bool,
        seed: int,
    ) -> None:
        self.net, self.flux, self.plan = net, flux, sample.plan
        x = to_tensor(sample.interior.x)
        parts = affine_parts(flux, x, 1)
        if parts is None:
            operator = linearise(lambda x, v: flux(x, net(x) + v), x, zero_level(x, 1))[1][0]
            self.stiffness = None
        else:
            operator = parts[1][0]
            self.stiffness = constant_stiffness(parts[0], operator) if by_parts else None
        blocks = [self._interior(sample.interior, operator, seed)]
        # A penalty holds only if it outweighs the flux, which grows with the coefficient.
        slopes = [c[i[0] + 1].abs().max() for i, c in operator.terms.items() if len(i) == 1]
        largest = float(max(slopes, default=0.0)) or 1.0
        for target, penalty in zip(sample.targets, penalties, strict=True):
            blocks.append(self._condition(target, penalty * largest))
        if self.stiffness is not None and not is_forced(net, sample.free_boundary):
            rule = sample.free_boundary
            blocks.append(self._block(rule, self._outflow(rule), _value, lambda x, u: 0 * u))
        trial, test, metric = (Stack(part) for part in zip(*blocks, strict=True))
        self.residuals, self.interior = [block[0] for block in blocks], blocks[0][0]
        super().__init__(trial, test, metric, PLAIN_RIDGE if self.stiffness is None else 1e-14)

    def _block(self, rule: Rule, *callbacks: Pointwise) -> tuple[PointRows, ...]:
        x, scale = to_tensor(rule.x), to_tensor(rule.weights).sqrt()
        return tuple(PointRows(self.net, x, fn, scale) for fn in callbacks)

    def _interior(self, rule: Rule, operator: Operator, seed: int) -> tuple[PointRows, ...]:
        metric = _metric(operator, rule.x.shape, seed)
        if self.stiffness is None:
            return self._block(rule, self.flux, _value_and_gradient, metric)
        entries = [(i, j, self.stiffness[i, j]) for i, j in self.stiffness.nonzero().tolist()]

        def strong(x: Tensor, u: Tensor) -> Tensor:
            divergence = sum(a * dde.grad.hessian(u, x, i=i, j=j) for i, j, a in entries)
            return self.flux(x, u)[:, :1] - divergence

        return self._block(rule, strong, _value, metric)

    def _outflow(self, rule: Rule) -> Pointwise:
        normals = to_tensor(rule.normals)
        return lambda x, u: (self.flux(x, u)[:, 1:] * normals).sum(1, keepdim=True)

    def _condition(self, target: Target, penalty: float) -> tuple[PointRows, ...]:
        beta = 2 * penalty / target.rule.weights.sum()

        def trial(x: Tensor, u: Tensor) -> Tensor:
            # Integration by parts has already taken the outflow away.
            if target.on_boundary and self.stiffness is None:
                return beta * target.error(x, u) - self._outflow(target.rule)(x, u)
            return beta * target.error(x, u)

        return self._block(target.rule, trial, _value, lambda x, u: beta**0.5 * u)


def _value(x: Tensor, u: Tensor) -> Tensor:
    return u


def _value_and_gradient(x: Tensor, u: Tensor) -> Tensor:
    return torch.cat([u, dde.grad.jacobian(u, x, i=0)], 1)


def _metric(operator: Operator, shape: tuple[int, ...], seed: int) -> Pointwise:
    """Return rows whose squares sum to the diagonal part of the energy: |∇u|² for -Δ."""
    count, dim = shape
    roots = to_tensor(np.zeros((count, dim + 1)))
    for k, index in enumerate([(), *((axis,) for axis in range(dim))]):
        if index in operator.terms:
            roots[:, k] = operator.terms[index][k].abs().sqrt()
    return energy_rows(roots, seed)


def energy_rows(roots: Tensor, seed: int) -> Pointwise:
    """Return rows whose squares sum to those of (u, ∇u) times the (N, d + 1) ``roots``."""
    used = roots.any(0)
    if used.sum() <= 2:
        return lambda x, u: (roots * _value_and_gradient(x, u))[:, used]
    # One randomly signed sum per point has the same expected square, at a fraction of the cost.
    roots = roots * to_tensor(np.random.default_rng(seed).choice([-1.0, 1.0], roots.shape))
    return lambda x, u: (roots * _value_and_gradient(x, u)).sum(1, keepdim=True)


def is_forced(net: dde.nn.NN, rule: Rule) -> bool:
    """Say whether no weight of the net can change u at the points of ``rule``."""
    x, transform = to_tensor(rule.x), net._output_transform
    if transform is None or not len(x):
        return not len(x)
    return torch.equal(transform(x, x.new_zeros(len(x), 1)), transform(x, x.new_ones(len(x), 1)))
