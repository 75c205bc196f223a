"""The split-step Fourier method, to cross-check ``propagate`` on a box."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.fft import dstn

from dxext.domain import Box
from dxext.dynamics.fields import Drive, called
from dxext.equations import Field, Schrodinger
from dxext.tensors import Array, to_numpy, to_tensor


def split_step(
    problem: Schrodinger,
    psi0: Callable[..., Any],
    times: Sequence[float] | Array,
    drive: Drive | None = None,
    *,
    absorber: Field | None = None,
    cells: int = 256,
    step: float = 1e-2,
) -> tuple[Array, np.ndarray]:
    """Return the points of a grid, and ψ on them at each of the ascending ``times``.

    It is Strang's splitting in sines, so ψ = 0 on the walls and the error goes as ``step``².
    """
    box = Box.of(problem.geom)
    index = np.indices((cells - 1,) * box.dim).reshape(box.dim, -1).T + 1
    x = box.lower + 2 * box.half * index / cells
    points, shape = to_tensor(x), (cells - 1,) * box.dim
    kinetic = (((np.pi * index / 2 / box.half) ** 2).sum(1) / (2 * problem.mass)).reshape(shape)
    static = to_numpy(problem.v(points)).ravel() + 0j
    static -= 0 if absorber is None else 1j * to_numpy(absorber(points)).ravel()
    psi, found = to_numpy(called(psi0, points) + 0j).reshape(shape), []
    for start, stop in zip([0.0, *times], times, strict=False):
        count = int(np.ceil((stop - start) / step))
        dt = (stop - start) / max(count, 1)
        drift = np.exp(-1j * dt * kinetic)
        for middles in np.array_split(
            start + dt * (np.arange(count) + 0.5), count * len(x) // 2**18 + 1
        ):
            potentials = np.tile(static, (len(middles), 1))
            if drive is not None and len(middles):
                t = to_tensor(middles).repeat_interleave(len(x))[:, None]
                potentials += to_numpy(drive(points.repeat(len(middles), 1), t)).reshape(
                    len(middles), -1
                )
            for kick in np.exp(-0.5j * dt * potentials).reshape(-1, *shape):
                psi = kick * dstn(drift * dstn(kick * psi, 1, norm="ortho"), 1, norm="ortho")
        found.append(psi.ravel())
    return x, np.array(found)
