"""One call that propagates a state in time."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dxext.domain import Domain, domain_of
from dxext.driver import ConvergenceWarning, Settings
from dxext.dynamics.evolution import Evolution
from dxext.dynamics.fields import Drive, called
from dxext.dynamics.march import March
from dxext.dynamics.trunk import CLEAR, TOUCHING
from dxext.dynamics.window import Potential
from dxext.eigen import Spectrum
from dxext.eigen.hamiltonian import coefficients
from dxext.equations import Field, Problem, require_problem, sample_field
from dxext.model import Model
from dxext.storage import Stored
from dxext.tensors import Array, column, on_device, require_finite, to_numpy, to_tensor
from dxext.transforms import Amplitude

FIRST_TOL, TIGHTENING, LAST_TOL = 0.1, 100, 1e-11
ON_WALL = 1e-3
"""The fraction of its peak above which an initial state is at odds with ψ = 0 on the walls."""
NEAR_WALL = 1e-8


def propagate(
    problem: Problem,
    psi0: Any,
    t_end: float,
    drive: Drive | None = None,
    *,
    method: str = "pinn",
    tol: float = 1e-6,
    seconds: float = 60.0,
    seed: int = 0,
    absorber: Field | None = None,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Evolution:
    """Solve iψ_t = (H + drive(x, t) - i absorber(x))ψ from ``psi0``, with ψ = 0 on the walls.

    Args:
        problem: A ``Schrodinger`` in one or two dimensions, with no ``bcs``.
        psi0: A real or complex function of the points, or a spectrum, for its lowest state.
        drive: Maps torch points (N, d) and times (N, 1) to (N, 1) or (N,).
        method: "pinn" (space-time residual), "drm" (McLachlan's principle) or "wan" (weak form).
        tol, seconds, device, progress: As for ``solve``. A first, rough pass always finishes.
        seed: Nothing here is random, so it has no effect.
        absorber: A function that is nowhere negative, such as ``absorbing_edge``.
    """
    settings = Settings(method=method, tol=tol, seconds=seconds, seed=seed, device=device)
    require_problem(problem, "Schrodinger")
    if not (isinstance(t_end, Real) and 0 < t_end < math.inf):
        raise ValueError(f"t_end must be a positive, finite number, not {t_end!r}.")
    if problem.geom.dim > 2 or problem.bcs:
        raise NotImplementedError("propagate takes one or two dimensions, and no bcs.")
    with on_device(device):
        domain = domain_of(problem.geom)
        start, potential = _initial(psi0, domain), _potential(drive, absorber)
        overhang = TOUCHING if _touches_wall(start, domain) else CLEAR

        def march(tol: float, band: float) -> March:
            return March(
                problem, domain, method, start, potential, overhang, float(t_end), tol, band
            )

        best, status = _passes(march, settings, progress)
        result = _evolution(best, status)
    reached = absorber is None and _reaches_wall(result)
    if reached:
        message = "ψ reached a wall and was reflected. Enlarge the box, or give an absorber."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if status == "interrupted" or (tol > 0 and status != "converged"):
        warnings.warn(
            f"Propagation ended with status {status!r} and an estimated error of "
            f"{result.error_estimate:.1e}; tol is {tol:g}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return dataclasses.replace(result, reached_wall=reached, seconds=settings.elapsed)


def _passes(
    march: Callable[[float, float], March], settings: Settings, progress: bool
) -> tuple[March, str]:
    """Tighten the tolerance from pass to pass, so that there is a whole result when time is up."""
    deadline, goal = settings.start + 0.93 * settings.seconds, max(settings.tol, LAST_TOL)
    best, tol, lap = None, max(FIRST_TOL, goal), 0.0
    while True:
        attempt, begun = march(tol, 0.0 if best is None else best.band), time.perf_counter()
        if best is not None and begun + lap > deadline:
            return best, "time"
        layout = "{desc} {bar:30} t = {n:.3g} of {total:.3g}"
        try:
            with tqdm(
                desc=f"to {tol:.0e}", total=attempt.t_end, bar_format=layout, disable=not progress
            ) as bar:
                finished = attempt.run(
                    deadline, must_finish=best is None, report=lambda t: bar.update(t - bar.n)
                )
        except KeyboardInterrupt:
            if best is None:
                raise
            return best, "interrupted"
        if best is not None and not (finished and attempt.estimates[-1] < best.estimates[-1]):
            return best, "stalled" if finished else "time"
        best, lap = attempt, time.perf_counter() - begun
        if best.estimates[-1] <= settings.tol:
            return best, "converged"
        if tol <= goal / 10 or best.estimates[-1] > 30 * tol:
            return best, "time" if time.perf_counter() > deadline else "stalled"
        # Go straight to the goal while passes are quick.
        step = TIGHTENING ** (2 if 30 * lap < deadline - time.perf_counter() else 1)
        tol = max(min(tol, best.estimates[-1]) / step, goal) if tol > goal else goal / 10


def _initial(psi0: Any, domain: Domain) -> Callable[[Tensor], Tensor]:
    if not callable(psi0):
        raise TypeError(f"psi0 must be a function or a spectrum, not {type(psi0).__name__}.")

    def start(x: Tensor) -> Tensor:
        values = psi0(to_numpy(x))[:, :1] if isinstance(psi0, Spectrum) else called(psi0, x)
        values = torch.as_tensor(values, device=x.device) + 0j
        parts = [
            require_finite(column(p, x, "psi0"), x, "psi0") for p in (values.real, values.imag)
        ]
        return torch.complex(*parts)

    plan = domain.plan(4096, 0)
    inside, wall = (
        start(to_tensor(r.x)).abs().max() for r in (domain.interior(plan), domain.boundary(plan))
    )
    if not inside > 0:
        raise ValueError("psi0 is zero everywhere in the domain.")
    if wall > ON_WALL * inside:
        raise ValueError(
            f"psi0 must vanish on the boundary, but reaches {float(wall / inside):.2g} of its peak "
            "there. Enlarge the box."
        )
    return start


def _beside_wall(domain: Domain) -> Array:
    wall = domain.boundary(domain.plan(1024, 0))
    assert wall.normals is not None
    return wall.x - 0.02 * domain.half * wall.normals


def _touches_wall(start: Callable[[Tensor], Tensor], domain: Domain) -> bool:
    beside, inside = _beside_wall(domain), domain.interior(domain.plan(4096, 0)).x
    near, peak = (
        start(to_tensor(x)).abs().max() for x in (beside[domain.contains(beside)], inside)
    )
    return bool(near > ON_WALL * peak)


def _potential(drive: Drive | None, absorber: Field | None) -> Potential:
    def potential(x: Tensor, t: Array) -> Tensor:
        total = x.new_zeros(len(x), len(t)) + 0j
        if drive is not None:
            points, times = x.repeat_interleave(len(t), 0), to_tensor(t).repeat(len(x))[:, None]
            values = column(called(drive, points, times), points, "drive")
            total += require_finite(values, points, "drive").view_as(total)
        if absorber is not None:
            if bool(((values := sample_field(absorber, x, "absorber")) < 0).any()):
                raise ValueError("The absorber is negative somewhere, which would amplify ψ.")
            total -= 1j * values
        return total

    return potential


def _evolution(march: March, status: str) -> Evolution:
    net, domain = march.trunk.net, march.domain
    net.apply_output_transform(Amplitude(1.0, net._output_transform))
    model = Model(Stored(domain, None), net)
    model.history = [[i + 1, estimate] for i, estimate in enumerate(march.estimates)]
    # An earlier window has the first of the units, and the bias last.
    heads = [np.insert(h, [-1] * (net.width + 1 - len(h)), 0, axis=0) for h in march.heads]
    rule = domain.interior(march.trunk.plan.independent())
    kinetic, potential = map(to_numpy, coefficients(march.problem, "pinn", to_tensor(rule.x)))
    return Evolution(
        model=model,
        status=status,
        seconds=0.0,
        error_estimate=march.estimates[-1],
        reached_wall=False,
        edges=np.array(march.edges),
        heads=np.stack(heads),
        nodes=rule.x,
        weights=domain.volume * rule.weights,
        potential=potential,
        kinetic=kinetic,
    )


def _reaches_wall(result: Evolution) -> bool:
    """Say whether the density beside the walls grew. A state of a box has some from the start."""
    domain, beside = result.domain, _beside_wall(result.domain)
    t = np.interp(np.linspace(0, 1, 201), np.linspace(0, 1, len(result.edges)), result.edges)
    density = np.array([np.abs(result._at(beside, time)).max() ** 2 for time in t])
    noise = max(NEAR_WALL, 100 * min(result.error_estimate, 1e-2) ** 2) * result.norm(0.0)
    return bool(density.max() > max(noise / domain.volume, 100 * density[0]))
