import deepxde as dde

import dxext
from dxext.reference.measure import fresh_points, relative_l2

METHODS = ["pinn", "drm", "wan"]


def true_error(predict, case):
    x = fresh_points(case.problem.geom, 4000)
    return relative_l2(predict(x), case.exact(x))


def fnn(*sizes, forced=None, activation="tanh"):
    net = dde.nn.FNN(list(sizes), activation, "Glorot normal")
    if forced is not None:
        net.apply_output_transform(dxext.ForcedBoundary(forced))
    return net


def everywhere(geom, func=lambda x: 0):
    return dde.icbc.DirichletBC(geom, func, lambda x, on: on)


def styled_model(method, problem, net, bcs=(), **options):
    """Build the model for a method as a DeepXDE user would."""
    geom = problem.geom
    if method == "pinn":
        data = dde.data.PDE(geom, problem.pde, list(bcs), num_domain=64, num_boundary=16, **options)
        return dxext.Model(data, net)
    if method == "drm":
        return dxext.Model(dxext.DeepRitz(geom, problem.energy, bcs, **options), net)
    data = dxext.WeakForm(geom, problem.form, bcs, **options)
    return dxext.AdversarialModel(data, net, fnn(geom.dim, 16, 1))
