"""A script's equation and conditions, as callbacks that can be run at points of our choosing.

A term is imposed at *sites*. A site is a row of numbers: a point, followed by its partner or its
measured values if it has any.
"""

import abc
import copy
from collections.abc import Sequence

import deepxde as dde
import numpy as np
import torch
from torch import Tensor

from dxext.jets import PointRows, Rows, Sum, evaluate
from dxext.tensors import Array, Pointwise, to_numpy, to_tensor

Side = tuple[Array, Pointwise]


class Term(abc.ABC):
    """Some of the loss terms of ``data``, which share their sites."""

    name: str
    measured = False
    """Whether the sites carry data that may be noisy, so that none may count more than another."""
    widths: list[int]
    """The number of columns of each loss term. It is known once the term has been run."""

    def __init__(self, data: dde.data.PDE) -> None:
        self.data, self.dim = data, data.train_x.shape[1]

    @property
    @abc.abstractmethod
    def span(self) -> slice:
        """The rows of ``data.train_x`` that are this term's."""

    def own(self) -> Array:
        """Return the script's sites."""
        return self.data.train_x[self.span]

    def batch(self) -> Array:
        """Return the sites that DeepXDE would train on now."""
        return self.own()

    def thinned(self, sites: Array, most: int) -> Array:
        """Return a fixed random sample of at most ``most`` sites."""
        if len(sites) <= most:
            return sites
        return sites[np.random.default_rng(0).choice(len(sites), most, replace=False)]

    @abc.abstractmethod
    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        """Return new sites, given ``points`` that were drawn as the script draws its own."""

    @abc.abstractmethod
    def sides(self, sites: Array) -> list[Side]:
        """Return points and callbacks whose sum is the (n, columns) error at the sites."""

    def errors(self, net: dde.nn.NN, sites: Array) -> Tensor:
        return torch.stack([evaluate(net, to_tensor(x), fn) for x, fn in self.sides(sites)]).sum(0)

    def losses(self, errors: Tensor) -> Tensor:
        return torch.stack([part.square().mean() for part in errors.split(self.widths, 1)])

    def roots(self, weights: Sequence[float]) -> Tensor:
        """Return the factor of each column whose square weighs the loss terms by ``weights``."""
        return to_tensor(np.repeat(np.divide(weights, self.widths), self.widths)).sqrt()

    def rows(
        self,
        net: dde.nn.NN,
        sites: Array,
        shares: Array,
        weights: Sequence[float],
        variables: Sequence[Tensor],
    ) -> Rows:
        roots, scale = self.roots(weights), to_tensor(shares).sqrt()

        def weighted(x: Array, fn: Pointwise) -> PointRows:
            return PointRows(net, to_tensor(x), lambda x, u: fn(x, u) * roots, scale, variables)

        return Sum([weighted(x, fn) for x, fn in self.sides(sites)])

    def _columns(self, errors: Sequence[Tensor], count: int) -> Tensor:
        for error in errors:
            if not (isinstance(error, Tensor) and error.ndim in (1, 2) and len(error) == count):
                raise ValueError(
                    f"{self.name} must give a tensor with a row for each of {count} points, "
                    f"not one of shape {tuple(np.shape(error))}"
                )
            if error.ndim == 2 and error.shape[1] == count > 16:
                raise ValueError(
                    f"{self.name} gives shape {tuple(error.shape)}: a flat array such as x[:, 0] "
                    "was broadcast against a column. Write x[:, 0:1]"
                )
        columns = [error.reshape(count, -1) for error in errors]
        self.widths = [part.shape[1] for part in columns]
        return torch.cat(columns, 1)


class Equation(Term):
    name = "pde"

    @property
    def span(self) -> slice:
        return slice(sum(self.data.num_bcs), len(self.data.train_x))

    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        return points

    def sides(self, sites: Array) -> list[Side]:
        function = self.data.auxiliary_var_fn
        aux = [] if function is None else [to_tensor(function(sites))]

        def residuals(x: Tensor, u: Tensor) -> Tensor:
            found = self.data.pde(x, u, *aux)
            return self._columns(found if isinstance(found, list | tuple) else [found], len(x))

        return [(sites, residuals)]


class Condition(Term):
    """A condition on single points: Dirichlet, Neumann, Robin, operator, initial, or a user's."""

    def __init__(self, data: dde.data.PDE, index: int) -> None:
        super().__init__(data)
        self.index, self.bc, self.name = index, data.bcs[index], f"bcs[{index}]"

    @property
    def span(self) -> slice:
        start = sum(self.data.num_bcs[: self.index])
        return slice(start, start + self.data.num_bcs[self.index])

    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        return self.bc.collocation_points(points)

    def sides(self, sites: Array) -> list[Side]:
        return [self._side(self.bc, sites)]

    def _side(self, bc: dde.icbc.BC, points: Array) -> Side:
        return points, lambda x, u: self._columns([bc.error(points, x, u, 0, len(x))], len(x))


