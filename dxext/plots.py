"""Drawing functions on a domain."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dxext.domain import Box
from dxext.tensors import Array


def panels(rows: int, columns: int, size: tuple[float, float] = (4.6, 3.6)) -> tuple[Figure, Any]:
    shape = (size[0] * columns, size[1] * rows)
    return plt.subplots(rows, columns, figsize=shape, squeeze=False, layout="constrained")


def finish(figure: Figure, path: str | PathLike[str] | None) -> Figure:
    """Save and close ``figure`` if there is a path. Otherwise leave it for ``plt.show()``."""
    if path is not None:
        figure.savefig(path, dpi=150)
        plt.close(figure)
    return figure


def central_slice(box: Box) -> tuple[list[Array], Array]:
    """Return the ticks of the first two axes, and the grid on them through the box's centre."""
    shown = min(box.dim, 2)
    ticks = [
        np.linspace(box.lower[i], box.upper[i], {1: 1001, 2: 121}[shown]) for i in range(shown)
    ]
    grids = np.meshgrid(*ticks)
    x = np.tile(box.centre, (grids[0].size, 1))
    x[:, :shown] = np.column_stack([grid.ravel() for grid in grids])
    return ticks, x


def draw_field(axes: Axes, box: Box, field: Callable[[Array], Array], title: str) -> None:
    """Draw a curve in one dimension, and otherwise a map of the central slice."""
    ticks, x = central_slice(box)
    values = field(x).ravel()
    axes.set_title(title + (", central slice" if box.dim > 2 else ""), fontsize=10)
    if box.dim == 1:
        axes.plot(ticks[0], values)
        axes.set_xlabel("$x$")
        return
    reach = np.abs(values).max() or 1.0
    signed = values.min() < -0.02 * reach
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {}
    mesh = axes.pcolormesh(*ticks, values.reshape(len(ticks[1]), -1), shading="gouraud", **colours)
    axes.figure.colorbar(mesh, ax=axes)
    axes.set(xlabel="$x_1$", ylabel="$x_2$")
    if 1 / 4 <= box.half[0] / box.half[1] <= 4:
        axes.set_aspect("equal")
