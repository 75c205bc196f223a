"""Solutions on shapes, at singular corners and under each kind of condition."""

import deepxde as dde
import drum
import numpy as np
import pytest
import torch
from dxext.problems import poisson, shapes
from helpers import METHODS, fnn, styled_model, true_error
from scipy.optimize import brentq

import dxext
from dxext.equations import gradient, laplacian
from dxext.jets import PointRows
from dxext.nets import Shallow
from dxext.singular import Power
from dxext.units import smooth_units

g, icbc = dde.geometry, dde.icbc
LINE, SQUARE = g.Interval(0, 1), g.Rectangle([0, 0], [1, 1])


def on(x, on_boundary):
    return on_boundary


def assert_solved(case, method, tol):
    u = dxext.solve(case.problem, method=method, tol=tol)
    assert true_error(u, case) < min(tol, 2 * u.error_estimate)
    return u


@pytest.mark.parametrize(
    ("shape", "condition", "method", "tol"),
    [
        ("disk", "mixed", "drm", 1e-7),
        ("ellipse", "robin", "wan", 1e-7),
        ("annulus", "dirichlet", "pinn", 1e-7),
        ("triangle", "mixed", "pinn", 1e-7),
        ("ball", "robin", "pinn", 1e-3),
    ],
)
def test_smooth_solutions(shape, condition, method, tol):
    assert_solved(shapes.smooth(shape, condition), method, tol)


@pytest.mark.parametrize("method", METHODS)
def test_a_reentrant_corner(method):
    assert assert_solved(shapes.reentrant(), method, 1e-9)([[0, 0]]) == pytest.approx(0, abs=1e-8)


def test_a_source_that_is_not_zero_at_a_corner():
    u = dxext.solve(poisson.torsion().problem, tol=1e-8)
    assert u([[0.5, 0.5]]).item() == pytest.approx(0.07367135328151382, rel=1e-8)


def test_dirichlet_meets_neumann_inside_an_edge():
    box = g.Rectangle([-1, 0], [1.3, 1])

    def exact(x):
        return np.sqrt(x[:, :1] + 1j * np.abs(x[:, 1:])).imag

    def free(x, _):
        return np.isclose(x[1], 0) and x[0] < 0

    bcs = [
        icbc.NeumannBC(box, lambda x: 0, free),
        icbc.DirichletBC(box, exact, lambda x, on: not free(x, on)),
    ]
    assert_solved(poisson.Case(dxext.Poisson(box, lambda x: 0 * x[:, 0], bcs), exact), "pinn", 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_pure_neumann_has_zero_mean_or_is_refused(method):
    bcs = [icbc.NeumannBC(SQUARE, lambda x: -2.0 * np.isclose(x[:, 0], 1), on)]
    problem = dxext.Poisson(SQUARE, lambda x: 2 + 0 * x[:, 0], bcs)
    assert_solved(poisson.Case(problem, lambda x: 1 / 3 - x[:, :1] ** 2), method, 1e-6)
    closed = [icbc.NeumannBC(SQUARE, lambda x: 0, on)]
    with pytest.raises(ValueError, match="no solution.* give 1"):
        dxext.solve(dxext.Poisson(SQUARE, lambda x: 1 + 0 * x[:, 0], closed), method=method)


@pytest.mark.parametrize("method", METHODS)
def test_a_periodic_strip(method):
    def exact(x):
        return np.sin(2 * np.pi * x[:, :1] + 1) * np.cosh(2 * np.pi * (x[:, 1:] - 0.5))

    bcs = [
        icbc.PeriodicBC(SQUARE, 0, lambda x, on: np.isclose(x[0], 0)),
        icbc.DirichletBC(SQUARE, exact, lambda x, on: np.isclose(x[1], [0, 1]).any()),
    ]
    assert_solved(
        poisson.Case(dxext.Poisson(SQUARE, lambda x: 0 * x[:, 0], bcs), exact), method, 1e-4
    )


@pytest.mark.parametrize("optimizer", ["gauss-newton", "L-BFGS"])
@pytest.mark.parametrize("method", ["drm", "wan"])
def test_natural_conditions_scale_with_the_coefficient(method, optimizer):
    class Rod:
        geom = LINE

        def form(x, u, v):
            return (2 + x) * gradient(u, x) * gradient(v, x)

        def energy(x, u):
            return Rod.form(x, u, u) / 2

    bcs = [
        icbc.NeumannBC(LINE, lambda x: -1 / 2, lambda x, on: x[0] < 0.5),
        icbc.RobinBC(LINE, lambda x, u: 1 / 3 + np.log(3) - u, lambda x, on: x[0] > 0.5),
    ]
    model = styled_model(method, Rod, fnn(1, 10, 1), bcs)
    model.compile(optimizer, verbose=0)
    model.train(iterations=6 if optimizer == "gauss-newton" else 150, verbose=0)
    bound = 1e-7 if optimizer == "gauss-newton" else 1e-3
    assert model.predict([[0], [0.5]]).ravel() == pytest.approx(np.log([2, 2.5]), abs=bound)


def test_a_clamped_beam():
    bcs = [icbc.DirichletBC(LINE, lambda x: 0, on), icbc.NeumannBC(LINE, lambda x: 0, on)]
    data = dxext.DeepRitz(LINE, lambda x, w: dde.grad.hessian(w, x) ** 2 / 2 - w, bcs)
    model = dxext.Model(data, fnn(1, 16, 1))
    model.compile("gauss-newton", verbose=0)
    model.train(iterations=8, verbose=0)
    assert model.predict([[0.5]]).item() == pytest.approx(1 / 384, rel=1e-4)


def assert_levels(problem, energies, method="pinn", tol=1e-4, rel=1e-8):
    s = dxext.eigenstates(problem, len(energies), method=method, tol=tol)
    misses = np.abs(s.energies - energies)
    assert np.all(misses < np.minimum(rel * np.abs(energies).max(), 2 * s.energy_error + 1e-11))
    return s


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("phase", "energies"),
    [(0, [-0.455138604, 3.917024773, 4.371300983]), (np.pi, [-0.110248817, 1.859108073])],
)
def test_mathieu(phase, energies, method):
    problem, exact = shapes.mathieu(phase)
    s = assert_levels(problem, exact[: len(energies)], method)
    assert s.energies == pytest.approx(energies, abs=1e-8)


