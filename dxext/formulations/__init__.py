"""PINN, Deep Ritz and WAN: each turns a callback and a rule into a merit. None takes a step."""

from dxext.formulations.base import Formulation
from dxext.formulations.method import Method, Objective
from dxext.formulations.ritz import DeepRitz
from dxext.formulations.strong import StrongForm
from dxext.formulations.weak import WeakForm

__all__ = ["DeepRitz", "Formulation", "Method", "Objective", "StrongForm", "WeakForm"]
