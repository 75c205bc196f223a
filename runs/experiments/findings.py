"""Whether the study's findings hold under its own recipe."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from dxext.driver import METHODS
from dxext.reference.report import Row, table
from experiments.tables import select
from experiments.trial import COLLAPSED

TIE = 1.25
"""Errors closer than this factor are taken to be alike."""
COLUMNS = {
    "finding": ("finding", ""),
    "problem": ("problem", ""),
    "method": ("method", ""),
    "evidence": ("relative L2 error", ""),
    "verdict": ("verdict", ""),
}


def report(rows: Sequence[Row]) -> str:
    return table(list(findings(rows)), COLUMNS)


def findings(rows: Sequence[Row]) -> Iterator[Row]:
    """Yield a row per claim, problem and method. Several seeds give their geometric mean."""
    plain = [row for row in select(rows, width=None) if not any(row["nodes"])]
    for finding, key, (better, worse), others in (
        ("FB beats BC", "technique", ("fb", "bc"), {"distribution": "uniform"}),
        ("uniform points beat random", "distribution", ("uniform", "pseudo"), {"technique": "fb"}),
    ):
        for problem, method in itertools.product(("well", "poisson"), METHODS):
            own = select(plain, problem=problem, method=method, **others)
            if not select(own, **{key: worse}):
                continue
            first, second = (_error(own, **{key: value}) for value in (better, worse))
            evidence = f"{first:.1e} against {second:.1e}"
            yield _row(finding, problem, method, evidence, _verdict(second / first))

    alone, orthogonal = (select(rows, method="drm", state="2", technique=t) for t in ("fb", "og"))
    fell = all(row.get("limit") == COLLAPSED for row in alone)
    evidence = (
        f"{_error(alone):.1e} (E = {alone[0]['energy']:.2f}); "
        f"with OG {_error(orthogonal):.1e} (E = {orthogonal[0]['energy']:.2f})"
    )
    verdict = "holds" if fell else "disagrees"
    yield _row("Ritz falls from n = 2 without OG", "well", "drm", evidence, verdict)

    wider = _error(rows, width=10) / _error(rows, width=50)
    deeper = _error(rows, depth=1) / _error(rows, depth=4)
    evidence = f"width 10 to 50 divides it by {wider:.2g}, depth 1 to 4 by {deeper:.2g}"
    yield _row("width matters more than depth", "well", "pinn", evidence, _verdict(wider / deeper))


def _error(rows: Sequence[Row], **wanted: object) -> float:
    return geometric_mean(row["rel_l2"] for row in select(rows, **wanted))


def _verdict(ratio: float) -> str:
    return "holds" if ratio > TIE else "disagrees" if ratio < 1 / TIE else "no difference"


def _row(*values: str) -> Row:
    return dict(zip(COLUMNS, values, strict=True))
