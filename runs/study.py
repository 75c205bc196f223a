"""Run every experiment of the comparative study, and set each cell beside its published figure.

Each finished cell is saved, so an interrupted run resumes where it stopped.
"""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import joblib
import options
from experiments import cells, figures, findings, tables, trial
from tqdm import tqdm

from dxext.reference.report import Row, write_rows


def saved_as(cell: cells.Cell, budget: trial.Budget, out: Path) -> Path:
    return out / "cells" / f"{cell.name}_{joblib.hash(dataclasses.astuple(budget))[:8]}.json"


def named_run(cell: cells.Cell, budget: trial.Budget) -> tuple[cells.Cell, Row]:
    return cell, trial.run(cell, budget)


def run(entries: Sequence[cells.Entry], budget: trial.Budget, out: Path) -> list[Row]:
    """Run the cells that ``out`` does not hold yet. Return a row for each entry."""
    paths = {entry.cell: saved_as(entry.cell, budget, out) for entry in entries}
    due = [cell for cell, path in paths.items() if not path.exists()]
    parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1)
    done = parallel(joblib.delayed(named_run)(cell, budget) for cell in due)
    for cell, row in tqdm(done, initial=len(paths) - len(due), total=len(paths), unit="cell"):
        write_rows([row], paths[cell])
    return [tables.compared(e, json.loads(paths[e.cell].read_text())[0]) for e in entries]


def publish(rows: Sequence[Row], out: Path) -> None:
    write_rows(list(map(tables.slim, rows)), out / "results.json")
    reports = [tables.summary(rows)]
    for name in dict.fromkeys(row["experiment"] for row in rows):
        own = tables.select(rows, experiment=name)
        tables.write(own, out / name)
        figures.draw(name, own, out)
        reports += [findings.report(own)] if name == "recipe" else []
    (out / "summary.md").write_text("\n\n".join(reports) + "\n", encoding="utf-8")
    print(*reports, f"Wrote tables, figures and results.json to {out}", sep="\n\n")


def main(argv: Sequence[str] | None = None) -> list[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=(*cells.EXPERIMENTS, "recipe"),
        default=cells.EXPERIMENTS,
        metavar="NAME",
        help="of %(choices)s. The last tests the study's findings by Adam, and runs only if named",
    )
    add("--seconds", type=float, help="the budget of each cell (default: by its dimension)")
    add("--tol", type=float, default=trial.Budget.tol, help="stop a cell at this accuracy")
    options.add_iterations(parser)
    options.add_common(parser, "study")
    args = parser.parse_args(argv)
    with options.usage_errors(parser):
        entries = [
            dataclasses.replace(entry, cell=dataclasses.replace(entry.cell, seed=seed))
            for seed in options.seeds(args)
            for entry in cells.entries()
            if entry.experiment in args.only
        ]
        budget = trial.Budget(
            args.seconds, args.tol, args.optimizer, args.iterations, device=args.device
        )
        try:
            with options.workers(args, default=2):
                rows = run(entries, budget, args.out)
        except KeyboardInterrupt:
            parser.exit(130, "\nInterrupted. The same command goes on from here.\n")
    publish(rows, args.out)
    return rows


if __name__ == "__main__":
    main()
