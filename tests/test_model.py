"""The DeepXDE-style classes: stock nets, callbacks, history, and the guard."""

import deepxde as dde
import numpy as np
import pytest
import torch
from dxext.problems import poisson
from helpers import METHODS, everywhere, fnn, styled_model, true_error

import dxext

BUDGETS = {"gauss-newton": 25, "L-BFGS": 150, "adam": 400}


def train(model, optimizer, iterations=None, **options):
    model.compile(optimizer, lr=1e-2 if optimizer == "adam" else None, verbose=0)
    return model.train(iterations=iterations or BUDGETS[optimizer], verbose=0, **options)


@pytest.mark.parametrize("forced", [True, False], ids=["forced", "penalised"])
@pytest.mark.parametrize("optimizer", BUDGETS)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_optimiser_and_boundary(method, optimizer, forced):
    case = poisson.solution_a(1)
    geom = case.problem.geom
    net = fnn(1, 12, 12, 1, forced=geom if forced else None)
    model = styled_model(method, case.problem, net, [] if forced else [everywhere(geom)])
    train(model, optimizer)
    bound = {"gauss-newton": 1e-8, "L-BFGS": 1e-3, "adam": 2e-2}[optimizer]
    if method == "drm" and not forced and optimizer != "gauss-newton":
        bound = 6e-2  # the penalised energy's own minimum is this far off
    assert true_error(model.predict, case) < bound


@pytest.mark.parametrize("optimizer", BUDGETS)
@pytest.mark.parametrize("by_parts", [True, False])
def test_a_polished_energy_stays_above_the_true_minimum(optimizer, by_parts):
    square = dde.geometry.Rectangle([0, 0], [1, 1])
    problem = dxext.Poisson(square, lambda x: 2 * torch.pi**2 * torch.sin(torch.pi * x).prod(1))
    # So few points that an unguarded optimiser exploits them.
    data = dxext.DeepRitz(square, problem.energy, num_domain=16, by_parts=by_parts)
    model = dxext.Model(data, fnn(2, 16, 16, 1, forced=square))
    train(model, optimizer, 2 * BUDGETS[optimizer])
    nodes, weights = np.polynomial.legendre.leggauss(60)
    x = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2) / 2 + 0.5
    energy = np.outer(weights, weights).ravel() / 4 @ model.predict(x, operator=problem.energy)
    excess = energy.item() + np.pi**2 / 4
    assert -1e-12 < excess < {"gauss-newton": 1e-9, "L-BFGS": 1e-4, "adam": 1e-2}[optimizer]
    assert model.losshistory.loss_test[-1].sum() == pytest.approx(-(np.pi**2) / 4, abs=1e-2)


@pytest.mark.parametrize("method", ["drm", "wan"])
def test_the_natural_condition_holds_where_none_is_given(method):
    line = dde.geometry.Interval(0, 1)
    left = dde.icbc.DirichletBC(line, lambda x: 1.0, lambda x, on: on and x[0] < 0.5)
    model = styled_model(method, dxext.Poisson(line, torch.ones_like), fnn(1, 12, 1), [left])
    train(model, "gauss-newton")
    assert model.predict([[1.0]]).item() == pytest.approx(1.5, abs=1e-8)


@pytest.mark.parametrize("optimizer", ["gauss-newton", "L-BFGS"])
@pytest.mark.parametrize("method", METHODS)
def test_measured_data_settles_what_the_equation_leaves_open(method, optimizer):
    line = dde.geometry.Interval(0, 1)
    problem = dxext.Poisson(line, lambda x: torch.pi**2 * torch.cos(torch.pi * x))
    x = np.array([[0.2], [0.5], [0.9]])
    data = dde.icbc.PointSetBC(x, 3 + np.cos(np.pi * x))
    model = styled_model(method, problem, fnn(1, 16, 1), [data])
    train(model, optimizer, 3 * BUDGETS[optimizer])
    assert model.predict([[0.0]]).item() == pytest.approx(
        4, abs=1e-7 if optimizer == "gauss-newton" else 1e-2
    )


@pytest.mark.parametrize("method", METHODS)
def test_history_metrics_and_callbacks(method):
    class Count(dde.callbacks.Callback):
        epochs = 0

        def on_epoch_end(self):
            self.epochs += 1

    case, count = poisson.solution_a(1), Count()
    geom = case.problem.geom
    model = styled_model(
        method, case.problem, fnn(1, 4, 1), [everywhere(geom)], solution=case.exact
    )
    model.compile("gauss-newton", metrics=["l2 relative error"], verbose=0)
    history, state = model.train(iterations=6, callbacks=[count], verbose=0)
    assert isinstance(model, dde.Model)
    assert (count.epochs, model.status, history.steps) == (6, "iterations", list(range(7)))
    assert np.shape(history.loss_train) == np.shape(history.loss_test) == (7, 2)
    assert state.best_metrics[0] == pytest.approx(true_error(model.predict, case), rel=0.5)
    assert state.best_metrics[0] < history.metrics_test[0][0] / 100


def test_training_ends_on_the_best_validated_weights():
    class Sabotage(dde.callbacks.Callback):
        def on_epoch_end(self):
            if self.model.train_state.step == 350:
                self.model.net.linears[-1].weight.data += 5

    case = poisson.solution_a(1)
    model = styled_model("drm", case.problem, fnn(1, 12, 1, forced=case.problem.geom))
    train(model, "adam", 360, callbacks=[Sabotage()])
    assert true_error(model.predict, case) < 2e-2


def test_nan_raises_and_keeps_finite_weights():
    class Poison(dde.callbacks.Callback):
        def on_epoch_end(self):
            if self.model.train_state.step == 110:
                self.model.net.linears[0].weight.data *= np.nan

    case = poisson.solution_a(1)
    model = styled_model("pinn", case.problem, fnn(1, 12, 1, forced=case.problem.geom))
    with pytest.raises(FloatingPointError, match="NaN"):
        train(model, "adam", callbacks=[Poison()])
    assert true_error(model.predict, case) < 0.2


@pytest.mark.parametrize("method", METHODS)
def test_an_even_solution_from_a_net_with_zero_biases(method):
    line = dde.geometry.Interval(-1, 1)
    case = poisson.manufactured(line, lambda x: torch.cos(torch.pi * x / 2))
    model = styled_model(method, case.problem, fnn(1, 8, 8, 1, forced=line))
    train(model, "gauss-newton", 8)
    assert true_error(model.predict, case) < 1e-8


def test_the_critic_ascends():
    problem = poisson.solution_a(1).problem
    model = styled_model("wan", problem, fnn(1, 3, 1, forced=problem.geom))
    before = model.critic.linears[0].weight.detach().clone()
    train(model, "gauss-newton", 3)
    assert (model.critic.linears[0].weight - before).abs().max() > 1e-3


def test_save_and_restore(tmp_path):
    problem, x = poisson.solution_a(1).problem, np.array([[0.3]])
    first, second = (
        styled_model("drm", problem, fnn(1, 8, 1, forced=problem.geom)) for _ in range(2)
    )
    train(first, "gauss-newton", 3)
    second.compile("gauss-newton", verbose=0)
    second.restore(first.save(str(tmp_path / "model")))
    assert second.predict(x) == first.predict(x)


def test_a_stock_model_can_train_a_ritz_energy():
    case = poisson.solution_a(1)
    geom = case.problem.geom
    model = dde.Model(dxext.DeepRitz(geom, case.problem.energy), fnn(1, 12, 1, forced=geom))
    train(model, "adam")
    assert true_error(model.predict, case) < 2e-2
