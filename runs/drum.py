"""The lowest modes of a drum: -Δu = λu, with u = 0 on the rim of a chosen shape."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import options
from dxext.problems.shapes import LEVELS, SHAPES, drum

import dxext
from dxext.eigen import Spectrum
from dxext.reference import report
from dxext.reference.compare_spectra import COLUMNS


def modes(
    shape: str, k: int, methods: Sequence[str], **chosen: Any
) -> tuple[list[report.Row], dict[str, Spectrum]]:
    rows, found, known = [], {}, LEVELS.get(shape, [])
    for method in methods:
        s = found[method] = dxext.eigenstates(drum(shape), k, method=method, **chosen)
        for i, energy in enumerate(s.energies):
            row = {"method": method, "state": i, "energy": energy, "rel_l2": None}
            row["energy_error"] = np.abs(energy - known[i]) if i < len(known) else None
            row["energy_error_estimate"], row["error_estimate"] = (
                s.energy_error[i],
                s.error_estimate[i],
            )
            rows.append(row | {"seconds": s.seconds, "status": s.status, "notes": s.notes(i)})
        if s.status == "interrupted":
            break
    return rows, found


def main(argv: Sequence[str] | None = None) -> list[report.Row]:
    parser = options.parser_for(__doc__, "drum", seconds=10, rivals=())
    parser.add_argument("--shape", choices=SHAPES, default="l-shape")
    parser.add_argument("--states", type=int, default=6, help="how many (default: %(default)s)")
    args = parser.parse_args(argv)
    with options.usage_errors(parser):
        args.out.mkdir(parents=True, exist_ok=True)
        run = functools.partial(modes, args.shape, args.states, options.methods(args, rivals=()))
        rows, found = options.over_seeds(args, run)
    columns = {key: column for key, column in COLUMNS.items() if key != "rel_l2"}
    columns["error_estimate"] = "state's estimate", ".1e"
    print(report.table(rows, options.with_seeds(columns, args)))
    report.write_rows(rows, args.out / "results.json")
    for method, spectrum in found.items():
        spectrum.plot(args.out / f"modes_{method}.png")
    print(f"Wrote results.json and a picture per method to {args.out}")
    return rows


if __name__ == "__main__":
    main()
