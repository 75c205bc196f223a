"""The options of each command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dxext.driver import METHODS
from dxext.dynamics.fields import ENVELOPES
from dxext.inputs.formula import Formula

SIGNED = ("--potential", "--source", "--exact", "--box", "--drive", "--psi0")
"""Their values may begin with a minus sign, which argparse would take for an option."""
MAX_VALUES = 10_000


def number(text: str) -> float:
    """Read a number, which may be a formula such as 2*pi."""
    try:
        value = Formula(text, 0)(torch.ones(1, 0)).item()
    except ValueError:
        value = np.nan
    if not np.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def interval(text: str) -> tuple[float, float]:
    ends = text.split(":")
    if len(ends) != 2 or not number(ends[0]) < number(ends[1]):
        raise argparse.ArgumentTypeError(f"write LOW:HIGH with LOW below HIGH, not {text!r}")
    return number(ends[0]), number(ends[1])


def setting(text: str) -> tuple[str, float]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip().isidentifier()):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name.strip(), number(value)


def values(text: str) -> tuple[str, list[float]]:
    name, equals, rest = text.partition("=")
    parts = rest.split(":")
    if equals and len(parts) == 1:
        return name.strip(), list(map(number, rest.split(",")))
    if len(parts) != 3 or not (parts[2].isdecimal() and 2 <= int(parts[2]) <= MAX_VALUES):
        raise argparse.ArgumentTypeError(
            f"write NAME=FIRST:LAST:COUNT with a count of 2 to {MAX_VALUES}, or NAME=A,B,C, "
            f"not {text!r}"
        )
    return name.strip(), np.linspace(number(parts[0]), number(parts[1]), int(parts[2])).tolist()


def _add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print only JSON on standard output")
    add("--out", type=Path, metavar="DIR", help="write the result, CSV files and plots here")
    add("--overwrite", action="store_true", help="replace files that DIR already has")
    add("--device", help="cpu or cuda (default: cuda if it is there)")


def _add_solver(parser: argparse.ArgumentParser, methods: Sequence[str]) -> None:
    add = parser.add_argument
    add("--box", type=interval, action="append", metavar="LOW:HIGH", help="repeat it for each axis")
    add("--dim", type=int, help="use one --box for this many axes")
    add("--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="a constant")
    add("--method", choices=methods, default="pinn")
    add("--tol", type=float, help="of the relative L2 error (default: 1e-6, or a table's own)")
    add("--seconds", type=float, default=60, help="for each solve (default: %(default)s)")
    add("--seed", type=int, default=0)
    _add_output(parser)


def _add_particle(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mass", type=number, default=1.0, help="in electron masses (default: 1)")
    add("--units", default="atomic", help="atomic (the default) or nm-eV")
    _add_solver(parser, METHODS)


def _add_motion(parser: argparse.ArgumentParser) -> None:
    add, driven = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--potential", metavar="FORMULA", default="0")
    add("--t-end", type=number, required=True, help="in ħ over the unit of energy")
    add("--psi0", metavar="FORMULA", help="the initial state (default: an eigenstate)")
    add("--state", type=int, default=0, help="that eigenstate, from 0")
    add("--momentum", type=number, default=0.0, help="multiplies it by exp(i momentum x)")
    driven("--drive", metavar="FORMULA", help="of x and t, added to the potential")
    driven("--pulse", type=number, nargs=2, metavar=("ALPHA", "OMEGA"), help="in the moving frame")
    add("--envelope", choices=ENVELOPES, default=ENVELOPES[0])
    add("--cycles", type=int, default=10, help="of the envelope")
    add("--absorber", type=number, metavar="WIDTH", help="of an absorbing edge")
    _add_particle(parser)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="dxext",
        description="Neural solvers for Poisson and Schrödinger problems.",
        epilog="The exit code is 0 if it converged, 1 if it did not, and 2 on bad input.",
    )
    command = parser.add_subparsers(dest="command", required=True).add_parser

    eigen = command("eigen", help="the lowest states of a potential")
    source = eigen.add_mutually_exclusive_group()
    source.add_argument("--potential", metavar="FORMULA", help='such as "x^4/2" (default: 0)')
    source.add_argument("--table", type=Path, metavar="FILE", help="with columns x, V or x, y, V")
    eigen.add_argument("--columns", nargs="+", default=[], help="of the table, by name or from 1")
    _add_particle(eigen)

    poisson = command("poisson", help="solve -Δu = source, with u = 0 on a box (default: 0:1)")
    poisson.add_argument("--source", metavar="FORMULA", required=True)
    poisson.add_argument("--exact", metavar="FORMULA", help="used only to measure the errors")
    poisson.add_argument("--stock", action="store_true", help="give stock DeepXDE the same time")
    _add_solver(poisson, (*METHODS, "all"))

    sweep = command("sweep", help="follow states over a parameter of the potential")
    sweep.add_argument("--potential", metavar="FORMULA", required=True)
    sweep.add_argument("--parameter", type=values, metavar="NAME=FIRST:LAST:COUNT", required=True)
    sweep.add_argument("--jobs", type=int, help="points to solve at once")
    _add_particle(sweep)

    for spectral in (eigen, sweep):
        spectral.add_argument("--states", type=int, default=5, help="how many (default: 5)")
    _add_motion(command("propagate", help="follow a state in time"))

    show = command("show", help="print a saved result; --out draws it")
    show.add_argument("file", type=Path)
    _add_output(show)

    words = iter(argv)
    return parser.parse_args([f"{w}={next(words, '')}" if w in SIGNED else w for w in words])
