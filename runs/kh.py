"""The lowest states of the cycle-averaged Kramers-Henneberger potential on ±60.

There is no closed form, so errors are against extrapolated finite differences (about 1e-13).
"""

from collections.abc import Sequence

import spectra

from dxext.reference.report import Row


def main(argv: Sequence[str] | None = None) -> list[Row]:
    parser = spectra.parser_for(__doc__, "kh", dims=(1,), states=4)
    parser.add_argument("--alpha", type=float, default=10.0, help="the amplitude of the quiver")
    return spectra.run(parser, argv, "kh", lambda args: {"alpha": args.alpha})


if __name__ == "__main__":
    main()
