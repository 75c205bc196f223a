"""Formulas, tables as people save them, and NumPy functions."""

import deepxde as dde
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dxext

X = np.linspace(-1, 2, 13)
ROWS = [(f"{x:.2f}", f"{np.sin(x):.6e}") for x in X]
POINTS = torch.tensor([[0.3, -0.4], [2.0, 1.0]])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("-x^2 + 2**-1*y", [-0.29, -3.5]),
        ("x2 * r² − π", [-0.1 - np.pi, 5 - np.pi]),
        ("prod(x + 1) + sum(x^2) + x", [1.33, 13]),
        ("a * (-1 < y < 0) + where(x > 1, max(x, 3), 0)", [7, 3]),
        ("2^3^2", [512, 512]),
    ],
)
def test_formulas(text, values):
    assert dxext.Formula(text, 2, {"a": 7})(POINTS).ravel().tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "not allowed"),
        ("x.real", "not allowed"),
        ("[x for x in y]", "not allowed"),
        ("z", "Unknown name 'z'"),
        ("2x", "write products with"),
        ("sin(x, y)", "takes 1 argument"),
        ("(" * 300 + "x" + ")" * 300, "Cannot read"),
    ],
)
def test_bad_formulas(text, message):
    with pytest.raises(ValueError, match=message):
        dxext.Formula(text, 2)


def read(tmp_path, lines, columns=()):
    (tmp_path / "V.csv").write_bytes("".join(lines).encode())
    return dxext.read_table(tmp_path / "V.csv", columns)


@given(
    st.sampled_from([(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ","), ("  ", ".")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sets(st.sampled_from(["mark", "title", "header", "comment", "empty", "repeat", "swap"])),
    st.permutations(ROWS),
)
def test_a_table_reads_alike_however_it_is_saved(tmp_path_factory, dialect, end, extras, rows):
    delimiter, mark = dialect
    rows = [
        [cell.replace(".", mark) for cell in row] for row in rows + rows[:1] * ("repeat" in extras)
    ]
    if "header" in extras:
        rows = [row[:: -1 if "swap" in extras else 1] for row in [["x", "V"], *rows]]
    lines = list(map(delimiter.join, rows))
    lines[5:5] = ["# measured, 1.5; 2"] * ("comment" in extras) + ["", delimiter] * (
        "empty" in extras
    )
    lines = ["Potential of sample 7, run 2", ""] * ("title" in extras) + lines
    text = "\ufeff" * ("mark" in extras) + end.join(lines)
    table = read(tmp_path_factory.mktemp("table"), [text])
    assert table.ticks[0].tolist() == X.tolist()
    assert table.values.tolist() == [float(v) for _, v in ROWS]


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        (5, "-1.00,0.3", "lines 2 and 6 are conflicting"),
        (5, "0.00,", "line 6, column 2: a value is missing"),
        (1, "-1.00,", "line 2, column 2: a value is missing"),
        (1, "-1.00,#DIV/0!", "line 2, column 2: '#DIV/0!'"),
        (1, "#VALUE!,0.3", "line 2, column 1: '#VALUE!'"),
        (1, "about -1,0.3", "line 2, column 1: 'about -1'"),
        (5, "0.00,nan", "line 6, column 2: 'nan'"),
        (5, "0,01,0,5", "line 6"),
    ],
)
def test_a_bad_table_names_the_line(line, text, message, tmp_path):
    lines = ["x,V", *map(",".join, ROWS)]
    lines[line] = text
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "\n".join(lines))


def test_unclear_columns_can_be_chosen(tmp_path):
    lines = ["x,V1,V2\n", *(f"{x},{v},{x}\n" for x, v in ROWS)]
    with pytest.raises(ValueError, match="line 2.*unclear"):
        read(tmp_path, lines)
    assert read(tmp_path, lines, ["x", "V2"]).values.tolist() == X.tolist()


def test_a_grid(tmp_path):
    lines = [f"{x} {y} {x**2 * y}\n" for y in X[:12] for x in X]
    assert read(tmp_path, lines)(POINTS[:1]).item() == pytest.approx(-0.036)
    with pytest.raises(ValueError, match=r"missing value at \[-0.5, -1.0\]"):
        read(tmp_path, lines[:2] + lines[3:])
    with pytest.raises(ValueError, match="wider than the table"):
        dxext.Schrodinger(dde.geometry.Rectangle([0, 0], [2, 2]), read(tmp_path, lines))


def test_the_estimate_includes_the_resolution_of_a_table(tmp_path):
    x = np.linspace(-9, 9, 41)
    table = read(tmp_path, [f"{t},{-3 / np.cosh(t) ** 2}\n" for t in x])
    with pytest.warns(dxext.ConvergenceWarning, match="'table'"):
        s = dxext.eigenstates(dxext.Schrodinger(dde.geometry.Interval(-9, 9), table), 1)
    assert 1e-6 < abs(s.energies[0] + 2) < s.energy_error[0] < 0.05


@pytest.mark.parametrize("source", [np.exp, lambda x: np.exp(x.astype(float))[:, 0]])
def test_numpy_functions(source):
    u = dxext.solve(dxext.Poisson(dde.geometry.Interval(0, 1), source))
    assert u([0.5]).item() == pytest.approx((1 + np.e) / 2 - np.exp(0.5), rel=1e-6)
