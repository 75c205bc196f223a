"""What a net must supply for Gauss-Newton to train it."""

import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dxext.jets.taylor import Index, Level, Operator, indices


@dataclass(frozen=True)
class Layers:
    """A net's parameters, split into a trunk of hidden layers and a linear head."""

    hidden: Sequence[Tensor]
    head_weight: Tensor
    head_bias: Tensor

    def trunk(self) -> Tensor:
        """Return the trainable hidden parameters as one vector."""
        parts = [p.detach().flatten() for p in self.hidden]
        return torch.cat([self.head_bias.new_empty(0), *parts])

    def head(self) -> Tensor:
        """Return the head as (outputs, width + 1), the bias last."""
        return torch.cat([self.head_weight, self.head_bias[:, None]], 1).detach()

    @torch.no_grad()
    def set_trunk(self, values: Tensor) -> None:
        for p, part in zip(
            self.hidden, values.split([p.numel() for p in self.hidden]), strict=True
        ):
            p.copy_(part.view_as(p))

    @torch.no_grad()
    def set_head(self, values: Tensor) -> None:
        values = values.reshape(len(self.head_bias), -1)
        self.head_weight.copy_(values[:, :-1])
        self.head_bias.copy_(values[:, -1])

    def keep_heads(self, heads: Tensor) -> None:
        """Replace the head by one with fewer outputs."""
        self.head_weight.data, self.head_bias.data = heads[:, :-1].clone(), heads[:, -1].clone()
        self.head_weight.grad = self.head_bias.grad = None


class Supplier(abc.ABC):
    """Supplies the jet of a net's raw output, before its output transform.

    Matrices have one row per feature or parameter, and m·N columns for m operators at N points.
    That is the layout in which LAPACK factorises their transposes.
    """

    @abc.abstractmethod
    def layers(self, x: Tensor) -> Layers:
        """Return the parameters. ``x`` is any point at which the net can be run."""

    @abc.abstractmethod
    def derivatives(self, x: Tensor, names: Iterable[Index]) -> dict[Index, Tensor]:
        """Return the named derivatives, each of shape (outputs, N)."""

    @abc.abstractmethod
    def basis(self, x: Tensor, operator: Operator) -> Tensor:
        """Apply ``operator`` to each feature of the trunk, and last to the constant 1."""

    @abc.abstractmethod
    def jacobian(self, x: Tensor, operator: Operator, head: Tensor) -> Tensor:
        """Differentiate ``operator`` applied to head·features by each parameter of the trunk."""

    def level(self, x: Tensor) -> Level:
        def level(order: int) -> Tensor:
            names = indices(x.shape[1], order)
            values = self.derivatives(x, dict.fromkeys(names))
            return torch.stack([values[name].T for name in names], 2)

        return level
