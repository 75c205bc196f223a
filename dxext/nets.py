"""The nets that the one-call functions build."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import deepxde as dde
import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from dxext.singular import Power, Singular
from dxext.tensors import to_tensor
from dxext.transforms import UnitCoordinates

ACTIVATIONS = ("sin", "tanh", "gauss")
WAVE, FRONT, BUMP = range(3)


class Units(NamedTuple):
    """Hidden units of the unit coordinates ξ, each built on z = weight·ξ + shift, axis by axis.

    By ``kind``, a unit is the wave sin Σzᵢ, the front tanh Σzᵢ or the bump exp(-Σzᵢ²).
    """

    weight: Tensor
    shift: Tensor
    kind: Tensor

    def select(self, index: Tensor) -> "Units":
        return Units(*(part[index] for part in self))

    def sorting(self) -> Tensor:
        """Return the order in which a net holds these units."""
        return torch.argsort(self.kind, stable=True)

    def joined(self, other: "Units") -> "Units":
        return Units(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class Shallow(dde.nn.NN):
    """One hidden layer of waves, fronts and bumps, in that order, which can grow while it trains.

    Waves resolve oscillations, fronts resolve layers, and bumps resolve peaks and corners. All
    have derivatives in closed form. Last come any ``singular`` units, which do not train.
    """

    def __init__(
        self,
        geom: dde.geometry.Geometry,
        units: Units,
        *,
        outputs: int = 1,
        activations: Sequence[str] = ACTIVATIONS,
        singular: Sequence[Power] = (),
    ) -> None:
        super().__init__()
        self.geom = geom
        self.activations = tuple(activations)
        self.unit = UnitCoordinates(geom)
        self.head_bias = Parameter(units.weight.new_zeros(outputs))
        self.singular = Singular(singular)
        self.set_units(units, units.weight.new_zeros(outputs, len(units.kind) + len(singular)))

    @property
    def width(self) -> int:
        """The number of units that train."""
        return self.head_weight.shape[1] - len(self.singular)

    @property
    def units(self) -> Units:
        weight, ridges = self.weight.detach(), len(self.bias)
        shift = (self.bias.detach()[:, None] / weight.shape[1]).expand_as(weight)
        index = torch.arange(self.width, device=weight.device)
        return Units(
            torch.cat([weight, self.bump_weight.detach()]),
            torch.cat([shift, self.bump_shift.detach()]),
            (index >= self.waves).long() + (index >= ridges).long(),
        )

    def set_units(self, units: Units, head_weight: Tensor) -> None:
        order = units.sorting()
        weight, shift, kind = units.select(order)
        self.weight = Parameter(weight[kind != BUMP])
        self.bias = Parameter(shift[kind != BUMP].sum(1))
        self.bump_weight = Parameter(weight[kind == BUMP])
        self.bump_shift = Parameter(shift[kind == BUMP])
        self.head_weight = Parameter(
            torch.cat([head_weight[:, order], head_weight[:, len(order) :]], 1)
        )
        self.waves = int((kind == WAVE).sum())

    def widen(self, units: Units) -> None:
        """Add ``units`` without changing the function that the net computes."""
        own, fixed = self.head_weight.detach().tensor_split([self.width], 1)
        head = torch.cat([own, own.new_zeros(len(own), len(units.kind)), fixed], 1)
        self.set_units(self.units.joined(units), head)

    def prune(self, keep: Tensor) -> None:
        own, fixed = self.head_weight.detach().tensor_split([self.width], 1)
        self.set_units(self.units.select(keep), torch.cat([own[:, keep], fixed], 1))

    def forward(self, x: Tensor) -> Tensor:
        unit = self.unit(x)
        z = torch.addmm(self.bias, unit, self.weight.T)
        bumps = (-(unit[:, None] * self.bump_weight + self.bump_shift).square().sum(2)).exp()
        ridges = z[:, : self.waves].sin(), z[:, self.waves :].tanh()
        features = torch.cat([*ridges, bumps, self.singular(x)], 1)
        y = torch.addmm(self.head_bias, features, self.head_weight.T)
        return y if self._output_transform is None else self._output_transform(x, y)

    def get_extra_state(self) -> int:
        return self.waves

    def set_extra_state(self, state: int) -> None:
        self.waves = state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        # The state may come from a time when the net had another width.
        for name in ("weight", "bias", "head_weight", "bump_weight", "bump_shift"):
            present, shape = getattr(self, name), state[prefix + name].shape
            if present.shape != shape:
                setattr(self, name, Parameter(present.new_empty(shape)))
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
