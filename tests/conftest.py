import os

import matplotlib
import pytest
import torch
from hypothesis import settings

import dxext  # noqa: F401  (selects the backend and float64 before any test builds a geometry)

# The tests run in two processes, and on such small problems a second thread gains little.
# Child processes inherit the variable, so that they round as their parent does.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seed():
    import deepxde as dde

    dde.config.set_random_seed(0)
