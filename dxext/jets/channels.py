"""The chain rule for a set of derivatives that travel through a net together.

By Faà di Bruno's formula ∂^α σ(z) = Σ σ⁽ᵏ⁾(z) Π ∂^β z, over the partitions of α into k blocks β.
The term with one block is linear, so a whole operator Σ c ∂^α can travel as a single channel,
beside the lower derivatives that its other terms need. A Laplacian then takes d + 2 channels.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dxext.jets.activations import Table, gradients
from dxext.jets.taylor import Index


def _partitions(name: Index) -> Iterator[tuple[Index, ...]]:
    if not name:
        yield ()
        return
    for blocks in _partitions(name[1:]):
        yield (name[:1], *blocks)
        for i, block in enumerate(blocks):
            yield (*blocks[:i], name[:1] + block, *blocks[i + 1 :])


@functools.cache
def _products(name: Index) -> dict[tuple[Index, ...], int]:
    """Count the partitions of ``name`` into two or more blocks."""
    return collections.Counter(tuple(sorted(p)) for p in _partitions(name) if len(p) > 1)


class _Monomial(NamedTuple):
    coefficient: Tensor | int
    factors: tuple[int, ...]


class Channels:
    """The value, the derivatives ``names``, those below them, and last a ``mixture`` if given.

    Jets are (channels, features, N). ``mixture`` maps derivatives to (N,) coefficients.
    """

    def __init__(self, names: Iterable[Index], mixture: dict[Index, Tensor] | None = None) -> None:
        self.mixture = mixture or {}
        names = {(), *names}
        below = {b for name in (*names, *self.mixture) for p in _products(name) for b in p}
        self.names = sorted(names | below, key=lambda name: (len(name), name))
        self.index = {name: i for i, name in enumerate(self.names)}
        self.order = max(map(len, (*names, *self.mixture)))
        channels: list[dict] = [{name: 1} for name in self.names] + [self.mixture] * bool(mixture)
        self.sums: dict[tuple[int, int], list[_Monomial]] = {}
        """For a channel and an order k, the products of channels that multiply σ⁽ᵏ⁾."""
        for channel, terms in enumerate(channels):
            for name, coefficient in terms.items():
                for blocks, count in _products(name).items():
                    monomial = _Monomial(count * coefficient, tuple(self.index[b] for b in blocks))
                    self.sums.setdefault((channel, len(blocks)), []).append(monomial)

    def of(self, x: Tensor, transform: Callable[[Tensor], Tensor] | None) -> Tensor:
        """Return the jet of a net's input features."""
        x = x.detach().requires_grad_()
        with torch.enable_grad():
            jet: dict[Index, Tensor] = {(): x if transform is None else transform(x)}
            # Two backward passes give a derivative of all the features, however many there are.
            dual = torch.zeros_like(jet[()], requires_grad=True)
            for name in sorted({*self.names[1:], *self.mixture}, key=len):
                pulled = gradients((jet[name[:-1]] * dual).sum(), [x], graph=True)[0]
                jet[name] = gradients(pulled[:, name[-1]].sum(), [dual], graph=True)[0]
        parts = [jet[name].T for name in self.names]
        if self.mixture:
            parts.append(torch.stack([c * jet[name].T for name, c in self.mixture.items()]).sum(0))
        return torch.stack(parts).detach()


class Activated:
    """The jet ``values`` of σ(z), with what one or more backward passes need if ``taped``."""

    def __init__(self, channels: Channels, table: Table, z: Tensor, taped: bool) -> None:
        sigma = z.new_empty(channels.order + 1 + taped, *z.shape[1:])
        table(z[0], sigma)
        self.values = torch.empty_like(z)
        self.values[0] = sigma[0]
        if len(z) > 1:
            torch.mul(z[1:], sigma[1], out=self.values[1:])
        self.sigma = sigma
        self.products: list[tuple[int, int, Tensor, list[tuple[int, int, Tensor]]]] = []
        for (channel, order), monomials in channels.sums.items():
            total, slopes = None, []
            for monomial in monomials:
                factors = monomial.factors
                for factor in dict.fromkeys(factors[::-1] if taped else factors[:1]):
                    slope = _product(monomial, z, without=factor)
                    slopes.append((factor, factors.count(factor), slope))
                total = slope * z[factor] if total is None else total.addcmul_(slope, z[factor])
            assert total is not None
            self.values[channel].addcmul_(sigma[order], total)
            self.products.append((channel, order, total, slopes))
        self.z = z

    def backward(self, cotangent: Tensor) -> Tensor:
        """Turn a cotangent of ``values`` into one of z, in place."""
        z, sigma, parts = self.z, self.sigma, cotangent.unbind()
        parts[0].mul_(sigma[1])
        if len(parts) > 1:
            moved = parts[1] * z[1]
            for i in range(2, len(parts)):
                moved.addcmul_(parts[i], z[i])
            parts[0].addcmul_(sigma[2], moved)
        pulls = []
        for channel, order, total, slopes in self.products:
            parts[0].addcmul_(parts[channel] * total, sigma[order + 1])
            pulls.append((parts[channel] * sigma[order], slopes))
        cotangent[1:].mul_(sigma[1])
        for weight, slopes in pulls:
            for factor, count, slope in slopes:
                parts[factor].addcmul_(weight, slope, value=count)
        return cotangent


def _product(monomial: _Monomial, z: Tensor, without: int) -> Tensor:
    rest = list(monomial.factors)
    rest.remove(without)
    product = functools.reduce(torch.mul, (z[factor] for factor in rest))
    unit = isinstance(monomial.coefficient, int) and monomial.coefficient == 1
    return product if unit else product * monomial.coefficient
