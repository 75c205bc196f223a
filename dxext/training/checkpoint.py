"""DeepXDE's checkpoint, with the external variables that it leaves out."""

from pathlib import Path
from typing import Any

import torch


def save(model: Any, path: Path) -> None:
    checkpoint = {
        "model_state_dict": model.net.state_dict(),
        "optimizer_state_dict": model.opt.state_dict(),
        "optimizer": type(model.opt).__name__,
        "variables": [variable.detach() for variable in model.external_trainable_variables],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    torch.save(checkpoint, partial)
    partial.replace(path)


def restore(model: Any, path: str, device: Any) -> None:
    """Load the weights and the variables, and the optimiser's state if it is of the same kind."""
    checkpoint = torch.load(path, map_location=device or model.device, weights_only=True)
    variables, saved = model.external_trainable_variables, checkpoint.get("variables", [])
    if variables and saved and [v.shape for v in variables] != [v.shape for v in saved]:
        raise ValueError(
            f"{path} holds {len(saved)} external variables, which do not match the "
            f"{len(variables)} that were passed to compile()."
        )
    model.net.load_state_dict(checkpoint["model_state_dict"])
    with torch.no_grad():
        for variable, value in zip(variables, saved, strict=False):
            variable.copy_(value)
    kind = type(model.opt).__name__
    # A stock checkpoint does not name its optimiser.
    if model.opt is not None and checkpoint.get("optimizer", kind) == kind:
        model.opt.load_state_dict(checkpoint["optimizer_state_dict"])
