"""What Deep Ritz and the WAN share: a flux, and validation by its dual norm."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import deepxde as dde
import numpy as np
from torch import Tensor

from dxext.domain import Plan
from dxext.formulations.audit import Audit
from dxext.formulations.base import Formulation
from dxext.formulations.conditions import Sample
from dxext.formulations.flux import flux_of
from dxext.formulations.method import Objective, Score
from dxext.formulations.weak_rows import WeakRows
from dxext.tensors import Array, to_numpy


class Variational(Formulation):
    order = 1

    def __init__(
        self, geom: dde.geometry.Geometry, bcs: Any = (), *, by_parts: bool = True, **options: Any
    ) -> None:
        self.by_parts = by_parts
        self.flux = flux_of(self.variation)
        super().__init__(geom, bcs, **options)

    @abc.abstractmethod
    def variation(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """Return an integrand whose part linear in v is the weak residual."""

    def first_plan(self, size: int) -> Plan:
        return self.domain.plan(size, self.seed, exact=not self.by_parts)

    def interior_terms(self, values: Tensor, sample: Sample) -> Tensor:
        return self.domain.volume * super().interior_terms(values, sample)

    @property
    def loss_scale(self) -> float:
        return self.domain.volume * super().loss_scale

    def rows(self, net: dde.nn.NN, sample: Sample, weights: Sequence[float]) -> WeakRows:
        penalties = [
            self.strength(target) / self.domain.volume * weight / weights[0]
            for target, weight in zip(sample.targets, weights[1:], strict=True)
        ]
        return WeakRows(net, self.flux, sample, penalties, by_parts=self.by_parts, seed=self.seed)


class Audited(Objective):
    """Trains on the weak rows, and is validated by an independent critic on the finer rule."""

    def __init__(self, data: Variational, net: dde.nn.NN, weights: Sequence[float]) -> None:
        self.rows = functools.partial(data.rows, net, data.training, weights)
        size = min(data.validation.plan.size // 6, 400)
        check = data.rows(net, data.validation, weights)
        self.audit = Audit(check, data.geom, size, np.random.default_rng([data.seed, size]))

    @functools.cached_property
    def system(self) -> WeakRows:
        return self.rows()

    def score(self) -> Score:
        return Score(self.audit.dual_norm())

    def outdated(self) -> bool:
        return self.audit.rows.has_drifted()

    def residual_map(self) -> Array | None:
        rows = self.audit.rows
        return None if rows.stiffness is None else to_numpy(rows.interior.pointwise())
