"""The schedule of Gauss-Newton for a shallow net that may widen."""

import math
import time

import numpy as np

from dxext.formulations import Formulation
from dxext.nets import Shallow
from dxext.optimizers.gauss_newton import GaussNewton
from dxext.optimizers.growth import Breeder
from dxext.training.guard import Guard
from dxext.training.stepping import Stepping, gain
from dxext.units import UnitSource

MAX_BASIS_ENTRIES = 2.4e7
"""Units times points. It keeps the peak memory of every method under 2 GB."""
POINTS_PER_PARAMETER = 3
POINTS_PER_UNIT = 4.0
BEST_STEP = 1.0
"""Steps are not tried while widening gains more than they ever do."""
STEPPED = 500
MOST_STEPPED = 1500
"""A net is stepped up to the first size, and up to the second while that pays tenfold."""
NARROW = 300


class Growing(Stepping):
    """Steps while that gains briskly, then widens the net and its rules.

    A wide net only has its head solved. For a smooth function a new unit is worth about as much
    as a trained weight, and one solve costs less than the dozens of steps that training takes.
    """

    resumed = (
        *Stepping.resumed,
        *("rng", "breeder.winners", "most_stepped", "points_per_unit", "overfitted"),
        *("idle_widenings", "widening_seconds", "widening_gain"),
    )

    def __init__(self, optimizer: GaussNewton, guard: Guard) -> None:
        super().__init__(optimizer, guard)
        if not isinstance(guard.data, Formulation) or not isinstance(self.net, Shallow):
            raise TypeError("grow=True needs a dxext.nets.Shallow, and data of dxext's own.")
        self.data = guard.data
        self.rng = np.random.default_rng([guard.data.seed, 1])
        self.breeder = Breeder(self.net)
        self.linear = guard.objective.system.solves_head
        self.most_stepped: float = STEPPED if self.linear else MOST_STEPPED
        self.points_per_unit = POINTS_PER_UNIT
        self.overfitted, self.idle_widenings = False, 0
        self.widening_seconds, self.widening_gain = 0.0, math.inf

    def turn(self, most_steps: int, seconds_left: float) -> int:
        if not self.scores:
            self.settle()
        # Twice the points, rounded up to a grid, also make the final estimate dearer.
        elif self.overfitted and self._affordable(seconds_left) > 3.5:
            self._add_points()
        elif self._steps_pay():
            self.step()
        else:
            self._widen(seconds_left)
        if self.guard.progress <= self.guard.objective.rounding / 100:
            self.ended = "stalled"
        return 1

    def parameters(self) -> int:
        """Count one head only: the others are solved with it."""
        return super().parameters() - self.net.head_weight[1:].numel()

    @property
    def columns(self) -> int:
        """The units that a solve pays for, the singular ones included."""
        return self.net.head_weight.shape[1]

    def tidy(self) -> None:
        keep = UnitSource(self.data.training.plan, (), self.rng).resolves(self.net.units, 0.02)
        if keep.any() and not keep.all():
            self.net.prune(keep)
            self.optimizer.start(self.guard.objective.system_for(trunk=False))

    def _steps_pay(self) -> bool:
        if self.stuck or self.refusals >= 2 or self.parameters() > self.most_stepped:
            return False
        if self.parameters() * self.guard.objective.system.metric.size > self.optimizer.entries:
            return False
        if not self.linear:
            return self.recent_gain(8) > 0.05
        # At these sizes a step costs about half as much as a widening.
        rival = self.widening_gain / 2
        return rival < BEST_STEP and self.recent_gain(min(max(len(self.scores) - 1, 2), 3)) > max(
            0.1 + self.parameters() / 4000, rival
        )

    def _affordable(self, seconds_left: float) -> float:
        """Return how many times the last widening's work fits, with time over for the estimate."""
        return 0.8 * max(seconds_left, 0) / max(self.widening_seconds, 1e-3)

    def _factor(self, seconds_left: float) -> float | None:
        """Return how much to widen by, or end the schedule if there is no room or no time."""
        width = self.columns
        # A solve costs the cube of the width, since the points keep pace with it.
        by_time = self._affordable(seconds_left) ** (1 / 3)
        by_room = min(
            (MAX_BASIS_ENTRIES / self.points_per_unit) ** 0.5 / width,
            MAX_BASIS_ENTRIES / self.guard.points / width,
            math.inf if self.linear else MOST_STEPPED / self.parameters(),
        )
        # A narrow net is cheap, and more rounds let its units find the solution's scales.
        factor = min(1.5 if width < NARROW else 2, by_time, by_room)
        if factor >= 1.15:
            return factor
        self.ended = "time" if by_time < by_room else "stalled"
        return None

    def _widen(self, seconds_left: float) -> None:
        guard, net, start = self.guard, self.net, time.perf_counter()
        if (factor := self._factor(seconds_left)) is None:
            return
        parameters = factor * self.parameters()
        if self.linear and len(self.scores) > 1:
            paid = gain(self.scores[0], self.scores[-1])
            if paid > math.log(10):
                self.most_stepped = min(max(self.most_stepped, 1.2 * parameters), MOST_STEPPED)
            elif paid < 0.3:
                self.most_stepped /= 1.5
        to_step = POINTS_PER_PARAMETER * min(parameters, self.most_stepped)
        points = guard.points
        self.optimizer.forget()
        guard.refine(math.ceil(max(self.points_per_unit * factor * self.columns, to_step)))
        objective, before = guard.objective, guard.best
        # The rule may have grown faster than the net, and that is paid for in width.
        by_time = (self._affordable(seconds_left) * points / guard.points) ** 0.5
        width = min(min(factor, by_time) * self.columns, MAX_BASIS_ENTRIES / guard.points)
        count = max(round(width) - self.columns, 8)
        at = objective.system.fit(self.optimizer.ridge)
        plan = self.data.training.plan
        source = UnitSource(plan, net.activations, self.rng, objective.residual_map())
        self.breeder.widen(objective.system, at, source, count)
        del at
        objective.widen(source, count)
        score = self.settle()
        self.widening_seconds = time.perf_counter() - start
        if self.linear:
            self._judge(before, score)

    def _add_points(self) -> None:
        guard, start = self.guard, time.perf_counter()
        self.optimizer.forget()
        guard.refine(int(min(2 * guard.points, 0.9 * MAX_BASIS_ENTRIES / self.columns)))
        before = guard.best
        self.points_per_unit = max(self.points_per_unit, guard.points / self.columns / 1.5)
        self.overfitted, self.stuck = False, not self.settle() < before
        self.widening_seconds = time.perf_counter() - start

    def _judge(self, before: float, score: float) -> None:
        """Add points if a wider net did worse, and stop once width no longer helps."""
        guard = self.guard
        if not score < 1.5 * before:
            self.points_per_unit *= 1.3
            self.stuck = True
            # Near rounding a worse score is noise. Far above it, the net has outgrown its rule.
            room = 1.4 * guard.points * self.columns < MAX_BASIS_ENTRIES
            self.overfitted = room and guard.progress > 1e-8 and not score < 3 * before
            if self.overfitted:
                return
        self.widening_gain = gain(before, guard.best)
        # Until a net can see the solution's scale, or outgrows its trained units, it gains little.
        floor = guard.objective.rounding
        telling = guard.progress < (1e-2 if self.columns > NARROW else 10 * floor)
        idle = telling and self.widening_gain < 0.2
        self.idle_widenings = self.idle_widenings + 1 if idle else 0
        if self.idle_widenings >= (1 if guard.progress < floor else 2):
            self.ended = "stalled"
