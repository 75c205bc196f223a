"""A potential that is known only on a grid."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import NdBSpline, make_interp_spline
from torch import Tensor

from dxext.domain import Domain
from dxext.tensors import Array, to_numpy, to_tensor

FEWEST_TICKS = 8
SAFETY = 5.0
"""Two splines agree more closely than either does with a rough function."""


class Table:
    """Interpolates ``values`` on the grid of the ascending ``ticks``, and never extrapolates.

    The spline has the degree, of 1, 3 and 5, that best predicts every other value from the rest.
    So smooth data is followed closely, and a step does not ring.
    """

    def __init__(self, ticks: Sequence[Array], values: Array, headings: Sequence[str] = ()) -> None:
        self.ticks, self.values, self.headings = list(ticks), values, list(headings)
        if min(values.shape) < FEWEST_TICKS:
            raise ValueError(
                f"A table needs {FEWEST_TICKS} positions along each axis, not {min(values.shape)}."
            )
        self.degree = min((d for d in (1, 3, 5) if 2 * d < min(values.shape)), key=self._miss)
        self.spline = self._spline(self.degree)

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(float(ticks[0]), float(ticks[-1])) for ticks in self.ticks]

    def __call__(self, x: Tensor) -> Tensor:
        return to_tensor(self.spline(to_numpy(x)))

    def uncertainty(self, x: Array) -> Array:
        """Return about how far the true potential may be from the spline."""
        return SAFETY * np.abs(self._rival(x) - self.spline(x))

    def require_covering(self, domain: Domain) -> None:
        if domain.dim != len(self.ticks):
            raise ValueError(f"The table is {len(self.ticks)}-D, but the box is {domain.dim}-D.")
        for name, (low, high), a, b in zip(
            "xyz", self.bounds, domain.lower, domain.upper, strict=False
        ):
            if not low - 1e-9 * (high - low) <= a < b <= high + 1e-9 * (high - low):
                raise ValueError(
                    f"The box, {a:g} to {b:g} in {name}, is wider than the table, {low:g} to "
                    f"{high:g}. Nothing is extrapolated: narrow the box or extend the table."
                )

    @functools.cached_property
    def _rival(self) -> NdBSpline:
        return self._spline(self.degree + 2)

    def _spline(self, degree: int) -> NdBSpline:
        coefficients, knots = self.values, []
        for axis, ticks in enumerate(self.ticks):
            line = make_interp_spline(ticks, coefficients, degree, axis=axis)
            coefficients = np.moveaxis(line.c, 0, axis)
            knots.append(line.t)
        return NdBSpline(tuple(knots), coefficients, degree)

    def _miss(self, degree: int) -> float:
        total = 0.0
        for axis, ticks in enumerate(self.ticks):
            values = np.moveaxis(self.values, axis, 0)
            line = make_interp_spline(ticks[::2], values[::2], degree)
            total += float(np.abs(line(ticks[1:-1:2]) - values[1:-1:2]).mean())
        return total
