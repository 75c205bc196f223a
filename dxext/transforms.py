"""Feature and output transforms. Each holds only tensors, so it can be rebuilt from plain data."""

import deepxde as dde
import torch
from torch import Tensor

from dxext.domain import Box
from dxext.tensors import to_tensor


class UnitCoordinates(torch.nn.Module):
    """A feature transform that maps a box onto [-1, 1]^d."""

    centre: Tensor
    reach: Tensor

    def __init__(self, geom: dde.geometry.Geometry) -> None:
        super().__init__()
        box = Box.of(geom)
        self.register_buffer("centre", to_tensor(box.centre))
        self.register_buffer("reach", to_tensor(box.half))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.reach


class ForcedBoundary(torch.nn.Module):
    """An output transform that makes u = 0 on the whole boundary, by construction.

    It multiplies the output by Π (xᵢ - aᵢ)(bᵢ - xᵢ), scaled to a root mean square of 1.
    The factor is smooth and vanishes to first order, so the flux through the boundary stays free.
    """

    lower: Tensor
    upper: Tensor

    def __init__(self, geom: dde.geometry.Geometry) -> None:
        super().__init__()
        box = Box.of(geom)
        self.register_buffer("lower", to_tensor(box.lower))
        self.register_buffer("upper", to_tensor(box.upper))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        length = self.upper - self.lower
        factors = (x - self.lower) * (self.upper - x) * (30**0.5 / length**2)
        # Tensor.prod differentiates by dividing, which is slower and loses digits near a wall.
        for factor in factors.split(1, dim=1):
            y = y * factor
        return y


class Amplitude(torch.nn.Module):
    """An output transform that sets the size of u, before another transform if there is one."""

    scale: Tensor

    def __init__(self, scale: float, then: torch.nn.Module | None = None) -> None:
        super().__init__()
        self.register_buffer("scale", to_tensor(scale))
        self.then = then

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.scale * y if self.then is None else self.then(x, self.scale * y)
