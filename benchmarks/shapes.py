"""Accuracy on shapes and under each kind of condition."""

import argparse
from pathlib import Path

import joblib
import numpy as np
from dxext.problems import poisson, shapes
from dxext.problems.potentials import Levels

import dxext
from dxext.driver import METHODS
from dxext.reference import report
from dxext.reference.measure import fresh_points, relative_l2, warm_up

TORSION = 0.07367135328151382, 0.03514425373878843
"""The centre value and the integral, from the Fourier series."""
CONDITIONS = ("dirichlet", "neumann", "robin", "mixed")
CASES = [
    *(f"{s} {c}" for s in ("disk", "ellipse", "annulus", "triangle", "ball") for c in CONDITIONS),
    *("torsion", "reentrant", "plate"),
    *(f"{shape} levels" for shape in shapes.LEVELS),
    *("Mathieu periodic", "Mathieu antiperiodic"),
]
COLUMNS = {
    "case": ("case", ""),
    **{method: (report.NAMES[method], ".0e") for method in METHODS},
    "seconds": ("longest run, s", ".1f"),
    "ratio": ("estimate / error", ""),
}


def torsion_error(u: dxext.results.Solution) -> float:
    nodes, weights = np.polynomial.legendre.leggauss(120)
    x = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2) / 2 + 0.5
    found = u([[0.5, 0.5]]).item(), (np.outer(weights, weights).ravel() / 4 @ u(x)).item()
    return float(np.abs(np.divide(found, TORSION) - 1).max())


def measure(case: str, method: str, seconds: float) -> report.Row:
    """Return the relative L2 error, or for levels the largest error relative to the top one."""
    warm_up()
    name, _, kind = case.partition(" ")
    if kind not in ("", *CONDITIONS):
        if name == "Mathieu":
            problem, energies = shapes.mathieu(np.pi * (kind == "antiperiodic"))
        else:
            problem, energies = Levels(shapes.drum(name), shapes.LEVELS[name])
        s = dxext.eigenstates(problem, len(energies), method=method, tol=0, seconds=seconds)
        error, estimate = np.abs(s.energies - energies).max(), s.energy_error.max()
        return {"error": error / energies[-1], "ratio": estimate / error, "seconds": s.seconds}
    own = {"torsion": poisson.torsion, "reentrant": shapes.reentrant, "plate": shapes.plate}
    equation, exact = shapes.smooth(name, kind) if kind else own[name]()
    u = dxext.solve(equation, method=method, tol=0, seconds=seconds)
    x = fresh_points(equation.geom, 4000)
    truth = exact(x)
    if kind == "neumann":
        rule = u.model.data.validation.interior
        truth = truth - rule.weights @ exact(rule.x)
    error = relative_l2(u(x), truth)
    row = {"error": error, "ratio": u.error_estimate / error, "seconds": u.seconds}
    return row | {"error": torsion_error(u)} if name == "torsion" else row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--easy", type=float, default=5, help="seconds for smooth plane problems")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, which share the cores")
    parser.add_argument("--out", type=Path, default=Path("out/shapes.json"))
    args = parser.parse_args()

    def seconds(case: str) -> float:
        plane = case.endswith(CONDITIONS) and not case.startswith("ball")
        return args.easy if plane or case.startswith("Mathieu") else args.seconds

    runs = joblib.Parallel(args.jobs, return_as="generator", batch_size=1)(
        joblib.delayed(measure)(case, m, seconds(case)) for case in args.cases for m in METHODS
    )
    rows = []
    for case in args.cases:
        found = {method: next(runs) for method in METHODS}
        ratios = [run["ratio"] for run in found.values()]
        row = {"case": case, "seconds": max(run["seconds"] for run in found.values())}
        row["ratio"] = f"{min(ratios):.3g} to {max(ratios):.3g}"
        rows.append(row | {method: run["error"] for method, run in found.items()})
        report.write_rows(rows, args.out)
    print(report.table(rows, COLUMNS))


if __name__ == "__main__":
    main()
