"""Under FSDP, a method other than forward finds only a shard of each weight."""

import os
import sys
import tempfile
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.multiprocessing.spawn import spawn

# NCCL needs a GPU for each of the two ranks. Otherwise they use gloo, on the CPU.
device = "cuda" if torch.cuda.is_available() and torch.cuda.device_count() >= 2 else "cpu"
backend = "nccl" if device == "cuda" else "gloo"


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(16, 8), nn.Linear(8, 16)
        self.to(device)

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.embed(ids))

    @torch.no_grad()
    def generate(self, ids: Tensor) -> Any:
        return self.forward(ids).argmax(-1)  # No call to the wrapped module, so no gather.


def attempt(model: Any) -> str:
    ids = torch.arange(4, device=device)
    try:
        same = torch.equal(model.generate(ids), Model().generate(ids))
    except RuntimeError as error:
        return f"raises: {str(error).split(',')[0]}"
    return "right tokens" if same else "wrong tokens"


def main(rank: int, folder: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
    own_device = torch.device(f"cuda:{rank}" if device == "cuda" else "cpu")
    one = fsdp.FullyShardedDataParallel(Model(), device_id=own_device, use_orig_params=True)
    two = Model()
    fsdp.fully_shard(two, mesh=init_device_mesh(device, (2,)))
    bug1, bug2 = attempt(one), attempt(two)

    with one.summon_full_params(one, recurse=False, writeback=False):  # The remedy for FSDP1.
        fixed1 = attempt(one)
    fsdp.register_fsdp_forward_method(two, "generate")  # The remedy for FSDP2.
    fixed2 = attempt(two)
    dist.barrier()
    dist.destroy_process_group()
    if rank == 0:
        print(f"FSDP1: {bug1}\nFSDP2: {bug2}")
        print(f"FSDP1, summoned:   {fixed1}\nFSDP2, registered: {fixed2}")
    assert "must be 2-D" in bug1 and "DTensor" in bug2, f"not a shard's errors: {bug1}; {bug2}"
    assert fixed1 == fixed2 == "right tokens", f"a remedy failed: {fixed1}; {fixed2}"


if __name__ == "__main__":
    print("device:", device, flush=True)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    with tempfile.TemporaryDirectory() as folder:
        spawn(main, args=(folder,), nprocs=2)
