"""The result of ``propagate``, and its observables."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from dxext import plots
from dxext.dynamics.march import values_of
from dxext.equations import gradient
from dxext.jets import evaluate
from dxext.results import Result
from dxext.tensors import Array, on_device, to_numpy, to_tensor


@dataclass(frozen=True, repr=False, kw_only=True)
class Evolution(Result):
    """Calling it with NumPy points (N, d) and a time in [0, ``t_end``] gives ψ, complex (N, 1).

    Observables take a time or an array of times. The two outputs of ``model`` are the real and
    imaginary parts of ψ at the time last asked for.

    Attributes:
        error_estimate: A bound, often a loose one, on the largest relative L2 error over time.
        reached_wall: Whether ψ came to a wall that has no absorber, and so was reflected.
        edges: The times between windows.
        heads: (windows, units + 1, polynomials): the last layer, as Legendre series in time.
        nodes, weights, potential, kinetic: A rule, with V on it and the factors of -∂² in H.
    """

    error_estimate: float
    reached_wall: bool
    edges: Array
    heads: np.ndarray
    nodes: Array
    weights: Array
    potential: Array
    kinetic: Array

    @property
    def t_end(self) -> float:
        return float(self.edges[-1])

    def __repr__(self) -> str:
        return (
            f"Evolution(status={self.status!r}, error_estimate={self.error_estimate:.1e}, "
            f"t_end={self.t_end:g}, seconds={self.seconds:.1f})"
        )

    def __call__(self, x: Any, t: float) -> np.ndarray:  # type: ignore[override]
        return self._at(self._points(x), t)

    def _at(self, x: Array, t: float) -> np.ndarray:
        if not (np.ndim(t) == 0 and 0 <= t <= self.t_end * (1 + 1e-12)):
            raise ValueError(f"t must be one time from 0 to {self.t_end:g}, not {t!r}.")
        window = int(np.searchsorted(self.edges[1:-1], t))
        s = np.interp(t, self.edges[window : window + 2], [-1, 1])
        head = np.polynomial.legendre.legval(s, self.heads[window].T)
        with on_device(self.model.device):
            return to_numpy(values_of(self.model.net, head, to_tensor(x)))

    def _over(self, t: Any, observable: Callable[[np.ndarray], Any]) -> Any:
        found = np.array([observable(self._at(self.nodes, time)[:, 0]) for time in np.ravel(t)])
        return found if np.ndim(t) else found[0]

    def _norm(self, psi: np.ndarray) -> float:
        return float(self.weights @ np.abs(psi) ** 2)

    def norm(self, t: Any) -> Any:
        """Return ∫|ψ|²."""
        return self._over(t, self._norm)

    def mean_position(self, t: Any) -> Any:
        """Return ⟨x⟩ of what is left of ψ, with one entry per axis."""
        return self._over(
            t, lambda psi: self.weights * np.abs(psi) ** 2 @ self.nodes / self._norm(psi)
        )

    def energy(self, t: Any) -> Any:
        """Return ⟨H⟩ of what is left of ψ, without the drive."""

        def density(x: Any, u: Any) -> Any:
            slopes = gradient(u[:, :1], x).square() + gradient(u[:, 1:], x).square()
            return slopes @ to_tensor(self.kinetic[:, None])

        def energy(psi: np.ndarray) -> float:
            with on_device(self.model.device):
                kinetic = to_numpy(evaluate(self.model.net, to_tensor(self.nodes), density))[:, 0]
            return float(
                self.weights @ (kinetic + self.potential * np.abs(psi) ** 2) / self._norm(psi)
            )

        return self._over(t, energy)

    def populations(self, states: Callable[[Array], np.ndarray], t: Any) -> Any:
        """Return |⟨state, ψ⟩|² over the first norm, for each of ``states``, such as a spectrum."""
        rows = self.weights * np.reshape(states(self.nodes), (len(self.nodes), -1)).conj().T
        first = self.norm(0.0)
        return self._over(t, lambda psi: np.abs(rows @ psi) ** 2 / first)

    def ionised(self, bound_states: Callable[[Array], np.ndarray], t: Any) -> Any:
        """Return the fraction that is in none of the ``bound_states``, absorbed or not."""
        return 1 - self.populations(bound_states, t).sum(-1)

    def _density(self, t: float) -> Callable[[Array], Array]:
        return lambda x: np.abs(self._at(x, t)) ** 2

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw |ψ|² over x and t, or in the plane at six times, and save it to ``path``."""
        if self.domain.dim > 1:
            figure, axes = plots.panels(2, 3, size=(3.5, 2.9))
            for panel, t in zip(axes.flat, np.linspace(0, self.t_end, 6), strict=True):
                plots.draw_field(panel, self.domain, self._density(t), f"|ψ|² at t = {t:.3g}")
            return plots.finish(figure, path)
        figure, axes = plots.panels(1, 1, size=(7, 4))
        x, t = plots.central_slice(self.domain, 400)[1], np.linspace(0, self.t_end, 300)
        density = np.hstack([self._density(time)(x) for time in t])
        mesh = axes[0, 0].pcolormesh(t, x[:, 0], density, cmap="magma", norm=PowerNorm(0.5))
        figure.colorbar(mesh, label="|ψ|²")
        axes[0, 0].set(xlabel="$t$", ylabel="$x$")
        return plots.finish(figure, path)

    def animate(self, path: str | PathLike[str], frames: int = 60) -> None:
        """Write a GIF of |ψ|²."""
        figure, t = plt.figure(figsize=(5, 3.8)), np.linspace(0, self.t_end, frames)
        top = max(self._density(time)(self.nodes).max() for time in t)

        def draw(time: float) -> list:
            figure.clear()
            axes = figure.add_subplot()
            plots.draw_field(axes, self.domain, self._density(time), f"|ψ|² at t = {time:.3g}")
            if self.domain.dim == 1:
                axes.set_ylim(0, 1.05 * top)
            return []

        FuncAnimation(figure, draw, t).save(str(path), writer="pillow", fps=12)
        plt.close(figure)
