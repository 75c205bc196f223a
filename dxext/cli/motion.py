"""The ``propagate`` command."""

import argparse
import dataclasses
import warnings
from typing import Any

import torch

import dxext
from dxext.cli.commands import box_of, particle_of, solver_options
from dxext.cli.output import Report, claim, export, files_of, report_on
from dxext.dynamics.evolution import Evolution
from dxext.inputs.formula import Formula


def propagate(args: argparse.Namespace) -> Report:
    (mass, labels), geom, options = particle_of(args), box_of(args), solver_options(args)
    constants = dict(args.set)
    potential = Formula(args.potential, geom.dim, constants)
    still = problem = dxext.Schrodinger(geom, potential, mass)
    drive: Any = None
    if args.drive is not None:
        formula = Formula(args.drive, geom.dim, constants | {"t": 0.0})

        def drive(x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
            return formula(x, t=t)

    elif args.pulse is not None:
        pulse = dxext.Pulse(args.pulse[0], args.pulse[1], args.envelope, args.cycles)
        problem, drive = dxext.Schrodinger(geom, mass=mass), pulse.kramers_henneberger(potential)
        if args.envelope == "continuous":
            still = dxext.Schrodinger(geom, pulse.dressed(potential), mass)
    absorber = None if args.absorber is None else dxext.absorbing_edge(geom, args.absorber)
    claim(args, files_of(Evolution).values())
    if args.psi0 is None:
        spectrum = dxext.eigenstates(still, args.state + 1, tol=1e-8, device=args.device)
    else:
        shape = Formula(args.psi0, geom.dim, constants)

    def psi0(points: Any) -> torch.Tensor:
        x = torch.as_tensor(points).detach()
        values = x.new_tensor(spectrum(x.cpu())[:, -1:]) if args.psi0 is None else shape(x)
        return values * torch.exp(1j * args.momentum * x[:, :1])

    with warnings.catch_warnings():
        # The report says if a wall was reached.
        warnings.simplefilter("ignore", RuntimeWarning)
        found = dxext.propagate(
            problem, psi0, args.t_end, drive, method=args.method, absorber=absorber, **options
        )
    found = dataclasses.replace(found, labels={"potential": args.potential} | labels)
    if args.out is not None:
        export(found, args.out)
    return report_on(found)
