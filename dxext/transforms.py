"""Feature and output transforms. Each holds only tensors, so it can be rebuilt from plain data."""

from collections.abc import Sequence
from typing import Any

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.domain import domain_of
from dxext.domain.factors import factor_of
from dxext.tensors import to_tensor


class UnitCoordinates(torch.nn.Module):
    """A feature transform that maps a domain's bounding box onto [-1, 1]^d."""

    centre: Tensor
    reach: Tensor

    def __init__(self, geom: dde.geometry.Geometry) -> None:
        super().__init__()
        box = domain_of(geom)
        self.register_buffer("centre", to_tensor(box.centre))
        self.register_buffer("reach", to_tensor(box.half))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.reach


class ForcedBoundary(torch.nn.Module):
    """An output transform that makes u = 0 on the whole boundary, by construction.

    It multiplies the output by a factor whose root mean square is about 1. The factor is signed and
    vanishes to first order, so the flux through the boundary stays free. It is a polynomial unless
    a wall, continued, would pass through the domain.
    """

    def __init__(self, geom: dde.geometry.Geometry, factor: torch.nn.Module | None = None) -> None:
        super().__init__()
        self.factor = factor or factor_of(domain_of(geom))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        # Tensor.prod differentiates by dividing, which is slower and loses digits near a wall.
        for factor in self.factor(x).split(1, dim=1):
            y = y * factor
        return y


class ForcedNodes(ForcedBoundary):
    """An output transform that makes u = 0 on the boundary and on given nodes, by construction.

    Args:
        geom: The domain.
        nodes: On an interval, a list of positions. Otherwise one such list per axis: in 2-D,
            ``[[1.0], []]`` is the line x = 1.

    Each node multiplies the output by a tanh that changes sign there. Unlike a polynomial, that
    stays of order one however many nodes there are.
    """

    positions: Tensor
    axes: Tensor
    widths: Tensor

    def __init__(self, geom: dde.geometry.Geometry, nodes: Sequence[Any]) -> None:
        super().__init__(geom)
        box = domain_of(geom)
        per_axis = [np.ravel(nodes)] if box.dim == 1 else list(nodes)
        if len(per_axis) != box.dim or any(np.ndim(part) != 1 for part in per_axis):
            raise ValueError(f"nodes must hold a list of positions for each of the {box.dim} axes.")
        table = []
        for axis, part in enumerate(per_axis):
            ends = box.lower[axis], box.upper[axis]
            gap = np.diff([ends[0], *np.sort(part), ends[1]]).min()
            if not gap > 0:
                raise ValueError(
                    f"The nodes {np.asarray(part).tolist()} must be distinct and lie strictly "
                    f"between {ends[0]} and {ends[1]}."
                )
            table += [(position, axis, gap) for position in part]
        positions, axes, widths = to_tensor(np.reshape(table, (-1, 3))).T
        self.register_buffer("positions", positions.clone())
        self.register_buffer("axes", axes.long())
        self.register_buffer("widths", widths.clone())

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        for factor in ((x[:, self.axes] - self.positions) / self.widths).tanh().unbind(1):
            y = y * factor[:, None]
        return super().forward(x, y)


class Amplitude(torch.nn.Module):
    """An output transform that sets the size of u, before another transform if there is one."""

    scale: Tensor

    def __init__(self, scale: float, then: torch.nn.Module | None = None) -> None:
        super().__init__()
        self.register_buffer("scale", to_tensor(scale))
        self.then = then

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.scale * y if self.then is None else self.then(x, self.scale * y)


def transform_parameters(net: dde.nn.NN) -> list[Tensor]:
    """Return the trainable parameters of a net's output transform."""
    transform = net._output_transform
    found = transform.parameters() if isinstance(transform, torch.nn.Module) else []
    return [parameter for parameter in found if parameter.requires_grad]
