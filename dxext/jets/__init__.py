"""Values, derivatives and per-point parameter Jacobians of nets. Knows no method."""

from dxext.jets.frame import Frame
from dxext.jets.points import PointRows, count_outputs, evaluate, supplier_for, survey
from dxext.jets.rows import Integrals, Rows, Stack, Sum
from dxext.jets.supplier import Layers
from dxext.jets.taylor import Jet, Operator, affine_parts

__all__ = [
    "Frame",
    "Integrals",
    "Jet",
    "Layers",
    "Operator",
    "PointRows",
    "Rows",
    "Stack",
    "Sum",
    "affine_parts",
    "count_outputs",
    "evaluate",
    "supplier_for",
    "survey",
]
