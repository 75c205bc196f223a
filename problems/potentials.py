"""Harder potentials, with their lowest energies.

Morse, the finite well and hydrogen have closed forms. The rest are from two independent spectral
computations that agree to 13 digits.
"""

import math
from typing import NamedTuple

import deepxde as dde
import torch
from scipy.optimize import brentq
from torch import Tensor

from dxext.equations import Field, Schrodinger


class Levels(NamedTuple):
    problem: Schrodinger
    energies: list[float]


def _line(lower: float, upper: float, potential: Field, energies: list[float]) -> Levels:
    return Levels(Schrodinger(dde.geometry.Interval(lower, upper), potential), energies)


def _square_well_level(n: int) -> float:
    return (
        brentq(lambda k: k + math.asin(k / 10) - n * math.pi / 2, 0, 10, xtol=1e-15) ** 2 / 2 - 50
    )


def _henon_heiles(points: Tensor) -> Tensor:
    x, y = points.T
    return (x**2 + y**2) / 2 + math.sqrt(0.0125) * (x**2 * y - y**3 / 3)


# fmt: off
POTENTIALS = {
    "quartic": _line(-6, 6, lambda x: x**4 / 2, [
        0.53018104524209, 1.8998365149007, 3.7278489689934, 5.8223727556891,
        8.1309130094251, 10.619186459118, 13.264235591841, 16.049298855484,
    ]),
    "double well": _line(-6, 6, lambda x: (x**2 - 3.7) ** 2, [
        2.6483434892035, 2.6484189538503, 7.6101967700098, 7.6186014590429,
        11.762869439678, 12.036264851588, 14.67134200714, 16.251879237421,
    ]),
    "Morse": _line(-4, 28, lambda x: 12.5 * (1 - torch.exp(-x / 2)) ** 2, [
        2.5 * (n + 0.5) - (n + 0.5) ** 2 / 8 for n in range(8)
    ]),
    "finite well": _line(-8, 8, lambda x: -50.0 * (x.abs() < 1), [
        _square_well_level(n) for n in range(1, 8)
    ]),
    "hydrogen": _line(0, 250, lambda r: -1 / r, [-0.5 / n**2 for n in range(1, 7)]),
    "Hénon-Heiles": Levels(Schrodinger(dde.geometry.Rectangle([-8, -8], [8, 8]), _henon_heiles), [
        0.99859477260462, 1.9900767600832, 1.9900767600832,
        2.9562429889878, 2.9853264280644, 2.9853264280644,
    ]),
}

KRAMERS_HENNEBERGER = {
    0: [-0.027704266388294, 0.0012339008261568, 0.0016103653678993, 0.0049923106956551],
    5: [-0.017622678568258, 0.0003073426825733, 0.0017132884132871, 0.0034335021465169],
    10: [-0.011178942757803, -0.0028786845996257, 0.0018525124488535, 0.0026631900005088],
    15: [-0.0081881665213679, -0.0040609031761336, 0.001784752283226, 0.0028812932414014],
    20: [-0.006493557695037, -0.0041916731549751, 0.0011950723524361, 0.003241471254576],
}
"""The four lowest energies with walls at ±60, by α."""
# fmt: on
