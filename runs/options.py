"""The command-line options that the scripts share."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dxext.driver import METHODS, OPTIMIZERS

PASSED_ON = (
    "seconds",
    "tol",
    "seed",
    "device",
    "optimizer",
    "width",
    "depth",
    "activation",
    "points",
)


def parser_for(
    description: str | None, name: str, seconds: float, rivals: Sequence[str] = ("stock",)
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--method", "--methods", nargs="+", choices=(*METHODS, *rivals, "all"), default=["all"])
    add("--optimizer", choices=OPTIMIZERS, default=OPTIMIZERS[0])
    add("--width", type=int, help="units per hidden layer (default: grown as needed)")
    add("--depth", type=int, help="hidden layers (default: 1, or 3 under Adam)")
    add(
        "--activation", choices=("tanh", "sin"), type=lambda word: "sin" if word == "sine" else word
    )
    add("--points", type=int, help="interior points to begin with")
    add(
        "--seconds",
        type=float,
        default=seconds,
        help="budget of each method (default: %(default)s)",
    )
    add(
        "--tol",
        type=float,
        default=0.0,
        help="stop at this estimated error (default: use the time)",
    )
    add("--seed", type=int, default=0)
    add("--device", help="cpu or cuda (default: cuda if it is there)")
    add(
        "--out",
        type=Path,
        default=Path("out") / name,
        help="folder for results (default: %(default)s)",
    )
    return parser


def methods(args: argparse.Namespace, rivals: Sequence[str] = ("stock",)) -> list[str]:
    return [*METHODS, *rivals] if "all" in args.method else list(dict.fromkeys(args.method))


def solver_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in PASSED_ON} | {"progress": True}


@contextlib.contextmanager
def usage_errors(parser: argparse.ArgumentParser) -> Iterator[None]:
    """Report the library's refusal of an option as a usage error, without a traceback."""
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        parser.error(str(error))
