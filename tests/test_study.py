"""The study's cells, its tables and its resumption."""

import csv
import json

import deepxde as dde
import numpy as np
import oscillator
import poisson_nd
import pytest
import study
import torch
import well
from dxext.problems.poisson import unit_sines
from experiments import aids, cells, findings, recipe, tables, trial


def test_published_figures_convert_as_documented():
    entries = [entry for entry in cells.entries() if entry.published]
    assert {entry.experiment for entry in entries} == set(cells.EXPERIMENTS)
    for entry in entries:
        cell = entry.cell
        volume = {"oscillator": 12, "kh": 120}.get(cell.problem, 2) ** cell.dim
        mse = entry.reported**2 if cell.problem == "poisson" else entry.reported
        assert entry.published == pytest.approx((mse * volume) ** 0.5, rel=0.05)


def test_aids():
    state = aids.state_of(cells.Cell("oscillator", 2, "pinn", "fn", (2, 1)))
    assert (state.energy, state.lower) == (pytest.approx(4 * 2**0.5), 6)
    assert np.concatenate(state.nodes) == pytest.approx([-(2**-0.75), 2**-0.75, 0], abs=1e-12)
    (labels,) = aids.labels(dde.geometry.Interval(0, 2), np.sin, 0.25)
    assert len(labels.points) == 25 and 0.48 < labels.points.max() < 0.5


@pytest.mark.parametrize(
    ("technique", "method", "given"),
    [("bc", "wan", "labels, energy"), ("og", "drm", "labels"), ("fn", "pinn", "labels, nodes")],
)
def test_a_cell_from_a_script(technique, method, given, tmp_path):
    arguments = f"--technique {technique} --data 0.25 --state 3 --method {method} --tol 1e-5"
    well.main([*arguments.split(), "--out", str(tmp_path)])
    (row,) = json.loads((tmp_path / "results.json").read_text())
    assert (row["state"], row["aids"], row["met"]) == ("3", given, True)
    assert row["energy"] == pytest.approx(9 * np.pi**2 / 8, rel=1e-8)
    assert row["rel_l2"] == pytest.approx((2 * row["mse"]) ** 0.5, rel=0.05)


def test_labels_pick_the_member_of_a_degenerate_level():
    row = trial.run(cells.Cell("well", 2, "pinn", "fb", (1, 0), 0.25), trial.Budget(tol=1e-4))
    assert row["rel_l2"] < 1e-4


def test_a_limit_of_the_technique_is_named(tmp_path):
    arguments = "--technique fb --state 1 --method drm --tol 1e-3"
    (row,) = oscillator.main([*arguments.split(), "--out", str(tmp_path)])
    assert row["energy"] == pytest.approx(2**-0.5, rel=1e-4)
    assert row["limit"] == trial.COLLAPSED


def test_seeds(tmp_path):
    arguments = "--dim 1 --technique bc --method pinn --seeds 2 --tol 1e-6"
    rows = poisson_nd.main([*arguments.split(), "--out", str(tmp_path)])
    assert [row["seed"] for row in rows] == [0, 1]
    assert 0 < rows[0]["rel_l2"] != rows[1]["rel_l2"] < 1e-6


def test_the_recipe_takes_the_steps_of_stock_deepxde():
    problem = unit_sines(2).problem
    cell = cells.Cell("poisson", 2, "pinn", "fb", preset="study")
    ours, twin = (recipe.poisson_model(cell, problem, 64) for _ in range(2))
    data = dde.data.PDE(problem.geom, problem.pde, [], anchors=ours.data.training.interior.x)
    stock = dde.Model(data, twin.net)
    stock.compile("adam", lr=1e-3, verbose=0)
    for model in (ours, stock):
        model.train(iterations=10, verbose=0)
    torch.testing.assert_close(ours.net.state_dict(), stock.net.state_dict(), rtol=0, atol=1e-10)


def test_an_interrupted_study_resumes(tmp_path, monkeypatch):
    chosen = [e for e in cells.entries() if e.experiment == "no-data" and e.cell.dim == 1][:2]
    monkeypatch.setattr(cells, "entries", lambda: chosen)
    run, started = trial.run, []

    def interrupted_once(cell, budget):
        started.append(cell.problem)
        if len(started) == 2:
            raise KeyboardInterrupt
        return run(cell, budget)

    monkeypatch.setattr(trial, "run", interrupted_once)
    arguments = ["--only", "no-data", "--jobs", "1", "--tol", "1e-6", "--out", str(tmp_path)]
    with pytest.raises(SystemExit):
        study.main(arguments)
    study.main(arguments)
    assert started == ["well", "oscillator", "oscillator"]
    with (tmp_path / "no-data.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["published"]) for row in rows] == [2.8e-2, 6.5e-4]
    assert all(float(row["rel_l2"]) < 1e-6 and row["aids"] == "none" for row in rows)
    assert "2 of 2" in (tmp_path / "summary.md").read_text(encoding="utf-8")


def test_verdicts_can_go_against_us_and_against_the_study():
    entry = next(entry for entry in cells.entries() if entry.cell.technique == "fb")
    assert not tables.compared(entry, {"rel_l2": entry.published / 99, "rmse": 0.0})["met"]
    rows = [
        vars(e.cell) | {"state": e.cell.state, "energy": 1.0, "rel_l2": 1 / (e.cell.depth or 1)}
        for e in cells.entries()
        if e.experiment == "recipe"
    ]
    verdicts = {row["finding"]: row["verdict"] for row in findings.findings(rows)}
    assert list(verdicts.values()) == ["no difference"] * 2 + ["disagrees"] * 2
