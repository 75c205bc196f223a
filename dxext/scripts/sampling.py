"""Choosing the sites that Gauss-Newton trains on, from a script's own and from fresh ones."""

import copy
from typing import NamedTuple

import deepxde as dde
import numpy as np
from scipy.spatial import cKDTree

from dxext.scripts.terms import Pinned, Term
from dxext.tensors import Array

EVEN_SHARE = 0.05
"""How much of the largest residual every site is taken to have, so that no region is left bare."""


class Sites(NamedTuple):
    """Sites with their shares of a mean."""

    sites: Array
    shares: Array

    @classmethod
    def evenly(cls, sites: Array) -> "Sites":
        return cls(sites, np.full(len(sites), 1 / max(len(sites), 1)))


def fresh_points(data: dde.data.PDE, count: int, rng: np.random.Generator) -> Array:
    """Draw about ``count`` interior points, and boundary and initial ones, if the script does."""
    twin = copy.copy(data)
    twin.anchors, twin.train_x_all, twin.train_distribution = None, None, "pseudo"
    twin.num_domain = count * bool(data.num_domain)
    twin.num_boundary = count // 3 * bool(data.num_boundary)
    twin.num_initial = count // 6 * bool(getattr(data, "num_initial", 0))
    # Geometries draw from NumPy's global generator, which belongs to the user's program.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(rng.integers(2**32))  # noqa: NPY002
    try:
        points = twin.train_points()
    finally:
        np.random.set_state(state)  # noqa: NPY002
    return np.reshape(points, (-1, data.train_x.shape[1])).astype(np.float64)


def pool(term: Term, fresh: Array, most: int, rng: np.random.Generator) -> Sites:
    """Return up to ``most`` of a term's own sites and the ``fresh`` ones, as equal halves.

    Sites that cannot be replaced by fresh ones are all kept.
    """
    own = term.own()
    if not len(fresh):
        return Sites.evenly(own)
    own = own[rng.permutation(len(own))[:most]]
    shares = np.concatenate([Sites.evenly(part).shares / 2 for part in (own, fresh)])
    sites, inverse = np.unique(np.vstack([own, fresh]), axis=0, return_inverse=True)
    return Sites(sites, np.bincount(inverse.ravel(), shares).astype(float))


def grown(
    term: Term, present: Array, candidates: Sites, residuals: Array, count: int, seed: int
) -> Sites:
    """Return the ``present`` sites and up to ``count`` of the ``candidates``, with new shares.

    Each new site is the one whose residual, times its distance from those before, is largest. It
    then stands for the candidates that are nearest to it, so crowding does not change the loss.
    """
    sites = candidates.sites
    if isinstance(term, Pinned) or (len(sites) <= count + len(present) and term.measured):
        return candidates
    if term.measured:
        order = np.random.default_rng(seed).permutation(len(sites))
        return Sites.evenly(sites[order[: len(present) + count]])
    spread = np.ptp(sites, axis=0)
    spread[spread == 0] = 1
    unit = np.asfortranarray(sites / spread)
    distances = np.full(len(sites), float(sites.shape[1]))
    if len(present):
        distances = cKDTree(present / spread).query(unit)[0] ** 2
    need = residuals / (residuals.max() or 1.0) + EVEN_SHARE
    chosen: list[int] = []
    while len(chosen) < count and distances.any():
        chosen.append(int((need * distances).argmax()))
        np.minimum(distances, ((unit - unit[chosen[-1]]) ** 2).sum(1), out=distances)
    present = np.vstack([present, sites[chosen]])
    nearest = cKDTree(present / spread).query(unit)[1]
    # A site that no candidate fell near still holds the net in place.
    shares = np.bincount(nearest, candidates.shares, len(present)) + 0.1 / len(present)
    return Sites(present, shares / shares.sum())
