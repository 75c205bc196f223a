"""The weak residual ∫ g₀v + g·∇v + G:∇∇v of a flux, as rows. Deep Ritz and the WAN share it."""

from collections.abc import Sequence

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.domain import Rule
from dxext.formulations.conditions import Sample
from dxext.formulations.flux import (
    Slots,
    constant_stiffness,
    energy_rows,
    hessian_rows,
    is_forced,
)
from dxext.formulations.systems import Galerkin
from dxext.formulations.targets import Target
from dxext.jets import PointRows, Rows, Stack, affine_parts, count_outputs
from dxext.jets.activations import gradients
from dxext.jets.taylor import linearise, zero_level
from dxext.tensors import Pointwise, to_tensor

PLAIN_RIDGE = 1e-9
"""Unless integrated by parts, the summands stay large at the solution, and so does rounding."""
DRIFT = 3.0

Block = tuple[Rows, ...]
"""The trial, test and metric rows on one rule."""


class WeakRows(Galerkin):
    """A flux on one sample, with its conditions.

    Where u is a scalar and g = A∇u for a constant A, and ``by_parts`` allows it, g·∇v is integrated
    by parts. The integral is the same, but its integrand then vanishes at the solution, and so do
    the errors of quadrature and rounding. Otherwise only the form's own derivatives are used.

    A Dirichlet condition adds β(u - data)v and takes away the flux through its boundary, as in
    Nitsche's method, so the exact solution has no residual whatever β is. A condition on the normal
    derivative is natural: its flux takes the place of the net's.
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
        self.net, self.flux, self.plan, self.sample = net, flux, sample.plan, sample
        self.x = x = to_tensor(sample.interior.x)
        self.outputs = outputs = count_outputs(net, x)
        parts = affine_parts(flux, x, outputs)
        self.affine = parts is not None
        values, operators = parts or self._linearised()
        self.slots = slots = Slots.of(len(values), x.shape[1], outputs)
        matrices, self.stiffness = slots.matrices(operators), None
        if by_parts and outputs == slots.order == 1:
            # Only g need be linear.
            slopes = (values[1:], [operators[0].rows(slice(1, None))]) if self.affine else None
            slopes = slopes or affine_parts(lambda x, u: flux(x, u)[:, 1:], x, 1)
            self.stiffness = slopes and constant_stiffness(slopes[0], slopes[1][0])
        self.sizes = sizes = self._sizes(matrices)
        self.coupled = bool((matrices + matrices.mT).triu(1).any())
        blocks = [self._interior(energy_rows(sizes.sqrt(), slots, seed))]
        self.betas = [
            2 * penalty * self._largest(sizes, target) / target.rule.weights.sum()
            for target, penalty in zip(sample.targets, penalties, strict=True)
        ]
        blocks += [self._condition(*pair) for pair in zip(sample.targets, self.betas, strict=True)]
        for output in range(outputs):
            blocks += self._boundary_terms(output)
        trial, test, metric = (Stack(part) for part in zip(*blocks, strict=True))
        self.interior, self.condition_metrics = trial.blocks()[0], metric.parts[1:]
        super().__init__(trial, test, metric, PLAIN_RIDGE if self.stiffness is None else 1e-14)

    def use_hessian(self) -> None:
        """Make the metric the second derivative of the energy at the present weights."""
        matrices = self.slots.matrices(self._linearised()[1])
        if matrices.any():
            (interior,) = self._block(self.sample.interior, hessian_rows(matrices, self.slots))
            self.metric = self.unit_metric = Stack([interior, *self.condition_metrics])

    def has_drifted(self) -> bool:
        """Say whether a nonlinear flux is now much stiffer or softer than when it was bound."""
        if self.affine or self.stiffness is not None:
            return False
        ratio = self._sizes(self.slots.matrices(self._linearised()[1])).max() / self.sizes.max()
        return not 1 / DRIFT < ratio < DRIFT

    def _linearised(self, rule: Rule | None = None) -> tuple[Tensor, list]:
        x = self.x if rule is None else to_tensor(rule.x)
        return linearise(lambda x, v: self.flux(x, self.net(x) + v), x, zero_level(x, self.outputs))

    def _sizes(self, matrices: Tensor) -> Tensor:
        """Return the (N, columns) weights of the norm: for -Δ they make it |∇u|²."""
        sizes = matrices.diagonal(0, 1, 2).abs()
        # The present weights say little of where a nonlinear flux will be stiff.
        sizes = sizes if self.affine else sizes.mean(0).expand_as(sizes).clone()
        for output in range(self.outputs):
            own = self.slots.of_output(sizes, output)
            if not own.any():
                own[:, 0] = 1.0
        return sizes

    def _largest(self, sizes: Tensor, target: Target) -> float:
        """A penalty holds only if it outweighs the flux, which grows with the coefficients."""
        own, dim = self.slots.of_output(sizes, target.component).amax(0), self.slots.dim
        lowest_mode = float(np.sum((np.pi / np.ptp(self.sample.interior.x, axis=0)) ** 2))
        return float(torch.cat([own[1 : dim + 1], lowest_mode * own[dim + 1 :]]).max()) or 1.0

    def _block(self, rule: Rule, *callbacks: Pointwise) -> Block:
        x, scale = to_tensor(rule.x), to_tensor(rule.weights).sqrt()
        return tuple(PointRows(self.net, x, fn, scale) for fn in callbacks)

    def _interior(self, metric: Pointwise) -> Block:
        rule = self.sample.interior
        if self.stiffness is None:
            return self._block(rule, self.flux, self.slots.read, metric)
        entries = [(i, j, self.stiffness[i, j]) for i, j in self.stiffness.nonzero().tolist()]

        def strong(x: Tensor, u: Tensor) -> Tensor:
            divergence = sum(a * dde.grad.hessian(u, x, i=i, j=j) for i, j, a in entries)
            return self.flux(x, u)[:, :1] - divergence

        return self._block(rule, strong, _value, metric)

    def _moments(self, x: Tensor, u: Tensor, output: int) -> Tensor:
        """Return G as symmetric (N, d, d) matrices."""
        dim = self.slots.dim
        upper = x.new_zeros(len(x), dim, dim)
        i, j = torch.triu_indices(dim, dim, device=x.device)
        upper[:, i, j] = self.slots.of_output(self.flux(x, u), output)[:, dim + 1 :]
        return (upper + upper.mT) / 2

    def _outflow(self, rule: Rule, output: int) -> Pointwise:
        normals, dim = to_tensor(rule.normals), self.slots.dim

        def outflow(x: Tensor, u: Tensor) -> Tensor:
            total = (self.slots.of_output(self.flux(x, u), output)[:, 1 : dim + 1] * normals).sum(1)
            if self.slots.order == 2:
                across = (self._moments(x, u, output) * normals[:, :, None]).sum(1)
                for axis in range(dim):
                    total = total - gradients(across[:, axis].sum(), [x], graph=True)[0][:, axis]
            return total[:, None]

        return outflow

    def _conductance(self, target: Target) -> Tensor:
        """Return the derivative of the outflow by the normal derivative, at each point."""
        normals, matrices = to_tensor(target.rule.normals), self.stiffness
        if matrices is None:
            start = target.component * len(self.slots.names) + 1
            own = slice(start, start + self.slots.dim)
            matrices = self.slots.matrices(self._linearised(target.rule)[1])[:, own, own]
        return ((matrices @ normals[:, :, None])[:, :, 0] * normals).sum(1)

    def _condition(self, target: Target, beta: float) -> Block:
        root = to_tensor(target.rule.weights).sqrt()
        if target.derivative and self.slots.order == 1:
            weight, tests = self._conductance(target), target.duals
            stiff = (weight * target.slopes).abs()
        else:
            weight = stiff = torch.full_like(root, beta)
            tests = target.traces
        scaled = (target.errors, weight), (tests, 1.0), (tests, stiff.sqrt())
        return tuple(target.rows(self.net, sides, factor * root) for sides, factor in scaled)

    def _boundary_terms(self, output: int) -> list[Block]:
        """Take away what the form sends through the boundary, wherever a condition holds.

        Integration by parts has already taken it away, so there it is put back where none does.
        """
        sample, second = self.sample, self.slots.order == 2
        own = [target.component == output for target in sample.targets]
        sloped = [mine and t.derivative for mine, t in zip(own, sample.targets, strict=True)]
        values = [mine and not slope for mine, slope in zip(own, sloped, strict=True)]
        held, turned = sample.under(values if second else own), sample.under(sloped)

        def value(x: Tensor, u: Tensor) -> Tensor:
            return u[:, output : output + 1]

        if self.stiffness is not None:
            rule = sample.free_boundary
            free = not is_forced(self.net, rule)
            return [self._block(rule, self._outflow(rule, 0), value, _nothing)] if free else []
        if not (held | turned).any():
            return []
        rule = sample.boundary.select(held | turned)
        outflow, normals = self._outflow(rule, output), to_tensor(rule.normals)
        fixed, clamped = (to_tensor(mask[held | turned])[:, None] for mask in (held, turned))

        def torque(x: Tensor, u: Tensor) -> Tensor:
            """Where v is held, so is its slope along the boundary."""
            across = (self._moments(x, u, output) * normals[:, :, None]).sum(1)
            bending = (across * normals).sum(1, keepdim=True) * normals
            return fixed * (bending - across) - clamped * bending

        def slope(x: Tensor, u: Tensor) -> Tensor:
            return dde.grad.jacobian(u, x, i=output)

        blocks = [self._block(rule, lambda x, u: -fixed * outflow(x, u), value, _nothing)]
        return blocks + ([self._block(rule, torque, slope, _nothing)] if second else [])


def _value(x: Tensor, u: Tensor) -> Tensor:
    return u


def _nothing(x: Tensor, u: Tensor) -> Tensor:
    return 0 * u[:, :1]
