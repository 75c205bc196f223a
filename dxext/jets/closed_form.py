"""Jets of a shallow net in closed form: ∂^α σ(w·x + b) = w^α σ^(|α|)."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from dxext.jets.supplier import Layers, Supplier
from dxext.jets.taylor import Index, Operator
from dxext.nets import Shallow

CPU_CHUNK = 2**17
GPU_CHUNK = 2**25
"""Entries of a units-by-points table that are worked on at once. On a CPU they fit the cache."""


class ClosedForm(Supplier):
    def __init__(self, net: Shallow) -> None:
        self.net = net

    def layers(self, x: Tensor) -> Layers:
        return Layers([self.net.weight, self.net.bias], self.net.head_weight, self.net.head_bias)

    @torch.no_grad()
    def derivatives(self, x: Tensor, names: Iterable[Index]) -> dict[Index, Tensor]:
        head = self.net.head_weight
        groups = _by_order(names)
        mixes = {k: self._powers(group).T[:, None] * head for k, group in groups.items()}
        out = {k: x.new_empty(len(group), len(head), len(x)) for k, group in groups.items()}
        for points, _, table in self._tables(x, max(groups)):
            for k, mix in mixes.items():
                out[k][:, :, points] = mix @ table[k]
        if 0 in out:
            out[0] += self.net.head_bias[:, None]
        return {name: out[k][i] for k, group in groups.items() for i, name in enumerate(group)}

    @torch.no_grad()
    def basis(self, x: Tensor, operator: Operator) -> Tensor:
        groups, coefficients, count = _split(operator)
        powers = {k: self._powers(group) for k, group in groups.items()}
        out = x.new_empty(self.net.width + 1, count, len(x))
        out[-1] = operator.terms.get((), 0.0)
        for points, _, table in self._tables(x, max(groups), count):
            out[:-1, :, points] = _sum_of_products(
                (_mix(powers[k], coefficients[k][:, :, points]), table[k][:, None]) for k in groups
            )
        return out.flatten(1)

    @torch.no_grad()
    def jacobian(self, x: Tensor, operator: Operator, head: Tensor) -> Tensor:
        width, dim = self.net.weight.shape
        groups, coefficients, count = _split(operator)
        powers = {k: self._powers(group) * head[:width, None] for k, group in groups.items()}
        slopes = {k: self._slopes(g) * head[:width, None, None] for k, g in groups.items() if k}
        out = x.new_empty(width * (dim + 1), count, len(x))
        by_weight = out[: width * dim].view(width, dim, count, len(x))
        for points, unit, table in self._tables(x, max(groups) + 1, count * 2):
            local = {k: c[:, :, points] for k, c in coefficients.items()}
            by_bias = _sum_of_products(
                (_mix(powers[k], local[k]), table[k + 1][:, None]) for k in groups
            )
            out[width * dim :, :, points] = by_bias
            for axis in range(dim):
                block = by_weight[:, axis, :, points]
                torch.mul(by_bias, unit[axis], out=block)
                for k, slope in slopes.items():
                    block.addcmul_(_mix(slope[:, axis], local[k]), table[k][:, None])
        return out.flatten(1)

    def _powers(self, names: list[Index]) -> Tensor:
        """Return w^α for each unit and index, with w taken per unit of x."""
        weight = self.net.weight / self.net.unit.reach
        return torch.stack([weight[:, list(name)].prod(1) for name in names], 1)

    def _slopes(self, names: list[Index]) -> Tensor:
        """Return the derivative of w^α by each stored weight, as (width, d, indices)."""
        out = self.net.weight.new_zeros(*self.net.weight.shape, len(names))
        for column, name in enumerate(names):
            rest = self._powers([name[:i] + name[i + 1 :] for i in range(len(name))])
            for i, axis in enumerate(name):
                out[:, axis, column] += rest[:, i] / self.net.unit.reach[axis]
        return out

    def _tables(
        self, x: Tensor, order: int, load: int = 1
    ) -> Iterator[tuple[slice, Tensor, list[Tensor]]]:
        """Yield, chunk by chunk, the unit coordinates and σ with its first ``order`` derivatives."""
        net = self.net
        step = max((GPU_CHUNK if x.is_cuda else CPU_CHUNK) // (net.width * load), 64)
        unit = net.unit(x).T.contiguous()
        for start in range(0, len(x), step):
            points = slice(start, start + step)
            z = torch.addmm(net.bias[:, None], net.weight, unit[:, points])
            table = z.new_empty(order + 1, *z.shape)
            _sine_table(z[: net.sines], table[:, : net.sines])
            _tanh_table(z[net.sines :], table[:, net.sines :])
            yield points, unit[:, points], list(table)


def _sine_table(z: Tensor, out: Tensor) -> None:
    torch.sin(z, out=out[0])
    if len(out) > 1:
        torch.cos(z, out=out[1])
    for k in range(2, len(out)):
        torch.neg(out[k - 2], out=out[k])


def _tanh_table(z: Tensor, out: Tensor) -> None:
    # tanh z = 2 sigmoid(2z) - 1, which is over twice as fast. Its derivatives follow from
    # t' = 1 - t² by Leibniz's rule.
    torch.sigmoid(z.mul_(2), out=out[0]).mul_(2).sub_(1)
    for k in range(len(out) - 1):
        out[k + 1].fill_(float(k == 0))
        for j in range(k // 2 + 1):
            out[k + 1].addcmul_(out[j], out[k - j], value=-math.comb(k, j) * (2 - (2 * j == k)))


def _by_order(names: Iterable[Index]) -> dict[int, list[Index]]:
    groups: dict[int, list[Index]] = {}
    for name in names:
        groups.setdefault(len(name), []).append(name)
    return groups


def _split(operator: Operator) -> tuple[dict[int, list[Index]], dict[int, Tensor], int]:
    """Return the indices and stacked coefficients of each order, and the number of operators."""
    groups = _by_order(operator.terms)
    stacks = {k: torch.stack([operator.terms[name] for name in g]) for k, g in groups.items()}
    return groups, stacks, len(next(iter(operator.terms.values())))


def _mix(powers: Tensor, coefficients: Tensor) -> Tensor:
    return (powers @ coefficients.flatten(1)).unflatten(1, coefficients.shape[1:])


def _sum_of_products(pairs: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
    total = torch.mul(*next(pairs))
    for a, b in pairs:
        total.addcmul_(a, b)
    return total
