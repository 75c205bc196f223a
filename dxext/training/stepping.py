"""The schedule of Gauss-Newton for a net of fixed size."""

import logging
import math

import numpy as np

from dxext.formulations.base import MAX_POINTS
from dxext.optimizers.gauss_newton import GaussNewton
from dxext.tensors import to_tensor
from dxext.training.guard import Guard
from dxext.training.schedules import Schedule

MAX_ENTRIES = 5e7
"""The largest Jacobian, in numbers, that added points may lead to. Users may ask for twice it."""
RIDGE_PER_RESIDUAL = 1e-4
"""A head that cancels to more digits than the residual has yet fallen only fits the rule."""
PATIENCE = 20
LEAST_GAIN = 0.002

log = logging.getLogger("dxext")


def gain(before: float, after: float) -> float:
    """Return the fall of a score's logarithm."""
    return math.log(before / after) if after > 0 else 0.0


def require_room(parameters: int, points: int) -> None:
    if parameters * points > 2 * MAX_ENTRIES:
        raise ValueError(
            f"Gauss-Newton holds a dense Jacobian of at most {2 * MAX_ENTRIES:.0e} numbers, but "
            f"there are {parameters} parameters and {points} points. Use fewer of either."
        )


class Stepping(Schedule):
    """Validates each step, undoes the bad ones, and adds points when the two rules disagree."""

    def __init__(self, optimizer: GaussNewton, guard: Guard) -> None:
        self.optimizer, self.guard, self.net = optimizer, guard, guard.net
        self.scores: list[float] = []
        self.refusals = 0
        self.stuck = False
        self.last_refined = math.inf

    def turn(self, most_steps: int, seconds_left: float) -> int:
        if not self.scores:
            self._break_symmetry()
            self.settle()
            return 1
        self.step()
        slow = self.stuck or self.recent_gain(PATIENCE) < LEAST_GAIN
        size = 2 * self.guard.points
        room = min(MAX_POINTS, MAX_ENTRIES / self.parameters())
        affordable = self.guard.data.refinable and size <= room
        # A slow run that is not at its best may be held back by its rule, unless that was tried.
        doubtful = slow and not self.guard.at_best and self.guard.best < self.last_refined / 2
        if affordable and (self.refusals >= 2 or doubtful):
            self.last_refined = self.guard.best
            self.guard.refine(size)
            self.settle()
        elif slow:
            self.ended = "stalled"
        return 1

    def _break_symmetry(self) -> None:
        """Give a fresh net's zero biases random values.

        Without biases every feature is odd in x. On a domain around the origin the exact head of
        an even solution is then zero, and so is the Jacobian of the trunk.
        """
        rng = np.random.default_rng([self.guard.data.seed, 6])
        for parameter in self.guard.objective.system.metric.layers().hidden:
            if parameter.ndim == 1 and not parameter.any():
                parameter.data += to_tensor(rng.normal(0, 0.3, len(parameter)))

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

    def step(self) -> None:
        guard = self.guard
        if guard.progress * RIDGE_PER_RESIDUAL < self.optimizer.ridge / 10:
            self._relax_ridge()
        self.stuck = not self.optimizer.descend(guard.objective.system_for(trunk=True))
        self.tidy()
        if not self._validate() <= 2 * guard.best:
            guard.restore()
            self.optimizer.refuse()
            self.refusals += 1
        self.scores.append(guard.best)

    def tidy(self) -> None:
        """Undo what a step has done that the rules cannot judge."""

    def _relax_ridge(self) -> None:
        self.optimizer.ridge = RIDGE_PER_RESIDUAL * self.guard.progress
        self.optimizer.forget()

    def _validate(self) -> float:
        guard = self.guard
        score = guard.validate()
        log.debug(
            "%d parameters, %d points: score %.2e, best %.2e",
            *(self.parameters(), guard.points, score, guard.best),
        )
        return score
