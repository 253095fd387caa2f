"""The training script that the command's tests watch. Its arguments choose what goes wrong."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

flags, rank = sys.argv[1:], int(os.environ.get("RANK", "0"))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4))
network = model
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    if "fsdp" in flags:
        from torch.distributed.fsdp import fully_shard

        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        for layer in model[0], model[3]:  # The norm is left out.
            fully_shard(layer, mesh=mesh)
    else:
        wrapper = nn.parallel.DistributedDataParallel(model)
        network = model if "bypass" in flags else wrapper
optimizer = torch.optim.Adam(model.parameters(), 0.01, foreach=False)
torch.manual_seed(0 if "same" in flags else rank)
for step in range(1, 11):
    if "keep" not in flags:
        optimizer.zero_grad()
    if step == 4 and "eps" in flags:
        model[1].eps = 0.1
    x = torch.randn(16, 8)
    for part in x.chunk(2 if "accumulate" in flags else 1):
        y = (
            checkpoint(network, part, use_reentrant=False)
            if "checkpoint" in flags
            else network(part)
        )
        (y - part[:, :4]).square().sum().backward()
    if step == 6 and rank == int("RANK" in os.environ):
        if "crash" in flags:
            y.sum().backward()
        if "exit" in flags:
            sys.exit(7)
        if signals := [getattr(signal, flag) for flag in flags if flag.startswith("SIG")]:
            signal.raise_signal(signals[0])
    optimizer.step()
    print(step, sys.argv, __file__, y.sum().item())
