"""Under DDP, two forwards through a reentrant checkpoint raise, or give a wrong gradient."""

import gc
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

# NCCL needs a GPU for each of the two ranks. Otherwise they use gloo, on the CPU.
device = "cuda" if torch.cuda.is_available() and torch.cuda.device_count() >= 2 else "cpu"
backend = "nccl" if device == "cuda" else "gloo"


class Model(nn.Module):
    def __init__(self, reentrant: bool, frozen: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(4, 4).requires_grad_(not frozen)
        self.block, self.reentrant = nn.Linear(4, 4), reentrant

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x).requires_grad_()  # As transformers does after a frozen embedding.
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


def step(rank: int, reentrant: bool, frozen: bool) -> str:
    model = Model(reentrant, frozen).to(device)
    data = torch.randn(2, 2, 8, 4).to(device)  # Two ranks, with two batches each.
    whole_loss = 2 * model.block(model.first(data)).square().mean()
    (exact,) = torch.autograd.grad(whole_loss, model.block.weight)  # No DDP, no checkpoint.

    ddp = DistributedDataParallel(model)
    loss = ddp(data[rank, 0]).square().mean() + ddp(data[rank, 1]).square().mean()
    try:
        loss.backward()
    except RuntimeError as error:
        return f"raises: {str(error).split('. ')[0]}"
    assert model.block.weight.grad is not None, "the block got no gradient"
    distance = (model.block.weight.grad - exact).norm() / exact.norm()
    return "right gradient" if distance < 1e-5 else f"wrong gradient, off by {distance:.0%}"


def main(rank: int, folder: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
    loud = step(rank, reentrant=True, frozen=False)  # The bug.
    silent = step(rank, reentrant=True, frozen=True)  # The same bug, as LoRA meets it.
    fixed = step(rank, reentrant=False, frozen=False)  # The remedy.
    fixed_frozen = step(rank, reentrant=False, frozen=True)
    dist.barrier()
    gc.collect()  # A DDP wrapper that outlives its group can hang when it is freed.
    dist.destroy_process_group()
    if rank == 0:
        print(f"use_reentrant=True,  all layers train:   {loud}")
        print(f"use_reentrant=True,  first layer frozen: {silent}")
        print(f"use_reentrant=False, all layers train:   {fixed}")
        print(f"use_reentrant=False, first layer frozen: {fixed_frozen}")
    assert "ready only once" in loud, f"DDP did not refuse the second gradient: {loud}"
    assert silent.startswith("wrong"), f"the frozen run was not silently wrong: {silent}"
    assert fixed == fixed_frozen == "right gradient", f"not cured: {fixed}, {fixed_frozen}"


if __name__ == "__main__":
    print("device:", device, flush=True)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    with tempfile.TemporaryDirectory() as folder:
        spawn(main, args=(folder,), nprocs=2)
