"""Eigenstates, on the same optimisers and training loop as every other problem."""

from dxext.eigen.data import Eigenproblem, Orthogonality
from dxext.eigen.states import Spectrum, eigenstates

__all__ = ["Eigenproblem", "Orthogonality", "Spectrum", "eigenstates"]
