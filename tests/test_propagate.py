"""Propagation in time, against closed forms and split-step."""

import json

import deepxde as dde
import numpy as np
import pytest
import torch
from dxext.problems import dynamics, schrodinger
from helpers import METHODS

import dxext
from dxext.cli import main
from dxext.reference.measure import relative_l2
from dxext.reference.split_step import split_step

OSCILLATOR, ANSWER = schrodinger.oscillator([1.0], 8)
X = np.linspace(-8, 8, 201)[:, None]


@pytest.mark.parametrize("method", METHODS)
def test_the_driven_oscillator(method):
    motion = dynamics.driven_oscillator()
    e, t = dxext.propagate(*motion[:4], method=method, tol=1e-5), np.linspace(0, 4 * np.pi, 12)
    assert max(relative_l2(e(X, s), motion.exact(X, s)) for s in t) < e.error_estimate < 1e-5
    centre = -2 / 3 * (np.sin(t / 2) - np.sin(t) / 2)
    assert e.mean_position(t)[:, 0] == pytest.approx(centre, abs=1e-6)
    assert e.norm(t) == pytest.approx(1, abs=1e-6)
    assert e.weights @ (np.abs(e(e.nodes, t[5])) * (e.nodes - centre[5])) ** 2 == pytest.approx(0.5)


def test_a_superposition_turns_with_its_phases_and_is_saved(tmp_path):
    states = ANSWER(2).states
    dxext.propagate(OSCILLATOR, lambda x: states(x).sum(1) / 2**0.5, 2).save(tmp_path / "e")
    e = dxext.load(tmp_path / "e")
    assert e(X, 1.3)[:, 0] == pytest.approx(states(X) @ np.exp([-0.65j, -1.95j]) / 2**0.5, abs=1e-7)
    assert (e.energy(1.3), *e.populations(states, 1.3)) == pytest.approx([1, 0.5, 0.5])
    assert e.ionised(lambda x: states(x)[:, :1], [2])[0] == pytest.approx(0.5)
    e.animate(tmp_path / "e.gif", frames=2)
    assert (tmp_path / "e.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("envelope", ["continuous", "sin2", "trapezoid"])
def test_the_two_frames_agree(envelope):
    line, pulse = dde.geometry.Interval(-9, 9), dxext.Pulse(0.4, 4, envelope, cycles=2, ramp=1)

    def ground(x, t=0):
        return np.exp(-(x**2) / 2)

    def potential(x):
        return x**2 / 2

    options = {"method": "drm", "tol": 1e-4}
    moving = dxext.propagate(
        dxext.Schrodinger(line), ground, 2, pulse.kramers_henneberger(potential), **options
    )
    fixed = dxext.propagate(
        dxext.Schrodinger(line, potential),
        lambda x: pulse.to_laboratory(ground, x, 0),
        2,
        pulse.laboratory(),
        **options,
    )
    assert relative_l2(pulse.to_laboratory(moving, X, 1.9), fixed(X, 1.9)) < 1e-5


def test_a_packet_is_absorbed_or_its_reflection_reported():
    free, edge = dxext.Schrodinger(OSCILLATOR.geom), dxext.absorbing_edge(OSCILLATOR.geom, 4, 10)

    def packet(x):
        return np.exp(-(x**2) / 2 + 3j * x)

    with pytest.warns(RuntimeWarning, match="reached a wall"):
        assert dxext.propagate(free, packet, 2.5, tol=0.1).reached_wall
    e = dxext.propagate(free, packet, 2.5, absorber=edge, tol=1e-3)
    x, (psi,) = split_step(free, packet, [2.5], absorber=edge, step=2e-3)
    assert relative_l2(e(x, 2.5)[:, 0], psi) < 1e-4 and e.norm(2.5) < 0.3 * e.norm(0)


def test_two_dimensions():
    problem, answer = schrodinger.well(2)
    e = dxext.propagate(problem, lambda x: torch.sin(np.pi * x / 2).prod(1), 0.3, tol=1e-3)
    assert e([[1, 1]], 0.3).item() == pytest.approx(np.exp(-0.3j * answer(1).energies[0]), abs=1e-4)


@pytest.mark.parametrize(
    ("psi0", "message"),
    [(lambda x: 0 * x, "zero"), (torch.sqrt, "NaN"), (torch.cos, "vanish on the boundary")],
)
def test_bad_initial_states(psi0, message):
    with pytest.raises(ValueError, match=message):
        dxext.propagate(OSCILLATOR, psi0, 1)


def test_the_command(capsys):
    words = (
        "propagate --potential x^2/2 --box=-8:8 --drive x*sin(t/2)/2 --t-end pi --tol 1e-4 --json"
    )
    assert main(words.split()) == 0
    assert json.loads(capsys.readouterr().out)["mean_position"][-1] == pytest.approx(
        [-2 / 3], abs=1e-5
    )
