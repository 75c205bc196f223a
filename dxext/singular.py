"""Fixed units that carry a solution's singularities at corners and in holes of the plane."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

CHUNK = 2**17
MOST_KEPT = 5e6
"""The largest table of one derivative that is kept for as long as its points are."""


class Power(NamedTuple):
    """The unit Re(phase ζ^p conj(ζ)^q logˡ ζ), with ζ = w / (1 + bend w) and w = turn (z - origin).

    Its branch cut is the negative axis of w, which ends at w = -1/bend. It is harmonic if q = 0.
    """

    origin: complex
    turn: complex
    bend: float
    p: float
    q: int
    logs: int
    phase: complex


class Singular(torch.nn.Module):
    table: Tensor

    def __init__(self, powers: Iterable[Power]) -> None:
        super().__init__()
        rows = np.array(list(powers), dtype=complex).reshape(-1, len(Power._fields))
        self.register_buffer("table", torch.as_tensor(rows, device=torch.get_default_device()))

    def __len__(self) -> int:
        return len(self.table)

    def forward(self, x: Tensor) -> Tensor:
        """Return the (N, units) values, with their graph."""
        return self._derivatives(x, [()])[0].T if len(self) else x[:, :0]

    def derivatives(self, x: Tensor, names: Iterable[tuple[int, ...]]) -> list[Tensor]:
        """Return each named derivative, up to the second, as (units, N)."""
        names = list(names)
        owner, kept = _KEPT.get(x, (None, {}))
        kept = kept if owner is self.table else {}
        if missing := [name for name in names if name not in kept]:
            parts = [self._derivatives(c, missing) for c in x.split(max(CHUNK // len(self), 64))]
            kept |= {
                n: torch.cat(p, 1) for n, p in zip(missing, zip(*parts, strict=True), strict=True)
            }
        if len(self) * len(x) <= MOST_KEPT:
            _KEPT[x] = self.table, kept
        return [kept[name] for name in names]

    def _derivatives(self, x: Tensor, names: list[tuple[int, ...]]) -> list[Tensor]:
        order = max(map(len, names))
        if order > 2:
            raise NotImplementedError("Corner units have only two derivatives in closed form.")
        # Many units share one ζ, and real functions are far faster than complex ones.
        frames, which = torch.view_as_real(self.table[:, :3]).unique(dim=0, return_inverse=True)
        origin, turn, bend = torch.view_as_complex(frames).T[:, :, None]
        (p, q, logs), phase = self.table.T[3:6, :, None].real, self.table.T[6, :, None]
        # The corner itself may be asked for.
        w = turn * (torch.complex(x[:, 0], x[:, 1]) - origin) + 1e-100
        zeta = w / (1 + bend * w)
        depth, angle = zeta.abs().log()[which], zeta.angle()[which]
        size = ((p + q) * depth).exp() * phase.abs()
        turned = torch.addcmul(phase.angle(), p - q, angle)
        real, imaginary = torch.where(logs > 0, depth, 1), logs * angle
        if not order:
            return [size * (turned.cos() * real - turned.sin() * imaginary)]
        power, factor = torch.polar(size, turned), torch.complex(real, imaginary)
        # These are the first two derivatives of log ζ by z.
        slope = turn / (w * (1 + bend * w))
        slope, square, bent = (
            part[which] for part in (slope, slope**2, -(slope**2) * (1 + 2 * bend * w))
        )
        by_log = power * (p * factor + logs)
        g = [power * factor, by_log * slope, p * (by_log + power * logs) * square + by_log * bent]
        h = [torch.ones_like(phase), q * slope, q * (q * square + bent)]
        terms = (enumerate(_wirtinger(name)) for name in names)
        parts = (
            [c * g[len(name) - k] * h[k].conj() for k, c in own if c]
            for name, own in zip(names, terms, strict=True)
        )
        return [sum(part[1:], part[0]).real for part in parts]


_KEPT = WeakTensorKeyDictionary()


def _wirtinger(name: tuple[int, ...]) -> list[complex]:
    """Expand ∂x = ∂ + ∂̄ and ∂y = i(∂ - ∂̄). Entry k belongs to k derivatives by conj(z)."""
    factors = [np.polynomial.Polynomial([1j, -1j] if axis else [1, 1]) for axis in name]
    return [complex(c) for c in math.prod(factors, start=np.polynomial.Polynomial([1])).coef]
