"""Quadrature, normals and vanishing factors for DeepXDE's geometries. Knows no equation."""

from dxext.domain.box import Box, Rule
from dxext.domain.jumps import find_jumps
from dxext.domain.plans import Plan, plan_for

__all__ = ["Box", "Plan", "Rule", "find_jumps", "plan_for"]
