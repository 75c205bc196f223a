"""The error estimate, from the residual alone."""

import dataclasses

import deepxde as dde
import numpy as np

from dxext.domain import Plan
from dxext.formulations import WeakForm
from dxext.formulations.audit import Audit
from dxext.formulations.conditions import Sample
from dxext.jets import evaluate
from dxext.tensors import to_tensor

LEAST_POINTS = {1: 4096, 2: 4096}
import os
def estimate_error(data: WeakForm, net: dde.nn.NN, trained_on: Plan) -> float:
    """Return the estimated relative L2 error of ``net``, on points that it has never met."""
    plan = trained_on.independent().independent().resized(4096)
    sample = Sample.of(data.box, plan, data.bcs)
    rows = data.rows(net, sample, [1.0] * (1 + len(data.bcs)))
    audit = Audit(rows, data.geom, 320, np.random.default_rng([data.seed, 2]))
    visible, bound = audit.error_norms()
    u = evaluate(net, to_tensor(sample.interior.x), lambda x, u: u)
    size = float((to_tensor(sample.interior.weights) @ u.square()).sqrt())
    global LAST; LAST=(visible/size,bound/size)
    return bound/size
