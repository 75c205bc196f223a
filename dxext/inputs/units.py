"""Systems of units for H = -ħ²Δ/(2 mass) + V."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from scipy import constants

LENGTHS = {"bohr", "nm", "å", "angstrom", "pm", "um", "µm", "m"}
ENERGIES = {"hartree", "ev", "mev", "kev", "ry", "j"}


class Units(NamedTuple):
    length: str
    energy: str
    electron_mass: float
    """In these units, with ħ = 1."""

    def require_matching(self, headings: Sequence[str]) -> None:
        """Refuse a table whose header, as in "x (nm)", names other units."""
        for heading in headings:
            for word in re.split(r"\W+|_", heading)[1:]:
                if word.lower() in (LENGTHS | ENERGIES) - {
                    self.length.lower(),
                    self.energy.lower(),
                }:
                    raise ValueError(
                        f"The column {heading!r} is in {word}, but the units are {self.length} and "
                        f"{self.energy}. Give --units, or convert the column."
                    )


UNITS = {
    "atomic": Units("bohr", "hartree", 1.0),
    "nm-eV": Units(
        "nm", "eV", constants.m_e * constants.eV * constants.nano**2 / constants.hbar**2
    ),
}


def units_named(name: str) -> Units:
    words = set(re.split(r"[\W_]+", name.lower()))
    for key, units in UNITS.items():
        if words <= set(key.lower().split("-")):
            return units
    raise ValueError(f"Unknown units {name!r}. Choose from {', '.join(UNITS)}.")
