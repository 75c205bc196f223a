"""Marching through time, with windows and a trunk that size themselves to a tolerance."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dxext.domain import Domain
from dxext.dynamics.trunk import Sampled, Trunk, times
from dxext.dynamics.window import Potential, Stepper, Window
from dxext.tensors import to_numpy

WIDENING = {1: 1.3, 2: 1.15}
MOST_WAVES = {1: 1500, 2: 2200}
ROUNDING = 1e-11
"""The residual, relative to Hψ, below which no window is asked to go."""
SHORTEST = 1e-8
"""Of a window, as a fraction of the whole time."""


@dataclass
class March:
    """One pass to ``t_end``. By Duhamel's formula the error grows by at most the residual."""

    problem: Any
    domain: Domain
    method: str
    start: Callable[[Tensor], Tensor]
    potential: Potential
    overhang: float
    t_end: float
    tol: float
    band: float
    edges: list[float] = field(default_factory=lambda: [0.0])
    heads: list[np.ndarray] = field(default_factory=list)
    """For each window the net's (width + 1, DEGREE + 1) heads."""
    estimates: list[float] = field(default_factory=list)
    """Of the relative error at the end of each window."""
    idle: int = 0
    """How many widenings in a row have gained nothing."""

    def run(self, deadline: float, *, must_finish: bool, report: Callable[[float], Any]) -> bool:
        """Return whether it got to the end. One that ``must_finish`` only stops refining."""
        head, error = self._begin(deadline)
        span = min(self.t_end / 8, 4 * float(head.norm()) / self._energy(head))
        unwidened = math.inf
        while (now := self.edges[-1]) < self.t_end:
            if (late := time.perf_counter() > deadline) and not must_finish:
                return False
            span = self.t_end - now if now + 1.1 * span > self.t_end else span
            size = float(head.norm())
            goal = max(self.tol * size / self.t_end / 2, ROUNDING * self._energy(head))
            window = self.stepper.solve(head, now, span, goal)
            spatial = max(window.residual**2 - window.temporal**2, 0) ** 0.5
            if unwidened < math.inf:
                self._note(spatial / size, unwidened)
            unwidened, allowed = math.inf, max(goal, 3 * spatial)
            # A jump of the drive in time leaves a residual in any window, but one can be short.
            slight = window.residual * span < self.tol * size / 1000 or span < SHORTEST * self.t_end
            if window.temporal > allowed and not slight:
                span *= np.clip((allowed / window.temporal / 3) ** (1 / 12), 0.4, 0.8)
            elif spatial > goal and not (slight or late) and self._may_widen():
                head, lost = self._widened(head)
                error, unwidened = error + lost, spatial / size
            else:
                head, error = self._accept(window, span, error)
                span *= np.clip((allowed / (window.temporal + 1e-300) / 3) ** (1 / 16), 1, 1.5)
                report(self.edges[-1])
        return True

    def _use(self, band: float) -> None:
        self.band, self.trunk = (
            band,
            Trunk.of(self.problem, self.domain, self.method, band, self.overhang),
        )
        self.stepper = Stepper(self.trunk, self.method, self.potential)

    def _energy(self, head: Tensor) -> float:
        return float(times(self.trunk.train.applied, head).norm() + head.norm() / self.t_end)

    def _may_widen(self) -> bool:
        factor, dim = WIDENING[self.domain.dim], self.domain.dim
        return self.idle < 2 and (self.trunk.net.width + 1) * factor**dim <= MOST_WAVES[dim]

    def _note(self, after: float, before: float) -> None:
        # Until the waves reach the solution's own, more of them gain little.
        self.idle = self.idle + 1 if 1e-3 > after > before / 1.5 else 0

    def _begin(self, deadline: float) -> tuple[Tensor, float]:
        """Return the head of the initial state and its error, on a trunk that holds it."""
        self._use(max(self.band, 8 * np.pi / self.overhang / self.domain.half.max()))
        before = math.inf
        while True:
            train, check = self.trunk.train, self.trunk.check
            head = self.trunk.fitted(train.roots * self.start(train.x))
            values = check.roots * self.start(check.x)
            error = float((times(check.values, head) - values).norm())
            self._note(relative := error / float(values.norm()), before)
            hurried = time.perf_counter() > deadline and relative < 0.1
            if relative < self.tol / 30 or hurried or not self._may_widen():
                self.idle = 0
                return head, error
            before = relative
            self._use(self.band * WIDENING[self.domain.dim])

    def _widened(self, head: Tensor) -> tuple[Tensor, float]:
        """Return the head on a wider trunk, and what was lost on the way."""
        old = self.trunk
        self._use(self.band * WIDENING[self.domain.dim])
        on: Sampled = self.trunk.train
        values = on.roots * values_of(old.net, to_numpy(times(old.heads, head))[:, 0], on.x)
        head = self.trunk.fitted(values)
        return head, float((times(on.values, head) - values).norm())

    def _accept(self, window: Window, span: float, error: float) -> tuple[Tensor, float]:
        head, error = window.coefficients.sum(1, keepdim=True), error + span * window.residual
        if not math.isfinite(error):
            raise FloatingPointError(
                f"The state became NaN or infinite after t = {self.edges[-1]:g}."
            )
        last = self.t_end - self.edges[-1] <= span
        self.edges.append(self.t_end if last else self.edges[-1] + span)
        self.heads.append(to_numpy(times(self.trunk.heads, window.coefficients)))
        self.estimates.append(max([error / float(head.norm()), *self.estimates[-1:]]))
        return head, error


@torch.no_grad()
def values_of(net: Any, head: np.ndarray, x: Tensor) -> Tensor:
    """Give a net of two outputs a complex head, and return its (N, 1) values."""
    parts = torch.as_tensor(np.stack([head.real, head.imag]), device=x.device)
    net.head_weight.copy_(parts[:, :-1])
    net.head_bias.copy_(parts[:, -1])
    return torch.view_as_complex(torch.cat([net(chunk) for chunk in x.split(2048)]))[:, None]
