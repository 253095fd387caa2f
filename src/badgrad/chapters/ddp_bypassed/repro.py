"""A forward through `ddp.module` skips DDP's averaging, so each rank trains its own model."""

import gc
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

# NCCL needs a GPU for each of the two ranks. Otherwise they use gloo, on the CPU.
device = "cuda" if torch.cuda.is_available() and torch.cuda.device_count() >= 2 else "cpu"
backend = "nccl" if device == "cuda" else "gloo"


def gap_after_training(rank: int, bypass: bool) -> float:
    torch.manual_seed(rank)  # Each rank gets its own data.
    model = nn.Linear(4, 4).to(device)
    ddp = DistributedDataParallel(model)  # This copies rank 0's weights to rank 1.
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
    for _ in range(10):
        x, target = torch.randn(2, 8, 4).to(device)
        y = ddp.module(x) if bypass else ddp(x)  # The bug, and the remedy.
        optimizer.zero_grad()
        (y - target).square().mean().backward()
        optimizer.step()
    copies = [torch.empty_like(model.weight) for _ in range(2)]
    dist.all_gather(copies, model.weight.detach())
    return float((copies[0] - copies[1]).abs().max())


def main(rank: int, folder: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
    faulty, fixed = gap_after_training(rank, True), gap_after_training(rank, False)
    dist.barrier()
    gc.collect()  # A DDP wrapper that outlives its group can hang when it is freed.
    dist.destroy_process_group()
    if rank == 0:
        print(f"ddp.module(x): the ranks' weights differ by up to {faulty:.3f}")
        print(f"ddp(x):        the ranks' weights differ by up to {fixed:.3f}")
    assert faulty > 0.01, f"through ddp.module, the ranks differ by only {faulty:.2g}"
    assert fixed == 0, f"through the wrapper, the ranks differ by {fixed:.2g}"


if __name__ == "__main__":
    print("device:", device, flush=True)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    with tempfile.TemporaryDirectory() as folder:
        spawn(main, args=(folder,), nprocs=2)
