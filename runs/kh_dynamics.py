"""Drive the dressed ground state at α = 10. The faster the field, the longer it stays so."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import options
from dxext.problems.dynamics import driven_atom

import dxext
from dxext import plots
from dxext.driver import METHODS
from dxext.reference import report

COLUMNS = {
    "omega": ("ω", "g"),
    "population": ("left in the dressed state", ".4f"),
    "norm": ("norm", ".4f"),
    "error_estimate": ("error estimate", ".0e"),
    "seconds": ("seconds", ".1f"),
    "status": ("status", ""),
}


def main(argv: Sequence[str] | None = None) -> list[report.Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--omega", type=float, nargs="+", default=[0.0625, 0.125, 0.25, 0.5])
    add("--t-end", type=float, default=200.0)
    add("--method", choices=METHODS, default="drm")
    add("--tol", type=float, default=1e-2)
    add("--seconds", type=float, default=60, help="for each frequency")
    add("--out", type=Path, default=Path("out/kh_dynamics"))
    args = parser.parse_args(argv)
    chosen = {name: getattr(args, name) for name in ("method", "tol", "seconds")}
    figure, axes = plots.panels(1, 1, size=(6.4, 4.2))
    rows, t = [], np.linspace(0, args.t_end, 300)
    with options.usage_errors(parser):
        args.out.mkdir(parents=True, exist_ok=True)
        for omega in args.omega:
            problem, dressed, t_end, drive, absorber, _ = driven_atom(omega, args.t_end)
            e = dxext.propagate(
                problem, dressed, t_end, drive, absorber=absorber, progress=True, **chosen
            )
            left = e.populations(dressed, t)[:, 0]
            axes[0, 0].plot(t, left, label=f"ω = {omega:g}")
            e.plot(args.out / f"density_{omega:g}.png")
            row = {"method": args.method, "omega": omega, "rel_l2": None, "population": left[-1]}
            row |= {name: getattr(e, name) for name in ("error_estimate", "seconds", "status")}
            rows.append(row | {"norm": e.norm(t_end)})
    axes[0, 0].set(xlabel="$t$ (a.u.)", ylabel="population of the dressed ground state")
    axes[0, 0].legend()
    plots.finish(figure, args.out / "population.png")
    print(report.table(rows, COLUMNS))
    report.write_rows(rows, args.out / "results.json")
    print(f"Wrote results.json, population.png and a map per frequency to {args.out}")
    return rows


if __name__ == "__main__":
    main()
