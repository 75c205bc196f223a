"""Reports for people and for programs, and the folder of ``--out``."""

import argparse
import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dxext import plots
from dxext.dynamics.evolution import Evolution
from dxext.eigen import Spectrum
from dxext.reference.report import table
from dxext.results import Result, Solution


class Report(NamedTuple):
    data: dict[str, Any]
    text: str


def plain(value: Any) -> Any:
    """Return what strict JSON can hold: null stands for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value


def claim(args: argparse.Namespace, names: Iterable[str]) -> None:
    """Refuse, before any work, a folder that already has one of these files."""
    if args.out is None:
        return
    if not args.overwrite and (taken := [name for name in names if (args.out / name).exists()]):
        raise FileExistsError(
            f"{args.out} already has {', '.join(taken)}. Choose another --out, or add --overwrite."
        )
    args.out.mkdir(parents=True, exist_ok=True)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Any]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *map(plain, rows)])


def write_json(path: Path, report: Report) -> None:
    path.write_text(json.dumps(plain(report.data), indent=1) + "\n", encoding="utf-8")


def _observables(result: Evolution, count: int) -> tuple[list[str], np.ndarray]:
    t = np.linspace(0, result.t_end, count)
    header = [
        "t",
        "norm",
        "energy without drive",
        *(f"mean {x}" for x in "xy"[: result.domain.dim]),
    ]
    return header, np.column_stack([t, result.norm(t), result.energy(t), result.mean_position(t)])


def report_on(result: Result) -> Report:
    data: dict[str, Any] = {"status": result.status, "seconds": result.seconds, **result.labels}
    lines = [f"{key.replace('_', ' ')}: {text}" for key, text in result.labels.items()]
    if isinstance(result, Spectrum):
        names = "energies", "energy_error", "error_estimate", "levels"
        data |= {name: getattr(result, name) for name in names}
        data["notes"] = [result.notes(state) for state in range(len(result.energies))]
        lines += ["", *repr(result).splitlines()[1:], ""]
    if isinstance(result, Evolution):
        header, rows = _observables(result, 11)
        data |= dict(zip(("times", "norm", "energy"), rows.T, strict=False))
        data["mean_position"] = rows[:, 3:]
        data["reached_wall"] = result.reached_wall
        columns = {name: (name, ".8g") for name in header}
        lines.append(table([dict(zip(header, row, strict=True)) for row in rows], columns))
        lines += ["ψ reached a wall: enlarge the box, or add --absorber."] * result.reached_wall
    if isinstance(result, Solution | Evolution):
        data["error_estimate"] = result.error_estimate
        lines.append(f"estimated relative L2 error: {result.error_estimate:.1e}")
    return Report(data, "\n".join([*lines, f"status: {result.status}, in {result.seconds:.1f} s"]))


def files_of(kind: type, suffix: str = "") -> dict[str, str]:
    """Return the names of the files that ``export`` writes for a kind of result."""
    if issubclass(kind, Evolution):
        pictures = {"plot": "density.png", "film": "density.gif"}
        return {"result": "result.npz", "values": "observables.csv"} | pictures
    stem = "states" if issubclass(kind, Spectrum) else f"solution{suffix}"
    levels = {"levels": "energies.csv"} if issubclass(kind, Spectrum) else {}
    return {
        "result": f"result{suffix}.npz",
        "values": f"{stem}.csv",
        "plot": f"{stem}.png",
    } | levels


def export(result: Spectrum | Solution | Evolution, out: Path, suffix: str = "") -> None:
    """Write the result, its picture, and its values on that picture's slice of the domain."""
    names, domain = files_of(type(result), suffix), result.domain
    result.save(out / names["result"])
    result.plot(out / names["plot"])
    if isinstance(result, Evolution):
        result.animate(out / names["film"])
        write_csv(out / names["values"], *_observables(result, 201))
        return
    x = plots.central_slice(domain, 1001 if domain.dim == 1 else 101)[1]
    x = x[domain.contains(x, 1e-9)]
    length, energy = (
        f" ({unit})" if (unit := result.labels.get(f"{name}_unit")) else ""
        for name in ("length", "energy")
    )
    header = [f"x{axis + 1}{length}" for axis in range(domain.dim)]
    if isinstance(result, Solution):
        write_csv(out / names["values"], [*header, "u"], np.hstack([x, result(x)]))
        return
    states = range(len(result.energies))
    rows = ([*point, *values] for point, values in zip(x, result(x), strict=True))
    write_csv(out / names["values"], [*header, *(f"state {i}" for i in states)], rows)
    columns = result.energies, result.energy_error, result.error_estimate, map(result.notes, states)
    header = ["state", f"energy{energy}", f"energy error{energy}", "state error", "notes"]
    write_csv(out / names["levels"], header, zip(states, *columns, strict=True))
