"""Quadrature, normals and vanishing factors for DeepXDE's geometries. Knows no equation."""

from dxext.domain.box import Box, Rule
from dxext.domain.plans import Plan, plan_for
from dxext.domain.scatter import Scatter
from dxext.domain.survey import fitted_to

__all__ = ["Box", "Plan", "Rule", "Scatter", "fitted_to", "plan_for"]
