"""Signed factors that vanish to first order on the boundary of a shape."""

import numpy as np
import torch
from torch import Tensor

from dxext.domain.base import Domain
from dxext.domain.box import Box
from dxext.domain.planar import Shaped
from dxext.domain.shapes import Quadric, Shape, as_points, edge_level
from dxext.tensors import to_tensor

MOST_WALLS = 12
"""The product of more would be far smaller near the boundary than inside."""


class BoxFactor(torch.nn.Module):
    """Π (xᵢ - aᵢ)(bᵢ - xᵢ), scaled to a root mean square of 1."""

    lower: Tensor
    upper: Tensor

    def __init__(self, box: Box) -> None:
        super().__init__()
        self.register_buffer("lower", to_tensor(box.lower))
        self.register_buffer("upper", to_tensor(box.upper))

    def forward(self, x: Tensor) -> Tensor:
        length = self.upper - self.lower
        return (x - self.lower) * (self.upper - x) * (30**0.5 / length**2)


class WallFactor(torch.nn.Module):
    """The product of the lines, planes, ellipses and spheres that bound a shape."""

    origin: Tensor
    constant: Tensor
    linear: Tensor
    square: Tensor

    def __init__(self, walls: list[Quadric]) -> None:
        super().__init__()
        for name, parts in zip(Quadric._fields, zip(*walls, strict=True), strict=True):
            self.register_buffer(name, to_tensor(np.array(parts)))

    def forward(self, x: Tensor) -> Tensor:
        y = x[:, None] - self.origin
        return self.constant + (
            y * (self.linear + torch.einsum("nwi,wij->nwj", y, self.square))
        ).sum(2)


class LevelFactor(torch.nn.Module):
    """A level function. It has no second derivatives at corners, which limits accuracy."""

    size: Tensor

    def __init__(self, domain: Shaped) -> None:
        super().__init__()
        self.shape: Shape = domain.shape
        pieces, self.edges = domain.outline.pieces if domain.outline else [], None
        # Rvachev's functions would also vanish on the seam where two parts of a union abut.
        if pieces and all(piece.curve.straight for piece in pieces):
            self.edges = as_points(np.array([piece.point(np.array([0, 1])) for piece in pieces]).T)
        self.register_buffer("size", to_tensor(1.0))
        rule = domain.interior(domain.plan(1024, 0))
        self.size = (to_tensor(rule.weights) @ self(to_tensor(rule.x))[:, 0].square()).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        level = self.shape.level(x) if self.edges is None else edge_level(x, *to_tensor(self.edges))
        return level[:, None] / self.size


def smooth_walls(domain: Shaped) -> list[Quadric] | None:
    """Return the walls of the boundary, scaled and signed, if none passes through the inside."""
    plan, near = domain.plan(1024, 0), 1e-9 * float(domain.half.max())
    inside, boundary = domain.interior(plan), domain.boundary(plan).x
    bare, walls = np.ones(len(boundary), dtype=bool), []
    for wall in domain.shape.walls():
        held = bare & (np.abs(wall(boundary)) < near)
        if held.sum() < min(domain.dim, 2):
            continue
        values = wall(np.vstack([inside.x, boundary]))
        if not isinstance(wall, Quadric) or (values.min() < -near and values.max() > near):
            return None
        scale = np.sign(values.mean()) / np.sqrt(inside.weights @ wall(inside.x) ** 2)
        walls.append(
            Quadric(wall.origin, scale * wall.constant, scale * wall.linear, scale * wall.square)
        )
        bare &= ~held
    return walls if len(walls) <= MOST_WALLS and not bare.any() else None


def has_smooth_factor(domain: Domain) -> bool:
    return not isinstance(domain, Shaped) or smooth_walls(domain) is not None


def factor_of(domain: Domain) -> torch.nn.Module:
    """Return a module that maps points to columns, whose product is the factor."""
    if isinstance(domain, Box):
        return BoxFactor(domain)
    assert isinstance(domain, Shaped)
    walls = smooth_walls(domain)
    return LevelFactor(domain) if walls is None else WallFactor(walls)
