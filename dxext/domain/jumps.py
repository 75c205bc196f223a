"""Finding where a problem's data jumps, so that no Gauss panel straddles it."""

from collections.abc import Callable

import numpy as np

from dxext.domain.box import Box
from dxext.domain.plans import MAX_GRID_DIM
from dxext.tensors import Array

SAMPLES = {1: 8192, 2: 256, 3: 64}
LINES = {1: 1, 2: 16, 3: 32}
MAX_JUMPS = {1: 64, 2: 4, 3: 2}
BISECTIONS = 48


def find_jumps(box: Box, data: Callable[[Array], Array]) -> list[Array]:
    """Return, for each axis, the unit coordinates of the planes across which ``data`` jumps."""
    if box.dim > MAX_GRID_DIM:
        return [np.empty(0)] * box.dim
    return [_along(axis, box, data) for axis in range(box.dim)]


def _along(axis: int, box: Box, data: Callable[[Array], Array]) -> Array:
    def at(lines: Array, t: Array) -> Array:
        unit = lines.copy()
        unit[:, axis] = t
        return data(box.centre + box.half * unit)

    count, samples = LINES[box.dim], SAMPLES[box.dim]
    rng = np.random.default_rng(0)
    strata = np.tile((np.arange(count) + 0.382) * 2 / count - 1, (box.dim, 1))
    lines = rng.permuted(strata, axis=1).T
    # An irrational offset keeps samples off the round numbers where singularities sit.
    t = (np.arange(samples) + 0.382) * 2 / samples - 1
    values = at(np.repeat(lines, samples, 0), np.tile(t, count)).reshape(count, samples)
    change = np.diff(values)
    # What a smooth slope does not explain: the change, less that of the neighbours.
    excess = np.abs(change[:, 1:-1] - (change[:, :-2] + change[:, 2:]) / 2)
    beside = np.abs(change[:, :-2] - change[:, 2:])
    line, cell = np.nonzero((excess > 4 * beside) & (excess > 1e-9 * np.abs(values).max()))
    if not len(line):
        return np.empty(0)
    lines, size = lines[line], excess[line, cell]
    a, b, left, right = t[cell + 1], t[cell + 2], values[line, cell + 1], values[line, cell + 2]
    slope = (change[line, cell] + change[line, cell + 2]) / 2 / (t[1] - t[0])
    for _ in range(BISECTIONS):
        middle = (a + b) / 2
        value = at(lines, middle)
        drift = slope * (middle - a)
        below = np.abs(value - left - drift) > np.abs(right - value - drift)
        a, left = np.where(below, a, middle), np.where(below, left, value)
        b, right = np.where(below, middle, b), np.where(below, value, right)
        real = np.abs(right - left) > size / 4
        if not real.any():
            return np.empty(0)
    # A jump across a curve lies elsewhere on every line, and no panel can follow it.
    _, first, counts = np.unique(b[real].round(12), return_index=True, return_counts=True)
    shared = first[counts >= min(2, count)]
    return b[real][shared[np.argsort(-size[real][shared])[: MAX_JUMPS[box.dim]]]]