def test_bloch_states_are_complex_plane_waves():
    waves, x = np.array([1, 1 - 2 * np.pi]), np.linspace(0, 1, 9)[:, None]
    s = assert_levels(dxext.Schrodinger(LINE, bcs=dxext.BlochBC(LINE, 0, 1.0)), waves**2 / 2)
    assert s(x) / s(x)[0] == pytest.approx(np.exp(1j * waves * x), abs=1e-4)
    assert np.abs(s(x)) == pytest.approx(1, abs=1e-4)


def test_the_neumann_square():
    problem = dxext.Schrodinger(SQUARE, mass=0.5, bcs=icbc.NeumannBC(SQUARE, lambda x: 0, on))
    s = assert_levels(problem, np.pi**2 * np.array([0, 1, 1, 2]), "drm")
    assert s.levels.tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("method", METHODS)
def test_a_robin_wall_that_binds_a_state(method):
    bcs = [
        icbc.DirichletBC(LINE, lambda x: 0, lambda x, on: x[0] < 0.5),
        icbc.RobinBC(LINE, lambda x, u: 3 * u, lambda x, on: x[0] > 0.5),
    ]
    bound = brentq(lambda k: k - 3 * np.tanh(k), 1, 4, xtol=1e-15)
    wave = brentq(lambda k: k - 3 * np.tan(k), 3.2, 4.6, xtol=1e-15)
    assert_levels(dxext.Schrodinger(LINE, mass=0.5, bcs=bcs), [-(bound**2), wave**2], method)


def test_the_l_shaped_drum(tmp_path):
    rows = drum.main(["--states", "2", "--method", "pinn", "--tol", "3e-3", "--out", str(tmp_path)])
    assert [row["energy"] for row in rows] == pytest.approx([9.639723844, 15.197251926], rel=1e-6)
    assert (tmp_path / "modes_pinn.png").exists()


def test_a_disk_and_its_plot():
    s = assert_levels(shapes.drum("disk"), shapes.LEVELS["disk"][:3], "wan")
    drawn = s.plot().axes[0].collections[0].get_array()
    assert 1 - drawn.mask.mean() == pytest.approx(np.pi / 4, abs=0.01)
    with pytest.raises(ValueError, match="must lie in the domain"):
        s([[0.9, 0.9]])


def test_singular_units_match_autograd():
    powers = [Power(-1 - 1j, 0.3 - 0.2j, 1, 2 / 3, 1, 0, 1j), Power(2j, 1j, 0, 2, 0, 1, 0.6 + 0.8j)]
    net = Shallow(SQUARE, smooth_units(2, 3, ["tanh"], np.random.default_rng(0)), singular=powers)
    torch.nn.init.normal_(net.head_weight)
    x = torch.rand(7, 2, requires_grad=True)

    def fn(x, u):
        mixed = dde.grad.hessian(u, x, i=0, j=1)
        return torch.cat([u, gradient(u, x), laplacian(u, x), mixed], 1)

    rows = PointRows(net, x.detach(), fn, torch.ones(7))
    torch.testing.assert_close(rows.values(), fn(x, net(x)).T.flatten())
    torch.testing.assert_close(rows.layers().head()[0] @ rows.basis(), rows.values())
