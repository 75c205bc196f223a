"""``dde.Model`` with Gauss-Newton, and one validated training loop for every optimiser."""

import math
import time
from collections.abc import Sequence
from typing import Any

import deepxde as dde
import numpy as np
import torch

from dxext.formulations import Formulation, Objective, StockForm
from dxext.jets import evaluate
from dxext.optimizers.gauss_newton import GaussNewton
from dxext.tensors import Array, on_device, to_numpy, to_tensor
from dxext.training.growing import Growing
from dxext.training.guard import Guard
from dxext.training.schedules import FirstOrder, QuasiNewton, Schedule
from dxext.training.stepping import Stepping, require_room

PREDICT_CHUNK = 2**16


class Model(dde.Model):
    """Trains a net on ``DeepRitz``, ``Eigenproblem`` or a stock ``dde.data.PDE``, by any stock
    optimiser or by ``"gauss-newton"``.

    Iterates are validated on a second, finer rule, and training ends on the best of them.
    Afterwards ``status`` says why it ended: "iterations", "time", "stalled" (nothing more was
    gained), "stopped" (by a callback) or "interrupted" (by Ctrl-C).
    """

    def __init__(self, data: dde.data.Data, net: dde.nn.NN) -> None:
        super().__init__(data, net)
        if any(p.dtype != torch.float64 for p in net.parameters()):
            raise ValueError("The net was built in float32. Import dxext before building it.")
        if not isinstance(data, Formulation | dde.data.PDE):
            raise TypeError(
                "data must be a DeepRitz, WeakForm, Eigenproblem or dde.data.PDE, "
                f"not {type(data).__name__}."
            )
        with on_device(self.device):
            self.formulation = data if isinstance(data, Formulation) else StockForm(data)
        self.critic: dde.nn.NN | None = None
        self.guard: Guard | None = None
        self.status: str | None = None

    @property
    def device(self) -> torch.device:
        return next(self.net.parameters()).device

    @property
    def objective(self) -> Objective | None:
        return None if self.guard is None else self.guard.objective

    def compile(
        self,
        optimizer: Any,
        lr: float | None = None,
        loss: Any = "MSE",
        metrics: Sequence[Any] | None = None,
        decay: Any = None,
        loss_weights: Sequence[float] | None = None,
        external_trainable_variables: Any = None,
        verbose: int = 1,
        *,
        grow: bool = False,
    ) -> None:
        """As ``dde.Model.compile``. ``grow`` lets Gauss-Newton widen a ``dxext.nets.Shallow``."""
        if loss not in ("MSE", "mse", "mean squared error") and (
            optimizer == "gauss-newton" or self.data is self.formulation
        ):
            raise ValueError(f"This optimiser and data need loss='MSE', not {loss!r}.")
        given, own = external_trainable_variables, self.formulation.variables
        given = given if isinstance(given, list) else [] if given is None else [given]
        foreign = [variable for variable in given if not any(variable is mine for mine in own)]
        if optimizer == "gauss-newton":
            if foreign or self.net.regularizer is not None:
                raise NotImplementedError(
                    "Gauss-Newton trains no external variables and takes no regularisation; "
                    "use 'adam' or 'L-BFGS' for those."
                )
            optimizer = GaussNewton()
        # DeepXDE accepts "L-BFGS-B" on this backend, and then trains nothing.
        optimizer = "L-BFGS" if optimizer == "L-BFGS-B" else optimizer
        self.grow = grow
        super().compile(
            optimizer,
            lr,
            loss,
            metrics,
            decay,
            loss_weights,
            [*own, *foreign],
            verbose=verbose,
        )

    def train(
        self,
        iterations: int | None = None,
        batch_size: int | None = None,
        display_every: int | None = None,
        disregard_previous_best: bool = False,
        callbacks: Sequence[dde.callbacks.Callback] | None = None,
        model_restore_path: str | None = None,
        model_save_path: str | None = None,
        verbose: int = 1,
        *,
        seconds: float = math.inf,
    ) -> tuple[dde.model.LossHistory, dde.model.TrainState]:
        """As ``dde.Model.train``, for at most ``iterations`` steps and about ``seconds``.

        Losses are recorded every ``display_every`` steps (default: each step of Gauss-Newton, and
        every 1000 otherwise), and at the end for the weights that are kept. 0 records none.
        """
        self.deadline = time.perf_counter() + seconds
        if self.opt is None:
            raise RuntimeError("Call compile() before train().")
        if iterations is None and seconds == math.inf:
            if not isinstance(self.opt, GaussNewton | torch.optim.LBFGS):
                raise ValueError(f"{self.opt_name} never stops: give iterations or seconds.")
            iterations = dde.optimizers.LBFGS_options["maxiter"]
        self.batch_size, self.stop_training, self.status = batch_size, False, None
        self.callbacks = dde.callbacks.CallbackList(callbacks=callbacks)
        self.callbacks.set_model(self)
        if model_restore_path is not None:
            self.restore(model_restore_path, verbose=verbose)
        with on_device(self.device):
            self._run(2**62 if iterations is None else iterations, display_every, verbose)
        if verbose:
            print(f"\nStopped: {self.status}.")
            dde.display.training_display.summary(self.train_state)
        if model_save_path is not None:
            self.save(model_save_path, verbose=verbose)
        return self.losshistory, self.train_state

    def predict(self, x: Any, operator: Any = None, callbacks: Any = None) -> Any:
        """As ``dde.Model.predict``, in chunks so that memory stays bounded."""
        x = np.asarray(x, dtype=np.float64)
        with on_device(self.device):
            if operator is not None or callbacks is not None:
                return super().predict(x, operator, callbacks)
            chunks = to_tensor(x).split(PREDICT_CHUNK)
            return to_numpy(torch.cat([evaluate(self.net, c, lambda x, u: u) for c in chunks]))

    def loss_terms(self, *, training: bool) -> Array:
        """Return the weighted loss terms on the training rule or the validation rule."""
        data = self.formulation
        terms = data.report(self, data.training if training else data.validation)
        return to_numpy(terms) * self._weights

    def _bind(self) -> Objective:
        return self.formulation.bind(self.net, self._weights, self.critic)

    def _begin(self) -> tuple[Guard, Schedule]:
        if isinstance(self.opt, GaussNewton):
            require_room(self.net.num_trainable_parameters(), self.formulation.training.plan.size)
        count = self.formulation.check(self.net)
        self._weights = [1.0] * count if self.loss_weights is None else list(self.loss_weights)
        if len(self._weights) != count:
            raise ValueError(f"There are {count} loss terms but {len(self._weights)} loss_weights.")
        variables = self.external_trainable_variables
        guard = self.guard = Guard(self.formulation, self.net, variables, self._bind)
        if isinstance(self.opt, GaussNewton):
            return guard, (Growing if self.grow else Stepping)(self.opt, guard)
        kind = QuasiNewton if isinstance(self.opt, torch.optim.LBFGS) else FirstOrder
        return guard, kind(self, guard)

    def _run(self, iterations: int, display_every: int | None, verbose: int) -> None:
        # Callbacks come first, since they may add conditions.
        self.callbacks.on_train_begin()
        guard, schedule = self._begin()
        state = self.train_state
        default = 1 if isinstance(schedule, Stepping) else 1000
        self._every = every = default if display_every is None else display_every
        last_step = state.step + iterations
        self._record(verbose)
        try:
            # The first turn is always taken: it solves the head, however little time there is.
            lap = -math.inf
            while (reason := self._reason(schedule, last_step, lap)) is None:
                start = time.perf_counter()
                self.callbacks.on_epoch_begin()
                self.callbacks.on_batch_begin()
                steps = schedule.turn(last_step - state.step, self.deadline - start)
                lap = time.perf_counter() - start
                state.step += steps
                state.iteration += steps
                if every and state.step % every < steps and state.step < last_step:
                    self._record(verbose)
                self.callbacks.on_batch_end()
                self.callbacks.on_epoch_end()
            self.status = reason
            schedule.finish()
        except KeyboardInterrupt:
            self.status = "interrupted"
        except FloatingPointError as error:
            raise FloatingPointError(
                f"{error} Training stopped at step {state.step}; the best weights were kept."
            ) from None
        finally:
            guard.restore()
            dde.grad.clear()
        guard.objective.finish()
        # The weights that are kept are the best, whatever the training loss says.
        state.disregard_best()
        self._record(verbose)
        self.callbacks.on_train_end()

    def _reason(self, schedule: Schedule, last_step: int, lap: float) -> str | None:
        if self.stop_training:
            return "stopped"
        if schedule.ended:
            return schedule.ended
        if self.train_state.step >= last_step:
            return "iterations"
        if time.perf_counter() + lap > self.deadline:
            return "time"
        return None

    def _record(self, verbose: int) -> None:
        if not self._every:
            return
        state, data = self.train_state, self.formulation
        state.set_data_train(*data.train_next_batch())
        state.set_data_test(*data.test())
        state.loss_train = self.loss_terms(training=True)
        state.loss_test = self.loss_terms(training=False)
        state.y_pred_test = self.predict(state.X_test)
        state.metrics_test = [metric(state.y_test, state.y_pred_test) for metric in self.metrics]
        state.update_best()
        self.losshistory.append(state.step, state.loss_train, state.loss_test, state.metrics_test)
        if verbose:
            dde.display.training_display(state)


class AdversarialModel(Model):
    """The weak adversarial network: ``critic`` ascends on a ``WeakForm`` and ``net`` descends.

    The critic is any net with one output. Test functions take the output transform of ``net``,
    so the critic needs none of its own.
    """

    def __init__(self, data: Formulation, net: dde.nn.NN, critic: dde.nn.NN) -> None:
        if not getattr(data, "adversarial", False):
            raise TypeError(
                "AdversarialModel needs a WeakForm, or an Eigenproblem with method='wan'."
            )
        if critic is net:
            raise ValueError("The critic must be a net of its own.")
        super().__init__(data, net)
        self.critic = critic
