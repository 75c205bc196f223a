"""The lowest states of the harmonic oscillator on ±6, by each method and by stock DeepXDE.

Errors are against the oscillator without walls, so they include what the walls cost.
"""

import argparse
from collections.abc import Sequence

import spectra

from dxext.reference.report import Row


def frequencies(args: argparse.Namespace) -> dict[str, tuple[float, ...]]:
    if len(args.omega) not in (1, args.dim) or not min(args.omega) > 0:
        raise ValueError(f"--omega takes one positive number, or one for each of {args.dim} axes.")
    return {"omega": tuple(args.omega * (args.dim // len(args.omega)))}


def main(argv: Sequence[str] | None = None) -> list[Row]:
    parser = spectra.parser_for(__doc__, "oscillator", dims=(1, 2, 3), states=5)
    parser.add_argument(
        "--omega", type=float, nargs="+", default=[2**0.5], help="one, or one per axis"
    )
    return spectra.run(parser, argv, "oscillator", frequencies)


if __name__ == "__main__":
    main()
