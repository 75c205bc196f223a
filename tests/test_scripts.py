"""Stock DeepXDE scripts, with only the model and the optimiser changed."""

import copy

import deepxde as dde
import numpy as np
import pytest
import torch
from dxext.problems.standard import SCRIPTS
from helpers import everywhere, fnn

import dxext
from dxext.jets import Stack
from dxext.scripts.sampling import Sites

J, H = dde.grad.jacobian, dde.grad.hessian
LINE = dde.geometry.Interval(0, 1)
SQUARE = dde.geometry.Rectangle([0, 0], [1, 1])
X = np.linspace(0, 1, 101)[:, None]


def compiled(data, net, optimizer="gauss-newton", **options):
    model = dxext.Model(data, net)
    model.compile(optimizer, lr=1e-3, verbose=0, **options)
    return model


def trained(data, net, iterations=20, callbacks=None, **options):
    model = compiled(data, net, **options)
    model.train(iterations=iterations, callbacks=callbacks, display_every=1000, verbose=0)
    return model


def sine(pde=lambda x, u: H(u, x) + 9 * torch.sin(3 * x), points=16, **options):
    """A problem whose solution is sin 3x."""
    bc = everywhere(LINE, lambda x: np.sin(3 * x))
    return dde.data.PDE(LINE, pde, bc, points, 2, solution=lambda x: np.sin(3 * x), **options)


def sine_error(model):
    return np.abs(model.predict(X) - np.sin(3 * X)).max()


def every_condition():
    slab = dde.geometry.GeometryXTime(SQUARE, dde.geometry.TimeDomain(0, 1))
    points, left = slab.random_points(6), lambda x, on: on and x[0] == 0

    def pde(x, u, aux):
        return [J(u, x, 0, 2) - aux * H(u, x, 1, 0, 1) * u[:, :1], u.sin()]

    bcs = [
        dde.icbc.DirichletBC(slab, lambda x: x[:, 1:2], left, component=1),
        dde.icbc.NeumannBC(slab, lambda x: x[:, 2:], lambda x, on: on),
        dde.icbc.RobinBC(slab, lambda x, u: u[:, 1:] ** 2, left),
        dde.icbc.PeriodicBC(slab, 0, left, derivative_order=1, component=1),
        dde.icbc.OperatorBC(slab, lambda x, u, _: H(u, x, 0, 1, 1), left),
        dde.icbc.IC(slab, lambda x: x[:, :1], lambda x, on: on),
        dde.icbc.PointSetBC(points, points[:, :2], component=[1, 0], batch_size=4),
        dde.icbc.PointSetOperatorBC(points, points[:, :1], lambda x, u, _: J(u, x, 1, 0)),
    ]
    options = {"train_distribution": "pseudo", "auxiliary_var_function": lambda x: x[:, :1] + 1}
    return dde.data.TimePDE(slab, pde, bcs, 9, 40, 5, anchors=points, **options)


def interfaces():
    def edge(at):
        return lambda x, on: on and x[0] == at and 0 < x[1] < 1

    bcs = [
        dde.icbc.Interface2DBC(SQUARE, lambda x: x[:, 1:], edge(0), edge(1), direction)
        for direction in ("normal", "tangent")
    ]
    return dde.data.PDE(SQUARE, None, bcs, 0, 16, "uniform")


@pytest.mark.parametrize("build", [every_condition, interfaces])
def test_rows_give_the_losses_and_the_gradient_of_deepxde(build):
    data = build()
    net = fnn(data.geom.dim, 5, 4, 2)
    weights = list(np.arange(1.0, 1 + len(data.bcs) + 2 * (data.pde is not None)))
    stock = dde.Model(data, net)
    stock.compile("adam", lr=1, loss_weights=weights, verbose=0)
    expected = stock.outputs_losses_train(*data.train_next_batch())[1]
    model = compiled(data, net, loss_weights=weights)
    objective = model.begin().objective
    assert model.loss_terms(training=True) == pytest.approx(expected.tolist(), rel=1e-12)
    terms = zip(model.formulation.terms, objective.weights, strict=True)
    rows = Stack([term.rows(net, *Sites.evenly(term.batch()), w, []) for term, w in terms])
    gradient = torch.autograd.grad(expected.sum(), rows.layers().hidden)
    torch.testing.assert_close(
        2 * rows.jacobian() @ rows.values(), torch.cat([part.flatten() for part in gradient])
    )


