"""One state at a time, in DeepXDE style."""

import deepxde as dde
import numpy as np
import pytest
import torch
from dxext.problems import schrodinger
from helpers import METHODS, fnn

import dxext
from dxext.reference.measure import fresh_points

WELL, ANSWER = schrodinger.well(1)
BUDGETS = {"gauss-newton": 12, "L-BFGS": 250, "adam": 500}
ERRORS = {"gauss-newton": 1e-6, "L-BFGS": 3e-3, "adam": 5e-2}


def trained(
    problem, method, optimizer, *, transform="walls", callbacks=(), k=1, width=16, **options
):
    net, geom = fnn(problem.geom.dim, width, width, k), problem.geom
    net.apply_feature_transform(dxext.transforms.UnitCoordinates(geom))
    for layer in net.linears:
        torch.nn.init.normal_(layer.bias, std=0.3)
    net.apply_output_transform(dxext.ForcedBoundary(geom) if transform == "walls" else transform)
    data = dxext.Eigenproblem(problem, k, method=method, **options)
    critic = fnn(geom.dim, 16, 1)
    model = dxext.AdversarialModel(data, net, critic) if method == "wan" else dxext.Model(data, net)
    model.compile(optimizer, lr=1e-2 if optimizer == "adam" else None, verbose=0)
    model.train(iterations=BUDGETS[optimizer], callbacks=list(callbacks), verbose=0)
    return model


def error(model, n, answer=ANSWER, output=0):
    x = fresh_points(model.data.geom, 1000)
    found, true = model.predict(x)[:, output], answer(n + 1).states(x)[:, n]
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize("optimizer", BUDGETS)
@pytest.mark.parametrize("method", METHODS)
def test_orthogonality_to_the_learned_ground_state(method, optimizer):
    ground = trained(WELL, method, optimizer)
    excited = trained(WELL, method, optimizer, callbacks=[dxext.Orthogonality([ground])])
    assert max(error(ground, 0), error(excited, 1)) < ERRORS[optimizer]
    assert excited.data.energies == pytest.approx([np.pi**2 / 2], rel=ERRORS[optimizer])
    assert len(excited.losshistory.loss_train[-1]) == 5


@pytest.mark.parametrize(
    ("method", "optimizer"), [("pinn", "L-BFGS"), ("wan", "gauss-newton"), ("drm", "L-BFGS")]
)
def test_forced_nodes(method, optimizer):
    model = trained(WELL, method, optimizer, transform=dxext.ForcedNodes(WELL.geom, [2 / 3, 4 / 3]))
    assert not model.predict([[0.0], [2 / 3], [4 / 3], [2.0]]).any()
    assert model.data.energies == pytest.approx([9 * np.pi**2 / 8], rel=1e-3)
    # The quotient barely fixes the amplitude of each cell.
    assert error(model, 2) < (0.1 if method == "drm" else ERRORS[optimizer])


def test_a_nodal_line():
    problem = schrodinger.well(2).problem
    nodes = dxext.ForcedNodes(problem.geom, [[1.0], []])
    model = trained(problem, "pinn", "gauss-newton", transform=nodes)
    assert model.data.energies == pytest.approx([5 * np.pi**2 / 8], rel=1e-6)
    assert model.predict([[0.5, 1.0], [1.5, 1.0]]).ravel() == pytest.approx([1, -1], abs=1e-3)


@pytest.mark.parametrize("optimizer", ["gauss-newton", "L-BFGS"])
@pytest.mark.parametrize("method", ["pinn", "wan"])
def test_a_given_or_a_trainable_energy_picks_its_state(method, optimizer):
    assert error(trained(WELL, method, optimizer, energy=np.pi**2 / 2), 1) < ERRORS[optimizer]
    energy = dde.Variable(5.5)
    assert error(trained(WELL, method, optimizer, energy=energy), 1) < ERRORS[optimizer]
    assert energy.item() == pytest.approx(np.pi**2 / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("method", "optimizer"), [("drm", "adam"), ("drm", "gauss-newton"), ("pinn", "L-BFGS")]
)
def test_parity(method, optimizer):
    assert error(trained(WELL, method, optimizer, parity="odd"), 1) < ERRORS[optimizer]


@pytest.mark.parametrize(
    ("method", "optimizer"), [("pinn", "L-BFGS"), ("pinn", "gauss-newton"), ("wan", "gauss-newton")]
)
def test_measured_values_pick_the_state_and_its_sign(method, optimizer):
    x = np.linspace(0.05, 0.95, 10)[:, None]
    problem = dxext.Schrodinger(WELL.geom, bcs=[dde.icbc.PointSetBC(x, -np.sin(np.pi * x))])
    model = trained(problem, method, optimizer)
    assert model.predict([[0.5], [1.5]]).ravel() == pytest.approx([-1, 1], abs=ERRORS[optimizer])


@pytest.mark.parametrize("method", METHODS)
def test_penalised_walls(method):
    assert error(trained(WELL, method, "gauss-newton", transform=None), 0) < 1e-6


@pytest.mark.parametrize(
    ("method", "optimizer"), [("drm", "L-BFGS"), ("pinn", "gauss-newton"), ("wan", "L-BFGS")]
)
def test_several_outputs_are_ordered_states(method, optimizer):
    model = trained(WELL, method, optimizer, k=2)
    assert max(error(model, n, output=n) for n in range(2)) < ERRORS[optimizer]


def test_a_collapsed_state_is_an_error():
    class Collapse(dde.callbacks.Callback):
        def on_epoch_end(self):
            for parameter in self.model.net.linears[-1].parameters():
                parameter.data.zero_()

    with pytest.raises(FloatingPointError, match="collapsed"):
        trained(WELL, "pinn", "adam", callbacks=[Collapse()])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dxext.Eigenproblem(WELL, method="drm", energy=1.0), "no energy"),
        (lambda: dxext.Eigenproblem(WELL, 2, energy=1.0), "one state"),
        (lambda: dxext.Eigenproblem(WELL, parity="up"), "parity must"),
        (lambda: dxext.ForcedNodes(WELL.geom, [2.5]), "strictly between"),
        (
            lambda: dxext.ForcedNodes(schrodinger.well(2).problem.geom, [1.0, 1.0]),
            "each of the 2 axes",
        ),
        (
            lambda: trained(WELL, "drm", "adam", callbacks=[dxext.Orthogonality(np.zeros_like)]),
            "zero",
        ),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
