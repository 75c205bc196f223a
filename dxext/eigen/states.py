"""One call that finds the lowest eigenstates."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dxext import plots
from dxext.driver import Settings, fit, require_count
from dxext.eigen.data import Eigenproblem
from dxext.eigen.hamiltonian import coefficients
from dxext.eigen.objective import Eigenstates
from dxext.eigen.verdict import Verdict, judge
from dxext.eigen.weyl import classical_density
from dxext.equations import Problem, require_problem
from dxext.jets import supplier_for
from dxext.model import Model
from dxext.nets import Shallow
from dxext.results import predict
from dxext.tensors import Array, on_device, to_numpy, to_tensor
from dxext.transforms import Amplitude, ForcedBoundary
from dxext.units import UnitSource

MAX_STATES = 64
POINTS = {1: 256, 2: 40**2, 3: 24**3}
"""A coarser first grid could not resolve the units that a confined state needs."""


@dataclass(frozen=True, repr=False)
class Spectrum:
    """The result of ``eigenstates``. Calling it maps NumPy points (N, d) to the states (N, k).

    The states are orthonormal, and the first lobe of each, from the lower corner, is positive.

    Attributes:
        energies: Ascending.
        error_estimate: Each state's estimated relative L2 distance from the true level.
        energy_error: Each energy's estimated error. Both estimates are for the box as given.
        levels: The index of each state's level. Degenerate states share one.
        cuts_level: Whether the last level has more states than k holds.
        missed: Where a state was found to lie below the one given. Its estimate is then 1.
        wall_shift: About how much the artificial walls raise each energy.
        leans_on_wall: Where that matters, so that the state is unbound or needs a larger box.
        unbound: Where, besides, the energy is above the potential at the wall.
        model, status, seconds: As for ``solve``. "converged" means that all estimates met ``tol``.
    """

    model: Model
    energies: Array
    error_estimate: Array
    energy_error: Array
    levels: np.ndarray
    cuts_level: bool
    missed: np.ndarray
    wall_shift: Array
    leans_on_wall: np.ndarray
    unbound: np.ndarray
    status: str
    seconds: float

    def __call__(self, x: Any) -> Array:
        return predict(self.model, x)

    def notes(self, state: int) -> str:
        """Return in words what is to be known of one state."""
        partners = int((self.levels == self.levels[state]).sum())
        cut = self.cuts_level and self.levels[state] == self.levels[-1]
        notes = {
            "a lower state was missed": self.missed[state],
            "unbound: a state of the box": self.unbound[state],
            "leans on the wall: enlarge the box": self.leans_on_wall[state]
            and not self.unbound[state],
            f"{partners}-fold": partners > 1 and not cut,
            "k cuts this degenerate level": cut,
        }
        return "; ".join(note for note, holds in notes.items() if holds)

    def __repr__(self) -> str:
        lines = [f"Spectrum(status={self.status!r}, seconds={self.seconds:.1f})"]
        for i, (energy, error) in enumerate(zip(self.energies, self.energy_error, strict=True)):
            digits = int(np.clip(np.nan_to_num(np.log10((abs(energy) + error) / error)) + 2, 2, 16))
            value = f"{energy:#.{digits}g} ± {error:.0e}"
            lines.append(
                f"{i:3d}  E = {value:30}state ± {self.error_estimate[i]:.0e}  {self.notes(i)}"
            )
        return "\n".join(map(str.rstrip, lines))

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the states over the potential, or as maps above one dimension; save to ``path``."""
        data = self.model.data

        def potential(x: Array) -> Array:
            with on_device(self.model.device):
                return to_numpy(coefficients(data.problem, data.method, to_tensor(x))[1])

        return plots.finish(plots.spectrum(data.box, self, self.energies, potential), path)


