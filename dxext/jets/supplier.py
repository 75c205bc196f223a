"""What a net must supply for Gauss-Newton to train it."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dxext.jets.taylor import Index, Level, Operator, indices

Operators = Mapping[int, Operator]
"""The operators that act on some outputs of a net, by output. Their results are summed."""

PULLBACK_ENTRIES = 2**21


@dataclass(frozen=True)
class Layers:
    """A net's parameters: a trunk of hidden layers, and the weight and bias of each linear head."""

    hidden: Sequence[Tensor]
    heads: Sequence[tuple[Tensor, Tensor]]

    @property
    def outputs(self) -> int:
        return sum(len(bias) for _, bias in self.heads)

    @property
    def width(self) -> int:
        """The most features that an output has."""
        return max(weight.shape[1] for weight, _ in self.heads)

    def trunk(self) -> Tensor:
        """Return the trainable hidden parameters as one vector."""
        parts = [p.detach().flatten() for p in self.hidden]
        return torch.cat([self.heads[0][1].new_empty(0), *parts])

    def head(self) -> Tensor:
        """Return the heads as (outputs, width + 1), padded with zeros and with the bias last."""
        pad = torch.nn.functional.pad
        rows = [(pad(w, (0, self.width - w.shape[1])), b[:, None]) for w, b in self.heads]
        return torch.cat([torch.cat(row, 1) for row in rows]).detach()

    @torch.no_grad()
    def set_trunk(self, values: Tensor) -> None:
        for p, part in zip(
            self.hidden, values.split([p.numel() for p in self.hidden]), strict=True
        ):
            p.copy_(part.view_as(p))

    @torch.no_grad()
    def set_head(self, values: Tensor) -> None:
        parts = values.reshape(self.outputs, -1).split([len(bias) for _, bias in self.heads])
        for (weight, bias), part in zip(self.heads, parts, strict=True):
            weight.copy_(part[:, : weight.shape[1]])
            bias.copy_(part[:, -1])

    def keep_heads(self, heads: Tensor) -> None:
        """Replace a single head by one with fewer outputs."""
        ((weight, bias),) = self.heads
        weight.data, bias.data = heads[:, :-1].clone(), heads[:, -1].clone()
        weight.grad = bias.grad = None


def names_of(operators: Operators) -> list[Index]:
    return list(dict.fromkeys(name for operator in operators.values() for name in operator.terms))


def count_of(operators: Operators) -> int:
    """Return m, the number of rows that the operators give each point."""
    return len(next(iter(next(iter(operators.values())).terms.values())))


def at(operators: Operators, points: slice) -> Operators:
    return {output: operator.at(points) for output, operator in operators.items()}


def slices(count: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, count, step)]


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
    def basis(self, x: Tensor, operators: Operators) -> Tensor:
        """Apply each output's operator to its features, and last to the constant 1."""

    @abc.abstractmethod
    def jacobian(self, x: Tensor, operators: Operators) -> Tensor:
        """Differentiate ``apply`` by each parameter of the trunk."""

    def apply(self, x: Tensor, operators: Operators) -> Tensor:
        """Return the (m, N) values of the operators on the net."""
        names = names_of(operators)
        jet = self.derivatives(x, names)
        parts = [op.apply({name: jet[name][i] for name in names}) for i, op in operators.items()]
        return sum(parts[1:], parts[0])

    def pullback(self, x: Tensor, operators: Operators) -> Tensor:
        """Return the sum of the columns of ``jacobian``, without holding it."""
        total = torch.zeros_like(self.layers(x).trunk())
        for points in slices(len(x), max(PULLBACK_ENTRIES // max(len(total), 1), 64)):
            total += self.jacobian(x[points], at(operators, points)).sum(1)
        return total

    def level(self, x: Tensor, order: int = 0) -> Level:
        """Return the levels of the jet. Those up to ``order`` are computed in one pass."""
        known: dict[Index, Tensor] = {}

        def level(k: int) -> Tensor:
            names = indices(x.shape[1], k)
            if names[0] not in known:
                orders = range(k, max(k, order) + 1)
                wanted = dict.fromkeys(name for j in orders for name in indices(x.shape[1], j))
                known.update(self.derivatives(x, wanted))
            return torch.stack([known[name].T for name in names], 2)

        return level
