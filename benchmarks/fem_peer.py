"""Our time beside that of scikit-fem's quadratic elements, at the errors that those reach."""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import skfem
from dxext.problems import poisson, shapes
from scipy.sparse.linalg import eigsh
from skfem.models.poisson import laplace, mass, unit_load

import dxext
from dxext.reference import report
from dxext.reference.measure import warm_up

CENTRE = 0.07367135328151382
MESHES: dict[str, Callable[[int], skfem.Mesh]] = {
    "torsion": lambda n: skfem.MeshTri.init_symmetric().refined(n),
    "disk": skfem.MeshTri2.init_circle,
    "l-shape": lambda n: skfem.MeshTri.init_lshaped().refined(n),
}
TOLERANCES = (0.3, 3e-2, 3e-3, 3e-4, 1e-5, 1e-7, 1e-9)
COLUMNS = {
    "case": ("case", ""),
    "unknowns": ("its unknowns", ","),
    "error": ("error", ".0e"),
    "theirs": ("scikit-fem, s", ".3f"),
    "ours": ("ours, s", ".2f"),
    "winner": ("winner", ""),
}


def level_error(case: str, found: np.ndarray) -> float:
    return float(np.abs(np.sort(found) - shapes.LEVELS[case]).max() / shapes.LEVELS[case][-1])


def by_elements(case: str, seconds: float) -> Iterator[report.Row]:
    """Refine uniformly until the next mesh would take longer than ``seconds``."""
    for refinements in range(3, 12):
        start = time.perf_counter()
        basis = skfem.Basis(MESHES[case](refinements), skfem.ElementTriP2())
        stiffness, walls = laplace.assemble(basis), basis.get_dofs()
        if case == "torsion":
            u = skfem.solve(*skfem.condense(stiffness, unit_load.assemble(basis), D=walls))
            error = abs((basis.probes(np.full((2, 1), 0.5)) @ u).item() / CENTRE - 1)
        else:
            a, b = skfem.condense(stiffness, mass.assemble(basis), D=walls, expand=False)
            error = level_error(case, eigsh(a, 6, b, sigma=0, return_eigenvectors=False))
        spent = time.perf_counter() - start
        yield {"case": case, "unknowns": int(basis.N), "error": error, "theirs": spent}
        if 6 * spent > seconds:
            return


@functools.cache
def by_nets(case: str, tol: float) -> tuple[float, float]:
    """Return the error and the seconds, which include the error estimate."""
    if case == "torsion":
        u = dxext.solve(poisson.torsion().problem, tol=tol)
        return abs(u([[0.5, 0.5]]).item() / CENTRE - 1), u.seconds
    s = dxext.eigenstates(shapes.drum(case), 6, tol=tol)
    return level_error(case, s.energies), s.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--out", type=Path, default=Path("out/fem_peer.json"))
    args = parser.parse_args()
    warm_up()
    rows = []
    for case in MESHES:
        for row in by_elements(case, args.seconds):
            runs = (by_nets(case, tol) for tol in TOLERANCES)
            ours = next((spent for error, spent in runs if error <= row["error"]), None)
            wins = ours is not None and ours < row["theirs"]
            rows.append(row | {"ours": ours, "winner": "dxext" if wins else "scikit-fem"})
    print(report.table(rows, COLUMNS))
    report.write_rows(rows, args.out)


if __name__ == "__main__":
    main()
