"""The loss terms of an eigenproblem, which Adam and L-BFGS descend."""

import functools
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dxext.eigen.conditions import DATA_WEIGHT, Conditions
from dxext.formulations.base import traced
from dxext.formulations.targets import Target
from dxext.jets import Rows, evaluate

if TYPE_CHECKING:
    from dxext.eigen.objective import Eigenstates

STEPS_PER_RETUNE = 10
SETTLED = 1e-3


class Losses:
    """Gives the terms [equation, normalisation, orthogonality, parity, each condition].

    The equation's term is taken on the orthonormalised outputs, so shrinking a state gains nothing.
    A residual is as small at a high state as at a low one. So unless an energy or data says which
    is wanted, the PINN and the WAN are also pulled down by their Rayleigh quotient, with a
    strength that is proportional to the residual and vanishes with it.
    """

    def __init__(self, objective: "Eigenstates") -> None:
        self.objective, self.data = objective, objective.data
        self.steps = STEPS_PER_RETUNE
        self.pull = self.barrier = self.level = 0.0
        self.guess = objective.target if self.data.variables else None
        self._rows = functools.cache(self._rows_on)
        self._errors = functools.cache(self._errors_on)
        self._moved = functools.cache(self._moved_onto_net)

    def _rows_on(self, on: Conditions) -> Rows:
        """Return the rows of u and of Hu."""
        return on.h.rows(lambda x, u: torch.cat([u, on.h.apply(x, u)], 1))

    def _errors_on(self, on: Conditions, target: Target) -> Rows:
        return target.rows(on.h.twin, target.errors, target.shares.sqrt())

    def _on_states(self, rows: Rows) -> Tensor:
        """Return one column of ``rows`` for each output."""
        return torch.stack([part.traced_values() for part in self._moved(rows)], 1)

    def _moved_onto_net(self, rows: Rows) -> list[Rows]:
        return [rows.on(self.objective.net, state) for state in range(self.data.k)]

    def terms(self, on: Conditions) -> list[Tensor]:
        net = self.objective.net
        run = traced(net) if torch.is_grad_enabled() else functools.partial(evaluate, net)
        data, h, volume = self.data, on.h, self.data.domain.volume
        root, scale = (volume * h.weights[:, None]).sqrt(), self.objective.scale**data.order
        if data.method == "drm":
            values = root * run(h.x.detach(), lambda x, u: u)
        else:
            values, applied = (volume**0.5 * self._on_states(self._rows(on))).chunk(2)
        overlaps = values.T @ values
        factor, failed = torch.linalg.cholesky_ex(overlaps)
        if failed:
            raise FloatingPointError(
                "The states collapsed to zero or onto each other, or became NaN."
            )
        # The mix comes from a pass of its own, so dde.grad does not differentiate it by x.
        mix = torch.linalg.inv(factor).T
        states = values @ mix
        if data.method == "drm":
            densities = run(
                h.x, lambda x, u: torch.cat([h.density(x, s) for s in (u @ mix).split(1, 1)], 1)
            )
            equation = quotient = (root**2 * densities).sum()
        else:
            applied = applied @ mix
            matrix = states.T @ applied
            quotient = matrix.trace()
            residuals = applied - states @ matrix
            if self.guess is not None and self.steps >= STEPS_PER_RETUNE:
                self._follow(float(residuals.detach().square().sum()), quotient.detach())
            if data.energy is not None:
                residuals = applied - (data.energy if self.guess is None else self.guess) * states
            adversary = self.objective.adversary
            if adversary is not None and on is self.objective.train:
                residuals = adversary.tests[:, : len(residuals)] @ residuals
            equation = residuals.square().sum()
        if self.steps >= STEPS_PER_RETUNE and on is self.objective.train:
            self._retune(on, float(equation.detach()), float(quotient.detach()))
        weight = self.barrier if data.method == "drm" else scale + self.pull * self.barrier
        measured, wall = DATA_WEIGHT * scale * volume, data.penalty * scale * volume
        if not data.balanced:
            scale = weight = measured = wall = 1.0
        zero = quotient.new_zeros(())
        wrong_parity = sum(
            ((w @ run(x, lambda x, u: u) @ mix).square().sum() for x, w in on.mirrors), zero
        )
        terms = [
            equation + self.pull * (quotient - self.level),
            scale * (overlaps - torch.eye(data.k, device=overlaps.device)).square().sum(),
            weight * (on.lower @ states).square().sum(),
            weight * volume * wrong_parity,
        ]
        green = {target: (error, dual) for target, error, dual in on.green}
        for target in on.sample.targets:
            if not target.on_boundary:
                terms.append(measured * target.mean_square(run).sum())
            elif on.walls_forced:
                terms.append(zero)
            elif target.derivative and data.method == "drm":
                # The condition is natural, and only Robin's has an energy.
                traces = self._on_states(green[target][1]) @ mix
                terms.append(-volume * (target.slopes @ traces.square()).sum())
            else:
                misfit = (self._on_states(self._errors(on, target)) @ mix).square().sum()
                terms.append(wall * misfit / data.domain.lowest_mode**target.derivative)
        return terms

    def _follow(self, variance: float, quotient: Tensor) -> None:
        """Keep to a trainable energy's first value until the net has become the state nearest it.

        Trained from the start, the energy would fall to that of the net's first, smooth shape.
        """
        if variance < SETTLED * self.objective.scale**2:
            self.guess = None
            self.data.variables[0].data.copy_(quotient)

    def _retune(self, on: Conditions, equation: float, quotient: float) -> None:
        """Set the weights that follow the state. They stay fixed for some steps, for L-BFGS."""
        data, scale = self.data, self.objective.scale
        self.steps, self.level = 0, quotient
        # An overlap must cost more than the energy that it saves, and a lower state's energy is
        # above the mean of the potential under it.
        floors = (on.lower.square() @ on.h.potential).tolist()
        saved = max((quotient / data.k - floor for floor in floors), default=0.0)
        self.barrier = 2 * max(saved, scale)
        if data.method != "drm" and data.energy is None and not data.measured:
            self.pull = (
                4 * (equation / data.k / scale**data.order) ** 0.5 * scale ** (data.order - 1)
            )
