"""The loss of a stock script, validated on fresh points."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.formulations.method import Method, Objective, Score
from dxext.formulations.systems import Iterate, LeastSquares
from dxext.jets import Stack, survey
from dxext.scripts.repairs import repair
from dxext.scripts.sampling import Sites, fresh_points, grown, pool
from dxext.scripts.terms import Equation, Pinned, Term, terms_of
from dxext.tensors import Array, require_finite, to_numpy, to_tensor

FIRST_SITES = {1: 128, 2: 400}
MANY_FIRST_SITES = 800
FIRST_MEASURED = 512
CHECKED_PER_SITE = 3
LEAST_CHECKED = 2000
CANDIDATES_PER_SITE = 12
TRAINING_MODES = (torch.nn.BatchNorm1d, torch.nn.Dropout)
REPORTED = 2e8
"""Points times parameters, above which the recorded losses are taken on a sample."""
GAP_PER_GAIN = 20
"""The faster the score falls, the further it may lie above the training residual."""


class StockForm(Method):
    """The problem that a stock ``dde.data.PDE`` describes.

    Gauss-Newton trains on a few well-spread sites per term, and adds to them where the residual
    between them is large. Other optimisers train on the script's own points.
    """

    resumed = ("seed", "rng", "training", "validation", "horizon")
    trains_variables = True
    growth = 1.4

    def __init__(self, data: dde.data.PDE) -> None:
        self._source: list[Any] = []
        self.data = data
        self.seed = int(np.random.randint(2**31))  # noqa: NPY002
        self.rng = np.random.default_rng(self.seed)
        self.terms: list[Term] = []
        self.training: list[Sites] = []
        self.validation: list[Sites] = []
        self.horizon = math.inf
        """The latest time of any site."""
        self.opaque: str | None = None
        """Why the loss cannot be taken apart into rows, if it cannot."""

    @property
    def points(self) -> int:
        return sum(len(part.sites) for part in self.training)

    def prepare(self, model: Any) -> int:
        self.model, net = model, model.net
        repair(self.data)
        self.opaque, self.terms = self._obstacle(), []
        if self.opaque is None:
            try:
                self.terms = terms_of(self.data, net)
            except ValueError as error:
                self.opaque = str(error).rstrip(".")
        if self.opaque is not None:
            if model.newton:
                raise ValueError(
                    f"Gauss-Newton needs a sum of squares over points, but {self.opaque}. "
                    "Change that, or train by 'adam' or 'L-BFGS'."
                )
            return len(self.stock_losses(training=False)) - (_is_l1(net))
        for term in self.terms:
            sites = term.thinned(term.own(), 1024)
            require_finite(term.errors(net, sites), sites, term.name)
        if model.newton and not self._still_holds():
            self.training = [Sites.evenly(term.own()[:0]) for term in self.terms]
            self._grow([_first_count(term) for term in self.terms], None)
        self._draw_validation()
        return sum(len(term.widths) for term in self.terms)

    @property
    def evolves(self) -> bool:
        """Whether this is an initial-value problem: every term applies from the first time on."""
        span = self._time_span()
        if span is None or not self.data.num_domain:
            return False
        early = span.t0 + (span.t1 - span.t0) / 16
        movable = not any(term.measured or isinstance(term, Pinned) for term in self.terms)
        conditions = [term for term in self.terms if not isinstance(term, Equation)]
        return movable and all(term.own()[:, term.dim - 1].min() < early for term in conditions)

    def _time_span(self) -> dde.geometry.TimeDomain | None:
        span = getattr(self.data.geom, "timedomain", self.data.geom)
        return span if isinstance(span, dde.geometry.TimeDomain) else None

    def reach(self, fraction: float) -> None:
        """Train and validate on the first ``fraction`` of the time span."""
        span = self._time_span()
        assert span is not None
        self.horizon = math.inf if fraction == 1 else span.t0 + fraction * (span.t1 - span.t0)
        self.training = [
            self._within(t, part) for t, part in zip(self.terms, self.training, strict=True)
        ]
        self._grow([_first_count(term) // 8 + 1 for term in self.terms], None)
        self._draw_validation()

    def _within(self, term: Term, part: Sites) -> Sites:
        times = part.sites[:, term.dim - 1]
        early = times <= max(self.horizon, times.min(initial=math.inf))
        return Sites(part.sites[early], part.shares[early] / (part.shares[early].sum() or 1.0))

    def _still_holds(self) -> bool:
        """Say whether the sites of the last call of ``train`` may be kept."""
        kept, self._source = self._source, [self.data.pde, *self.data.bcs]
        return kept == self._source and self.data.num_domain > 0

    def _obstacle(self) -> str | None:
        kind = type(self.data)
        own = ("losses", "losses_train", "losses_test")
        if any(getattr(kind, name) is not getattr(dde.data.PDE, name) for name in own):
            return f"a {kind.__name__} computes losses of its own"
        if dde.config.autodiff != "reverse":
            return "forward-mode autodiff is on"
        if self.model.loss_factors is None:
            return "the loss is not the mean squared error"
        if self.model.net.regularizer is not None:
            return "the net is regularised"
        if any(isinstance(module, TRAINING_MODES) for module in self.model.net.modules()):
            return "the net has batch normalisation or dropout"
        return None

    def _pools(self, size: int) -> list[tuple[Sites, Tensor]]:
        """Return each term's pool of about ``size`` own and fresh sites, with its errors."""
        points, pools = fresh_points(self.data, size, self.rng), []
        for term in self.terms:
            fresh = term.fresh(points, self.rng) if len(points) else term.own()[:0]
            try:
                found = self._within(term, pool(term, fresh, size // 2, self.rng))
                errors = require_finite(term.errors(self.model.net, found.sites), found.sites, "")
            except (ValueError, IndexError, KeyError):
                # Its data, such as an interpolated table, does not reach beyond its own sites.
                found = Sites.evenly(term.own())
                errors = term.errors(self.model.net, found.sites)
            pools.append((found, errors))
        return pools

    def _draw_validation(self) -> None:
        if not self.training:
            # Other optimisers add no points, so near a front or a corner their untrained net
            # might score best on fresh ones. After Gauss-Newton, though, they must not undo it.
            self.validation = [Sites.evenly(term.own()) for term in self.terms]
            return
        size = max(CHECKED_PER_SITE * self.points // 2, LEAST_CHECKED)
        self.validation = [sites for sites, _ in self._pools(size)]

    def _grow(self, counts: Sequence[int], weights: Sequence[Sequence[float]] | None) -> None:
        pools = self._pools(CANDIDATES_PER_SITE * (self.points + sum(counts)) // 2)
        for i, (term, count, (sites, errors)) in enumerate(
            zip(self.terms, counts, pools, strict=True)
        ):
            sizes = np.zeros(len(errors))
            if weights is not None:
                sizes = np.nan_to_num(to_numpy((errors * term.roots(weights[i])).norm(dim=1)))
            self.training[i] = grown(term, self.training[i].sites, sites, sizes, count, self.seed)

    def refine(self, size: int, objective: Objective) -> None:
        """Share the new sites among the terms by what their own sites hide."""
        assert isinstance(objective, _Terms)
        needs = objective.hidden_losses() ** 0.5 * [
            len(part.sites) ** 0.5 for part in self.training
        ]
        needs = needs / (needs.sum() or 1.0) * (size - self.points)
        counts = [
            len(part.sites) if term.measured and need else min(math.ceil(need), len(part.sites))
            for term, part, need in zip(self.terms, self.training, needs, strict=True)
        ]
        self._grow(counts, objective.weights)
        self._draw_validation()

    def bind(
        self, net: dde.nn.NN, weights: Sequence[float], critic: dde.nn.NN | None = None
    ) -> Objective:
        return _Opaque(self) if self.opaque else _Terms(self, net, weights)

    def stock_losses(self, *, training: bool) -> Tensor:
        """Return DeepXDE's own weighted losses."""
        x, y, aux = self.data.train_next_batch() if training else self._test_batch()
        return self.model.outputs_losses_test(x, y, aux)[1].detach()

    def _test_batch(self) -> tuple[Array, Array | None, Array | None]:
        """Return the test points, with the conditions' as they are now: their targets are."""
        x, y, aux = self.data.test()
        count = sum(self.data.num_bcs or [])
        return np.vstack([self.data.train_x[:count], x[count:]]), y, aux

    def loss_terms(self, model: Any, weights: Sequence[float], *, training: bool) -> Array:
        if self.opaque:
            return to_numpy(self.stock_losses(training=training))
        parts = []
        for term in self.terms:
            tested = not training and isinstance(term, Equation)
            sites = self.data.test_x[term.span.start :] if tested else term.batch()
            most = max(int(REPORTED / model.net.num_trainable_parameters()), 1024)
            parts.append(term.losses(term.errors(model.net, term.thinned(sites, most))))
        return to_numpy(torch.cat(parts)) * weights


def _is_l1(net: dde.nn.NN) -> bool:
    """Say whether DeepXDE appends a loss term that has no weight."""
    return net.regularizer is not None and net.regularizer[0] == "l1" and net.regularizer[1] > 0


def _first_count(term: Term) -> int:
    if term.measured:
        return FIRST_MEASURED
    count = FIRST_SITES.get(term.dim, MANY_FIRST_SITES)
    if isinstance(term, Equation):
        return round(count / sum(term.widths) ** 0.5)
    return 2 * round(count ** (1 - 1 / term.dim))


class _Opaque(Objective):
    """A loss that only DeepXDE can compute. It is scored on the script's test points."""

    def __init__(self, form: StockForm) -> None:
        self.form = form

    @property
    def system(self) -> LeastSquares:
        raise NotImplementedError(self.form.opaque)

    def score(self) -> Score:
        return Score(float(self.form.stock_losses(training=False).sum()))


class _Terms(Objective):
    def __init__(self, form: StockForm, net: dde.nn.NN, weights: Sequence[float]) -> None:
        self.form, self.net, self.variables = form, net, form.model.unknowns
        ends = np.cumsum([len(term.widths) for term in form.terms])
        self.weights = [part.tolist() for part in np.split(np.asarray(weights, float), ends[:-1])]
        self.training, self.check = list(form.training), self._rows(form.validation)
        self.batch: tuple[Array | None, Stack | None] = None, None
        self.fast = all(block.outruns_autograd for block in self.check.blocks())
        self.first_values = [variable.detach().clone() for variable in self.variables]
        self.samples = [term.sides(term.thinned(term.own(), 16)) for term in form.terms]
        self.anchors, self.fingerprint = form.data.anchors, self._fingerprint()

    def _rows(self, pools: Sequence[Sites]) -> Stack:
        parts = zip(self.form.terms, pools, self.weights, strict=True)
        return Stack([term.rows(self.net, *sites, w, self.variables) for term, sites, w in parts])

    @functools.cached_property
    def system(self) -> LeastSquares:
        return LeastSquares(self._rows(self.training))

    def score(self) -> Score:
        return Score(float(self.check.values().norm()))

    def wants_points(self, at: Iterate | None, score: float, gain: float) -> bool:
        if at is None:
            return True
        gap = score / (float(at.residual.norm()) or math.ulp(0))
        parts = zip(self.form.terms, self.training, self.form.validation, strict=True)
        unused = any(t.measured and len(some.sites) < len(every.sites) for t, some, every in parts)
        return gap > 1.2 or unused if gain <= 0 else gap > 1.5 + GAP_PER_GAIN * gain

    def hidden_losses(self) -> Array:
        """Return by how much each term's loss is larger between its sites than on them."""
        losses = [
            np.array([float(part @ part) for part in rows.split(rows.values())])
            for rows in (self.check, self.system.trial)
            if isinstance(rows, Stack)
        ]
        return np.nan_to_num(np.abs(losses[0] - losses[1]))

    def loss(self) -> Tensor | None:
        points = self.form.data.train_x
        if not self.fast:
            return None
        if self.batch[0] is not points:
            self.batch = points, self._rows([Sites.evenly(t.batch()) for t in self.form.terms])
        assert self.batch[1] is not None
        return self.batch[1].traced_values().square().sum()

    def outdated(self) -> bool:
        same = np.allclose(
            self._fingerprint(), self.fingerprint, rtol=1e-12, atol=0, equal_nan=True
        )
        return not same or self.anchors is not self.form.data.anchors

    def _fingerprint(self) -> Array:
        """Return numbers that change if a callback of the script changes its problem."""
        present = [variable.data for variable in self.variables]
        try:
            for variable, value in zip(self.variables, self.first_values, strict=True):
                variable.data = value
            sides = (side for sample in self.samples for side in sample)
            return np.concatenate([survey(self.net, to_tensor(x), fn) for x, fn in sides])
        finally:
            for variable, value in zip(self.variables, present, strict=True):
                variable.data = value
