"""Jets and per-point Jacobians against plain autograd."""

import deepxde as dde
import numpy as np
import pytest
import torch
from helpers import fnn

import dxext
from dxext.domain import plan_for
from dxext.equations import gradient, laplacian
from dxext.jets import Integrals, PointRows, dense, traced
from dxext.nets import ACTIVATIONS, Shallow, dense_net
from dxext.units import UnitSource

GEOM = dde.geometry.Rectangle([0.5, -1], [2, 3])


def shallow():
    rng = np.random.default_rng(0)
    units = UnitSource(plan_for(2, 36, 0), ACTIVATIONS, rng).any_scale(12).units(rng)
    assert set(units.kind.tolist()) == {0, 1, 2}
    net = Shallow(GEOM, units)
    torch.nn.init.normal_(net.head_weight)
    torch.nn.init.normal_(net.head_bias)
    return net


def frozen_first_layer():
    net = fnn(2, 4, 5, 1, activation="swish")
    net.linears[0].requires_grad_(False)
    return net


class Skip(dde.nn.FNN):
    def forward(self, x):
        first, second, head = self.linears
        h = first(x).tanh()
        y = head(h + second(h).sin() * h)
        return y if self._output_transform is None else self._output_transform(x, y)


def with_features():
    net = fnn(3, 4, 4, 1)
    net.apply_feature_transform(lambda x: torch.cat([x.sin(), x[:, :1] * x[:, 1:]], 1))
    return net


NETS = {
    "custom": lambda: Skip([2, 4, 4, 1], "tanh", "Glorot normal"),
    "features": with_features,
    "shallow": shallow,
    "deep": lambda: dense_net(GEOM, [5, 4, 3], "tanh", np.random.default_rng(0)),
    "sine": lambda: fnn(2, 6, 1, activation="sin"),
    "parallel": lambda: dde.nn.PFNN([2, [4], [3], 1], "tanh", "Glorot normal"),
    "frozen": frozen_first_layer,
}
CALLBACKS = {
    "poisson": (lambda x, u: laplacian(u, x) - x[:, :1], True),
    "two columns": (lambda x, u: x * gradient(u, x) + u, True),
    "biharmonic": (lambda x, u: laplacian(laplacian(u, x), x), True),
    "nonlinear": (lambda x, u: u * dde.grad.hessian(u, x, i=0, j=1) + u.sin(), False),
    "kinked": (lambda x, u: u.clamp(max=1e3) + laplacian(u, x), False),
}


def autograd_jacobian(values, parameters):
    rows = [
        torch.autograd.grad(v, parameters, retain_graph=True, materialize_grads=True)
        for v in values
    ]
    return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows], 1)


def assert_close(actual, expected):
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=1e-12 * float(expected.detach().abs().max())
    )


@pytest.mark.parametrize("callback", CALLBACKS)
@pytest.mark.parametrize("name", NETS)
def test_rows_match_autograd(name, callback, monkeypatch):
    monkeypatch.setattr(traced, "CHUNK", 16)
    monkeypatch.setattr(dense.Dense, "_step", lambda *_: 16)
    net, (fn, affine) = NETS[name](), CALLBACKS[callback]
    net.apply_output_transform(dxext.ForcedBoundary(GEOM))
    x, scale = torch.tensor(GEOM.random_points(20), requires_grad=True), torch.rand(20)
    rows = PointRows(net, x.detach(), fn, scale)
    expected = (fn(x, net(x)).T * scale).flatten()
    layers = rows.layers()
    trunk = autograd_jacobian(expected, list(layers.hidden))

    assert (rows.offset is not None) == affine
    assert_close(rows.values(), expected)
    assert_close(rows.jacobian(), trunk)
    assert_close(rows.basis(), autograd_jacobian(expected, layers.heads[0]))
    weights = torch.randn(3, rows.size)
    by_graph = autograd_jacobian([weights[0] @ rows.traced_values()], list(layers.hidden))
    assert_close(by_graph[:, 0], trunk @ weights[0])
    assert_close(rows.pullback(weights[0]), trunk @ weights[0])
    assert_close(Integrals(weights, rows).values(), weights @ expected)
    assert_close(Integrals(weights, rows).jacobian(), trunk @ weights.T)


@pytest.mark.parametrize(
    "build",
    [
        lambda: fnn(2, 5, 4, 2),
        lambda: Skip([2, 4, 4, 2], "tanh", "Glorot normal"),
        lambda: dde.nn.PFNN([2, [3, 4], 3, [4, 2], [3, 3], 2], "tanh", "Glorot normal"),
    ],
)
def test_several_outputs(build):
    net, x = build(), torch.tensor(GEOM.random_points(6), requires_grad=True)

    def fn(x, u):
        return torch.cat([dde.grad.jacobian(u, x, i=1, j=0) * u[:, :1], u[:, 1:]], 1)

    rows, expected = PointRows(net, x.detach(), fn, torch.ones(6)), fn(x, net(x)).T.flatten()
    assert_close(rows.values(), expected)
    assert_close(rows.jacobian(), autograd_jacobian(expected, list(rows.layers().hidden)))
    head, step = rows.layers().head().flatten(), 1e-7 * torch.randn(len(rows.basis()))
    change = step @ rows.basis()
    rows.layers().set_head(head + step)
    torch.testing.assert_close(rows.values() - expected, change, rtol=0, atol=1e-12)


def test_a_shallow_net_is_rebuilt_from_its_state_at_any_width():
    net, other, x = shallow(), shallow(), torch.tensor(GEOM.random_points(5))
    before = net(x)
    net.widen(other.units)
    other.load_state_dict(net.state_dict())
    assert other.width == 2 * shallow().width
    assert_close(other(x), before)
