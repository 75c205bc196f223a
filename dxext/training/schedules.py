"""What one turn of the loop does under Adam and under L-BFGS."""

import abc
import math
from typing import Any

import deepxde as dde
import torch

from dxext.formulations.base import MAX_POINTS
from dxext.training.guard import Guard

LBFGS_CHUNK = 25


class Schedule(abc.ABC):
    """Takes steps, and validates them."""

    ended: str | None = None
    """Set to "stalled" once nothing more can be gained, or "time" if not in the time left."""
    resumed: tuple[str, ...]
    """The attributes that a paused run keeps."""
    steps_per_look = 1
    """How many steps cost far more than a look at the problem, to see if it has changed."""

    @abc.abstractmethod
    def turn(self, most_steps: int, seconds_left: float) -> int:
        """Train, and return the number of steps taken."""

    def restart(self) -> None:  # noqa: B027
        """Forget what was learned of a problem that has changed."""

    def close(self) -> None:  # noqa: B027
        """Hand the guard whatever may be the best, however training has ended."""

    def finish(self) -> None:  # noqa: B027
        """Validate what has not been yet, and let go of what is no longer needed."""


class FirstOrder(Schedule):
    """Any torch optimiser on the stock losses, validated periodically."""

    period = steps_per_look = 100
    resumed: tuple[str, ...] = ("unvalidated", "loss_at_best")

    def __init__(self, model: Any, guard: Guard) -> None:
        self.model, self.guard = model, guard
        self.unvalidated = 0
        self.last_finite: list[torch.Tensor] = []
        self.loss_at_best = self._loss()

    def turn(self, most_steps: int, seconds_left: float) -> int:
        state = self.model.train_state
        state.set_data_train(*self.model.data.train_next_batch(self.model.batch_size))
        steps = self._descend(most_steps, (state.X_train, state.y_train, state.train_aux_vars))
        self.unvalidated += steps
        self.guard.at_best = False
        if self.unvalidated >= self.period or self.ended:
            self.unvalidated = 0
            self._validate()
        return steps

    def finish(self) -> None:
        self._score()

    def _score(self) -> float:
        score = self.guard.validate()
        if not math.isfinite(score):
            raise FloatingPointError("The loss became NaN or infinite.")
        return score

    def _descend(self, most_steps: int, batch: tuple) -> int:
        self.guard.objective.before_gradient_steps(1)
        self.model.opt.step(lambda: self._gradient(batch))
        if self.model.lr_scheduler is not None:
            self.model.lr_scheduler.step()
        return 1

    def _gradient(self, batch: tuple, scale: float = 1.0) -> torch.Tensor:
        model = self.model
        model.opt.zero_grad()
        try:
            loss = self.guard.objective.loss() if model.net.regularizer is None else None
            loss = model.outputs_losses_train(*batch)[1].sum() if loss is None else loss
        finally:
            dde.grad.clear()
        self._require_finite(loss)
        loss = scale * loss
        loss.backward()
        return loss

    def _require_finite(self, loss: torch.Tensor) -> None:
        """Stop before a NaN reaches the weights. The last that had a loss may be the best."""
        trained = [p for group in self.model.opt.param_groups for p in group["params"]]
        if loss.isfinite():
            self.last_finite = [p.detach().clone() for p in trained]
            return
        with torch.no_grad():
            for parameter, value in zip(trained, self.last_finite, strict=False):
                parameter.copy_(value)
        if self.last_finite and not math.isfinite(self.guard.validate()):
            self.guard.keep()
        raise FloatingPointError("The loss became NaN or infinite.")

    def _loss(self) -> float:
        return float(self.model.loss_terms(training=True).sum())

    def _validate(self) -> None:
        guard = self.guard
        score, loss = self._score(), self._loss()
        if guard.at_best:
            self.loss_at_best = loss
        elif score > 1.5 * guard.best and loss < self.loss_at_best:
            self._on_overfit(4 if score > 5 * guard.best else 2)

    def _on_overfit(self, factor: int) -> None:
        """The training rule shows progress that the validation rule denies, so refine both."""
        model, guard = self.model, self.guard
        if (
            model.data is not guard.data
            or not guard.data.refinable
            or 2 * guard.points > MAX_POINTS
        ):
            return
        guard.restore()
        guard.refine(factor * guard.points)
        model.opt.state.clear()
        self.loss_at_best, self.ended = self._loss(), None


class QuasiNewton(FirstOrder):
    """L-BFGS in short chunks, so that callbacks, budgets and validation all get their turn."""

    period, steps_per_look = LBFGS_CHUNK, 1
    resumed = (*FirstOrder.resumed, "scale")

    def __init__(self, model: Any, guard: Guard) -> None:
        super().__init__(model, guard)
        # torch drops curvature pairs below a fixed size, which stalls it on a small loss.
        self.scale = 1e12 / (abs(self.loss_at_best) or 1.0)
        model.opt.state.clear()

    def _require_finite(self, loss: torch.Tensor) -> None:
        """A line search may try a step that overflows, so only validation is final."""

    def _descend(self, most_steps: int, batch: tuple) -> int:
        opt, chunk = self.model.opt, min(LBFGS_CHUNK, most_steps)
        self.guard.objective.before_gradient_steps(chunk)
        group = opt.param_groups[0]
        group.update(max_iter=chunk, max_eval=25 * chunk, tolerance_grad=0, tolerance_change=0)
        losses = []

        def closure() -> torch.Tensor:
            loss = self._gradient(batch, self.scale)
            losses.append(loss.item())
            return loss

        state = opt.state[group["params"][0]]
        before = state.get("n_iter", 0)
        opt.step(closure)
        self.ended = "stalled" if min(losses) >= losses[0] else None
        return max(state["n_iter"] - before, 1)