@pytest.mark.parametrize(
    ("name", "iterations", "bound"),
    [("robin", 6, 1e-7), ("beam", 6, 1e-7), ("diffusion", 25, 1e-5), ("source_field", 8, 1e-4)],
)
def test_standard_scripts(name, iterations, bound):
    script = SCRIPTS[name]()
    model = trained(script.data, script.net, iterations, loss_weights=script.loss_weights)
    assert script.error(model) < bound


def test_few_points_do_not_leave_it_wrong_between_them():
    model = trained(sine(points=2), fnn(1, 12, 12, 1), 10_000)
    assert model.status == "stalled" and model.train_state.step < 400
    assert sine_error(model) < 1e-10


def test_an_initial_value_problem_does_not_settle_on_another_orbit():
    def pde(t, u):
        return J(u, t) - 12 * u * (1 - u)

    net = fnn(1, 8, 1)
    net.apply_output_transform(lambda t, y: 0.002 + t * y)
    model = trained(dde.data.PDE(dde.geometry.TimeDomain(0, 1), pde, [], 50), net, 600)
    assert model.predict(X) == pytest.approx(1 / (1 + 499 * np.exp(-12 * X)), abs=1e-3)


def test_a_shape_that_is_no_box():
    disk = dde.geometry.Disk([0, 0], 1)
    data = dde.data.PDE(
        disk, lambda x, u: H(u, x) + H(u, x, i=1, j=1) + 4, everywhere(disk), 20, 10
    )
    model = trained(data, fnn(2, 16, 16, 1), 12)
    assert model.predict([[0.3, 0.4]]).item() == pytest.approx(0.75, abs=1e-5)


def test_an_inverse_problem_is_saved_with_its_variable(tmp_path):
    def build():
        k = dde.Variable(1.0)
        seen = dde.icbc.PointSetBC(X[::10], np.sin(3 * X[::10]).ravel(), batch_size=2)
        data = dde.data.PDE(LINE, lambda x, u: H(u, x) + k * u, seen, 10)
        return data, fnn(1, 10, 1), k

    data, net, k = build()
    watch = dde.callbacks.VariableValue(k, period=1000, filename=tmp_path / "k.dat")
    keep = dde.callbacks.ModelCheckpoint(str(tmp_path / "new" / "model"), period=1000)
    model = trained(data, net, 60, [watch, keep], external_trainable_variables=k)
    assert watch.get_value() == pytest.approx([9], abs=1e-4)
    data, net, again = build()
    other = compiled(data, net, "adam", external_trainable_variables=again)
    other.restore(tmp_path / "new" / f"model-{model.train_state.best_step}.pt")
    assert again.item() == k.item() and np.array_equal(other.predict(X), model.predict(X))


def test_noisy_data_is_used_in_full():
    x = np.random.default_rng(0).random((3000, 1))
    y = 2 * x + np.random.default_rng(1).normal(0, 0.1, x.shape)
    data = dde.data.PDE(LINE, lambda x, u: H(u, x), dde.icbc.PointSetBC(x, y), 8)
    model = trained(data, fnn(1, 6, 1), 300, loss_weights=[1e4, 1])
    line = np.polyval(np.polyfit(x[:, 0], y[:, 0], 1), X)
    assert model.predict(X) == pytest.approx(line, abs=1e-4)


def test_a_large_net_is_trained_along_a_sketch():
    model = trained(sine(), fnn(1, 120, 120, 120, 1), 5, memory=2e7)
    assert sine_error(model) < 1e-7


def test_values_held_by_row():
    data = sine(lambda x, u: H(u, x) - source, points=60)
    source = torch.tensor(-9 * np.sin(3 * data.train_x))
    assert sine_error(trained(data, fnn(1, 10, 1))) < 1e-6


def test_history_and_saveplot(tmp_path):
    model = compiled(sine(num_test=50), fnn(1, 6, 1), metrics=["l2 relative error"])
    stop = dde.callbacks.EarlyStopping(min_delta=1e-7, patience=2)
    history, state = model.train(iterations=500, display_every=100, callbacks=[stop], verbose=0)
    assert model.status == "stopped" and sum(history.loss_train[-1]) < 1e-6
    dde.saveplot(history, state, isplot=False, output_dir=tmp_path)
    x, true, predicted = np.loadtxt(tmp_path / "test.dat").T
    assert len(x) == 52 and true == pytest.approx(np.sin(3 * x))
    assert state.best_metrics[0] == pytest.approx(
        np.linalg.norm(predicted - true) / np.linalg.norm(true)
    )


