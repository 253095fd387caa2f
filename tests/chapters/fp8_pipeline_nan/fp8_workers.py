"""A worker for the FP8 tests that need real ranks."""

import copy

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

from badgrad import Fp8Linear
from badgrad.chapters.fp8_pipeline_nan.schedules import LAYERS, run_jobs


def everything(device, jobs):
    """One launch serves all the tests, since starting ranks costs more than running them."""
    mesh = init_device_mesh(device.type, (2,))
    jobs = {key: (LAYERS[layer], setup) for key, (layer, setup) in jobs.items()}
    return run_jobs(device, jobs) | {"FSDP": under_fsdp(mesh), "DTensor": under_dtensor(mesh)}


def under_fsdp(mesh):
    """Outputs of a sharded and a whole model: at first, after a step, and after loading."""
    torch.manual_seed(0)
    whole = nn.Sequential(Fp8Linear(32, 32)).to(mesh.device_type)
    sharded, x = copy.deepcopy(whole), torch.randn(5, 32, device=mesh.device_type)
    fully_shard(sharded[0], mesh=mesh)
    fully_shard(sharded, mesh=mesh)

    def outputs(model):
        state = copy.deepcopy(model.state_dict())
        first = model(x)
        first.square().sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        stepped = model(x).detach()
        model.load_state_dict(state)
        return torch.stack([first.detach(), stepped, model(x).detach()])

    return outputs(sharded), outputs(whole)


def under_dtensor(mesh):
    layer = parallelize_module(Fp8Linear(32, 32), mesh, ColwiseParallel())
    try:
        layer(torch.randn(5, 32, device=mesh.device_type))
    except TypeError as error:
        return str(error)
