"""The state of a run between two of its steps, from which it goes on as if it had never stopped."""

import math
import zlib
from typing import Any

import torch

from dxext.training.guard import Guard
from dxext.training.plain import pack, set_state, state_of, unpack
from dxext.training.schedules import Schedule

Pause = dict[str, Any]
COUNTERS = ("epochs_since_last", "epochs_since_last_save", "epochs_since_last_resample")
"""Of DeepXDE's callbacks."""


def _parts(model: Any, guard: Guard, schedule: Schedule) -> dict[str, tuple[Any, tuple[str, ...]]]:
    objective = guard.objective
    owners: dict[str, Any] = {
        "method": guard.data,
        "guard": guard,
        "schedule": schedule,
        "objective": objective,
    }
    parts = {key: (owner, owner.resumed) for key, owner in owners.items()}
    if objective.adversary is not None:
        # Gauss-Newton makes new test functions for each step.
        parts["adversary"] = (
            objective.adversary,
            ("rng", "steps_since_turn", "_tests")[: 3 - model.newton],
        )
    return parts


def _setting(model: Any) -> list[int]:
    """Return what tells whether the weights and the points are still those that a run left."""
    tensors = [*model.net.parameters(), *model.external_trainable_variables]
    arrays = [*(t.detach().cpu().numpy() for t in tensors), getattr(model.data, "train_x", b"")]
    return [zlib.crc32(bytes(array)) for array in arrays]


def take(model: Any, guard: Guard, schedule: Schedule) -> Pause:
    parts = _parts(model, guard, schedule)
    return {key: state_of(*part) for key, part in parts.items()} | {
        "kind": [type(schedule).__name__, type(guard.data).__name__],
        "weights": pack(guard.weights()),
        "critic": None if model.critic is None else pack(dict(model.critic.state_dict())),
        "optimizer": pack(model.opt.state_dict()),
        "counters": [
            {name: getattr(callback, name) for name in COUNTERS if hasattr(callback, name)}
            for callback in model.callbacks.callbacks
        ],
        "setting": _setting(model),
    }


def left_as(model: Any, pause: Pause) -> Pause:
    """Note the weights that ``train`` hands back, which are the best and not the last."""
    return pause | {"setting": _setting(model)}


def applies(model: Any, pause: Pause | None) -> bool:
    if pause is None or pause["kind"][1] != type(model.formulation).__name__:
        return False
    return pause["setting"] == _setting(model)


def place(model: Any, pause: Pause) -> None:
    """Put the method back on its points, before an objective is bound to them."""
    set_state(model.formulation, model.formulation.resumed, pause["method"])
    model.formulation.rewind()


def resume(model: Any, guard: Guard, schedule: Schedule, pause: Pause) -> bool:
    """Go on from ``pause``. If the problem has changed, leave the weights and return False."""
    if pause["kind"][0] != type(schedule).__name__:
        return False
    given, best = guard.weights(), unpack(pause["guard"]["_best"])
    guard.load(unpack(pause["guard"]["_kept"]))
    if not math.isclose(guard.objective.score().residual, best.residual, rel_tol=1e-6):
        guard.load(given)
        return False
    for key, part in _parts(model, guard, schedule).items():
        set_state(*part, pause[key])
    guard.load(unpack(pause["weights"]))
    model.opt.load_state_dict(unpack(pause["optimizer"]))
    if model.critic is not None:
        with torch.no_grad():
            model.critic.load_state_dict(pause["critic"])
    for callback, counters in zip(model.callbacks.callbacks, pause["counters"], strict=False):
        vars(callback).update(
            {n: counters[n] for n in COUNTERS if n in counters and hasattr(callback, n)}
        )
    return True
