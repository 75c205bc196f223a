"""The scripts in runs/, on small budgets."""

import json

import poisson_nd
import pytest


def test_poisson_nd(tmp_path, capsys):
    poisson_nd.main(["--dim", "2", "--tol", "1e-7", "--out", str(tmp_path)])
    rows = {row["method"]: row for row in json.loads((tmp_path / "results.json").read_text())}
    assert list(rows) == ["stock", "pinn", "drm", "wan"]
    stock = rows.pop("stock")
    assert 1e-7 < stock["rel_l2"] < 1
    for row in rows.values():
        assert row["rel_l2"] < 1e-7
        assert row["boundary_error"] < 1e-14
        assert row["gain"] == pytest.approx(stock["rel_l2"] / row["rel_l2"])
        assert row["seconds"] <= stock["seconds"]
    assert "Deep Ritz" in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("*.png")} == {"error.png", "solution.png"}


def test_a_bad_option_is_a_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit):
        poisson_nd.main(["--seconds", "-1", "--out", str(tmp_path)])
    assert "seconds must be a positive" in capsys.readouterr().err
