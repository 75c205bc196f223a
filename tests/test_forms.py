"""Energies and weak forms beyond Poisson's."""

import deepxde as dde
import numpy as np
import pytest
import torch
from helpers import everywhere, fnn

import dxext
from dxext.equations import gradient

J, H = dde.grad.jacobian, dde.grad.hessian
LINE = dde.geometry.Interval(0, 1)
SQUARE = dde.geometry.Rectangle([0, 0], [1, 1])
VARIATIONAL = pytest.mark.parametrize("method", ["drm", "wan"])


def solved(method, geom, energy, bcs, iterations, *, form=None, outputs=1, width=16, **options):
    def variation(x, u, v):
        t = torch.zeros(len(x), 1, requires_grad=True)
        return torch.autograd.grad(energy(x, u + t * v).sum(), t, create_graph=True)[0]

    net = fnn(geom.dim, width, width, outputs)
    if method == "drm":
        model = dxext.Model(dxext.DeepRitz(geom, energy, bcs, **options), net)
    else:
        data = dxext.WeakForm(geom, form or variation, bcs, **options)
        model = dxext.AdversarialModel(data, net, fnn(geom.dim, width, outputs))
    model.compile("gauss-newton", verbose=0)
    model.train(iterations=iterations, display_every=1000, verbose=0)
    return model


def error(model, exact):
    x = model.data.geom.random_points(500)
    return np.linalg.norm(model.predict(x) - exact(x)) / np.linalg.norm(exact(x))


@VARIATIONAL
def test_an_energy_with_second_derivatives_is_not_squared(method):
    model = solved(method, LINE, lambda x, w: H(w, x) ** 2 - w, everywhere(LINE), 8)
    assert model.predict([[0.5]]).item() == pytest.approx(5 / 768, rel=1e-5)
    if method == "drm":
        assert model.losshistory.loss_test[-1][0] == pytest.approx(-1 / 480, rel=1e-5)


def test_a_simply_supported_plate():
    def energy(x, w):
        bending = H(w, x) ** 2 + 2 * H(w, x, j=1) ** 2 + H(w, x, i=1, j=1) ** 2
        return bending / 2 - 4 * np.pi**4 * torch.sin(np.pi * x).prod(1, keepdim=True) * w

    model = solved("drm", SQUARE, energy, everywhere(SQUARE), 15, num_domain=400, width=20)
    assert error(model, lambda x: np.sin(np.pi * x).prod(1, keepdims=True)) < 1e-2


@VARIATIONAL
def test_a_coefficient_that_jumps(method):
    def energy(x, u):
        return torch.where(x < 0.5, 1.0, 10.0) * gradient(u, x) ** 2 / 2

    model = solved(method, LINE, energy, everywhere(LINE, lambda x: x), 40)
    assert model.predict([[0.25], [0.5], [0.75]]).ravel() == pytest.approx(
        [5 / 11, 10 / 11, 21 / 22], abs=1e-4
    )


@VARIATIONAL
def test_the_p_laplacian(method):
    def energy(x, u):
        return gradient(u, x) ** 4 / 4 + 3 * torch.exp(3 * x) * u

    assert (
        error(solved(method, LINE, energy, everywhere(LINE, lambda x: np.exp(x)), 40), np.exp)
        < 1e-4
    )


def test_ginzburg_landau_leaves_the_saddle_at_zero():
    def energy(x, u):
        return 0.001 * gradient(u, x) ** 2 + (1 - u**2) ** 2 / 4

    model = solved("drm", LINE, energy, everywhere(LINE), 60)
    # Each wall has a layer tanh(x / √0.004), whose energy is √0.004 / 3.
    assert model.losshistory.loss_test[-1][0] == pytest.approx(2 * 0.004**0.5 / 3, rel=1e-4)


@VARIATIONAL
def test_a_vector_field(method):
    def energy(x, u):
        exx, eyy, shear = J(u, x, 0, 0), J(u, x, 1, 1), J(u, x, 0, 1) + J(u, x, 1, 0)
        return (exx + eyy) ** 2 / 2 + exx**2 + eyy**2 + shear**2 / 2

    def exact(x):
        """Harmonic and free of divergence, so it is in equilibrium."""
        return np.exp(x[:, :1]) * np.column_stack([np.cos(x[:, 1]), -np.sin(x[:, 1])])

    bcs = [component(exact, i) for i in (0, 1)]
    assert error(solved(method, SQUARE, energy, bcs, 6, outputs=2, num_domain=256), exact) < 1e-4


def component(exact, i):
    return dde.icbc.DirichletBC(SQUARE, lambda x: exact(x)[:, i], lambda x, on: on, i)


def test_convection_diffusion():
    def form(x, u, v):
        return 0.05 * gradient(u, x) * gradient(v, x) + gradient(u, x) * v

    model = solved("wan", LINE, None, everywhere(LINE, lambda x: x), 20, form=form)
    assert error(model, lambda x: np.expm1(20 * x) / np.expm1(20)) < 1e-4


def test_an_energy_that_couples_points_is_refused():
    with pytest.raises(ValueError, match="row by row"):
        solved("drm", LINE, lambda x, u: gradient(u, x) ** 2 - u * u.mean(), everywhere(LINE), 2)
