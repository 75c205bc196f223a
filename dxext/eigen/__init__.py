"""Eigenstates, on the same optimisers and training loop as every other problem."""

from dxext.eigen.data import Eigenproblem, Orthogonality
from dxext.eigen.spectrum import Spectrum
from dxext.eigen.states import eigenstates

__all__ = ["Eigenproblem", "Orthogonality", "Spectrum", "eigenstates"]
