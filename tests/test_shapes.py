"""Rules, normals and factors on random shapes, against exact geometry."""

import deepxde as dde
import numpy as np
import pytest
import shapely
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import ellipe

import dxext
from dxext.domain import domain_of

g = dde.geometry
seeds = st.integers(0, 10**6).map(np.random.default_rng)


def rules(geom, size=1500):
    """Return the interior and boundary rules, each with weights that are true measures."""
    domain = domain_of(geom)
    plan = domain.plan(size, 0)
    inside, wall = domain.interior(plan), domain.boundary(plan)
    return inside, domain.volume * inside.weights, wall, domain.volume * wall.weights


def random_polygon(rng, count):
    angles = (np.arange(count) + 0.8 * rng.random(count)) * 2 * np.pi / count
    return rng.uniform(0.3, 1, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])


def random_shape(rng):
    centre = rng.uniform(-0.4, 0.4, 2)
    return [
        lambda: g.Disk(centre, rng.uniform(0.3, 1)),
        lambda: g.Ellipse(centre, rng.uniform(0.7, 1.2), rng.uniform(0.2, 0.7), rng.uniform(0, 3)),
        lambda: g.StarShaped(centre, 0.8, *rng.uniform(-0.09, 0.09, (2, 3))),
        lambda: g.Polygon(centre + random_polygon(rng, 6)),
        lambda: g.Rectangle(centre - 0.5, centre + rng.uniform(0.1, 0.6, 2)),
    ][rng.integers(5)]()


@given(seeds, st.integers(5, 14), st.floats(-5, 4))
def test_polygons_have_their_area_perimeter_and_centroid(rng, count, scale):
    vertices = (random_polygon(rng, count) + rng.normal(size=2)) * 10**scale
    inside, areas, _, lengths = rules(g.Polygon(vertices))
    exact = shapely.Polygon(vertices)
    assert (areas.sum(), lengths.sum()) == pytest.approx(
        (exact.area, exact.length), rel=1e-12, abs=0
    )
    assert inside.weights @ inside.x == pytest.approx(
        exact.centroid.coords[0], abs=10**scale * 1e-12
    )


@given(st.floats(0.05, 1), st.floats(0, 3))
def test_ellipses_have_their_perimeter_and_moments(minor, angle):
    geom = g.Ellipse([1, 2], 1, minor, angle)
    inside, areas, _, lengths = rules(geom)
    assert geom.inside(inside.x).all()
    assert lengths.sum() == pytest.approx(4 * ellipe(1 - minor**2), rel=1e-8)
    moment = areas @ ((inside.x - [1, 2]) ** 2).sum(1)
    assert moment == pytest.approx(np.pi * minor * (1 + minor**2) / 4, rel=1e-8)


@given(seeds)
def test_combined_shapes_add_up_and_obey_the_divergence_theorem(rng):
    a, b = random_shape(rng), random_shape(rng)
    try:
        union, common, rest = (domain_of(geom).volume for geom in (a | b, a & b, a - b))
    except ValueError as error:
        assume("empty" not in str(error))
        raise
    assert union + common == pytest.approx(domain_of(a).volume + domain_of(b).volume, rel=1e-10)
    assert rest + common == pytest.approx(domain_of(a).volume, rel=1e-10)
    for geom in (a | b, a - b):
        inside, areas, wall, lengths = rules(geom, 3000)
        outflow = lengths @ (np.sin(wall.x[:, ::-1] + wall.x**2) * wall.normals).sum(1)
        divergence = areas @ (2 * inside.x * np.cos(inside.x[:, ::-1] + inside.x**2)).sum(1)
        assert outflow == pytest.approx(divergence, abs=1e-7)


@pytest.mark.parametrize(
    ("geom", "volume", "surface", "error"),
    [
        (g.Rectangle([-1, -1], [1, 1]) - g.Rectangle([0, -1], [1, 0]), 3, 8, 1e-13),
        (g.Rectangle([0, 0], [1, 1]) | g.Rectangle([1, 0], [2, 2]), 3, 8, 1e-13),
        (g.Disk([0, 0], 1) - g.Disk([0.5, 0], 0.5), 0.75 * np.pi, 3 * np.pi, 1e-3),
        (g.Sphere([1, 2, 3], 2), 32 * np.pi / 3, 16 * np.pi, 1e-13),
        (g.Hypersphere([0] * 4, 1), np.pi**2 / 2, 2 * np.pi**2, 1e-13),
        (g.Cuboid([0] * 3, [2] * 3) - g.Sphere([1] * 3, 0.5), 8 - np.pi / 6, 24 + np.pi, 1e-3),
    ],
)
def test_shared_edges_cusps_and_solids(geom, volume, surface, error):
    _, volumes, wall, areas = rules(geom)
    assert (volumes.sum(), areas.sum()) == pytest.approx((volume, surface), rel=error)
    assert areas @ (wall.x * wall.normals).sum(1) == pytest.approx(geom.dim * volume, rel=2e-2)


@given(seeds)
def test_factors_are_signed_and_vanish_to_first_order(rng):
    geom = random_shape(rng) | random_shape(rng) if rng.random() < 0.4 else random_shape(rng)
    inside, _, wall, _ = rules(geom, 100)
    x = torch.tensor(np.vstack([wall.probes, inside.x]), requires_grad=True)
    factor = dxext.ForcedBoundary(geom)(x, torch.ones(len(x), 1))[:, 0]
    slope, count = torch.autograd.grad(factor.sum(), x)[0], len(wall.x)
    assert factor[:count].abs().max() < 1e-10 and factor[count:].min() > 0
    assert slope[:count].norm(dim=1).min() > 1e-5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: g.Disk([0, 0], 1) & g.Disk([3, 0], 1), "empty"),
        (lambda: g.Disk([0, 0], 1) - g.Disk([0, 0], 2), "empty"),
        (lambda: g.Sphere([0] * 3, 1) & g.Sphere([3] * 3, 1), "empty"),
        (lambda: g.Disk([0, 0], 0), "empty"),
        (lambda: g.Polygon([[0, 0], [2, 1], [2, 0], [0, 2]]), "crosses itself"),
        (lambda: g.StarShaped([0, 0], 1, [0, 1.5], [0, 0]), "crosses itself"),
    ],
)
def test_bad_shapes(build, message):
    with pytest.raises(ValueError, match=message):
        dxext.Schrodinger(build())
