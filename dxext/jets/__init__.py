"""Values, derivatives and per-point parameter Jacobians of nets. Knows no method."""

from dxext.jets.rows import Integrals, PointRows, Rows, Stack, evaluate, supplier_for, survey
from dxext.jets.supplier import Layers
from dxext.jets.taylor import Jet, Operator, affine_parts

__all__ = [
    "Integrals",
    "Jet",
    "Layers",
    "Operator",
    "PointRows",
    "Rows",
    "Stack",
    "affine_parts",
    "evaluate",
    "supplier_for",
    "survey",
]
