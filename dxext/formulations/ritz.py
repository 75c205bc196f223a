"""The Deep Ritz method: minimise an energy."""

from collections.abc import Sequence
from typing import Any

import deepxde as dde
from torch import Tensor

from dxext.formulations.base import Objective
from dxext.formulations.variational import Audited, Variational
from dxext.tensors import Pointwise, column


class DeepRitz(Variational):
    """Minimises the integral of ``energy(x, u)``, which may hold u and its first derivatives.

    Args:
        geom: An interval or a box.
        energy: The energy density, such as |∇u|²/2 - f u for -Δu = f.
        bcs: ``DirichletBC`` conditions, which are penalised, and ``PointSetBC`` data. Where
            neither they nor an output transform fix u, the natural condition holds.
        num_domain: Interior points to begin with. More are added when validation calls for them.
        penalty: The weight of Dirichlet conditions, relative to the energy of the lowest mode.
        by_parts: Let Gauss-Newton integrate a constant-coefficient gradient term by parts, which
            is far more accurate. False keeps to first derivatives throughout.
        balanced: False leaves each condition a plain mean square, for ``loss_weights`` to weigh.
        distribution: "uniform" or "pseudo" trains on fixed points of equal weight, as DeepXDE does.
        solution: The exact solution, used for ``metrics`` only.
        seed: Fixes the points. By default it is drawn from NumPy's global generator.
    """

    # Under Adam and L-BFGS the penalised energy has its minimum off the solution by 1/penalty.
    penalty = 30.0

    def __init__(
        self, geom: dde.geometry.Geometry, energy: Pointwise, bcs: Any = (), **options: Any
    ) -> None:
        self.energy = energy
        super().__init__(geom, bcs, **options)

    def integrand(self, x: Tensor, u: Tensor) -> Tensor:
        return column(self.energy(x, u), x, "energy")

    def variation(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self.integrand(x, u + v)

    def bind(
        self, net: dde.nn.NN, weights: Sequence[float], critic: dde.nn.NN | None = None
    ) -> Objective:
        return Audited(self, net, weights)