def eigenstates(
    problem: Problem,
    k: int,
    *,
    method: str = "pinn",
    tol: float = 1e-6,
    seconds: float = 60.0,
    seed: int = 0,
    **options: Any,
) -> Spectrum:
    """Find the ``k`` lowest states of ``problem``, with no labels and no guesses.

    Args:
        problem: A ``Schrodinger`` in one to three dimensions.
        k: The number of states, at most 64.
        method: "pinn" (strong residual), "drm" (Rayleigh quotient) or "wan" (weak residual).
        tol: Stop once every state's estimated relative L2 error is within this. 0 means as
            accurate as the time allows.
        seconds, seed, options: As for ``solve``, without ``boundary``.
    """
    settings = Settings(method=method, tol=tol, seconds=seconds, seed=seed, **options)
    require_problem(problem, "Schrodinger")
    require_count("k", k)
    if k > MAX_STATES:
        raise ValueError(f"k is {k}, and eigenstates finds at most {MAX_STATES} states at once.")
    with on_device(settings.device):
        # One state more than was asked for gives the last one's gap, and shows a level that k cuts.
        model, verdicts = model_for(problem, int(k) + 1, settings, ForcedBoundary(problem.geom)), []
        data, layers = model.data, supplier_for(model.net).layers

        def estimate() -> float:
            assert isinstance(model.objective, Eigenstates)
            verdicts.append(judge(model.objective))
            return float(verdicts[-1].state_errors[:k].max())

        status = fit(model, settings, estimate, 1 / data.loss_scale)[1]
        verdict: Verdict = verdicts[-1]
        layers(to_tensor(data.training.interior.x)).keep_heads(verdict.heads[:k])
        data.k, data.energies = k, verdict.energies[:k]
    return Spectrum(
        model=model,
        energies=verdict.energies[:k],
        error_estimate=verdict.state_errors[:k],
        energy_error=verdict.energy_errors[:k],
        levels=verdict.levels[:k],
        cuts_level=bool(verdict.levels[k] == verdict.levels[k - 1]),
        missed=verdict.missed[:k],
        wall_shift=verdict.wall_shifts[:k],
        leans_on_wall=verdict.leans_on_wall[:k],
        unbound=verdict.unbound[:k],
        status=status,
        seconds=settings.elapsed,
    )


def model_for(
    problem: Problem,
    k: int,
    settings: Settings,
    walls: ForcedBoundary | None,
    below: Spectrum | None = None,
    **aids: Any,
) -> Model:
    """Return an untrained model of ``k`` states. ``aids`` go to ``Eigenproblem``.

    A growing net starts from the units and the rule of the states ``below``, if they are given.
    """
    geom = problem.geom
    net = settings.net(geom, outputs=k)
    points = settings.points or max(POINTS.get(geom.dim, 0), 8 * k)
    aids |= {"num_domain": points, "seed": settings.seed}
    data = Eigenproblem(problem, k, method=settings.method, **aids)
    net.apply_output_transform(Amplitude(data.box.volume**-0.5, walls))
    if settings.grows and below is not None:
        data.use(below.model.data.training.plan)
        data.surveyed = True
        net.widen(below.model.net.units)
    elif settings.grows:
        _seed(net, data)
    elif (width := supplier_for(net).layers(to_tensor(data.training.interior.x)).width) < k:
        raise ValueError(f"A width of {width} is too small for {k - 1} states; it must exceed k.")
    return settings.model(data, net)


def _seed(net: Shallow, data: Eigenproblem) -> None:
    """Give the net enough units to hold all the states, where these are expected to live."""
    data.check(net)
    rule = data.validation.interior
    kinetic, potential = map(to_numpy, coefficients(data.problem, data.method, to_tensor(rule.x)))
    shares = classical_density(data.box, rule.weights, kinetic, potential, data.k + 1)
    source = UnitSource(data.training.plan, net.activations, np.random.default_rng([data.seed, 5]))
    net.widen(source.around(shares).any_scale(4 * data.k).units(source.rng))
