"""What the eigenstate scripts share."""

import argparse
from collections.abc import Callable, Sequence

import options
from dxext.problems.schrodinger import Case

from dxext.reference import report
from dxext.reference.compare_spectra import COLUMNS, compare_spectra, plot_spectra


def parser_for(
    description: str | None, name: str, dims: Sequence[int], states: int
) -> argparse.ArgumentParser:
    parser = options.parser_for(description, name, seconds=10, rivals=("stock", "fd"))
    parser.add_argument("--dim", type=int, choices=dims, default=1)
    parser.add_argument(
        "--states", type=int, default=states, help="how many (default: %(default)s)"
    )
    return parser


def run(
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None,
    case: Callable[[argparse.Namespace], Case],
) -> list[report.Row]:
    args = parser.parse_args(argv)
    methods = options.methods(args, ("stock", "fd") if args.dim < 3 else ("stock",))
    with options.usage_errors(parser):
        args.out.mkdir(parents=True, exist_ok=True)
        problem, answer = case(args)
        rows, found = compare_spectra(
            problem, answer, args.states, methods, **options.solver_options(args)
        )
    print(report.table(rows, COLUMNS))
    report.write_rows(rows, args.out / "results.json")
    pictures = ", ".join(path.name for path in plot_spectra(problem, found, args.out))
    print(f"Wrote results.json and {pictures} to {args.out}")
    return rows
