"""What one run is, and the runs that make up each experiment."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dxext.driver import METHODS

TECHNIQUES = ("bc", "fb", "og", "fn")
FIRST_NUMBER = {"poisson": 0, "well": 1, "oscillator": 0, "kh": 0}
"""The quantum number of the ground state."""
OMEGA = 2**0.5
EXPERIMENTS = ("poisson", "well", "oscillator", "no-data", "ablation", "kh", "kh-alpha")
SAMPLED = ("pinn", "drm")
"""The methods that the recipe also runs on random points."""
BY_TABLE = {"4.8": "no-data", "4.9": "ablation", "5.2": "kh-alpha"}


@dataclass(frozen=True)
class Cell:
    """One run. ``nodes`` counts the state's nodes along each axis, and ``data`` is a fraction."""

    problem: str
    dim: int
    method: str
    technique: str
    nodes: tuple[int, ...] = ()
    data: float = 0.0
    alpha: float | None = None
    omega: tuple[float, ...] | None = None
    width: int | None = None
    depth: int | None = None
    activation: str | None = None
    preset: str | None = None
    distribution: str | None = None
    seed: int = 0

    @property
    def state(self) -> str | None:
        numbers = [str(count + FIRST_NUMBER[self.problem]) for count in self.nodes]
        return f"({','.join(numbers)})" if len(numbers) > 1 else next(iter(numbers), None)

    def as_published(self) -> "Cell":
        """Return this cell without the fields that the study's tables do not tell apart."""
        omega = None if self.omega == (OMEGA,) * self.dim else self.omega
        return replace(self, omega=omega, preset=None, distribution=None, seed=0)

    @property
    def name(self) -> str:
        given = [f"{key}={value}" for key, value in asdict(self).items() if value not in (None, ())]
        return re.sub(r"[^\w=.-]+", "_", " ".join(given))


@dataclass(frozen=True)
class Entry:
    """A cell in an experiment. ``published`` is a relative L2 error, or None if there is none."""

    experiment: str
    cell: Cell
    table: str | None = None
    reported: float | None = None
    published: float | None = None


def entries() -> list[Entry]:
    return [*_published(), *(Entry("recipe", cell) for cell in _recipe())]


def _published() -> Iterator[Entry]:
    lines = Path(__file__).with_name("published.csv").read_text(encoding="utf-8").splitlines()
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        problem, dim, table = row["problem"], int(row["dim"]), row["table"]
        first, numbers = FIRST_NUMBER[problem], re.findall(r"\d+", row["state"])
        nodes = (0,) * dim if row["state"] == "ground" else tuple(int(n) - first for n in numbers)
        cell = Cell(problem, dim, row["method"].lower(), row["technique"].lower() or "fb", nodes)
        if share := re.search(r"(\d+)% data", row["setting"]):
            cell = replace(cell, data=int(share[1]) / 100)
        if alpha := re.search(r"alpha (\d+)", row["setting"]):
            cell = replace(cell, alpha=float(alpha[1]))
        if net := re.search(r"(\d) layers of (\d+)", row["setting"]):
            # The study names no aids here, but its 3 x 50 PINN is that of its table for FN.
            shape = {"depth": int(net[1]), "width": int(net[2]), "activation": "tanh"}
            cell = replace(cell, technique="fn", data=0.25, **shape)  # type: ignore[arg-type]
        figures = [float(row[key]) if row[key] else None for key in ("reported", "relative_l2")]
        yield Entry(BY_TABLE.get(table, problem), cell, table, *figures)


def _recipe() -> Iterator[Cell]:
    """Yield the runs that put the study's findings to the test, under its own recipe."""
    well = Cell("well", 1, "pinn", "fb", (0,), 0.25, preset="study", distribution="uniform")
    poisson = replace(well, problem="poisson", dim=2, nodes=(), data=0.0)
    for cell, method in itertools.product((well, poisson), METHODS):
        yield replace(cell, method=method, technique="bc")
        yield replace(cell, method=method)
        if method in SAMPLED:
            yield replace(cell, method=method, distribution="pseudo")
    for technique in ("fb", "og"):
        yield replace(well, method="drm", technique=technique, nodes=(1,))
    for depth, width in itertools.product((1, 4), (10, 50)):
        yield replace(well, technique="fn", nodes=(4,), depth=depth, width=width)
