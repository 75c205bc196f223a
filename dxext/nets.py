"""The nets that the one-call functions build."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import deepxde as dde
import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from dxext.tensors import to_tensor
from dxext.transforms import UnitCoordinates

ACTIVATIONS = ("sin", "tanh")


class Units(NamedTuple):
    """Hidden units σ(weight·ξ + bias) of the unit coordinates ξ. σ is sin where ``sine``, else tanh."""

    weight: Tensor
    bias: Tensor
    sine: Tensor

    def select(self, index: Tensor) -> "Units":
        return Units(self.weight[index], self.bias[index], self.sine[index])

    def sorting(self) -> Tensor:
        """Return the order in which a net holds these units."""
        return torch.argsort(~self.sine, stable=True)

    def joined(self, other: "Units") -> "Units":
        return Units(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class Shallow(dde.nn.NN):
    """One hidden layer of sine and tanh units, which can grow while it trains.

    Sines resolve waves and smooth functions, and tanh units resolve fronts, corners and peaks.
    The derivatives of both are known in closed form. Sines come first in the layer.
    """

    def __init__(
        self,
        geom: dde.geometry.Geometry,
        units: Units,
        *,
        outputs: int = 1,
        activations: Sequence[str] = ACTIVATIONS,
    ) -> None:
        super().__init__()
        self.geom = geom
        self.activations = tuple(activations)
        self.unit = UnitCoordinates(geom)
        self.head_bias = Parameter(units.bias.new_zeros(outputs))
        self.set_units(units, units.bias.new_zeros(outputs, len(units.bias)))

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def units(self) -> Units:
        sine = torch.arange(self.width, device=self.bias.device) < self.sines
        return Units(self.weight.detach(), self.bias.detach(), sine)

    def set_units(self, units: Units, head_weight: Tensor) -> None:
        order = units.sorting()
        self.weight = Parameter(units.weight[order])
        self.bias = Parameter(units.bias[order])
        self.head_weight = Parameter(head_weight[:, order])
        self.sines = int(units.sine.sum())

    def widen(self, units: Units) -> None:
        """Add ``units`` without changing the function that the net computes."""
        head = torch.nn.functional.pad(self.head_weight.detach(), (0, len(units.bias)))
        self.set_units(self.units.joined(units), head)

    def forward(self, x: Tensor) -> Tensor:
        z = torch.addmm(self.bias, self.unit(x), self.weight.T)
        features = torch.cat([z[:, : self.sines].sin(), z[:, self.sines :].tanh()], 1)
        y = torch.addmm(self.head_bias, features, self.head_weight.T)
        return y if self._output_transform is None else self._output_transform(x, y)

    def get_extra_state(self) -> int:
        return self.sines

    def set_extra_state(self, state: int) -> None:
        self.sines = state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        # The state may come from a time when the net had another width.
        for name in ("weight", "bias", "head_weight"):
            present = getattr(self, name)
            if present.shape != state[prefix + name].shape:
                setattr(self, name, Parameter(present.new_empty(state[prefix + name].shape)))
        super()._load_from_state_dict(state, prefix, *args)


def dense_net(
    geom: dde.geometry.Geometry,
    hidden: Sequence[int],
    activation: str,
    rng: np.random.Generator,
    *,
    outputs: int = 1,
) -> dde.nn.FNN:
    """Return a stock ``FNN`` on unit coordinates, with Glorot weights drawn from ``rng``."""
    # The constructor draws from torch's global generator, which belongs to the user's program.
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        net = dde.nn.FNN([geom.dim, *hidden, outputs], activation, "zeros")
    with torch.no_grad():
        for layer in net.linears:
            spread = (2 / sum(layer.weight.shape)) ** 0.5
            layer.weight.copy_(to_tensor(rng.normal(0, spread, layer.weight.shape)))
        # With zero biases every feature is odd about the centre of the domain.
        for layer in net.linears[:-1]:
            layer.bias.copy_(to_tensor(rng.normal(0, 0.3, layer.bias.shape)))
    net.apply_feature_transform(UnitCoordinates(geom))
    return net
