"""The guard against overfitting the quadrature: progress counts only on an independent rule."""

import copy
import math
from collections.abc import Callable, Sequence

import deepxde as dde
import torch
from torch import Tensor

from dxext.formulations import Formulation, Objective
from dxext.formulations.base import MAX_POINTS, Score

Weights = tuple[dict[str, Tensor], list[Tensor]]


class Guard:
    """Scores iterates on the validation rule, keeps the best, and refines both rules."""

    def __init__(
        self,
        data: Formulation,
        net: dde.nn.NN,
        variables: Sequence[Tensor],
        bind: Callable[[], Objective],
    ) -> None:
        self.data, self.net, self.variables, self.bind = data, net, variables, bind
        self.objective = bind()
        # An objective stores its callback's coefficients, which go stale if they are trained.
        transform = net._output_transform
        trained = list(transform.parameters()) if isinstance(transform, torch.nn.Module) else []
        self.volatile = len(variables) > len(data.variables) or bool(trained)
        self._best, self._kept = Score(math.inf, math.inf, math.inf), self._weights()
        first = self.validate()
        self.first = 1.0 if self.objective.relative else first

    @property
    def best(self) -> float:
        return self._best.residual

    @property
    def points(self) -> int:
        return self.data.training.plan.size

    @property
    def progress(self) -> float:
        """The best score as a fraction of the first."""
        return min(self.best / self.first, 1.0) if self.first else 0.0

    def validate(self) -> float:
        """Return the score of the present weights, and keep them if it is the best."""
        if self.volatile:
            self.objective = self.bind()
        score = self.objective.score()
        self.at_best = math.isfinite(score.residual) and score.beats(self._best)
        if self.at_best:
            self._best, self._kept = score, self._weights()
        return score.residual

    def restore(self) -> None:
        """Return to the best weights."""
        self._load(self._kept)
        self.at_best = True

    def refine(self, size: int) -> None:
        """Move to rules of at least ``size`` points, placed by the present residual."""
        data, samples = self.data, (self.data.training, self.data.validation)
        if not data.refinable:
            return
        plan, residual = data.training.plan, self.objective.residual_map()
        size = min(size, MAX_POINTS)
        try:
            data.use(plan.resized(size) if residual is None else plan.adapted(size, residual))
            self.objective = self.bind()
        except KeyboardInterrupt:
            # The result that Ctrl-C keeps is judged by the objective, which needs its own rules.
            data.training, data.validation = samples
            raise
        present = self._weights()
        self.restore()
        self._best = self.objective.score()
        self._load(present)
        self.at_best = False

    def _weights(self) -> Weights:
        variables = [variable.detach().clone() for variable in self.variables]
        return copy.deepcopy(self.net.state_dict()), variables

    def _load(self, weights: Weights) -> None:
        self.net.load_state_dict(weights[0])
        with torch.no_grad():
            for variable, value in zip(self.variables, weights[1], strict=True):
                variable.copy_(value)
