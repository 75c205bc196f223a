"""Saved results, checkpoints and sweeps."""

import json
from pathlib import Path

import deepxde as dde
import joblib
import numpy as np
import pytest
import torch
from distributed import Client
from dxext.problems import poisson, schrodinger, shapes
from helpers import everywhere, fnn, styled_model

import dxext
from dxext.reference.measure import fresh_points

LINE = dde.geometry.Interval(0, 1)
VERSION_1 = Path(__file__).with_name("data") / "well_version_1.npz"


def torsion(name):
    return dxext.Poisson(shapes.SHAPES[name](), lambda x: 1 + 0 * x[:, 0])


@pytest.mark.filterwarnings("ignore::dxext.ConvergenceWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: dxext.solve(torsion("plate"), tol=0.1),
        lambda: dxext.solve(torsion("annulus"), tol=0.1, method="wan"),
        lambda: dxext.solve(
            torsion("star"), tol=0.1, boundary="forced", depth=2, width=5, seconds=0.5
        ),
        lambda: dxext.eigenstates(
            dxext.Schrodinger(LINE, bcs=dxext.BlochBC(LINE, 0, 1)), 1, tol=0.1
        ),
    ],
)
def test_a_result_comes_back_the_same(build, tmp_path):
    result = build()
    result.save(tmp_path / "result")
    again, x = dxext.load(tmp_path / "result"), fresh_points(result.domain, 50)
    assert np.array_equal(again(x), result(x)) and repr(again) == repr(result)
    assert np.array_equal(again.history, result.history) and len(again.history)
    assert isinstance(again.model, dde.Model)


def test_format_version_1():
    s = dxext.load(VERSION_1)
    assert s.energies == pytest.approx(np.pi**2 / 8 * np.array([1, 4]), rel=1e-12)
    assert s([0.5])[0] == pytest.approx([0.5**0.5, 1], abs=1e-6)


def test_files_that_cannot_be_read(tmp_path):
    arrays = dict(np.load(VERSION_1))
    newer = json.loads(arrays["header"].item()) | {"version": 2}
    np.savez(tmp_path / "newer", **arrays | {"header": json.dumps(newer)})
    np.savez(tmp_path / "foreign", x=[1.0])
    np.savez(tmp_path / "pickled", header=np.array([{}]))
    (tmp_path / "short.npz").write_bytes(VERSION_1.read_bytes()[:-200])
    for name in ("newer", "foreign", "pickled", "short"):
        with pytest.raises(
            ValueError, match="Upgrade" if name == "newer" else "not a dxext result"
        ):
            dxext.load(tmp_path / f"{name}.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "result").write_text("old")
    monkeypatch.setattr(np, "savez", lambda file, **arrays: file.write(b"half") / 0)
    with pytest.raises(ZeroDivisionError):
        dxext.load(VERSION_1).save(tmp_path / "result")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def weak():
    problem = poisson.solution_a(1).problem
    return styled_model("wan", problem, fnn(1, 4, 1), [everywhere(problem.geom)]), {}, []


def inverse():
    k, x = dde.Variable(1.0), np.array([[0.2], [0.5], [0.7]])
    seen = dde.icbc.PointSetBC(x, np.sin(3 * x))
    data = dde.data.PDE(LINE, lambda x, u: dde.grad.hessian(u, x) + k * u, seen, 99, 2, "pseudo")
    options = {"external_trainable_variables": k, "decay": ("cosine", 300, 0.0)}
    return dxext.Model(data, fnn(1, 4, 1)), options, [dde.callbacks.PDEPointResampler(7)]


def eigen():
    well = schrodinger.well(1).problem
    data = dxext.Eigenproblem(well, energy=dde.Variable(5.5))
    return dxext.Model(data, fnn(1, 5, 1, forced=well.geom)), {}, []


@pytest.mark.parametrize(("optimizer", "half"), [("adam", 65), ("gauss-newton", 3), ("L-BFGS", 25)])
@pytest.mark.parametrize("build", [weak, inverse, eigen])
def test_a_run_resumes_as_if_it_had_never_stopped(build, optimizer, half, tmp_path):
    def run(seed, iterations, path=None, keep=()):
        dde.config.set_random_seed(seed)
        model, options, callbacks = build()
        options["decay"] = options.get("decay") if optimizer == "adam" else None
        model.compile(optimizer, lr=1e-2, verbose=0, **options)
        callbacks = [*callbacks, *keep]
        model.train(
            iterations, callbacks=callbacks, model_restore_path=path, display_every=999, verbose=0
        )
        return model

    turns = 1 if optimizer == "L-BFGS" else half
    whole = run(
        0, 2 * half, keep=[dde.callbacks.ModelCheckpoint(tmp_path / "killed", period=turns)]
    )
    split = run(0, half).save(tmp_path / "split")
    for path in (f"{tmp_path}/killed-{half}.pt", split):
        resumed = run(1, half, path)
        assert resumed.train_state.step == 2 * half
        for mine, theirs in zip(
            *([*m.net.parameters(), *m.unknowns] for m in (resumed, whole)), strict=True
        ):
            torch.testing.assert_close(mine, theirs, rtol=1e-7, atol=1e-9)


def test_a_sweep_follows_states_through_a_crossing():
    def problem_at(w):
        return schrodinger.oscillator([1, w], 6).problem

    w = np.array([0.8, 1.0, 1.2])
    found = dxext.sweep(problem_at, w, 2, tol=2e-2, method="drm")
    assert found.energies == pytest.approx(0.5 + np.outer(w, [0.5, 1.5]), abs=1e-3)


def test_a_sweep_survives_a_point_and_resumes(tmp_path):
    def problem_at(a):
        return dxext.Schrodinger(LINE, lambda x: 0 * x + scale / (a - 2))

    for scale in (1, 1, 3):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        with pytest.warns(dxext.ConvergenceWarning, match="1 of 3.*2 .failed"):
            found = dxext.sweep(problem_at, [1, 2, 3], 1, out=tmp_path, tol=1e-4)
        exact = np.pi**2 / 2 + scale * np.array([-1, np.nan, 1])
        assert found.energies[:, 0] == pytest.approx(exact, nan_ok=True)
        assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    assert len(list(tmp_path.iterdir())) == 4


def test_a_sweep_on_a_dask_cluster():
    def problem_at(mass):
        return dxext.Schrodinger(dde.geometry.Interval(0, 1), mass=mass)

    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with Client(**local) as client, joblib.parallel_config(backend="dask"):
        found = dxext.sweep(problem_at, [1, 2], 1, tol=1e-4)
        assert any(client.run(lambda: "dxext" in __import__("sys").modules).values())
    assert found.energies[:, 0] == pytest.approx([np.pi**2 / 2, np.pi**2 / 4])
