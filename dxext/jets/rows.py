"""Vectors of weighted quantities that depend on a net, with their Jacobians."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import deepxde as dde
import torch
from torch import Tensor

from dxext.jets.frame import Frame
from dxext.jets.layered import Layered
from dxext.jets.supplier import Layers

if TYPE_CHECKING:
    from dxext.jets.points import PointRows

Change = Callable[["PointRows"], "PointRows"]


def joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), -1)


class Rows(abc.ABC):
    """A vector of ``size`` quantities. Its Jacobians are stored transposed: (parameters, size)."""

    size: int
    offset: Tensor | None
    """The values under a zero head if they are affine in the head, and otherwise None."""

    @abc.abstractmethod
    def values(self) -> Tensor: ...

    @abc.abstractmethod
    def traced_values(self) -> Tensor:
        """Return the values with their graph, unless gradients are off."""

    @abc.abstractmethod
    def basis(self) -> Tensor:
        """Return the Jacobian in the head."""

    @abc.abstractmethod
    def jacobian(self, frame: Frame | None = None) -> Tensor:
        """Return the Jacobian in the trunk, or along the directions of ``frame``."""

    @abc.abstractmethod
    def pullback(self, weights: Tensor) -> Tensor:
        """Return ``jacobian() @ weights``, without holding the Jacobian."""

    @abc.abstractmethod
    def blocks(self) -> list["PointRows"]:
        """Return the rows at points that these are made of."""

    @abc.abstractmethod
    def mapped(self, change: Change) -> "Rows":
        """Return the same combination of changed blocks."""

    def layers(self) -> Layers:
        return self.blocks()[0].layers()

    def tangent(self) -> "Rows":
        """Return rows whose Jacobians use the callbacks' linearisation at the present weights."""
        return self.mapped(lambda block: block.tangent())

    def on(self, net: dde.nn.NN, output: int = 0) -> "Rows":
        """Return the linear part of these rows, acting on a raw output of another net."""
        return self.mapped(lambda block: block.on(net, output))

    def frame(self, size: int) -> Frame | None:
        """Return the ``size`` directions that move these rows most, unless that is most of them."""
        blocks = self.blocks()
        if len(self.layers().trunk()) <= 1.25 * size or not isinstance(blocks[0].supplier, Layered):
            return None
        return Frame((part for block in blocks for part in block.factors()), size)


class _Combined(Rows):
    def __init__(self, parts: Sequence[Rows]) -> None:
        self.parts = list(parts)
        offsets = [part.offset for part in parts if part.offset is not None]
        self.offset = self.combine(offsets) if len(offsets) == len(parts) else None

    @abc.abstractmethod
    def combine(self, parts: Sequence[Tensor]) -> Tensor:
        """Combine the last axes, which run over each part's rows."""

    def values(self) -> Tensor:
        return self.combine([part.values() for part in self.parts])

    def traced_values(self) -> Tensor:
        return self.combine([part.traced_values() for part in self.parts])

    def basis(self) -> Tensor:
        return self.combine([part.basis() for part in self.parts])

    def jacobian(self, frame: Frame | None = None) -> Tensor:
        return self.combine([part.jacobian(frame) for part in self.parts])

    def blocks(self) -> list["PointRows"]:
        return [block for part in self.parts for block in part.blocks()]


class Stack(_Combined):
    """Several sets of rows, end to end."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        super().__init__(parts)
        self.size = sum(part.size for part in parts)

    def combine(self, parts: Sequence[Tensor]) -> Tensor:
        return joined(parts)

    def split(self, values: Tensor) -> Sequence[Tensor]:
        return values.split([part.size for part in self.parts])

    def pullback(self, weights: Tensor) -> Tensor:
        pairs = zip(self.parts, self.split(weights), strict=True)
        return torch.stack([part.pullback(w) for part, w in pairs]).sum(0)

    def mapped(self, change: Change) -> "Stack":
        return Stack([part.mapped(change) for part in self.parts])


class Sum(_Combined):
    """Rows that each take a term from several points, as a periodic condition does."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        super().__init__(parts)
        self.size = parts[0].size

    def combine(self, parts: Sequence[Tensor]) -> Tensor:
        return functools.reduce(torch.add, parts)

    def pullback(self, weights: Tensor) -> Tensor:
        return self.combine([part.pullback(weights) for part in self.parts])

    def mapped(self, change: Change) -> "Sum":
        return Sum([part.mapped(change) for part in self.parts])


class Integrals(_Combined):
    """Weighted sums of other rows, such as weak residuals, norms and overlaps."""

    def __init__(self, weights: Tensor, rows: Rows) -> None:
        self.weights, self.size = weights, len(weights)
        super().__init__([rows])

    def combine(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] @ self.weights.T

    def pullback(self, weights: Tensor) -> Tensor:
        return self.parts[0].pullback(weights @ self.weights)

    def mapped(self, change: Change) -> "Integrals":
        return Integrals(self.weights, self.parts[0].mapped(change))
