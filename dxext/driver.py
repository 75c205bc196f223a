"""What the one-call functions share: their options, their nets and their time budget."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import deepxde as dde
import numpy as np
import torch
from tqdm import tqdm

from dxext.corners import singular_units
from dxext.domain import Domain
from dxext.domain.factors import has_smooth_factor
from dxext.formulations import Formulation
from dxext.model import AdversarialModel, Model
from dxext.nets import ACTIVATIONS, Shallow, dense_net
from dxext.singular import Power
from dxext.training.growing import NARROW
from dxext.units import smooth_units

METHODS = ("pinn", "drm", "wan")
OPTIMIZERS = ("gauss-newton", "adam", "adam+L-BFGS")
FIRST_WIDTH = 24
CRITIC_WIDTH = 32
ADAM_SHARE = 0.2
"""The part of the time that Adam gets when L-BFGS follows."""
ESTIMATE_SECONDS = 0.25


class ConvergenceWarning(UserWarning):
    """A run ended with its error estimate above ``tol``."""


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(map(repr, choices))}.")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of a one-call function. The clock starts when they are made."""

    method: str = "pinn"
    tol: float = 1e-6
    seconds: float = 60.0
    seed: int = 0
    device: str | torch.device | None = None
    optimizer: str = "gauss-newton"
    width: int | None = None
    depth: int | None = None
    activation: str | None = None
    points: int | None = None
    callbacks: Sequence[dde.callbacks.Callback] = ()
    progress: bool = False
    start: float = field(default_factory=time.perf_counter, init=False)

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_choice("activation", self.activation, ("tanh", "sin", None))
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol must be a number of at least 0, not {self.tol!r}.")
        if not (isinstance(self.seconds, Real) and 0 < self.seconds < math.inf):
            raise ValueError(f"seconds must be a positive, finite number, not {self.seconds!r}.")
        require_count("seed", self.seed, least=0)
        for name in ("width", "depth", "points"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        try:
            torch.device(self.device or "cpu")
        except RuntimeError:
            raise ValueError(f"Unknown device {self.device!r}. Use 'cpu' or 'cuda'.") from None
        if (
            self.device
            and torch.device(self.device).type == "cuda"
            and not torch.cuda.is_available()
        ):
            raise ValueError(f"device is {self.device!r}, but torch finds no CUDA device.")

    @property
    def grows(self) -> bool:
        return self.optimizer == "gauss-newton" and self.width is None and self.depth in (None, 1)

    def ansatz(
        self, problem: Any, domain: Domain, bcs: Sequence[Any], forceable: bool
    ) -> tuple[bool, list[Power]]:
        """Return whether to force u = 0 on the boundary, and the singular units.

        A factor limits the accuracy if it is not smooth, or if it meets a singular corner.
        """
        forceable = forceable and has_smooth_factor(domain)
        singular = singular_units(problem, domain, bcs, forceable=forceable) if self.grows else []
        return forceable and not singular, singular

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    def net(
        self, geom: dde.geometry.Geometry, outputs: int = 1, singular: Sequence[Power] = ()
    ) -> dde.nn.NN:
        rng = np.random.default_rng([self.seed, 3])
        newton = self.optimizer == "gauss-newton"
        depth = self.depth or (1 if newton else 3)
        if depth == 1:
            width = self.width or (FIRST_WIDTH if newton else 128)
            kinds = ACTIVATIONS if self.activation is None else (self.activation,)
            units = smooth_units(geom.dim, width, kinds, rng)
            net = Shallow(geom, units, outputs=outputs, activations=kinds, singular=singular)
        else:
            hidden = [self.width or (24 if newton else 50)] * depth
            net = dense_net(geom, hidden, self.activation or "tanh", rng, outputs=outputs)
        return net

    def rule_options(self, net: dde.nn.NN) -> dict[str, Any]:
        """Return the options of a formulation that fix its first rule."""
        points = self.points
        if points is None and self.optimizer == "gauss-newton":
            size = (
                net.width * (net.geom.dim + 2) + len(net.singular)
                if isinstance(net, Shallow)
                else net.num_trainable_parameters()
            )
            points = int(np.clip(4 * size, 256, 4096))
        return {"num_domain": points, "seed": self.seed}

    def model(self, data: Formulation, net: dde.nn.NN) -> Model:
        if not data.adversarial:
            return Model(data, net)
        rng = np.random.default_rng([self.seed, 4])
        width = CRITIC_WIDTH * (1 if self.optimizer == "gauss-newton" else 4)
        critic = Shallow(data.geom, smooth_units(data.geom.dim, width, ACTIVATIONS, rng))
        return AdversarialModel(data, net, critic)


def fit(
    model: Model,
    settings: Settings,
    estimate: Callable[[], float],
    weight: float,
    depth: int = 1,
    floor: Callable[[], float] = float,
) -> tuple[float, str]:
    """Train in the budget, each loss term times ``weight``. Return the estimate and the status.

    A warning is laid to the call that is ``depth`` above the caller. ``floor`` gives the part
    of the last estimate that is due to the data, and that no training can lower.
    """
    watch = _Tolerance(settings.tol, estimate, floor)
    callbacks = [watch, *settings.callbacks, *([_Progress(settings)] if settings.progress else [])]
    stages = settings.optimizer.split("+")
    for i, optimizer in enumerate(stages):
        left = 0.97 * settings.seconds - settings.elapsed - ESTIMATE_SECONDS
        seconds = max(left, 1e-3) * (1 if i == len(stages) - 1 else ADAM_SHARE)
        adam = optimizer == "adam"
        model.compile(
            optimizer, 1e-3 if adam else None, loss_weights=[weight], grow=settings.grows, verbose=0
        )
        model.train(seconds=seconds, callbacks=callbacks, display_every=0, verbose=0)
        if model.status in ("stopped", "interrupted"):
            break
    status = str(model.status)
    try:
        error = estimate() if watch.met is None else watch.met
    except KeyboardInterrupt:
        # A result is worth little without its estimate. A second Ctrl-C gives up on both.
        error, status = estimate(), "interrupted"
    # The guard holds matrices as large as any, and a result may be kept for long.
    model.guard = model.paused = None
    if status == "stopped" and watch.met is not None and error > settings.tol:
        status = "table"
    if error <= settings.tol and status != "interrupted":
        status = "converged"
    elif settings.tol > 0 or status == "interrupted":
        warnings.warn(
            f"Training ended with status {status!r} and an estimated error of {error:.1e}; "
            f"tol is {settings.tol:g}. The result is the best that was reached.",
            ConvergenceWarning,
            stacklevel=2 + depth,
        )
    return error, status


class _Tolerance(dde.callbacks.Callback):
    """Stops once the estimate is within ``tol``. The score says when one is worth its cost."""

    def __init__(
        self, tol: float, estimate: Callable[[], float], floor: Callable[[], float]
    ) -> None:
        super().__init__()
        self.tol, self.estimate, self.floor = tol, estimate, floor
        self.per_score: float | None = None
        self.met: float | None = None

    def on_epoch_end(self) -> None:
        guard = self.model.guard
        if self.per_score is None:
            # Each order of derivative in a residual magnifies the error about tenfold.
            self.per_score = 20 * 0.1**guard.data.order / (guard.first or 1.0)
        # Beside the solve of a wide net an estimate is cheap, and a rough solution can be far
        # better than its score says.
        goal = max(self.tol, self.floor())
        due = self.per_score * guard.best <= goal or getattr(guard.net, "width", 0) > NARROW
        if self.tol > 0 and guard.at_best and due:
            error = self.estimate()
            own = error - self.floor()
            self.per_score = 1.2 * own / (guard.best or 1.0)
            if error <= self.tol or (self.floor() > self.tol and own <= self.floor()):
                self.met, self.model.stop_training = error, True


class _Progress(dde.callbacks.Callback):
    """A bar over the time budget, on standard error."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings

    def on_train_begin(self) -> None:
        layout = "{desc:5} {bar:30} {n:5.1f} of {total:g} s{postfix}"
        name, total = self.settings.method, self.settings.seconds
        self.bar = tqdm(desc=name, total=total, bar_format=layout, mininterval=1)

    def on_epoch_end(self) -> None:
        self.bar.set_postfix_str(f"residual {self.model.guard.progress:.1e}", refresh=False)
        self.bar.update(min(self.settings.elapsed, self.settings.seconds) - self.bar.n)

    def on_train_end(self) -> None:
        self.bar.close()
