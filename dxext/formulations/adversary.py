"""The critic of a weak adversarial network."""

from collections.abc import Callable

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.jets import Rows
from dxext.linalg import Span
from dxext.nets import Shallow
from dxext.tensors import to_tensor
from dxext.units import UnitSource

MAX_TANGENTS = 1024
STEPS_PER_ASCENT = 10
UNITS_PER_CRITIC_UNIT = 4
ASCENT_RATE = 0.01
RIDGE = 1e-13


def required(critic: dde.nn.NN | None) -> dde.nn.NN:
    if critic is None:
        raise TypeError("A weak form needs a critic: use AdversarialModel(data, net, critic).")
    return critic


class Adversary:
    """Maximises ⟨residual, v⟩ - ‖v‖²/2, in the energy norm, over its test functions v.

    The critic's last layer is solved exactly and its hidden layers ascend. Its span includes the
    net's own features and, for a Gauss-Newton step, the directions in which the net can move: the
    net would otherwise hide its error there. Test functions take the net's output transform, so
    they vanish where u is forced.

    Args:
        critic: A net with an output for each component of a test function.
        test: The rows that a residual is paired with, on the net.
        metric: The rows of the energy norm, on the net.
        residual: Gives the net's present residual.
    """

    def __init__(
        self,
        critic: dde.nn.NN,
        test: Rows,
        metric: Rows,
        residual: Callable[[], Tensor],
        *,
        seed: int,
        ridge: float = RIDGE,
    ) -> None:
        self.critic, self.own, self.residual = critic, (test, metric), residual
        self.rng, self.ridge = np.random.default_rng(seed), max(ridge, RIDGE)
        self.steps_since_turn = 0
        self._tests: Tensor | None = None

    @property
    def tests(self) -> Tensor:
        """An orthonormal basis of the critic's span, as weights on the residual."""
        return self.turn(tangents=False) if self._tests is None else self._tests

    def count_steps(self, count: int) -> None:
        """Give the critic a turn after every few gradient steps of the net."""
        self.steps_since_turn += count
        if self.steps_since_turn >= STEPS_PER_ASCENT:
            self.steps_since_turn, self._tests = 0, None

    def widen(self, source: UnitSource, count: int) -> None:
        """Keep up with a net that has gained ``count`` units."""
        if isinstance(self.critic, Shallow):
            self.critic.widen(source.any_scale(count // UNITS_PER_CRITIC_UNIT).units(source.rng))

    def turn(self, *, tangents: bool) -> Tensor:
        """Let the critic ascend, and return its new ``tests``."""
        self._tests, own = None, self.own
        critic = own[0].on(self.critic), own[1].on(self.critic)
        self._ascend(*critic)
        frame = own[1].frame(MAX_TANGENTS) if tangents else None
        count = len(own[0].layers().trunk()) if frame is None else frame.size
        chosen = to_tensor(self.rng.permutation(count)[:MAX_TANGENTS]).long()

        def directions(side: int) -> Tensor:
            moves = [own[side].jacobian(frame)[chosen]] if tangents else []
            return torch.cat([own[side].basis(), critic[side].basis(), *moves])

        self._tests = Span(directions(1), self.ridge).whiten(directions(0))
        return self._tests

    def _ascend(self, test: Rows, metric: Rows) -> None:
        residual, layers = self.residual(), test.layers()
        span = Span(metric.basis(), 1e-6)
        layers.set_head(span.coefficients(span.whiten((test.basis() @ residual)[:, None])))
        slope = test.pullback(residual) - metric.pullback(metric.values())
        # The sign does not depend on the residual's size, which falls by many decades.
        layers.set_trunk(layers.trunk() + ASCENT_RATE * slope.sign())
