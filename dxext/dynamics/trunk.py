"""The spatial features of a propagation: a hidden layer of waves, orthonormal on a rule."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dxext.domain import Domain, Plan
from dxext.eigen.hamiltonian import Hamiltonian, scalar_twin
from dxext.nets import Shallow, Units
from dxext.tensors import to_tensor
from dxext.transforms import ForcedBoundary

CLEAR, TOUCHING = 1.15, 2.0
"""The overhang: the waves are periodic on a box this much larger than the domain. A state that
touches the walls needs room to turn around outside them."""
CUTOFF = 1e-10
"""Combinations smaller than this are mostly rounding, which H would magnify."""


def wave_net(domain: Domain, band: float, overhang: float, outputs: int = 2) -> Shallow:
    """Return a net of all the waves up to the wavenumber ``band``, the slowest first.

    A net of a higher band begins with the same units, so it can take over any head.
    """
    steps = np.pi / overhang / domain.half
    ranges = (range(-n, n + 1) for n in (band / steps).astype(int))
    lattice = np.array([n for n in itertools.product(*ranges) if n > (0,) * domain.dim])
    lattice = lattice.reshape(-1, domain.dim)
    sizes = np.linalg.norm(lattice * steps, axis=1)
    order = np.argsort(sizes, kind="stable")[: (sizes <= band).sum()]
    weight = np.repeat(lattice[order] * np.pi / overhang, 2, 0)
    shift = np.zeros_like(weight)
    shift[1::2, 0] = np.pi / 2
    units = Units(to_tensor(weight), to_tensor(shift), to_tensor(np.zeros(len(weight))).long())
    net = Shallow(domain, units, outputs=outputs)
    net.apply_output_transform(ForcedBoundary(domain))
    return net


class Sampled(NamedTuple):
    """The orthonormal features and H on them, as (N, n), times the roots of a rule's weights."""

    x: Tensor
    roots: Tensor
    values: Tensor
    applied: Tensor


def times(matrix: Tensor, columns: Tensor) -> Tensor:
    """Multiply complex columns by a real matrix."""
    product = matrix @ torch.view_as_real(columns.resolve_conj().contiguous()).flatten(1)
    return torch.view_as_complex(product.view(len(matrix), -1, 2))


@dataclass(frozen=True)
class Trunk:
    band: float
    net: Shallow
    plan: Plan
    heads: Tensor
    """(width + 1, n): the net's head for each orthonormal feature."""
    train: Sampled
    check: Sampled
    critic: Tensor | None
    """The WAN's orthonormal test functions on the training rule: the features, and faster waves."""

    @classmethod
    def of(cls, problem: Any, domain: Domain, method: str, band: float, overhang: float) -> "Trunk":
        net = wave_net(domain, band, overhang)
        # A Gauss rule of order n integrates the product of two waves up to about the phase n.
        plan = domain.plan(int(np.prod(1.25 * band * domain.half + 14)), 0)
        twin = scalar_twin(net, domain)
        rules = [
            Hamiltonian(problem, method, domain.interior(p), twin)
            for p in (plan, plan.independent())
        ]
        values = rules[0].values.on(net).basis().T
        _, sizes, axes = torch.linalg.svd(torch.linalg.qr(values, mode="r").R)
        heads = (axes.T / sizes)[:, sizes > CUTOFF * sizes[0]]
        train, check = (
            Sampled(
                h.x,
                h.weights.sqrt()[:, None],
                *(r.on(net).basis().T @ heads for r in (h.values, h.shifted(0))),
            )
            for h in rules
        )
        critic = None
        if method == "wan":
            faster = (
                rules[0]
                .values.on(wave_net(domain, 1.15 * band, overhang, 1))
                .basis()[net.width : -1]
                .T
            )
            critic = torch.linalg.qr(torch.cat([train.values, faster], 1)).Q
        return cls(band, net, plan, heads, train, check, critic)

    def fitted(self, values: Tensor) -> Tensor:
        """Return the (n, 1) coefficients nearest to weighted values on the training rule."""
        features = self.train.values
        first = times(features.T, values)
        # The weakest features are orthonormal only to their rounding.
        return first + times(features.T, values - times(features, first))
