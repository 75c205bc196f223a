"""Solve -Δu = Π sin(πxᵢ) on (0, 1)^d by stock DeepXDE, PINN, Deep Ritz and WAN, side by side."""

from collections.abc import Sequence

import options
from dxext.problems.poisson import FAMILIES

from dxext.driver import require_count
from dxext.reference import report
from dxext.reference.compare import COLUMNS, compare


def main(argv: Sequence[str] | None = None) -> list[report.Row]:
    parser = options.parser_for(__doc__, "poisson_nd", seconds=18)
    parser.add_argument("--dim", type=int, default=5)
    parser.add_argument("--boundary", choices=("forced", "penalised"), default="forced")
    parser.add_argument(
        "--problem", choices=FAMILIES, default="sines", help="a and b are harder, on (-1, 1)^d"
    )
    args = parser.parse_args(argv)
    with options.usage_errors(parser):
        require_count("--dim", args.dim)
        args.out.mkdir(parents=True, exist_ok=True)
        problem, exact = FAMILIES[args.problem](args.dim)
        chosen = options.solver_options(args) | {"boundary": args.boundary}
        rows, models = compare(problem, exact, options.methods(args), **chosen)
    print(report.table(rows, COLUMNS))
    report.write_rows(rows, args.out / "results.json")
    report.plot_histories(rows, f"Poisson in {args.dim}-D ({args.problem})", args.out / "error.png")
    report.plot_solutions(models, exact, args.out / "solution.png")
    print(f"Wrote results.json, error.png and solution.png to {args.out}")
    return rows


if __name__ == "__main__":
    main()
