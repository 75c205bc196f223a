"""Fitting a fresh net's first layer to the domain and to the solution's scale."""

from collections.abc import Callable

import numpy as np
import torch

from dxext.formulations.systems import System
from dxext.jets.dense import Dense
from dxext.linalg import Span
from dxext.tensors import Array, to_tensor

STEEPNESSES = [2.0**n for n in range(-2, 7)]
ALWAYS_TRIED = 16
"""A net sees little of a wave until it nearly resolves it, so early doublings may gain nothing."""
RIDGE = 1e-6


def initialise(
    system: System, score: Callable[[], float], fronts: list[Array], rng: np.random.Generator
) -> None:
    """Change a net whose hidden biases are still zero, as DeepXDE leaves them.

    Without biases every feature is odd in x, so on a domain around the origin the exact head of an
    even solution is zero, and so is the Jacobian of the trunk. A stock net's first layer is also
    centred on the points, at the steepness whose head gives the best ``score``, and up to a quarter
    of its units start on the ``fronts``: training takes long to make a unit that steep.
    """
    block = system.metric.blocks()[0]
    layers = block.supplier.layers(block.x)
    fresh = {p for p in layers.hidden if p.ndim == 1 and not p.any()}
    for parameter in (p for p in layers.hidden if p in fresh):
        parameter.data += to_tensor(rng.normal(0, 0.3, len(parameter)))
    if not isinstance(block.supplier, Dense):
        return
    first = block.supplier.stages[0].linears
    if not all(layer.bias in fresh and layer.weight.requires_grad for layer in first):
        return
    transform = block.net._input_transform or torch.clone
    features, straddles = transform(block.x).detach(), [transform(to_tensor(x)) for x in fronts]
    reach = (features.amax(0) - features.amin(0)) / 2
    reach = torch.where(reach > 0, reach, 1.0)
    weights = [
        layer.weight.detach() / layer.weight.square().sum(1).mean().sqrt() for layer in first
    ]
    centres = [features[rng.integers(len(features), size=len(weight))] for weight in weights]
    head = layers.head()

    @torch.no_grad()
    def use(steepness: float) -> None:
        layers.set_head(head)
        for layer, weight, centre in zip(first, weights, centres, strict=True):
            layer.weight.copy_(steepness * weight / reach)
            for unit, (low, high) in enumerate(straddles[: len(weight) // 4]):
                layer.weight[unit] = 2 * (high - low) / (high - low).square().sum()
                centre[unit] = (low + high) / 2
            layer.bias.copy_(-(layer.weight * centre).sum(1))

    costs: dict[float, float] = {}
    for steepness in STEEPNESSES:
        if steepness > max(ALWAYS_TRIED, 2 * min(costs, key=costs.__getitem__, default=0)):
            break
        use(steepness)
        # A gentler net is better between its points, and is easier to train.
        costs[steepness] = steepness * _reachable(system, score)
    use(min(costs, key=costs.__getitem__))


def _reachable(system: System, score: Callable[[], float]) -> float:
    """Return the score of the best head, or if that has no closed form, a linear forecast of it."""
    at = system.fit(RIDGE)
    if at.span is not None:
        return score()
    basis = system.trial.basis()
    return float((at.residual + Span(basis, RIDGE).least_squares(-at.residual) @ basis).norm())
