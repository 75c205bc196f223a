"""Mending, in place, what DeepXDE would get silently wrong in a script's data."""

import functools
from collections.abc import Callable
from typing import Any

import deepxde as dde
import numpy as np
from torch import Tensor

from dxext.tensors import Array


def repair(data: dde.data.PDE) -> None:
    if data.train_x.dtype == np.float32:
        raise ValueError("The data was built in float32. Import dxext before building it.")
    # DeepXDE drops the equation unless it counts two parameters, or three with auxiliary values.
    pde = data.pde
    if pde is not None and dde.utils.get_num_args(pde) not in (2, 3):
        plain = data.auxiliary_var_fn is None
        data.pde = (lambda x, u: pde(x, u)) if plain else (lambda x, u, aux: pde(x, u, aux))
    for i, (bc, count) in enumerate(zip(data.bcs, data.num_bcs, strict=True)):
        if not count:
            raise ValueError(
                f"bcs[{i}], a {type(bc).__name__}, selects no point. Check its predicate, and "
                "num_boundary or num_initial."
            )
        # It caches values by the address of the points' array, which resampling reuses.
        if _is_cached(getattr(bc, "func", None)):
            bc.func = _uncached(bc.func.__wrapped__)
        if _is_cached(getattr(bc, "boundary_normal", None)):
            bc.boundary_normal = _Normals(bc.boundary_normal.__wrapped__)
        # A flat target would be broadcast against a column, into an N by N error.
        if hasattr(bc, "points") and np.shape(getattr(bc, "values", 0)) == (len(bc.points),):
            bc.values = bc.values[:, None]


def _is_cached(function: Any) -> bool:
    return getattr(getattr(function, "__code__", None), "co_name", "") == "wrapper_cache"


def _uncached(function: Callable[[Array], Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def values(x: Array, start: int, stop: int, _: Any) -> Tensor:
        found = function(x[start:stop])
        return found[:, None] if found.ndim == 1 else found

    return values


class _Normals:
    """Normals are slow on polygons, so the last are kept, and so are their points."""

    def __init__(self, function: Callable[[Array], Tensor]) -> None:
        self.function = function
        self.last: dict[int, tuple[Array, Tensor]] = {}

    def __call__(self, x: Array, start: int, stop: int, _: Any) -> Tensor:
        x = x[start:stop]
        if len(x) not in self.last or not np.array_equal(self.last[len(x)][0], x):
            self.last = dict(list(self.last.items())[-3:]) | {len(x): (x.copy(), self.function(x))}
        return self.last[len(x)][1]
