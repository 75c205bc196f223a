"""Stock DeepXDE, fairly tuned: an unmodified ``dde.Model`` on ``dde.data.PDE``.

It gets what helps it most: float64, our forced boundary, inputs, outputs and loss scaled to order
one, and Adam followed by L-BFGS with its stopping tolerances off.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence

import deepxde as dde
import numpy as np
from tqdm import tqdm

from dxext.domain import Box, plan_for
from dxext.equations import Problem
from dxext.formulations.conditions import Sample
from dxext.nets import dense_net
from dxext.solve import rough_size
from dxext.transforms import Amplitude, ForcedBoundary

POINTS = {1: 128, 2: 500, 3: 1000}
ADAM_SHARE = 0.05
LOSS_BOOST = 1e10
"""torch's L-BFGS drops curvature pairs below a fixed size, so it needs a loss that stays large."""


class Deadline(dde.callbacks.Callback):
    def __init__(self, at: float, bar: tqdm) -> None:
        super().__init__()
        self.at, self.bar, self.last = at, bar, time.perf_counter()

    def on_epoch_end(self) -> None:
        now = time.perf_counter()
        self.bar.update(min(now - self.last, self.bar.total - self.bar.n))
        self.last, self.model.stop_training = now, self.model.stop_training or now > self.at


@contextlib.contextmanager
def _tuned_lbfgs() -> Iterator[None]:
    options = dde.optimizers.LBFGS_options
    saved = dict(options)
    options.update(ftol=0, gtol=0, maxiter=10**9, iter_per_step=25, fun_per_step=100)
    try:
        yield
    finally:
        options.update(saved)


def train_stock(
    model: dde.Model,
    seconds: float,
    weights: Sequence[float],
    callbacks: Sequence[dde.callbacks.Callback] = (),
    *,
    progress: bool = False,
    **options: object,
) -> None:
    """Train by Adam and then L-BFGS for ``seconds``. ``options`` go to ``compile``."""
    start, layout = time.perf_counter(), "{desc:5} {bar:30} {n:5.1f} of {total:.3g} s"
    bar = tqdm(desc="stock", total=seconds, bar_format=layout, mininterval=1, disable=not progress)
    with bar, _tuned_lbfgs():
        for name, rate, share, boost in (
            ("adam", 1e-3, ADAM_SHARE, 1),
            ("L-BFGS", None, 1, LOSS_BOOST),
        ):
            scaled = [boost * weight for weight in weights]
            model.compile(name, lr=rate, loss_weights=scaled, verbose=0, **options)
            stop = Deadline(start + share * seconds, bar)
            model.train(
                iterations=10**9, display_every=10**9, callbacks=[stop, *callbacks], verbose=0
            )


def solve_stock(
    problem: Problem,
    seconds: float,
    *,
    seed: int = 0,
    hidden: Sequence[int] = (50, 50, 50),
    activation: str = "tanh",
    points: int | None = None,
    callbacks: Sequence[dde.callbacks.Callback] = (),
    progress: bool = False,
) -> dde.Model:
    """Solve a problem with u = 0 on the whole boundary."""
    if problem.bcs:
        raise NotImplementedError(
            "The stock baseline takes only u = 0 on the boundary, with no bcs."
        )
    geom, box = problem.geom, Box.of(problem.geom)
    size = rough_size(problem, box, Sample.of(box, plan_for(box.dim, 1024, seed), []))
    net = dense_net(geom, hidden, activation, np.random.default_rng(seed))
    net.apply_output_transform(Amplitude(size, ForcedBoundary(geom)))
    count = points or POINTS.get(box.dim, 2000)
    model = dde.Model(dde.data.PDE(geom, problem.pde, [], num_domain=count), net)
    train_stock(model, seconds, [(size * box.lowest_mode) ** -2], callbacks, progress=progress)
    return model
