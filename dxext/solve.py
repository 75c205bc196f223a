import time, os
import numpy as np, torch
from dxext.formulations import *
from dxext.model import *
from dxext.nets import *
from dxext.units import *
from dxext.transforms import *
from dxext.estimate import estimate_error
def solve(problem, method="pinn", seconds=60, seed=0, tol=0):
    rng=np.random.default_rng(seed); geom=problem.geom; d=geom.dim
    acts=os.environ.get("ACT","sin,tanh").split(",")
    net=Shallow(geom, smooth_units(d,int(os.environ.get("W0",24)),acts,rng),activations=acts)
    net.apply_output_transform(ForcedBoundary(geom))
    o=dict(seed=seed,num_domain=max(256,4*net.num_trainable_parameters()))
    if method=="pinn": m=Model(StrongForm(geom,problem.pde,**o),net)
    if method=="drm": m=Model(DeepRitz(geom,problem.energy,**o),net)
    if method=="wan": m=AdversarialModel(WeakForm(geom,problem.form,**o),net,Shallow(geom,smooth_units(d,int(os.environ.get("WC",32)),acts,rng)))
    m.compile("gauss-newton",verbose=0,grow=True)
    m.train(seconds=seconds,verbose=0,display_every=10**9)
    m.error_estimate=estimate_error(WeakForm(geom,problem.form,seed=seed,num_domain=1),net,m.formulation.training.plan)
    return m
