"""What the one-call functions return."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dxext import plots
from dxext.domain import Domain
from dxext.model import Model
from dxext.tensors import Array


def as_points_in(domain: Domain, x: Any) -> Array:
    """Return ``x`` as (N, d) points, which must lie in the domain."""
    x = np.asarray(x, dtype=np.float64)
    if domain.dim == 1 and x.ndim < 2:
        x = x.reshape(-1, 1)
    if x.ndim != 2 or x.shape[1] != domain.dim:
        raise ValueError(f"x must have shape (N, {domain.dim}), not {x.shape}.")
    domain.require_inside(x, "The points")
    return x


@dataclass(frozen=True, repr=False)
class Solution:
    """The result of ``solve``. Calling it maps NumPy points (N, d) to values (N, 1).

    Attributes:
        model: The trained ``dde.Model``.
        error_estimate: The estimated relative L2 error.
        status: "converged" if the estimate is within ``tol``. Otherwise why training ended:
            "time", "stalled", "stopped" (by a callback) or "interrupted" (by Ctrl-C).
        seconds: The time taken.
    """

    model: Model
    error_estimate: float
    status: str
    seconds: float

    def __call__(self, x: Any) -> Array:
        return self.model.predict(as_points_in(self.model.data.domain, x))

    def __repr__(self) -> str:
        return (
            f"Solution(status={self.status!r}, error_estimate={self.error_estimate:.1e}, "
            f"seconds={self.seconds:.1f})"
        )

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the solution, or its central slice above two dimensions, and save it to ``path``."""
        figure, axes = plots.panels(1, 1)
        title = f"u (estimated error {self.error_estimate:.0e})"
        plots.draw_field(axes[0, 0], self.model.data.domain, self, title)
        return plots.finish(figure, path)
