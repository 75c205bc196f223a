"""PINN, Deep Ritz and WAN: each turns a callback and a rule into a merit. None takes a step."""

from dxext.formulations.base import Formulation, Objective
from dxext.formulations.ritz import DeepRitz
from dxext.formulations.strong import StockForm, StrongForm
from dxext.formulations.weak import WeakForm

__all__ = ["DeepRitz", "Formulation", "Objective", "StockForm", "StrongForm", "WeakForm"]
