"""The dxext command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dxext.cli import main


@pytest.fixture
def dxext(capsys):
    def run(words, *more, code=0):
        assert main([*words.split(), *map(str, more), "--json"]) == code
        out, err = capsys.readouterr()
        return json.loads(out) if code < 2 else err

    return run


def test_a_formula_is_saved_and_shown_by_a_new_process(dxext, tmp_path):
    words = "eigen --potential x**4/2 --box -6:6 --states 2 --out"
    found = dxext(words, tmp_path)
    assert found["energies"] == pytest.approx([0.53018104524209, 1.8998365149007], rel=1e-10)
    assert np.loadtxt(tmp_path / "states.csv", delimiter=",", skiprows=1).shape == (1001, 3)
    assert "already has result.npz" in dxext(words, tmp_path, code=2)
    command = [
        Path(sys.executable).with_name("dxext"),
        "show",
        "result.npz",
        "--json",
        "--out",
        "b",
    ]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == found
    for name in ("states.csv", "states.png"):
        assert (tmp_path / "b" / name).read_bytes() == (tmp_path / name).read_bytes()


def test_an_electron_in_a_box_of_ten_nanometres(dxext):
    found = dxext("eigen --box 0:10 --units nm-eV --states 3")
    assert found["energies"] == pytest.approx(3.7603016e-3 * np.array([1, 4, 9]), rel=1e-7)
    assert found["energy_unit"] == "eV"


def test_a_tabulated_morse_potential(dxext, tmp_path):
    x = np.linspace(-3, 27, 601)
    table = np.column_stack([x, 18 * (1 - np.exp(-x)) ** 2 - 18])
    np.savetxt(tmp_path / "V.csv", table, "%.8g", ",", header="x (bohr),V", comments="")
    found = dxext("eigen --states 6 --table", tmp_path / "V.csv")
    misses = np.abs(found["energies"] + (5.5 - np.arange(6)) ** 2 / 2)
    assert np.all(misses < 1e-6) and np.all(np.less(found["energy_error"], 1e-4))
    assert "wider than" in dxext("eigen --box=-4:27 --table", tmp_path / "V.csv", code=2)
    assert "is in bohr" in dxext("eigen --units nm-eV --table", tmp_path / "V.csv", code=2)


def test_poisson(dxext):
    found = dxext(
        "poisson --dim 2 --source prod(sin(pi*x)) --method all --stock",
        "--exact",
        "prod(sin(pi*x))/2/pi^2",
    )
    *ours, stock = found["results"]
    assert all(row["rel_l2"] < row["error_estimate"] < 1e-6 < stock["rel_l2"] for row in ours)
    assert stock["difference"] == pytest.approx(stock["rel_l2"], rel=1e-2)


def test_a_sweep_resumes_only_itself(dxext, tmp_path):
    words = "sweep --potential w^2*x^2/2 --box=-7:7 --states 2 --tol 1e-4 --parameter"
    found = dxext(words, "w=1:2:2", "--out", tmp_path)
    assert found["energies"] == pytest.approx(np.outer([1, 2], [0.5, 1.5]), abs=1e-7)
    assert dxext(words, "w=1:2:2", "--out", tmp_path) == found
    assert "already has" in dxext(words, "w=1:3:2", "--out", tmp_path, code=2)


def test_exit_codes(dxext):
    assert dxext("eigen --box 0:1 --tol 1e-30 --seconds 0.3", code=1)["status"] != "converged"
    assert "Unknown name 'q'" in dxext("eigen --box 0:1 --potential -q", code=2)
    assert "No such file" in dxext("show nothing.npz", code=2)
