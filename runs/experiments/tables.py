"""Rows beside the published figures, as Markdown and CSV."""

import csv
from collections.abc import Sequence
from pathlib import Path

from dxext.reference.report import Row, table
from experiments.cells import Entry
from experiments.trial import CONVERGED

BULKY = ("history", "picture")
COLUMNS = {
    "table": ("table", ""),
    "problem": ("problem", ""),
    "dim": ("d", ""),
    "alpha": ("α", "g"),
    "state": ("state", ""),
    "method": ("method", ""),
    "technique": ("technique", ""),
    "depth": ("depth", ""),
    "width": ("width", ""),
    "distribution": ("points", ""),
    "data": ("data", ".0%"),
    "aids": ("aids", ""),
    "seed": ("seed", ""),
    "rel_l2": ("rel. L2", ".1e"),
    "measure": ("study's measure", ".1e"),
    "reported": ("published", ".2e"),
    "published": ("as rel. L2", ".1e"),
    "gain": ("times lower", ".1e"),
    "energy_error": ("energy error", ".1e"),
    "seconds": ("seconds", ".1f"),
    "seconds_per_step": ("per step", ".2g"),
    "verdict": ("verdict", ""),
}
SUMMARY = {
    "experiment": ("experiment", ""),
    "runs": ("runs", ""),
    "beaten": ("published figures beaten by the goal", ""),
    "least": ("least gain", ".1e"),
    "converged": ("published failures that converge", ""),
    "limits": ("limits of the technique", ""),
    "seconds": ("seconds", ".0f"),
}


def goal(entry: Entry) -> int:
    """Return how many times lower than the published error ours is meant to be."""
    cell = entry.cell
    if entry.experiment == "ablation":
        return 1
    return 10 if cell.technique == "bc" or (cell.method != "pinn" and cell.dim > 3) else 100


def compared(entry: Entry, row: Row) -> Row:
    """Return ``row`` with the published figure, and the verdict on both."""
    row = {"experiment": entry.experiment, "table": entry.table} | row
    row["measure"] = row["rmse" if entry.cell.problem == "poisson" else "mse"]
    if entry.published is not None:
        gain = entry.published / row["rel_l2"]
        row |= {"reported": entry.reported, "published": entry.published, "gain": gain}
        row["met"] = gain >= goal(entry)
        return row | {"verdict": f"{'over' if row['met'] else 'UNDER'} {goal(entry)}x"}
    if entry.table is None:
        return row | {"verdict": row.get("limit")}
    row["met"] = row["rel_l2"] <= CONVERGED
    ours = "converges here" if row["met"] else row.get("limit") or "FAILS HERE TOO"
    return row | {"verdict": f"published as failed; {ours}"}


def slim(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in BULKY}


def markdown(rows: Sequence[Row]) -> str:
    """Return the table, without the columns that no row has."""
    used = {key for row in rows for key, value in row.items() if value is not None}
    return table(rows, {key: column for key, column in COLUMNS.items() if key in used})


def write(rows: Sequence[Row], stem: Path) -> None:
    stem.with_suffix(".md").write_text(markdown(rows) + "\n", encoding="utf-8")
    fields = list(dict.fromkeys(key for row in rows for key in slim(row)))
    with stem.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, fields, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def summary(rows: Sequence[Row]) -> str:
    lines = []
    for name in dict.fromkeys(row["experiment"] for row in rows):
        own = [row for row in rows if row["experiment"] == name]
        figures = [row for row in own if "gain" in row]
        failures = [row for row in own if "met" in row and "gain" not in row]
        lines.append(
            {
                "experiment": name,
                "runs": len(own),
                "beaten": _met(figures),
                "least": min((row["gain"] for row in figures), default=None),
                "converged": _met(failures),
                "limits": sum(bool(row.get("limit")) for row in failures) or None,
                "seconds": sum(row["seconds"] for row in own),
            }
        )
    return table(lines, SUMMARY)


def _met(rows: Sequence[Row]) -> str | None:
    return f"{sum(row['met'] for row in rows)} of {len(rows)}" if rows else None


def select(rows: Sequence[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]
