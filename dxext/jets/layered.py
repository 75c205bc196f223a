"""Per-point Jacobians of linear layers, from their inputs and cotangents."""

import abc
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import Linear

from dxext.jets.frame import Factors, Frame, trains
from dxext.jets.supplier import Layers, Operators, Supplier, count_of, slices


def layers_of(hidden: list[Linear], heads: list[Linear]) -> Layers:
    trunk = [p for layer in hidden for p in (layer.weight, layer.bias) if trains(p)]
    return Layers(trunk, [(head.weight, head.bias) for head in heads])


def _outer_sums(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Set out[i, j] = Σ left[:, i] right[:, j], in blocks that stay in the cache."""
    step = len(out) if out.is_cuda else max(2**17 // out[0].numel(), 1)
    for rows in slices(len(out), step):
        block = torch.mul(left[0, rows, None], right[0], out=out[rows])
        for a, b in zip(left[1:, rows, None], right[1:], strict=True):
            block.addcmul_(a, b)


class Layered(Supplier):
    """A net whose trunk is ``nn.Linear`` layers."""

    @abc.abstractmethod
    def factors(
        self, x: Tensor, operators: Operators
    ) -> Iterator[tuple[int, slice, list[Factors]]]:
        """Yield the hidden layers' factors, for each of the m operators and chunk of points."""

    def sketch(self, x: Tensor, operators: Operators, frame: Frame) -> Tensor:
        """Return the Jacobian along the directions of ``frame``."""
        out = x.new_empty(frame.size, count_of(operators), len(x))
        blocks = out.split([axes.size for axes in frame.axes.values()])
        for row, points, factors in self.factors(x, operators):
            for part, block in zip(factors, blocks, strict=True):
                frame.axes[part.layer].write(part, block[:, row, points])
        return out.flatten(1)

    def jacobian(self, x: Tensor, operators: Operators) -> Tensor:
        out = x.new_empty(len(self.layers(x).trunk()), count_of(operators), len(x))
        for row, points, factors in self.factors(x, operators):
            start = 0
            for layer, cotangents, inputs, shifts in factors:
                if trains(layer.weight):
                    block = out[start : start + layer.weight.numel(), row, points]
                    _outer_sums(cotangents, inputs, block.unflatten(0, layer.weight.shape))
                    start += layer.weight.numel()
                if trains(layer.bias):
                    out[start : start + layer.out_features, row, points] = shifts
                    start += layer.out_features
        return out.flatten(1)

    def pullback(self, x: Tensor, operators: Operators) -> Tensor:
        total = torch.zeros_like(self.layers(x).trunk())
        for _, _, factors in self.factors(x, operators):
            parts = [
                gradient.flatten()
                for f in factors
                for p, gradient in zip((f.layer.weight, f.layer.bias), f.gradients(), strict=True)
                if trains(p)
            ]
            total += torch.cat([total[:0], *parts])
        return total
