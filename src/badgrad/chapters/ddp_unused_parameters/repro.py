"""Under DDP, a layer that gets no gradient makes the next step's forward raise."""

import gc
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

# NCCL needs a GPU for each of the two ranks. Otherwise they use gloo, on the CPU.
device = "cuda" if torch.cuda.is_available() and torch.cuda.device_count() >= 2 else "cpu"
backend = "nccl" if device == "cuda" else "gloo"


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, self.old_head = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.body(x)  # The bug: old_head is trainable, and is never called.
        return y


def two_steps(freeze: bool = False, find_unused: bool = False) -> str:
    model = Model().to(device)
    model.old_head.requires_grad_(not freeze)
    ddp = DistributedDataParallel(model, find_unused_parameters=find_unused)
    for step in 1, 2:
        try:
            ddp(torch.randn(8, 4).to(device)).square().mean().backward()
        except RuntimeError as error:
            return f"step {step} raises: {str(error).split('. ')[0]}"
    return "runs"


def main(rank: int, folder: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    faulty, frozen, found = two_steps(), two_steps(freeze=True), two_steps(find_unused=True)
    dist.barrier()
    gc.collect()  # A DDP wrapper that outlives its group can hang when it is freed.
    dist.destroy_process_group()
    if rank == 0:
        print(f"as written:                  {faulty}")
        print(f"old_head frozen:             {frozen}")
        print(f"find_unused_parameters=True: {found}")
    assert faulty.startswith("step 2 raises: Expected to have finished"), f"got: {faulty}"
    assert frozen == found == "runs", f"a remedy failed: {frozen=}, {found=}"


if __name__ == "__main__":
    print("device:", device, flush=True)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    with tempfile.TemporaryDirectory() as folder:
        spawn(main, args=(folder,), nprocs=2)
