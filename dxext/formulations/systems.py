"""What a formulation hands to Gauss-Newton: a merit, its gradient and the rows of its metric."""

import abc
from dataclasses import dataclass

import deepxde as dde
import torch
from torch import Tensor

from dxext.jets import Rows
from dxext.linalg import Span

RIDGE = 1e-14
"""Holds the head at the size where its rounding would outweigh what it gains."""


@dataclass(frozen=True)
class Iterate:
    """A system at one set of weights. ``span`` factorises the head's metric, if it was solved."""

    residual: Tensor
    tested: Tensor
    span: Span | None
    shrinkage: Tensor
    """The ridge's residual: the merit includes half its squared norm."""


class System(abc.ABC):
    """A merit of a net's weights, with a Hessian near that of ‖``metric``‖²/2."""

    trial: Rows
    """The rows that hold the user's callbacks."""
    metric: Rows
    unit_metric: Rows
    """The part of ``metric`` that one head spans. It is all of it unless heads are alike."""
    solves_head: bool

    @abc.abstractmethod
    def fit(self, ridge: float = 0.0) -> Iterate:
        """Set the head to its exact optimum if ``solves_head``, and evaluate."""

    @abc.abstractmethod
    def gradient(self, at: Iterate) -> Tensor:
        """Return the merit's gradient in the trunk."""

    @abc.abstractmethod
    def unit_gradients(self, at: Iterate, net: dde.nn.NN | None = None) -> Tensor:
        """Return the gradient in each head, as columns, for the features of ``net`` or its own."""

    @abc.abstractmethod
    def decrease(self, before: Iterate, after: Iterate) -> float:
        """Return the fall of the merit."""

    def head_gradient(self, at: Iterate) -> Tensor:
        """Return the merit's gradient in the heads, whitened if they were solved."""
        gradients = self.unit_gradients(at)
        if at.span is not None:
            ridge = at.span.ridge * at.shrinkage.view(-1, len(gradients))
            gradients = at.span.whiten(gradients + ridge.T)
        return gradients.T.flatten()


class Galerkin(System):
    """A merit whose change is Σ ``trial`` · d(``test``).

    For the Ritz energy of -Δu = f, ``trial`` is (-f, ∇u), ``test`` is (u, ∇u) and ``metric`` is ∇u.
    """

    def __init__(self, trial: Rows, test: Rows, metric: Rows, ridge: float = RIDGE) -> None:
        self.trial, self.test, self.metric = trial, test, metric
        self.unit_metric, self.ridge = metric, ridge
        self.solves_head = trial.offset is not None and test.offset is not None

    def fit(self, ridge: float = 0.0) -> Iterate:
        if self.trial.offset is None or self.test.offset is None:
            residual = self.trial.values()
            tested = residual if self.test is self.trial else self.test.values()
            return Iterate(residual, tested, None, residual.new_empty(0))
        span, head, residual, tested = self._solve(
            max(ridge, self.ridge), self.trial.offset, self.test.offset
        )
        self.trial.layers().set_head(head)
        return Iterate(residual, tested, span, span.ridge * head)

    def _solve(
        self, ridge: float, trial_offset: Tensor, test_offset: Tensor
    ) -> tuple[Span, Tensor, Tensor, Tensor]:
        span = Span(self.metric.basis(), ridge)
        # Whitening before the sum over points keeps the condition number from being squared.
        test = self.test.basis()
        white = span.whiten(test)
        trial = self.trial.basis()
        matrix = white @ trial.T + span.whiten(span.ridge.square().diag())
        head = torch.linalg.solve_ex(matrix, -(white @ trial_offset)).result
        return span, head, head @ trial + trial_offset, head @ test + test_offset

    def gradient(self, at: Iterate) -> Tensor:
        return self.test.pullback(at.residual)

    def unit_gradients(self, at: Iterate, net: dde.nn.NN | None = None) -> Tensor:
        return (self.test if net is None else self.test.on(net)).basis() @ at.residual[:, None]

    def decrease(self, before: Iterate, after: Iterate) -> float:
        """Return the fall of the merit by the trapezoid rule, which is exact for a quadratic.

        Differencing point by point keeps the digits that the difference of two energies loses.
        """
        work = (before.residual + after.residual) @ (before.tested - after.tested)
        return float(work + before.shrinkage.square().sum() - after.shrinkage.square().sum()) / 2


class LeastSquares(Galerkin):
    """The merit ‖``rows``‖²/2."""

    def __init__(self, rows: Rows, ridge: float = RIDGE) -> None:
        super().__init__(rows, rows, rows, ridge)

    def _solve(
        self, ridge: float, trial_offset: Tensor, test_offset: Tensor
    ) -> tuple[Span, Tensor, Tensor, Tensor]:
        basis = self.trial.basis()
        span = Span(basis, ridge)
        head = span.least_squares(-trial_offset)
        residual = head @ basis + trial_offset
        return span, head, residual, residual

    def head_gradient(self, at: Iterate) -> Tensor:
        if at.span is None:
            return super().head_gradient(at)
        return at.span.q @ torch.cat([at.residual, at.shrinkage])
