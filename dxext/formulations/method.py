"""What the training loop asks of any problem."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import deepxde as dde
from torch import Tensor

from dxext.formulations.adversary import Adversary
from dxext.formulations.systems import Iterate, System
from dxext.tensors import Array
from dxext.units import UnitSource


class Score(NamedTuple):
    """How good some weights are on the validation rule.

    ``residual`` is a norm that is 0 at a solution. A higher eigenstate has none either, so
    eigenproblems also give their energy as ``level``, and as ``slack`` how far it may be off.
    """

    residual: float
    level: float = 0.0
    slack: float = 0.0
    walls: float = 0.0
    """The part of the level that is a penalty, whose weight is not that of the optimiser."""

    def beats(self, other: "Score") -> bool:
        low, high = sorted((self, other), key=lambda score: score.level)
        if high.level - low.level > high.slack + low.slack / 20:
            return low is self
        return self.residual <= other.residual


class Objective(abc.ABC):
    """A formulation bound to a net, on the rules that it had at that time."""

    adversary: Adversary | None = None
    relative = False
    """Whether the score is already a fraction of the solution's size."""
    resumed: tuple[str, ...] = ()
    """The attributes that a paused run keeps."""
    descends = False
    """Whether a lower ``level`` is progress, even if the residual has risen."""
    rounding = 1e-13
    """The fraction of the first score below which rounding may stop all progress."""

    @property
    @abc.abstractmethod
    def system(self) -> System:
        """The pointwise system on the training rule, by which new units are chosen."""

    @abc.abstractmethod
    def score(self) -> Score: ...

    def residual_map(self) -> Array | None:
        """Return the strong residual at the interior validation points, if there is one."""
        return None

    def wants_points(self, at: Iterate | None, score: float, gain: float) -> bool:
        """Say whether the training rule holds back an iterate, before validation refuses any.

        ``gain`` is the recent fall of the score's logarithm per step, and 0 once it has stalled.
        """
        return False

    def outdated(self) -> bool:
        """Say whether the problem has changed since it was bound."""
        return False

    def loss(self) -> Tensor | None:
        """Return the training loss with its graph, if there is a faster way than DeepXDE's."""
        return None

    def system_for(self, *, trunk: bool) -> System:
        """Return the system for the next solve of the head, or for a step of the ``trunk`` too."""
        return self.system

    def widen(self, source: UnitSource, count: int) -> None:
        """Keep up with a net that has gained ``count`` units."""
        if self.adversary is not None:
            self.adversary.widen(source, count)

    def before_gradient_steps(self, count: int) -> None:
        """Prepare for ``count`` steps of Adam or L-BFGS."""
        if self.adversary is not None:
            self.adversary.count_steps(count)

    def finish(self) -> None:  # noqa: B027
        """Put the trained net into its final form."""


class Method(abc.ABC):
    """What the training loop needs of a problem."""

    seed: int
    adversarial = False
    refinable = True
    growth = 2.0
    """The factor by which a net of fixed size gets more points."""
    resumed: tuple[str, ...]
    """The attributes that a paused run keeps."""
    trains_variables = False
    """Whether Gauss-Newton can train external variables."""
    variables: Sequence[Tensor] = ()
    """Unknowns of the method's own, beside the net's weights."""

    @property
    @abc.abstractmethod
    def points(self) -> int: ...

    @abc.abstractmethod
    def prepare(self, model: Any) -> int:
        """Refuse what cannot be trained, choose the points, and return the number of loss terms."""

    @abc.abstractmethod
    def bind(
        self, net: dde.nn.NN, weights: Sequence[float], critic: dde.nn.NN | None = None
    ) -> Objective:
        """Return the objective for ``net``, with one weight per loss term."""

    def rewind(self) -> None:  # noqa: B027
        """Return to what held when the objective of a paused run was bound."""

    def fronts(self) -> list[Array]:
        """Return pairs of points across which the solution is known to turn sharply."""
        return []

    @abc.abstractmethod
    def refine(self, size: int, objective: Objective) -> None:
        """Move to about ``size`` points, placed by the present residual."""

    @abc.abstractmethod
    def loss_terms(self, model: Any, weights: Sequence[float], *, training: bool) -> Array:
        """Return the weighted training or test losses."""
