"""What the three methods share: rules that can be refined, conditions, and DeepXDE's protocol."""

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.domain import Box, Plan, Scatter, fitted_to, plan_for
from dxext.formulations.conditions import Sample, Target, as_list
from dxext.formulations.method import Method, Objective
from dxext.jets import evaluate, survey
from dxext.tensors import Array, Pointwise, require_finite, to_numpy, to_tensor

DEFAULT_POINTS = {1: 128, 2: 1024, 3: 2048}
MANY_POINTS = 4096
MAX_POINTS = 2**17
MAX_DIM = 12
"""Jets hold every second derivative, and one dense layer gains little up here."""


def require_dim(box: Box) -> None:
    if box.dim > MAX_DIM:
        raise ValueError(f"The box has {box.dim} dimensions, and the limit is {MAX_DIM}.")


class Formulation(dde.data.Data, Method):
    """A method applied to a callback, with a training rule and a finer, independent one.

    Its loss terms are the equation's and then one per condition, as in ``dde.data.PDE``.
    """

    order: int
    """The loss scales like the operator to this power, and so do the conditions' weights."""
    penalty = 3.0
    """The weight of a Dirichlet condition, in units of ``loss_scale``."""

    def __init__(
        self,
        geom: dde.geometry.Geometry,
        bcs: Any = (),
        *,
        num_domain: int | None = None,
        penalty: float | None = None,
        balanced: bool = True,
        distribution: str | None = None,
        solution: Callable[[Array], Array] | None = None,
        seed: int | None = None,
    ) -> None:
        self.geom, self.box, self.bcs = geom, Box.of(geom), as_list(bcs)
        require_dim(self.box)
        self.penalty = self.penalty if penalty is None else penalty
        self.soln, self.balanced = solution, balanced
        # Following NumPy's global state lets dde.config.set_random_seed fix a run.
        self.seed = int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002
        if num_domain is None:
            num_domain = DEFAULT_POINTS.get(self.box.dim, MANY_POINTS)
        if not (isinstance(num_domain, int | np.integer) and 0 < num_domain <= MAX_POINTS):
            raise ValueError(
                f"The number of points must be an integer from 1 to {MAX_POINTS}, "
                f"not {num_domain!r}."
            )
        self.refinable = distribution is None
        self.surveyed = not self.refinable
        self.use(
            self.first_plan(num_domain)
            if distribution is None
            else Scatter.of(self.box.dim, num_domain, (self.seed,), distribution)
        )

    def first_plan(self, size: int) -> Plan:
        return plan_for(self.box.dim, size, self.seed)

    def use(self, plan: Plan) -> None:
        """Move to another plan. Objectives that were bound before keep their old rules."""
        self.training = Sample.of(self.box, plan, self.bcs)
        self.validation = Sample.of(self.box, plan.independent(), self.bcs)

    @property
    def points(self) -> int:
        return self.training.plan.size

    def fronts(self) -> list[Array]:
        """Straddle each jump of the data, from the finest width that the rule resolves upwards."""
        plan, pairs = self.training.plan, []
        for share, (axis, at) in itertools.product((0, 1, 0.5, 0.25, 0.75), plan.jumps):
            normal = np.eye(self.box.dim)[axis]
            finest = 4 * plan.spacing(at * normal[None])[0, axis]
            width = finest ** (1 - share) * 0.2**share
            pairs.append(
                self.box.centre + self.box.half * np.outer([at - width, at + width], normal)
            )
        return pairs

    def refine(self, size: int, objective: Objective) -> None:
        plan, residual = self.training.plan, objective.residual_map()
        self.use(plan.resized(size) if residual is None else plan.adapted(size, residual))

    @property
    def loss_scale(self) -> float:
        """The size of the equation's loss for an error of size 1 in the lowest mode."""
        return self.box.lowest_mode**self.order

    def strength(self, target: Target) -> float:
        """Return the weight that makes a condition's mean square comparable with the equation."""
        if not self.balanced:
            return 1.0
        return (self.penalty if target.on_boundary else 1.0) * self.loss_scale

    @abc.abstractmethod
    def integrand(self, x: Tensor, u: Tensor) -> Tensor:
        """Return the user's callback as an (N, m) tensor."""

    def prepare(self, model: Any) -> int:
        return self.check(model.net)

    def loss_terms(self, model: Any, weights: Sequence[float], *, training: bool) -> Array:
        sample = self.training if training else self.validation
        return to_numpy(self.report(model, sample)) * weights

    def interior_terms(self, values: Tensor, sample: Sample) -> Tensor:
        """Return the equation's loss terms, given the integrand at the interior points."""
        return to_tensor(sample.interior.weights) @ values

    def check(self, net: dde.nn.NN) -> int:
        """Refuse a callback that is not finite, and fit the rules to its jumps and peaks.

        Returns the number of loss terms.
        """
        x = to_tensor(self.validation.interior.x)
        values = require_finite(evaluate(net, x, self.integrand), x, "The equation")
        if not self.surveyed:
            plan = self.surveyed_plan(net)
            if plan != self.training.plan:
                self.use(plan)
            self.surveyed = True
        return values.shape[1] + len(self.bcs)

    def surveyed_plan(self, net: dde.nn.NN) -> Plan:
        return fitted_to(
            self.box, self.training.plan, lambda x: survey(net, to_tensor(x), self.integrand)
        )

    def condition_terms(self, sample: Sample, run: Callable[[Tensor, Pointwise], Tensor]) -> Tensor:
        terms = [
            self.strength(t) * t.shares @ run(to_tensor(t.rule.x), t.error).square()
            for t in sample.targets
        ]
        return torch.cat([to_tensor([]), *terms])

    def report(self, model: Any, sample: Sample) -> Tensor:
        """Return the loss terms on ``sample``, without a graph."""

        def run(x: Tensor, fn: Pointwise) -> Tensor:
            return evaluate(model.net, x, fn)

        values = run(to_tensor(sample.interior.x), self.integrand)
        return torch.cat([self.interior_terms(values, sample), self.condition_terms(sample, run)])

    def _losses(self, sample: Sample, x: Tensor, u: Tensor, model: Any) -> list[Tensor]:
        interior = self.interior_terms(self.integrand(x, u), sample)
        return [*interior, *self.condition_terms(sample, lambda x, fn: fn(x, model.net(x)))]

    # DeepXDE passes the targets, the outputs, the loss function, the inputs and the model.
    def losses_train(
        self, _y: Any, u: Tensor, _fn: Any, x: Tensor, model: Any, aux: Any = None
    ) -> list[Tensor]:
        return self._losses(self.training, x, u, model)

    def losses_test(
        self, _y: Any, u: Tensor, _fn: Any, x: Tensor, model: Any, aux: Any = None
    ) -> list[Tensor]:
        return self._losses(self.validation, x, u, model)

    def train_next_batch(self, batch_size: int | None = None) -> tuple[Array, None]:
        return self.training.interior.x, None

    def test(self) -> tuple[Array, Array | None]:
        x = self.validation.interior.x
        return x, self.soln(x) if self.soln else None
