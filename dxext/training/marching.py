"""A second attempt at an initial-value problem, which follows it forward in time."""

from dxext.optimizers.gauss_newton import GaussNewton
from dxext.scripts import StockForm
from dxext.training.guard import Guard, Weights
from dxext.training.stepping import Stepping

LONGEST, SHORTEST = 1 / 16, 1 / 128
"""The fractions of the span by which a stage widens it."""
STEPS_PER_STAGE = 20
UNSOLVED = 1e-4
"""The fraction of the first score above which a stall is taken for a local minimum."""


class Marching(Stepping):
    """Steps on the whole time span, and if that stalls far from a solution, starts again.

    Least squares lets a nonlinear problem jump to another orbit, such as a fixed point, for one
    spike of residual. Widening the span from its start leaves it no reason to.
    """

    resumed = (*Stepping.resumed, "steps", "reached", "stride", "solved", "first_attempt")

    def __init__(self, optimizer: GaussNewton, guard: Guard, data: StockForm) -> None:
        super().__init__(optimizer, guard)
        self.data, self.steps = data, 0
        self.reached, self.stride = 0.0, LONGEST
        self.solved: Weights | None = None
        """The weights that hold up to ``reached``."""
        self.first_attempt: Weights | None = None

    def turn(self, most_steps: int, seconds_left: float) -> int:
        guard, steps = self.guard, super().turn(most_steps, seconds_left)
        self.solved, self.steps = self.solved or guard.weights(), self.steps + steps
        unsolved = guard.progress > UNSOLVED
        if self.first_attempt is None:
            if self.ended and unsolved and not guard.objective.system.solves_head:
                guard.restore()
                self.first_attempt = guard.weights()
                self._widen()
        elif self.reached < 1 and (
            self.ended
            or not unsolved
            or (self.steps > STEPS_PER_STAGE and self.recent_gain(5) < 0.05)
        ):
            guard.restore()
            if unsolved and self.stride > SHORTEST:
                self.stride /= 2
            else:
                self.solved, self.reached = guard.weights(), self.reached + self.stride
                self.stride = min(1.5 * self.stride, LONGEST)
            self._widen()
        return steps

    def _widen(self) -> None:
        assert self.solved is not None
        self.guard.load(self.solved)
        self._span(min(self.reached + self.stride, 1))

    def _span(self, fraction: float) -> None:
        self.steps, self.ended, self.exhausted = 0, None, False
        self.optimizer.forget()
        self.data.reach(fraction)
        self.guard.rebind()
        self.restart()

    def close(self) -> None:
        """Keep the better attempt, as judged on the whole span."""
        if self.first_attempt is not None:
            self.guard.restore()
            if self.reached < 1:
                self._span(1)
            self.guard.load(self.first_attempt)
            self.guard.validate()
