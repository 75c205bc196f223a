"""A sketch of a large trunk: the few directions in which its rows can move most.

At each point a weight's gradient is a short sum of outer products, cotangent ⊗ input. Both factors
are smooth in x, so over all the points they have few principal axes, and the products of those span
nearly all of the Jacobian. A step in that subspace is an exact Gauss-Newton step on fewer unknowns.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear


class Factors(NamedTuple):
    """One layer at n points. Its weight's gradient at a point is Σ cotangents ⊗ inputs."""

    layer: Linear
    cotangents: Tensor
    """(uses, out, n)"""
    inputs: Tensor
    """(uses, in, n)"""
    shifts: Tensor
    """(out, n): the gradient in the bias."""

    def gradients(self) -> tuple[Tensor, Tensor]:
        """Return the gradients in the weight and the bias, summed over the points."""
        return torch.bmm(self.cotangents, self.inputs.mT).sum(0), self.shifts.sum(1)


def trains(parameter: Tensor | None) -> bool:
    return parameter is not None and parameter.requires_grad


class Axes(NamedTuple):
    """A layer's directions: left[:, i] ⊗ right[:, j] for each pair, then left[:, k] as bias."""

    left: Tensor
    right: Tensor
    pairs: tuple[Tensor, Tensor]
    biases: Tensor

    @property
    def size(self) -> int:
        return len(self.pairs[0]) + len(self.biases)

    def write(self, factors: Factors, out: Tensor) -> None:
        """Write the derivatives along these directions into ``out``, of shape (size, n)."""
        (i, j), left = self.pairs, self.left.T
        block = out[: len(i)].zero_()
        for a, b in zip(left @ factors.cotangents, self.right.T @ factors.inputs, strict=True):
            block.addcmul_(a.index_select(0, i), b.index_select(0, j))
        out[len(i) :] = left[self.biases] @ factors.shifts


class Frame:
    """``size`` orthonormal directions of a trunk, chosen from the ``factors`` at some points."""

    def __init__(self, factors: Iterable[Factors], size: int) -> None:
        by_layer: dict[Linear, list[Factors]] = {}
        for part in factors:
            by_layer.setdefault(part.layer, []).append(part)
        surveys = {layer: _survey(layer, parts) for layer, parts in by_layer.items()}
        effects = torch.cat([effect.flatten() for _, _, effect in surveys.values()])
        chosen = torch.zeros_like(effects, dtype=torch.bool)
        chosen[effects.topk(min(size, int((effects >= 0).sum()))).indices] = True
        masks = chosen.split([effect.numel() for _, _, effect in surveys.values()])
        self.axes: dict[Linear, Axes] = {}
        for (layer, (left, right, effect)), mask in zip(surveys.items(), masks, strict=True):
            mask = mask.view_as(effect)
            i, j = mask[:, :-1].nonzero().T
            self.axes[layer] = Axes(left, right, (i, j), mask[:, -1].nonzero()[:, 0])
        self.size = sum(axes.size for axes in self.axes.values())

    def expand(self, step: Tensor) -> Tensor:
        """Turn a step along the directions into one of the trunk. Further entries pass through."""
        parts, start = [], 0
        for layer, (left, right, pairs, biases) in self.axes.items():
            middle = start + len(pairs[0])
            core = left.new_zeros(len(left), len(right)).index_put_(pairs, step[start:middle])
            start = middle + len(biases)
            parts += [(left @ core @ right.T).flatten()] * trains(layer.weight)
            parts += [left[:, biases] @ step[middle:start]] * trains(layer.bias)
        return torch.cat([*parts, step[start:]])

    def reduce(self, gradient: Tensor) -> Tensor:
        """The transpose of ``expand``."""
        step = gradient.new_zeros(self.size, requires_grad=True)
        with torch.enable_grad():
            full = self.expand(step)
            reduced = torch.autograd.grad(full @ gradient[: len(full)], step)[0]
        return torch.cat([reduced, gradient[len(full) :]])


def _survey(layer: Linear, parts: list[Factors]) -> tuple[Tensor, Tensor, Tensor]:
    """Return a layer's principal axes, and the squared effect of each product and, last, bias."""

    def columns(blocks: Iterable[Tensor]) -> Tensor:
        return torch.cat([block.transpose(0, 1).flatten(1) for block in blocks], 1)

    a, b = columns(part.cotangents for part in parts), columns(part.inputs for part in parts)
    shifts = torch.cat([part.shifts for part in parts], 1)
    # Only the product of the two factors has a meaning, so each is weighted by the other's size.
    weighted = torch.cat([a * b.norm(dim=0), shifts], 1), b * a.norm(dim=0)
    left, right = (torch.linalg.eigh(m @ m.T).eigenvectors for m in weighted)
    by_weight = (left.T @ a).square() @ (right.T @ b).square().T
    by_bias = (left.T @ shifts).square().sum(1, keepdim=True)
    effects = [
        effect if trains(parameter) else torch.full_like(effect, -1)
        for effect, parameter in ((by_weight, layer.weight), (by_bias, layer.bias))
    ]
    return left, right, torch.cat(effects, 1)
