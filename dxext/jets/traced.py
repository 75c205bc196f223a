"""Jets and per-point Jacobians of any net made of ``nn.Linear`` layers, by autograd.

Each layer is routed through a function whose backward pass is the same function transposed, so
every use of a weight, at every order of derivative, is a node of the graph. Points are independent,
so one backward pass hands each node an input and a cotangent per point. Their outer products,
summed over the nodes of a layer, are that layer's part of the Jacobian.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import deepxde as dde
import torch
from torch import Tensor
from torch.nn import Linear

from dxext.jets.supplier import Layers, Supplier
from dxext.jets.taylor import Index, Operator

CHUNK = 2048


class Traced(Supplier):
    def __init__(self, net: dde.nn.NN) -> None:
        self.net = net

    def layers(self, x: Tensor) -> Layers:
        *hidden, head = self._linears(x)
        trainable = [p for layer in hidden for p in layer.parameters() if p.requires_grad]
        return Layers(trainable, head.weight, head.bias)

    def derivatives(self, x: Tensor, names: Iterable[Index]) -> dict[Index, Tensor]:
        names = list(names)
        parts = []
        for chunk in x.detach().split(CHUNK):
            with torch.enable_grad():
                y = self._raw(chunk.requires_grad_())
                outputs = [_differentiate(part, chunk, names) for part in y.unbind(1)]
            parts.append({n: torch.stack([o[n].detach() for o in outputs]) for n in names})
        return {name: torch.cat([part[name] for part in parts], 1) for name in names}

    def basis(self, x: Tensor, operator: Operator) -> Tensor:
        width = self._linears(x)[-1].in_features
        constant = operator.terms.get((), torch.zeros_like(next(iter(operator.terms.values()))))
        out = x.new_empty(width + 1, *constant.shape)
        out[-1] = constant
        for points in _chunks(x):
            # Give each point a head of its own: the gradient in it is that point's row.
            heads = x.new_zeros(len(x[points]), width, requires_grad=True)
            with torch.enable_grad():
                for i, total in enumerate(self._totals(x[points], operator.at(points), heads)):
                    out[:-1, i, points] = _gradients(total, [heads])[0].T
        return out.flatten(1)

    def jacobian(self, x: Tensor, operator: Operator, head: Tensor) -> Tensor:
        hidden = self._linears(x)[:-1]
        size = len(self.layers(x).trunk())
        out = x.new_zeros(size, len(next(iter(operator.terms.values()))), len(x))
        for points in _chunks(x):
            taps = {layer: _Tap(layer, len(x[points])) for layer in hidden}
            with torch.enable_grad():
                with _hooks({layer: tap.forward for layer, tap in taps.items()}):
                    totals = self._totals(x[points], operator.at(points), head[:-1])
                for i, total in enumerate(totals):
                    _collect(total, list(taps.values()), out[:, i, points])
        return out.flatten(1)

    def _raw(self, x: Tensor) -> Tensor:
        transform, training = self.net._output_transform, self.net.training
        self.net._output_transform = None
        try:
            return self.net.eval()(x)
        finally:
            self.net._output_transform = transform
            self.net.train(training)

    def _calls(self, x: Tensor) -> tuple[list[tuple[Linear, Tensor, Tensor]], Tensor]:
        """Run the net. Return each linear layer with its input and output, and the net's output."""
        calls: list[tuple[Linear, Tensor, Tensor]] = []

        def record(layer: Linear, inputs: tuple[Tensor], output: Tensor) -> None:
            calls.append((layer, inputs[0], output))

        with _hooks({m: record for m in self.net.modules() if isinstance(m, Linear)}):
            return calls, self._raw(x)

    def _linears(self, x: Tensor) -> list[Linear]:
        with torch.no_grad():
            calls, y = self._calls(x[:2])
        layers = [layer for layer, _, _ in calls]
        covered = {p for layer in layers for p in layer.parameters()}
        others = [n for n, p in self.net.named_parameters() if p.requires_grad and p not in covered]
        ends_linearly = calls and torch.equal(calls[-1][2], y) and layers[-1].bias is not None
        if others or not ends_linearly or len(set(layers)) < len(layers):
            raise NotImplementedError(
                "This needs a net whose parameters are all in nn.Linear layers that it uses once "
                "each, with one such layer last, as in dde.nn.FNN."
                + (f" These parameters are not: {others}." if others else "")
            )
        return layers

    def _totals(self, x: Tensor, operator: Operator, head: Tensor) -> Tensor:
        """Sum each of the m operators, applied to head·features, over the points."""
        x = x.detach().requires_grad_()
        features = self._calls(x)[0][-1][1]
        return operator.apply(_differentiate((features * head).sum(1), x, operator.terms)).sum(1)


def _chunks(x: Tensor) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, len(x), CHUNK)]


def _gradients(total: Tensor, inputs: list[Tensor], graph: bool = False) -> tuple[Tensor, ...]:
    if not total.requires_grad:
        return tuple(map(torch.zeros_like, inputs))
    return torch.autograd.grad(
        total, inputs, retain_graph=True, create_graph=graph, materialize_grads=True
    )


def _differentiate(y: Tensor, x: Tensor, names: Iterable[Index]) -> dict[Index, Tensor]:
    gradients: dict[Index, Tensor] = {}
    values: dict[Index, Tensor] = {(): y}
    for name in names:
        for order, axis in enumerate(name):
            parent = name[:order]
            if parent not in gradients:
                gradients[parent] = _gradients(values[parent].sum(), [x], graph=True)[0]
            values[(*parent, axis)] = gradients[parent][:, axis]
    return values


@contextlib.contextmanager
def _hooks(hooks: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, hook in hooks.items():
            stack.enter_context(module.register_forward_hook(hook))
        yield


@dataclass
class _Tap:
    """Stands in for one layer, and gathers the factors of its weight's per-point gradient."""

    layer: Linear
    count: int
    pairs: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.weight = self.layer.weight.detach().requires_grad_()
        self.shift = self.weight.new_zeros(self.count, len(self.weight), requires_grad=True)

    def forward(self, layer: Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        z = _Product.apply(inputs[0], self.weight, self.pairs, False) + self.shift
        return z if layer.bias is None else z + layer.bias.detach()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, pairs: list, transposed: bool) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.pairs, ctx.transposed = pairs, transposed
        return rows @ (weight if transposed else weight.T)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None, None]:
        rows, weight = ctx.saved_tensors
        # Passes that build a graph are derivatives in x; only the last pass is in the weights.
        if not torch.is_grad_enabled():
            pair = (rows.detach(), cotangent)
            ctx.pairs.append(pair if ctx.transposed else pair[::-1])
        return _Product.apply(cotangent, weight, ctx.pairs, not ctx.transposed), None, None, None


def _collect(total: Tensor, taps: list[_Tap], out: Tensor) -> None:
    """Write the per-point gradient of ``total`` into the (parameters, points) matrix ``out``."""
    # Ask for the weights too, or autograd skips the nodes that lead nowhere else.
    shifts = _gradients(total, [tap.shift for tap in taps] + [tap.weight for tap in taps])
    start = 0
    for tap, shift in zip(taps, shifts, strict=False):
        weight, bias = tap.layer.weight, tap.layer.bias
        if weight.requires_grad:
            block = out[start : start + weight.numel()].unflatten(0, weight.shape)
            for left, right in tap.pairs:
                block.addcmul_(left.T.contiguous()[:, None], right.T.contiguous()[None])
            start += weight.numel()
        tap.pairs.clear()
        if bias is not None and bias.requires_grad:
            out[start : start + len(bias)] = shift.T
            start += len(bias)
