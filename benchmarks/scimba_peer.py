"""ScimBa's PINN on the 5-D product of sines. Run it in an environment that has ScimBa and JAX.

It gets float64, a forced boundary and scaled inputs and outputs. It prints its lowest error and the
seconds that it took, leaving out set-up, compilation and the measuring of errors.
"""

import argparse
import functools
import json
import operator
import time

import jax
import jax.numpy as jnp
import numpy as np
from scimba_jax.domains.meshless_domains.domains_nd import HypercubeND
from scimba_jax.nonlinear_approximation.approximation_spaces import approximation_spaces as spaces
from scimba_jax.nonlinear_approximation.integration import monte_carlo
from scimba_jax.nonlinear_approximation.networks.mlp import MLP
from scimba_jax.nonlinear_approximation.numerical_solvers.projectors import Projector
from scimba_jax.physical_models.elliptic_pde.laplacians import LaplacianDirichletND

DIM, POINTS, HIDDEN = 5, 3000, [28, 28]
COMPILING_STEPS = 2
SETTINGS: dict[str, dict] = {
    "ENG": {
        "linesearch": "armijo",
        "adaptive_matrix_regularization": True,
        "matrix_regularization": 1e-4,
        "adaptive_matrix_regularization_min": 1e-16,
    },
    "ANaGRAM": {"svd_threshold": 1e-7},
    "SS-Broyden": {},
}


def product(values: jax.Array) -> jax.Array:
    return functools.reduce(operator.mul, jnp.split(values, DIM))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("optimizer", choices=SETTINGS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("error", type=float, help="stop at this error")
    args = parser.parse_args()
    amplitude = 1 / (DIM * np.pi**2)
    x = np.random.default_rng(1).random((20_000, DIM))
    exact = amplitude * np.sin(np.pi * x).prod(1)

    key, net_key = jax.random.split(jax.random.PRNGKey(0))
    cube = HypercubeND([(0.0, 1.0)] * DIM, is_main_domain=True)
    net = MLP(in_size=DIM, out_size=1, hidden_sizes=HIDDEN, activation="tanh", key=net_key)
    space = spaces.ApproximationSpace(
        {"x": DIM},
        [(net, "scalar", None)],
        model_type="x",
        pre_processing=lambda x: (2 * x - 1,),
        post_processing=lambda u, x: amplitude * product(4 * x * (1 - x)) * u,
    )
    equation = LaplacianDirichletND(cube, f_rhs=lambda x: product(jnp.sin(jnp.pi * x)), bc="strong")
    sampler = monte_carlo.TensorizedSampler(
        [monte_carlo.DomainSampler(cube)], model_type="x", bc=False, ic=False
    )
    pinn = Projector(equation, space, sampler, optimizer=args.optimizer, **SETTINGS[args.optimizer])
    step, state = pinn.build_one_step_optim(n_colloc=POINTS), pinn.optimizer
    predict = jax.jit(pinn.evaluator.evaluate_variables)

    spent, steps, best = 0.0, 0, (np.inf, 0.0)
    while spent < args.seconds and best[0] > args.error:
        start = time.perf_counter()
        loss, space, fresh, state = step(space, key, state)
        jax.block_until_ready(loss)
        steps += 1
        spent += (time.perf_counter() - start) * (steps > COMPILING_STEPS)
        # A quasi-Newton method needs fixed points; the others do better on fresh ones.
        key = key if args.optimizer == "SS-Broyden" else fresh
        miss = np.linalg.norm(np.ravel(predict(space, x)) - exact) / np.linalg.norm(exact)
        best = min(best, (float(miss), spent))
    print(json.dumps({"error": best[0], "seconds": best[1]}))


if __name__ == "__main__":
    main()