class Measured(Condition):
    measured = True

    def own(self) -> Array:
        values = np.atleast_2d(to_numpy(self.bc.values))
        shape = len(self.bc.points), values.shape[1]
        return np.hstack([self.bc.points, np.broadcast_to(values, shape)])

    def batch(self) -> Array:
        return self.own() if self.bc.batch_size is None else self.own()[self.bc.batch_indices]

    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        return self.own()[:0]

    def sides(self, sites: Array) -> list[Side]:
        bc = copy.copy(self.bc)
        bc.values, bc.batch_size = to_tensor(sites[:, self.dim :]), None
        return [self._side(bc, sites[:, : self.dim])]


class _Paired(Condition):
    """DeepXDE stacks the points on their partners."""

    widths = [1]

    def own(self) -> Array:
        return self._paired(super().own())

    def _paired(self, stacked: Array) -> Array:
        if len(stacked) % 2:
            raise ValueError(f"{self.name} has a different number of points on each side")
        return np.hstack(np.split(stacked, 2))


class Periodic(_Paired):
    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        return self._paired(super().fresh(points, rng))

    def sides(self, sites: Array) -> list[Side]:
        bc = self.bc

        def value(x: Tensor, u: Tensor) -> Tensor:
            if bc.derivative_order:
                return dde.grad.jacobian(u, x, i=bc.component, j=bc.component_x)
            return u[:, bc.component : bc.component + 1]

        near, far = np.hsplit(sites, 2)
        return [(near, value), (far, lambda x, u: -value(x, u))]


class Interface(_Paired):
    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        """DeepXDE pairs by order alone. If the pairs lie along one line, so do the new ones."""
        own = self.own()
        centre, (_, spreads, axes) = own.mean(0), np.linalg.svd(own - own.mean(0), False)
        if len(own) < 3 or spreads[1] > 1e-9 * spreads[0]:
            return own[:0]
        along = (own - centre) @ axes[0]
        return centre + np.outer(rng.uniform(along.min(), along.max(), len(points) // 16), axes[0])

    def sides(self, sites: Array) -> list[Side]:
        bc, count, (near, far) = self.bc, len(sites), np.hsplit(sites, 2)

        def component(points: Array) -> Pointwise:
            normals = to_tensor(bc.geom.boundary_normal(points))
            along = normals if bc.direction == "normal" else normals.flip(1) * to_tensor([1, -1])
            return lambda x, u: (u[:, :2] * along).sum(1, keepdim=True)

        first = component(near)
        return [
            (near, lambda x, u: first(x, u) - bc.func(near, 0, count, None)),
            (far, component(far)),
        ]


class Pinned(Term):
    """A term whose callback holds values by row, and so runs only on all of ``train_x``."""

    def __init__(self, term: Term) -> None:
        super().__init__(term.data)
        self.term, self.name = term, term.name

    @property
    def span(self) -> slice:
        return self.term.span

    def own(self) -> Array:
        return self.data.train_x

    def thinned(self, sites: Array, most: int) -> Array:
        return sites

    def fresh(self, points: Array, rng: np.random.Generator) -> Array:
        return points[:0]

    def sides(self, sites: Array) -> list[Side]:
        term, start, stop = self.term, self.span.start, self.span.stop
        whole = term.sides(sites)[0][1] if isinstance(term, Equation) else None

        def padded(x: Tensor, u: Tensor) -> Tensor:
            if whole is not None:
                errors, self.widths = whole(x, u)[start:stop], term.widths
            else:
                assert isinstance(term, Condition)
                errors = self._columns([term.bc.error(sites, x, u, start, stop)], stop - start)
            errors = errors * (len(x) / (stop - start)) ** 0.5
            return torch.nn.functional.pad(errors, (0, 0, start, len(x) - stop))

        return [(sites, padded)]


KINDS: dict[type, type[Condition]] = {
    dde.icbc.PointSetBC: Measured,
    dde.icbc.PointSetOperatorBC: Measured,
    dde.icbc.PeriodicBC: Periodic,
    dde.icbc.Interface2DBC: Interface,
}


def terms_of(data: dde.data.PDE, net: dde.nn.NN) -> list[Term]:
    """Return the terms in the order of DeepXDE's losses. Raises ValueError if one has no rows."""
    conditions = [KINDS.get(type(bc), Condition)(data, i) for i, bc in enumerate(data.bcs)]
    terms: list[Term] = [*([] if data.pde is None else [Equation(data)]), *conditions]
    return [term if _is_movable(term, net) else _pinned(term, net) for term in terms]


def _is_movable(term: Term, net: dde.nn.NN) -> bool:
    """Say whether a site's error is the same among other sites and in another row."""
    sites = term.thinned(term.own(), 64)
    order = np.arange(len(sites))[::-2].copy() if len(sites) > 1 else np.zeros(2, dtype=int)
    try:
        alone, among = term.errors(net, sites[order]), term.errors(net, sites)[order]
    except (RuntimeError, ValueError, IndexError):
        return False
    size = float(among.nan_to_num(0, 0, 0).abs().max())
    return alone.shape == among.shape and torch.allclose(alone, among, 0, 1e-9 * size, True)


def _pinned(term: Term, net: dde.nn.NN) -> Term:
    pinned = Pinned(term)
    pinned.errors(net, pinned.own())
    return pinned
