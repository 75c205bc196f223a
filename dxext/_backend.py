"""Select DeepXDE's PyTorch backend and float64. The package imports this module first."""

import contextlib
import io
import os
import sys

if "deepxde" not in sys.modules:
    os.environ.setdefault("DDE_BACKEND", "pytorch")

# Its banner advises other backends, which this package cannot use.
with contextlib.redirect_stderr(io.StringIO()):
    import deepxde as dde

if dde.backend.backend_name != "pytorch":
    raise ImportError(
        f"dxext needs DeepXDE's pytorch backend, but {dde.backend.backend_name!r} is loaded. "
        "Set DDE_BACKEND=pytorch, or import dxext before deepxde."
    )

# DeepXDE announces the change on standard output, which belongs to the user's program.
with contextlib.redirect_stdout(io.StringIO()):
    dde.config.set_default_float("float64")
