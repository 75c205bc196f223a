"""The weak adversarial network: minimise the weak residual against a live critic."""

from collections.abc import Sequence
from typing import Any

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.formulations.base import Objective
from dxext.formulations.conditions import Sample
from dxext.formulations.flux import Form
from dxext.formulations.systems import LeastSquares
from dxext.formulations.variational import Audited, Variational
from dxext.jets import Integrals, Rows, evaluate
from dxext.linalg import Span
from dxext.nets import Shallow
from dxext.tensors import column, to_tensor
from dxext.units import UnitSource

MAX_TANGENTS = 1024
STEPS_PER_ASCENT = 10
CRITIC_SHARE = 4
ASCENT_RATE = 0.01
TEST_RIDGE = 1e-13


class WeakForm(Variational):
    """Makes the integral of ``form(x, u, v)`` vanish for every test function v.

    ``form`` is linear in v and ∇v, such as ∇u·∇v - f v for -Δu = f. The loss is the squared dual
    norm: the largest squared integral over the test functions of unit energy. It is trained by
    ``AdversarialModel``, and takes the same options as ``DeepRitz``.
    """

    def __init__(
        self, geom: dde.geometry.Geometry, form: Form, bcs: Any = (), **options: Any
    ) -> None:
        self.form = form
        super().__init__(geom, bcs, **options)

    def variation(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return column(self.form(x, u, v), x, "form")

    def integrand(self, x: Tensor, u: Tensor) -> Tensor:
        return self.flux(x, u).sum(1, keepdim=True)

    def bind(self, net: dde.nn.NN, weights: Sequence[float]) -> Objective:
        raise TypeError("A WeakForm needs a critic: use dxext.AdversarialModel(data, net, critic).")

    def report(self, model: Any, sample: Sample) -> Tensor:
        game = self._game(model)
        residuals = (
            game.tests @ game.system.trial.values()
            if sample is self.training
            else game.audit.whitened_residuals()
        )
        conditions = self.condition_terms(sample, lambda x, fn: evaluate(model.net, x, fn))
        return torch.cat([self.box.volume * residuals.square().sum()[None], conditions])

    def _losses(self, sample: Sample, x: Tensor, u: Tensor, model: Any) -> list[Tensor]:
        if sample is not self.training:
            return list(self.report(model, sample))
        game = self._game(model)
        dual = (game.tests @ game.system.residuals.traced_values()).square().sum()
        conditions = self.condition_terms(sample, lambda x, fn: fn(x, model.net(x)))
        return [self.box.volume * dual, *conditions]

    def _game(self, model: Any) -> "Game":
        game = getattr(model, "objective", None) or self.bind(model.net, ())
        assert isinstance(game, Game)
        return game


class Game(Audited):
    """The two players' turns.

    The critic maximises ⟨residual, v⟩ - ‖v‖²/2 in the energy norm. Its last layer is solved
    exactly and its hidden layers ascend. Its span includes the net's own features and, under
    Gauss-Newton, the directions in which the net can move: the net would otherwise hide its
    error there. Test functions take the net's output transform, so they vanish where u is forced.
    """

    def __init__(
        self, data: WeakForm, net: dde.nn.NN, critic: dde.nn.NN, weights: Sequence[float]
    ) -> None:
        super().__init__(data, net, weights)
        self.critic = critic
        self.rng = np.random.default_rng(data.seed)
        self.steps_since_turn = 0
        self._tests: Tensor | None = None

    @property
    def tests(self) -> Tensor:
        """An orthonormal basis of the critic's span, as weights on the flux at each point."""
        if self._tests is None:
            self._tests = self._critic_turn(tangents=False)
        return self._tests

    def system_for(self, *, trunk: bool) -> LeastSquares:
        self._tests = None
        self._tests = self._critic_turn(tangents=trunk)
        return LeastSquares(Integrals(self._tests, self.system.trial), self.system.ridge)

    def before_gradient_steps(self, count: int) -> None:
        self.steps_since_turn += count
        if self.steps_since_turn >= STEPS_PER_ASCENT:
            self.steps_since_turn, self._tests = 0, None

    def widen(self, source: UnitSource, count: int) -> None:
        if isinstance(self.critic, Shallow):
            self.critic.widen(source.any_scale(count // CRITIC_SHARE).units(source.rng))

    def _ascend(self, test: Rows, metric: Rows) -> None:
        """Solve the critic's head, and move its trunk a fixed fraction up the slope."""
        residual, layers = self.system.trial.values(), test.layers()
        span = Span(metric.basis(), 1e-6)
        layers.set_head(span.coefficients(span.whiten((test.basis() @ residual)[:, None])))
        slope = test.pullback(residual) - metric.pullback(metric.values())
        # The sign does not depend on the residual's size, which falls by many decades.
        layers.set_trunk(layers.trunk() + ASCENT_RATE * slope.sign())

    def _critic_turn(self, *, tangents: bool) -> Tensor:
        own = self.system.test, self.system.metric
        critic = own[0].on(self.critic), own[1].on(self.critic)
        self._ascend(*critic)
        chosen = to_tensor(self.rng.permutation(len(own[0].layers().trunk()))[:MAX_TANGENTS]).long()

        def directions(side: int) -> Tensor:
            moves = [own[side].jacobian()[chosen]] if tangents else []
            return torch.cat([own[side].basis(), critic[side].basis(), *moves])

        return Span(directions(1), max(TEST_RIDGE, self.system.ridge)).whiten(directions(0))
