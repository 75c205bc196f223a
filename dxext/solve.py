"""One call that solves a boundary-value problem."""

from typing import Any

import torch

from dxext.domain import Box, plan_for
from dxext.driver import Settings, fit, require_choice
from dxext.equations import Problem, require_problem
from dxext.estimate import estimate_error
from dxext.formulations import DeepRitz, StrongForm, WeakForm
from dxext.formulations.base import require_dim
from dxext.formulations.conditions import Sample, with_walls
from dxext.jets.taylor import run, zero_level
from dxext.results import Solution
from dxext.tensors import column, on_device, to_tensor
from dxext.transforms import Amplitude, ForcedBoundary

FORMULATIONS = {"pinn": (StrongForm, "pde"), "drm": (DeepRitz, "energy"), "wan": (WeakForm, "form")}


def solve(
    problem: Problem,
    *,
    method: str = "pinn",
    tol: float = 1e-6,
    seconds: float = 60.0,
    seed: int = 0,
    boundary: str | None = None,
    **options: Any,
) -> Solution:
    """Solve ``problem``, choosing the net, the points and the scaling.

    Args:
        problem: A ``Poisson``, or an object with ``geom``, ``bcs``, ``pde``, ``energy``, ``form``.
        method: "pinn", "drm" (Deep Ritz) or "wan" (weak adversarial network).
        tol: Stop once the estimated relative L2 error is within this. 0 means as accurate as the
            time allows.
        seconds: The time budget.
        seed: Fixes the net and the points.
        boundary: "forced" or "penalised". By default zero data is forced and other data penalised.
        optimizer: "gauss-newton", "adam" or "adam+L-BFGS".
        width, depth: Fix the net. By default Gauss-Newton grows one hidden layer.
        activation: "tanh" or "sin". By default a growing net picks its units by their progress.
        points: Interior points to begin with.
        device: A torch device. By default CUDA if it is there.
        callbacks: DeepXDE callbacks.
        progress: Show a progress bar.

    Warns:
        ConvergenceWarning: If a positive ``tol`` was not reached, or Ctrl-C was pressed.
    """
    settings = Settings(method=method, tol=tol, seconds=seconds, seed=seed, **options)
    require_choice("boundary", boundary, ("forced", "penalised", None))
    require_problem(problem, "Poisson")
    with on_device(settings.device):
        geom, box = problem.geom, Box.of(problem.geom)
        require_dim(box)
        bcs = with_walls(geom, problem.bcs)
        sample = Sample.of(box, plan_for(box.dim, 1024, seed), bcs)
        forced = _forces(sample, boundary)
        pairs = list(zip(bcs, sample.targets, strict=True))
        walls = [bc for bc, target in pairs if target.on_boundary and not forced]
        measured = [bc for bc, target in pairs if not target.on_boundary]

        net, size = settings.net(geom), rough_size(problem, box, sample)
        net.apply_output_transform(Amplitude(size, ForcedBoundary(geom) if forced else None))
        kind, callback = FORMULATIONS[method]
        data = kind(
            geom, getattr(problem, callback), walls + measured, **settings.rule_options(net)
        )
        model = settings.model(data, net)
        judge = WeakForm(geom, problem.form, walls, num_domain=1, seed=seed)
        weight = 1 / (size**2 * data.loss_scale)
        error, status = fit(
            model, settings, lambda: estimate_error(judge, net, data.training.plan), weight
        )
    return Solution(model, error, status, settings.elapsed)


def _forces(sample: Sample, boundary: str | None) -> bool:
    """Check that the conditions cover the boundary, and say whether to force them."""
    sample.require_closed()
    zero = not any(target.values.any() for target in sample.targets if target.on_boundary)
    if boundary == "forced" and not zero:
        raise ValueError("Only u = 0 can be forced. Use boundary='penalised' for other data.")
    return zero and boundary != "penalised"


def rough_size(problem: Problem, box: Box, sample: Sample) -> float:
    """Return a rough size of the solution, from the source and the boundary data."""
    x = to_tensor(sample.interior.x)
    source = run(lambda x, u: column(problem.pde(x, u), x, "pde"), x, zero_level(x, 1))[0]
    inside = (to_tensor(sample.interior.weights) @ source.square()).sqrt() / box.lowest_mode
    sizes = [inside, *(target.values.abs().max() for target in sample.targets)]
    return float(torch.stack(sizes).nan_to_num(0, 0).max()) or 1.0
