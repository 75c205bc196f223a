"""The schedule of Gauss-Newton for a net of fixed size."""

import logging
import math

import numpy as np

from dxext.formulations.base import MAX_POINTS
from dxext.jets.verify import verify
from dxext.optimizers.gauss_newton import FEWEST_DIRECTIONS, GaussNewton
from dxext.training.first_layer import initialise
from dxext.training.guard import Guard
from dxext.training.schedules import Schedule

RIDGE_PER_RESIDUAL = 1e-4
"""A head that cancels to more digits than the residual has yet fallen only fits the rule."""
PATIENCE = 20
NONLINEAR_PATIENCE = 60
LEAST_GAIN = 0.002

log = logging.getLogger("dxext")


def gain(before: float, after: float) -> float:
    """Return the fall of a score's logarithm."""
    return math.log(before / after) if after > 0 else 0.0


class Stepping(Schedule):
    """Validates each step, undoes the bad ones, and adds points when the two rules disagree."""

    resumed: tuple[str, ...] = (
        *("scores", "refusals", "stuck", "exhausted", "last_refined", "optimizer.ridge"),
    )

    def __init__(self, optimizer: GaussNewton, guard: Guard) -> None:
        self.optimizer, self.guard, self.net = optimizer, guard, guard.net
        self.scores: list[float] = []
        self.refusals = 0
        self.stuck = self.exhausted = False
        self.last_refined = math.inf

    def turn(self, most_steps: int, seconds_left: float) -> int:
        guard = self.guard
        if not self.scores:
            objective, rng = guard.objective, np.random.default_rng([guard.data.seed, 6])
            verify(objective.system.trial)
            initialise(
                objective.system, lambda: objective.score().residual, guard.data.fronts(), rng
            )
            self.settle()
            return 1
        score = self.step()
        patience = PATIENCE if guard.objective.system.solves_head else NONLINEAR_PATIENCE
        slow = self.stuck or self.recent_gain(patience) < LEAST_GAIN
        # A slow run that is not at its best may be held back by its rule, unless that was tried.
        doubtful = slow and not guard.at_best and guard.best < self.last_refined / 2
        gain = 0.0 if slow else max(min(self.recent_gain(3), 1.0), LEAST_GAIN)
        wanted = guard.objective.wants_points(self.optimizer.at, score, gain)
        if guard.progress <= guard.objective.rounding / 100:
            self.ended = "stalled"
        elif (self.refusals >= 2 or doubtful or wanted) and self._refine():
            self.settle()
        elif slow:
            # A callback may couple its points only where the solution has now got to.
            verify(guard.objective.system.trial)
            self.ended = "stalled"
        return 1

    def _refine(self) -> bool:
        """Add points, unless there are no more to be had or no room for them."""
        guard, points = self.guard, self.guard.points
        size = round(guard.data.growth * points)
        rows = guard.objective.system.metric.size * size / points
        room = rows * min(self.parameters(), FEWEST_DIRECTIONS) <= self.optimizer.entries
        if self.exhausted or not (guard.data.refinable and room and size <= MAX_POINTS):
            return False
        self.last_refined = guard.best
        self.optimizer.forget()
        guard.refine(size)
        self.exhausted = guard.points == points
        return True

    def restart(self) -> None:
        self.scores = []

    def finish(self) -> None:
        self.optimizer.forget()

    def parameters(self) -> int:
        return self.net.num_trainable_parameters()

    def recent_gain(self, steps: int) -> float:
        """Return the mean gain of the best score over the last ``steps`` steps."""
        if len(self.scores) <= steps:
            return math.inf
        return gain(self.scores[-steps - 1], self.scores[-1]) / steps

    def settle(self) -> float:
        """Solve the head for the present trunk and rules, and return the score."""
        self._relax_ridge()
        self.optimizer.start(self.guard.objective.system_for(trunk=False))
        score = self._validate()
        self.scores, self.refusals, self.stuck = [self.guard.best], 0, False
        return score

    def step(self) -> float:
        guard = self.guard
        if guard.progress * RIDGE_PER_RESIDUAL < self.optimizer.ridge / 10:
            self._relax_ridge()
        self.stuck = not self.optimizer.descend(guard.objective.system_for(trunk=True))
        self.tidy()
        score = self._validate()
        if guard.regressed:
            guard.restore()
            self.optimizer.refuse()
            self.refusals += 1
        self.scores.append(guard.best)
        return score

    def tidy(self) -> None:
        """Undo what a step has done that the rules cannot judge."""

    def _relax_ridge(self) -> None:
        self.optimizer.ridge = RIDGE_PER_RESIDUAL * self.guard.progress
        self.optimizer.forget()

    def _validate(self) -> float:
        guard = self.guard
        score = guard.validate()
        log.debug(
            "%d parameters, %d points: score %.2e, best %.2e, damping %.0e",
            *(self.parameters(), guard.points, score, guard.best, self.optimizer.damping),
        )
        return score
