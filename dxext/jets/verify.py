"""The directional-derivative check, which keeps a wrong Jacobian from being used."""

import copy

import deepxde as dde
import torch
from torch import Tensor

from dxext.jets.points import PointRows
from dxext.jets.rows import Rows
from dxext.jets.traced import Traced

STEPS = (1e-5, 1e-6)
TOLERANCE = 1e-4
DIRECTIONS = 256

REMEDY = (
    "Gauss-Newton cannot differentiate this problem row by row: its Jacobian fails a check "
    "against finite differences. Row i must depend smoothly on point i alone, so remove whatever "
    "couples the points (a mean, a norm, batch normalisation), any dropout, and any detach() of "
    "what is trained. Or train by 'adam' or 'L-BFGS'."
)


def verify(rows: Rows) -> None:
    """Raise unless each block's Jacobian predicts how its values move, as DeepXDE computes them.

    A callback that couples points is not found to be affine, so affine ones on stock nets are safe.
    """
    for block in rows.blocks():
        if block.offset is None or isinstance(block.supplier, Traced):
            generator = torch.Generator(block.x.device).manual_seed(0)
            # A kink, as of ReLU, spoils a row's difference by chance, but not twice.
            if torch.stack([_misses(block, step, generator) for step in STEPS]).all(0).any():
                raise ValueError(REMEDY)


def _misses(block: PointRows, step: float, generator: torch.Generator) -> Tensor:
    layers, tangent, net = block.layers(), block.tangent(), block.net
    trunk, head, frame = layers.trunk(), layers.head().flatten(), tangent.frame(DIRECTIONS)
    jacobian, basis = tangent.jacobian(frame), tangent.basis()
    along, across = (m.new_empty(len(m)).normal_(generator=generator) for m in (jacobian, basis))
    predicted = along @ jacobian + across @ basis
    along = along if frame is None else frame.expand(along)
    state, training, values = copy.deepcopy(net.state_dict()), net.training, []
    try:
        for size in (step, -step):
            layers.set_trunk(trunk + size * along)
            layers.set_head(head + size * across)
            net.train()
            with torch.enable_grad():
                values.append(block.direct_values().detach())
            dde.grad.clear()
    finally:
        layers.set_trunk(trunk)
        net.load_state_dict(state)
        net.train(training)
    miss = ((values[0] - values[1]) / (2 * step) - predicted).abs()
    rounding = 1e-13 / step * values[0].abs().max()
    return miss > TOLERANCE * (predicted.abs() + predicted.square().mean().sqrt()) + rounding
