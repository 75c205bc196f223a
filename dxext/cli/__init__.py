"""The ``dxext`` command. It exits with 0 if it converged, 1 if it did not, and 2 on bad input."""

import contextlib
import json
import sys
import warnings
from collections.abc import Sequence

import matplotlib

from dxext.cli import commands, motion
from dxext.cli.arguments import parse
from dxext.cli.output import plain
from dxext.driver import ConvergenceWarning

COMMANDS = {
    command.__name__: command
    for command in (
        commands.eigen,
        commands.poisson,
        commands.sweep,
        commands.show,
        motion.propagate,
    )
}
CONVERGED, NOT_CONVERGED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if argv is None else argv)
    matplotlib.use("Agg")
    try:
        # Whatever a library prints must not end up in the JSON. The report has the status.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            report = COMMANDS[args.command](args)
    except (ValueError, NotImplementedError, OSError, FloatingPointError) as error:
        print(f"dxext {args.command}: error: {error}", file=sys.stderr)
        return NOT_CONVERGED if isinstance(error, FloatingPointError) else BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    print(json.dumps(plain(report.data)) if args.json else report.text)
    status = report.data["status"]
    unbounded = getattr(args, "tol", None) == 0 and status in ("time", "stalled", "table")
    return (
        CONVERGED if status == "converged" or unbounded or args.command == "show" else NOT_CONVERGED
    )
