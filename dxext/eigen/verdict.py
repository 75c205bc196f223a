"""What can be said of computed states without the answer."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dxext.eigen.conditions import Conditions
from dxext.eigen.hamiltonian import Hamiltonian, coefficients
from dxext.eigen.objective import Aligned, Eigenstates, aligned, in_wells, signs
from dxext.equations import gradient
from dxext.estimate import POINTS, SAFETY, TEST_FUNCTIONS
from dxext.formulations.conditions import Sample
from dxext.inputs.table import Table
from dxext.jets import PointRows, Rows
from dxext.nets import ACTIVATIONS, Shallow
from dxext.tensors import Array, to_numpy, to_tensor
from dxext.units import UnitSource

EPS = float(np.finfo(float).eps)
INDISTINCT = 1e-10
"""Energies closer than this many kinetic energies are one level."""
SOFT, HARD = 30.0, 1e7
"""The penalties of walls that are not forced, in kinetic energies."""
LEANING = 1e-6
"""A state leans on a wall that raises its energy by this many kinetic energies."""


@dataclass(frozen=True)
class Verdict:
    """One entry per output of the net, with the heads that make the outputs these states."""

    heads: Tensor
    energies: Array
    state_errors: Array
    energy_errors: Array
    table_errors: Array
    """The part of the state errors that is due to the resolution of a table."""
    levels: np.ndarray
    missed: np.ndarray
    wall_shifts: Array
    leans_on_wall: np.ndarray
    unbound: np.ndarray


def judge(objective: Eigenstates) -> Verdict:
    """Judge the net's states on a rule, and by test functions, that training has never met.

    Rayleigh-Ritz on the states and the test functions together gives modes ψᵢ. By perturbation
    theory a state with residual ρ is off by ⟨ψᵢ, ρ⟩/(Eᵢ - E) along each mode outside its own level.
    A mode that lies well below the state of the same rank is a state that was missed.

    Where the walls are not forced, the misfit there is part of ρ. It is felt through a soft
    penalty, whose modes can follow it, while states are counted under a hard one.
    """
    data, net, shift = objective.data, objective.net, objective.shift
    plan = data.training.plan.unseen(POINTS)
    sample = Sample.of(data.domain, plan, data.bcs)
    h = Hamiltonian(data.problem, data.method, sample.interior, objective.train.h.twin)
    on = Conditions(data, sample, h)
    states = aligned(on, h.shifted(shift), shift, net)
    energies, kinetic = states.energies, states.kinetic.clamp(min=objective.least_kinetic)

    source = UnitSource(data.training.plan, ACTIVATIONS, np.random.default_rng([data.seed, 2]))
    wells = in_wells(source, objective.check.h.potential, float(energies[-1]))
    shapes = source.any_scale(TEST_FUNCTIONS // 2).joined(wells.any_scale(TEST_FUNCTIONS // 2))
    critic = Shallow(data.geom, shapes.units(source.rng))

    def basis(rows: Rows) -> Tensor:
        return torch.cat([states.heads @ rows.on(net).basis(), rows.on(critic).basis()])

    def walls(penalty: float) -> list[Rows]:
        weights = objective.weights
        return on.rows(weights, float(kinetic.max()), penalty, data=0, fluxes=False)

    def ritz(penalties: list[Rows]) -> tuple[Tensor, Tensor]:
        below, scale = float(energies[0] - kinetic[0]), float(kinetic.max())
        return h.rayleigh_ritz(
            basis, below=below, scale=scale, penalties=penalties, springs=on.springs
        )

    soft = walls(SOFT)
    modes, mixes = ritz(soft)
    ranked = ritz(walls(HARD))[0] if soft else modes
    pushes = states.residuals @ torch.cat([states.values, h.values.on(critic).basis()]).T
    natural = [(error, dual) for target, error, dual in on.green if target.derivative]
    for error, dual in [*((rows, rows) for rows in soft), *natural]:
        pushes += states.heads @ error.on(net).basis() @ basis(dual).T
    pushes = (pushes @ mixes.T).abs()
    gaps = modes - energies[:, None]
    # The second-order shift, which cannot exceed the coupling itself.
    second_order = torch.minimum(pushes**2 / gaps.abs(), pushes).nan_to_num().sum(1)
    by_rule = (objective.states().energies - energies).abs()
    rounding = 10 * EPS * (energies.abs() + kinetic + (energies - shift).abs())
    energy_errors = SAFETY**2 * second_order + SAFETY * by_rule + rounding

    # States too rough to be told apart are not thereby degenerate.
    blur = torch.minimum(2 * energy_errors, 1e-4 * kinetic) + INDISTINCT * kinetic
    apart = energies.diff() > blur[1:] + blur[:-1]
    levels = torch.cat([apart.new_zeros(1), apart]).cumsum(0)
    same = gaps.abs() <= blur[:, None]
    same[:, : len(levels)] |= levels == levels[:, None]
    errors = torch.where(same, 0, pushes / gaps) ** 2 * (1 + gaps.clamp(min=0) / kinetic[:, None])
    heads = _canonical(states, levels, h, data.domain.centre, data.domain.half)
    checked = heads @ objective.check.h.values.on(net).basis()
    by_rule = (checked @ checked.T - torch.eye(len(heads), device=heads.device)).norm(dim=1)
    state_errors = (SAFETY * errors.sum(1).sqrt() + by_rule).clamp(10 * EPS, 1)

    missed = ranked[: len(energies)] < energies - 2 * energy_errors - 1e-3 * kinetic
    state_errors[missed] = 1.0
    energy_errors = torch.where(
        missed, energy_errors + SAFETY * (energies - ranked[: len(energies)]), energy_errors
    )
    table_errors = torch.zeros_like(energies)
    if isinstance(table := getattr(data.problem, "potential", None), Table):
        # To first order, and as if the whole doubt coupled each state to its nearest neighbour.
        doubts = states.values.square() @ to_tensor(table.uncertainty(sample.interior.x))
        nearest = torch.where(same, torch.inf, gaps.abs()).amin(1)
        table_errors = doubts / torch.maximum(nearest, doubts).clamp(min=EPS)
        energy_errors, state_errors = energy_errors + doubts, state_errors + table_errors
    wall_shifts, unbound = _walls(objective, heads, energies)
    leans = wall_shifts > LEANING * kinetic
    rest = (
        energies,
        state_errors,
        energy_errors,
        table_errors,
        levels,
        missed,
        wall_shifts,
        leans,
        leans & unbound,
    )
    return Verdict(heads / data.domain.volume**0.5, *map(to_numpy, rest))


def _canonical(
    states: Aligned, levels: Tensor, h: Hamiltonian, centre: Array, half: Array
) -> Tensor:
    """Return heads that do not depend on the seed: signed, and sorted by shape within a level."""
    unit = (h.x - to_tensor(centre)) / to_tensor(half)
    # Unequal weights on the axes split every level that a symmetry of the box has made.
    spread = unit.square() @ to_tensor(0.618 ** np.arange(len(half)))
    mix = torch.block_diag(
        *(
            torch.linalg.eigh((part * spread) @ part.T).eigenvectors.T
            for part in states.values.split(levels.bincount().tolist())
        )
    )
    return signs(mix @ states.values / h.weights.sqrt()) * mix @ states.heads


def _walls(objective: Eigenstates, heads: Tensor, energies: Tensor) -> tuple[Tensor, Tensor]:
    """Return how much the artificial walls raise each energy, and whether it is above them.

    Moving a wall out by δ lowers E by δ∮a(∂u/∂n)² (Hadamard), and a tail reaches 1/2κ beyond it.
    The walls of a constant potential are the problem itself, and so is one where it diverges.
    """
    data, h = objective.data, objective.check.h
    sample = objective.check.sample
    wall = sample.boundary.select(sample.under([target.is_wall for target in sample.targets]))
    if not len(wall.x):
        return torch.zeros_like(energies), torch.zeros_like(energies, dtype=torch.bool)
    assert wall.normals is not None
    near, nearer = (
        coefficients(
            data.problem, data.method, to_tensor(wall.x - inset * wall.normals * data.domain.half)
        )[1]
        for inset in (1e-6, 1e-9)
    )
    artificial = (nearer - near).abs() <= near.abs() + h.potential.std()
    artificial &= h.potential.max() > h.potential.min()
    normals = to_tensor(wall.normals)
    rows = PointRows(
        h.twin,
        to_tensor(wall.x),
        lambda x, u: (gradient(u, x) * normals).sum(1, keepdim=True),
        to_tensor(wall.weights).sqrt(),
    )
    kinetic = normals.square() @ h.kinetic
    pressure = artificial * kinetic * (heads @ rows.on(objective.net).basis()).square()
    decay = ((near - energies[:, None]).clamp(min=0) / kinetic).sqrt()
    shifts = pressure * torch.minimum(0.5 / decay, normals.abs() @ to_tensor(data.domain.half))
    return shifts.sum(1), (shifts * (decay == 0)).sum(1) > shifts.sum(1) / 2
