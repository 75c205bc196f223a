"""The schedules of Gauss-Newton: when to step, when to add points, and when to widen the net."""

import math
import os
import time

import numpy as np

from dxext.formulations.base import MAX_POINTS
from dxext.optimizers.gauss_newton import GaussNewton
from dxext.optimizers.growth import new_units
from dxext.training.guard import Guard
from dxext.training.schedules import Schedule
from dxext.units import UnitSource

E=lambda k,v: float(os.environ.get(k,v))
MAX_ENTRIES = 5e7
"""The largest Jacobian, in numbers, that refinement may lead to."""
MAX_BASIS_ENTRIES = 2.6e7
POINTS_PER_PARAMETER = E("PPP",3)
POINTS_PER_UNIT = E("PPU",4)
MAX_STEPPED = E("MS",700)
"""Above this many parameters, widening gains more in a given time than steps of the trunk."""
BRISK = E("BRISK",0.25)
DEBUG=E("DBG",0)


class Stepping(Schedule):
    """Steps of a fixed net. Each is validated, and points are added when the rules disagree."""

    def __init__(self, optimizer: GaussNewton, guard: Guard) -> None:
        self.optimizer, self.guard, self.net = optimizer, guard, guard.net
        self.first = guard.best
        self.scores: list[float] = []
        self.refusals = 0
        self.t0=time.perf_counter()

    def turn(self, most_steps: int, seconds_left: float) -> int:
        if not self.scores:
            self.settle()
        elif not self.step() or self.refusals >= 2 or self.recent_gain(20) < 0.002:
            self._after_setback()
        return 1

    def log(self, what, last):
        if DEBUG: print(f"{time.perf_counter()-self.t0:6.2f} {what:7s} w={getattr(self.net,'width',0)} sin={getattr(self.net,'sines',0)} N={self.guard.points} {getattr(self.guard.data.training.plan,'shape','')} best={self.guard.best/self.first:.2e} last={last/self.first:.2e} damp={self.optimizer.damping:.0e} head={float(self.optimizer.system.trial.layers().head().abs().max()):.0e}")

    def parameters(self) -> int:
        return self.net.num_trainable_parameters()

    def recent_gain(self, steps: int) -> float:
        """Return the mean fall of the best score's logarithm over the last ``steps`` steps."""
        if len(self.scores) <= steps:
            return math.inf
        return _gain(self.scores[-steps - 1], self.scores[-1]) / steps

    def settle(self) -> float:
        """Solve the head for the present trunk and rules, and return the score."""
        self.optimizer.start(self.guard.objective.system_for(trunk=False))
        score = self.guard.validate()
        self.scores, self.refusals = [self.guard.best], 0
        self.log("settle",score)
        return score

    def step(self) -> bool:
        """Take one validated step. Return False if none lowers the merit on the training rule."""
        guard = self.guard
        moved = self.optimizer.descend(guard.objective.system_for(trunk=True))
        score=guard.validate()
        self.log("step",score)
        if not score < 2 * guard.best:
            guard.restore()
            self.optimizer.refuse()
            self.refusals += 1
        self.scores.append(guard.best)
        return moved

    def _after_setback(self) -> None:
        guard, size = self.guard, 2 * self.guard.points
        if self.refusals and size <= min(MAX_POINTS, MAX_ENTRIES / self.parameters()):
            guard.refine(size)
            self.settle()
        elif self.recent_gain(min(20, len(self.scores) - 1)) < 0.002:
            self.ended = "stalled"


class Growing(Stepping):
    """Steps while they gain briskly, then doubles the width of a shallow net.

    A wide net only has its head solved. For a smooth function a new unit is worth about as much
    as a trained weight, and one solve costs less than the dozens of steps that training takes.
    """

    def __init__(self, optimizer: GaussNewton, guard: Guard) -> None:
        super().__init__(optimizer, guard)
        self.rng = np.random.default_rng([guard.data.seed, 1])
        self.stuck = self.overfitted = False
        self.points_per_unit = POINTS_PER_UNIT
        self.idle_widenings = 0
        self.widening_seconds = 0.0

    def turn(self, most_steps: int, seconds_left: float) -> int:
        if not self.scores:
            self.settle()
        elif self._steps_pay():
            self.stuck = not self.step()
        else:
            self._widen(seconds_left)
        if self.guard.best <= 1e-15 * self.first:
            self.ended = "stalled"
        return 1

    def _steps_pay(self) -> bool:
        if self.stuck or self.refusals >= 2 or self.parameters() > MAX_STEPPED:
            return False
        return self.recent_gain(2) > BRISK

    def _widen(self, seconds_left: float) -> None:
        guard, net, start = self.guard, self.net, time.perf_counter()
        guard.restore()
        # A solve costs the cube of the width, since the points keep pace with it.
        by_time = (0.8 * seconds_left / max(self.widening_seconds, 1e-3)) ** (1 / 3)
        by_memory = (MAX_BASIS_ENTRIES / self.points_per_unit) ** 0.5 / net.width
        factor = min(2, by_time, by_memory, MAX_BASIS_ENTRIES / guard.points / net.width)
        if factor < 1.15:
            self.ended = "time" if factor == by_time else "stalled"
            return
        parameters = factor * self.parameters()
        stepped = POINTS_PER_PARAMETER * min(parameters, MAX_STEPPED)
        guard.refine(math.ceil(max(self.points_per_unit * factor * net.width, stepped)))
        objective, before = guard.objective, guard.best
        residual = objective.residual_map()
        source = UnitSource(guard.data.training.plan, net.activations, self.rng, residual)
        count = round((factor - 1) * net.width)
        at = self.optimizer.start(objective.system)
        units = new_units(objective.system, at, net, source, count)
        del at
        net.widen(units)
        objective.widen(source, count)
        score = self.settle()
        self.stuck, self.widening_seconds = False, time.perf_counter() - start
        self._judge(before, score)

    def _judge(self, before: float, score: float) -> None:
        """Add points if a wider net did worse, and stop once width no longer helps."""
        if not score < before:
            self.points_per_unit *= 1.5
            self.stuck = True
        # Until a net can see the solution's scale, or outgrows its trained units, it gains little.
        telling = before < 1e-11 * self.first or (before < 1e-2 * self.first and self.net.width > 300)
        idle = telling and _gain(before, self.guard.best) < 0.3
        self.idle_widenings = self.idle_widenings + 1 if idle else 0
        if self.idle_widenings >= 2:
            self.ended = "stalled"


def _gain(before: float, after: float) -> float:
    return math.log(before / after) if after > 0 else 0.0