@pytest.mark.parametrize("optimizer", ["adam", "gauss-newton"])
def test_resampling_leaves_no_stale_boundary_targets(optimizer):
    def exact(x):
        return x[:, :1] ** 2 - x[:, 1:] ** 2

    def pde(x, u):
        return H(u, x) + H(u, x, i=1, j=1) + 0 * u**2

    net = fnn(2, 3, 1)
    net.apply_output_transform(lambda x, y: exact(x) + 0 * y)
    data = dde.data.PDE(SQUARE, pde, everywhere(SQUARE, exact), 10, 10, "pseudo")
    model, resample = compiled(data, net, optimizer), dde.callbacks.PDEPointResampler(1, True, True)
    for _ in range(5):
        history = model.train(iterations=8, display_every=1, callbacks=[resample], verbose=0)[0]
        assert not model.outputs_losses_train(*data.train_next_batch())[1].any()
    assert not np.any(history.loss_train) and not np.any(history.loss_test)


class At(dde.callbacks.Callback):
    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def on_epoch_end(self):
        if self.model.train_state.step == self.step:
            self.seen = self.model.predict(X)
            self.action()


@pytest.mark.parametrize("power", [0, 2], ids=["linear", "nonlinear"])
@pytest.mark.parametrize("optimizer", ["adam", "gauss-newton"])
def test_a_residual_that_turns_nan(optimizer, power):
    state = {"source": 9.0}
    data = sine(lambda x, u: H(u, x) + state["source"] * torch.sin(3 * x) + u**power)
    model = compiled(data, fnn(1, 4, 1), optimizer)
    poison = At(10, lambda: state.update(source=np.nan))
    with pytest.raises(FloatingPointError, match="NaN.* step 10"):
        model.train(iterations=30, callbacks=[poison], verbose=0)
    assert np.array_equal(model.predict(X), poison.seen)


def test_a_callback_may_change_the_problem():
    state = {"source": 1.0}
    data = sine(lambda x, u: H(u, x) + state["source"] * torch.sin(3 * x))
    model = trained(data, fnn(1, 10, 1), 12, [At(3, lambda: state.update(source=9.0))])
    assert sine_error(model) < 1e-7


def normalised(affine):
    net = fnn(1, 4, 1)
    net.activation = torch.nn.Sequential(torch.nn.BatchNorm1d(4, affine=affine), torch.nn.Tanh())
    return net


@pytest.mark.parametrize(
    ("pde", "net", "options", "message"),
    [
        (lambda x, u: H(u, x) - u.mean(), None, {}, "row by row"),
        (lambda x, u: H(u / u.norm(), x) + 1, None, {}, "row by row"),
        (lambda x, u: H(u, x) - u.detach() ** 2, None, {}, "row by row"),
        (lambda x, u: [H(u, x), u.mean().expand(1, 1)], None, {}, "a row for each"),
        (lambda x, u: H(u, x), lambda: normalised(True), {}, "batch normalisation"),
        (lambda x, u: H(u, x), lambda: normalised(False), {}, "batch normalisation"),
        (lambda x, u: H(u, x), None, {"loss": "MAE"}, "not the mean squared error"),
    ],
)
def test_what_has_no_rows_is_refused_and_the_remedy_works(pde, net, options, message):
    data, net = dde.data.PDE(LINE, pde, [], 30), fnn(1, 4, 1) if net is None else net()
    with pytest.raises((ValueError, NotImplementedError), match=f"{message}.*'adam'"):
        trained(data, net, **options)
    stock, weights = dde.Model(data, copy.deepcopy(net)), []
    fifth = At(5, lambda: weights.extend(p.detach().clone() for p in net.parameters()))
    stock.compile("adam", lr=1e-3, verbose=0, **options)
    stock.train(iterations=5, verbose=0)
    trained(data, net, 5, [fifth], optimizer="adam", **options)
    torch.testing.assert_close(weights, list(stock.net.parameters()))


def test_an_equation_that_deepxde_would_drop():
    def pde(x, u, k=3.0, sign=1.0):
        return H(u, x) + sign * k**2 * torch.sin(k * x)

    assert sine_error(trained(sine(pde), fnn(1, 10, 1), 8)) < 1e-6


def test_an_empty_condition():
    data = dde.data.PDE(LINE, lambda x, u: u, everywhere(LINE), 10)
    with pytest.raises(ValueError, match=r"bcs\[0\], a DirichletBC, selects no point"):
        trained(data, fnn(1, 3, 1))
