"""Jets of a stock ``FNN`` or ``PFNN``, carried forward through its layers."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import deepxde as dde
import torch
from torch import Tensor
from torch.nn import Linear

from dxext.jets.activations import Table, is_elementwise, table_for
from dxext.jets.channels import Activated, Channels
from dxext.jets.frame import Factors
from dxext.jets.layered import Layered, layers_of
from dxext.jets.supplier import Layers, Operators, at, count_of, names_of, slices
from dxext.jets.taylor import Index

CPU_CHUNK = 2**19
GPU_CHUNK = 2**25
"""Entries of one layer's jet that are worked on at once. On a CPU they fit the cache."""


class _Stage:
    """Linear layers side by side. Each reads all the features, or those of its own subnet."""

    def __init__(self, module: torch.nn.Module, before: "_Stage | None") -> None:
        self.parallel = isinstance(module, torch.nn.ModuleList)
        self.linears: list[Any] = list(module.children()) if self.parallel else [module]
        ends = [0, *itertools.accumulate(layer.out_features for layer in self.linears)]
        self.width, self.targets = ends[-1], [slice(*pair) for pair in itertools.pairwise(ends)]
        self.sources = [slice(None)] * len(self.linears)
        if self.parallel and before is not None and before.parallel:
            self.sources = before.targets

    def blocks(self) -> Iterator[tuple[Linear, slice, slice]]:
        return zip(self.linears, self.sources, self.targets, strict=True)

    def forward(self, jet: Tensor) -> Tensor:
        parts = [_times(layer.weight, jet[:, source]) for layer, source, _ in self.blocks()]
        for part, layer in zip(parts, self.linears, strict=True):
            part[0] += layer.bias[:, None]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def backward(self, cotangent: Tensor) -> Tensor:
        parts = [_times(layer.weight.T, cotangent[:, target]) for layer, _, target in self.blocks()]
        return sum(parts[1:], parts[0]) if self.sources[0] == slice(None) else torch.cat(parts, 1)

    def factors(self, cotangent: Tensor, jet: Tensor) -> list[Factors]:
        return [
            Factors(layer, cotangent[:, target], jet[:, source], cotangent[0, target])
            for layer, source, target in self.blocks()
        ]


def _times(matrix: Tensor, jet: Tensor) -> Tensor:
    if matrix.shape[1] == 1:
        return matrix * jet
    return torch.bmm(matrix.contiguous().expand(len(jet), -1, -1), jet)


class _Chunk(NamedTuple):
    """What stays the same at some points while the weights change."""

    points: slice
    channels: Channels
    inputs: Tensor
    reading: Tensor
    """(m, channels, outputs, n): the weights that turn the outputs' jets into the m rows."""


def is_dense(net: dde.nn.NN) -> bool:
    """Say whether ``net`` is a stock net with stock activations, and no other parameters."""
    if type(net) not in (dde.nn.FNN, dde.nn.PFNN):
        return False
    activations = net.activation if isinstance(net.activation, list) else [net.activation]
    features = net._input_transform
    trained = features.parameters() if isinstance(features, torch.nn.Module) else []
    return all(map(is_elementwise, activations)) and not any(p.requires_grad for p in trained)


