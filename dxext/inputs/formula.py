"""Formulas, which are read as mathematics and never run as Python."""

import ast
import copy
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

MAX_LENGTH = 2000
SPELLINGS = str.maketrans(
    {"^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "π": "pi", "²": "**2", "³": "**3"}
)
CONSTANTS = {"pi": math.pi, "e": math.e}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow, ast.Mod: operator.mod,
    ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
PLAIN = """sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh acosh atanh
    exp expm1 log log2 log10 sqrt abs sign floor ceil erf erfc"""
FUNCTIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    **{name: (1, getattr(torch, name)) for name in PLAIN.split()},
    "ln": (1, torch.log),
    "sech": (1, lambda t: 1 / t.cosh()),
    "step": (1, lambda t: (t > 0).double()),
    "atan2": (2, torch.atan2),
    "min": (2, torch.minimum),
    "max": (2, torch.maximum),
    "where": (3, lambda condition, a, b: torch.where(condition != 0, a, b)),
    "sum": (1, functools.partial(torch.sum, dim=1, keepdim=True)),
    "prod": (1, functools.partial(torch.prod, dim=1, keepdim=True)),
}
"""Each with its number of arguments."""


class Formula:
    """A function of ``dim`` coordinates, such as ``"a * x^2 + sin(pi * y)"``.

    The coordinates are x, y and z, or x1, x2 and so on, and r is the distance from the origin.
    Inside ``sum`` and ``prod``, which run over the axes, x is each coordinate in turn.
    """

    def __init__(self, text: str, dim: int, parameters: Mapping[str, float] | None = None) -> None:
        self.text = text
        self.parameters: dict[str, Any] = dict(parameters or {})
        self.axes = dict(zip("xyz", range(dim), strict=False)) | {
            f"x{i + 1}": i for i in range(dim)
        }
        if taken := sorted(self.parameters.keys() & {*self.axes, "r", *CONSTANTS, *FUNCTIONS}):
            raise ValueError(f"{taken[0]!r} cannot name a parameter: it has a meaning already.")
        if len(text) > MAX_LENGTH:
            raise ValueError(f"The formula has {len(text)} characters; the limit is {MAX_LENGTH}.")
        try:
            self.tree = ast.parse(" ".join(text.translate(SPELLINGS).split()), mode="eval").body
            self(torch.ones(1, dim))
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise ValueError(
                f"Cannot read the formula {text!r}. Check its brackets, and write products with *."
            ) from None
        self.names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}

    def __call__(self, x: Tensor, **columns: Tensor) -> Tensor:
        """``columns`` give parameters a value per point."""
        if columns:
            twin = copy.copy(self)
            twin.parameters = self.parameters | columns
            return twin(x)
        return self._value(self.tree, x, spread=False).expand(len(x), 1)

    def _value(self, node: ast.expr, x: Tensor, *, spread: bool) -> Tensor:
        value = functools.partial(self._value, x=x, spread=spread)
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return x.new_tensor(float(number))
            case ast.Name(id=name):
                return self._named(name, x, spread)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](value(left), value(right))
            case ast.Compare(left=left, ops=ops, comparators=rest) if OPERATORS.keys() >= set(
                map(type, ops)
            ):
                sides = list(map(value, [left, *rest]))
                holds = (OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops))
                return functools.reduce(operator.and_, holds).double()
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
                count, function = FUNCTIONS[name]
                if len(arguments) != count:
                    raise ValueError(f"{name} takes {count} argument(s), not {len(arguments)}.")
                if name in ("sum", "prod"):
                    return function(value(arguments[0], spread=True).expand_as(x))
                return function(*map(value, arguments))
        raise ValueError(
            f"{ast.unparse(node)!r} is not allowed in a formula, which takes numbers, + - * / ^, "
            f"comparisons, and the functions {', '.join(FUNCTIONS)}."
        )

    def _named(self, name: str, x: Tensor, spread: bool) -> Tensor:
        if name in self.axes:
            return x if spread and name == "x" else x[:, self.axes[name], None]
        if name == "r":
            return x.norm(dim=1, keepdim=True)
        numbers = CONSTANTS | self.parameters
        if name not in numbers:
            raise ValueError(
                f"Unknown name {name!r} in the formula. In {x.shape[1]}-D it may use "
                f"{', '.join([*self.axes, 'r', *numbers])}."
            )
        return torch.as_tensor(numbers[name], dtype=x.dtype, device=x.device)