class Dense(Layered):
    def __init__(self, net: dde.nn.NN) -> None:
        self.net = net
        self.stages: list[_Stage] = []
        for module in net.linears if isinstance(net, dde.nn.FNN) else net.layers:
            self.stages.append(_Stage(module, self.stages[-1] if self.stages else None))
        given = net.activation
        activations = given if isinstance(given, list) else [given] * len(self.stages)
        self.tables: list[Table] = list(map(table_for, activations[:-1]))
        self._last: tuple[Tensor, Operators, list[_Chunk]] | None = None
        self._inputs: tuple[Tensor, list[Index], Channels, Tensor] | None = None

    def layers(self, x: Tensor) -> Layers:
        hidden = [layer for stage in self.stages[:-1] for layer in stage.linears]
        return layers_of(hidden, self.stages[-1].linears)

    @torch.no_grad()
    def derivatives(self, x: Tensor, names: Iterable[Index]) -> dict[Index, Tensor]:
        names = list(names)
        if self._inputs is None or self._inputs[0] is not x or self._inputs[1] != names:
            channels = Channels(names)
            self._inputs = x, names, channels, channels.of(x, self.net._input_transform)
        channels, inputs = self._inputs[2:]
        parts = inputs.split(self._step(x, len(inputs)), 2)
        jet = torch.cat([self.stages[-1].forward(self._trunk(channels, h)[0]) for h in parts], 2)
        return {name: jet[channels.index[name]] for name in names}

    @torch.no_grad()
    def apply(self, x: Tensor, operators: Operators) -> Tensor:
        chunks = self._chunks(x, operators)
        return torch.cat([self._read(c, self._trunk(c.channels, c.inputs)[0]) for c in chunks], 1)

    def apply_with_graph(self, x: Tensor, operators: Operators) -> Tensor:
        """Return ``apply`` as one node of a graph that leads to the parameters."""
        linears = [layer for stage in self.stages for layer in stage.linears]
        parameters = [p for layer in linears for p in (layer.weight, layer.bias)]
        return _Applied.apply(self, self._chunks(x, operators), *parameters)

    @torch.no_grad()
    def basis(self, x: Tensor, operators: Operators) -> Tensor:
        head = self.stages[-1]
        sources = [s for layer, s, _ in head.blocks() for _ in range(layer.out_features)]
        out = x.new_zeros(len(operators), self.layers(x).width + 1, count_of(operators), len(x))
        for chunk in self._chunks(x, operators):
            jet = self._trunk(chunk.channels, chunk.inputs)[0]
            for block, output in zip(out, operators, strict=True):
                features, weights = jet[:, sources[output]], chunk.reading[:, :, output]
                rows = (features[:, :, None] * weights.transpose(0, 1)[:, None]).sum(0)
                block[: len(rows), :, chunk.points] = rows
                block[-1, :, chunk.points] = weights[:, 0]
        return out.flatten(0, 1).flatten(1)

    @torch.no_grad()
    def factors(
        self, x: Tensor, operators: Operators
    ) -> Iterator[tuple[int, slice, list[Factors]]]:
        for chunk in self._chunks(x, operators):
            tape = self._trunk(chunk.channels, chunk.inputs, taped=True)[1]
            for row, cotangent in enumerate(chunk.reading):
                factors = self._backward(chunk, tape, cotangent)
                yield row, chunk.points, factors[: -len(self.stages[-1].linears)]

    def _step(self, x: Tensor, channels: int) -> int:
        """Return the length of the fewest equal chunks of the points."""
        entries = len(x) * channels * max(stage.width for stage in self.stages)
        return max(-(-len(x) // -(-entries // (GPU_CHUNK if x.is_cuda else CPU_CHUNK))), 64)

    def _chunks(self, x: Tensor, operators: Operators) -> list[_Chunk]:
        if self._last is None or self._last[0] is not x or self._last[1] is not operators:
            parts = slices(len(x), self._step(x, len(self._channels(operators)[0].names) + 1))
            self._last = x, operators, [self._chunk(x, p, at(operators, p)) for p in parts]
        return self._last[2]

    def _channels(self, operators: Operators) -> tuple[Channels, bool]:
        """Return the channels, and whether the last is the whole operator but for its value."""
        if len(operators) > 1 or count_of(operators) > 1 or names_of(operators) == [()]:
            return Channels(names_of(operators)), False
        (operator,) = operators.values()
        return Channels([], {name: c[0] for name, c in operator.terms.items() if name}), True

    def _chunk(self, x: Tensor, points: slice, operators: Operators) -> _Chunk:
        channels, mixed = self._channels(operators)
        inputs = channels.of(x[points], self.net._input_transform)
        reading = x.new_zeros(
            count_of(operators), len(inputs), self.stages[-1].width, len(x[points])
        )
        for output, operator in operators.items():
            for name, c in operator.terms.items():
                if name and mixed:
                    reading[:, -1, output] = 1
                else:
                    reading[:, channels.index[name], output] = c
        return _Chunk(points, channels, inputs, reading)

    def _trunk(
        self, channels: Channels, jet: Tensor, taped: bool = False
    ) -> tuple[Tensor, list[Activated]]:
        """Return the jet of the last hidden layer, and if ``taped`` each activation's record."""
        tape = []
        for stage, table in zip(self.stages, self.tables, strict=False):
            activated = Activated(channels, table, stage.forward(jet), taped)
            jet = activated.values
            tape += [activated] * taped
        return jet, tape

    def _read(self, chunk: _Chunk, features: Tensor) -> Tensor:
        return (chunk.reading * self.stages[-1].forward(features)).sum((1, 2))

    def _backward(self, chunk: _Chunk, tape: list[Activated], cotangent: Tensor) -> list[Factors]:
        """Return the factors of every layer, given the cotangent of the outputs' jet."""
        factors: list[Factors] = []
        for stage, activated in zip(self.stages[:0:-1], tape[::-1], strict=True):
            factors = stage.factors(cotangent, activated.values) + factors
            cotangent = activated.backward(stage.backward(cotangent))
        return self.stages[0].factors(cotangent, chunk.inputs) + factors


class _Applied(torch.autograd.Function):
    """``Dense.apply`` as one node of a graph, with the backward pass written out."""

    @staticmethod
    def forward(ctx: Any, dense: Dense, chunks: list[_Chunk], *parameters: Tensor) -> Tensor:
        passes = [dense._trunk(chunk.channels, chunk.inputs, taped=True) for chunk in chunks]
        ctx.dense, ctx.tapes = dense, [(c, p[1]) for c, p in zip(chunks, passes, strict=True)]
        return torch.cat([dense._read(c, p[0]) for c, p in zip(chunks, passes, strict=True)], 1)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        parts = []
        while ctx.tapes:
            chunk, tape = ctx.tapes.pop()
            cotangent = (chunk.reading * weights[:, None, None, chunk.points]).sum(0)
            factors = ctx.dense._backward(chunk, tape, cotangent)
            parts.append([gradient for f in factors for gradient in f.gradients()])
        return None, None, *(sum(part[1:], part[0]) for part in zip(*parts, strict=True))
