"""A checkpointed BatchNorm updates its running statistics twice for one batch.

The checkpoint reruns the forward during backward, and the rerun writes to the buffers again.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)


def plain_checkpoint(block: nn.Module, x: Tensor) -> Tensor:
    return checkpoint(block, x, use_reentrant=False)  # Bug: both passes write the buffers.


def checkpoint_once(block: nn.Module, x: Tensor) -> Tensor:
    before = dict(block.named_buffers())

    def region(x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        # Remedy: each pass writes to its own copy of the buffers, and returns that copy.
        scratch = {name: buffer.clone() for name, buffer in before.items()}
        return torch.func.functional_call(block, scratch, (x,)), scratch

    y, after = checkpoint(region, x, use_reentrant=False)
    for name, buffer in after.items():  # This loop is outside the checkpoint, so it runs once.
        owner, _, attribute = name.rpartition(".")
        setattr(block.get_submodule(owner), attribute, buffer)
    return y


def one_step(label: str, run: Callable[[nn.Module, Tensor], Tensor]) -> tuple[int, float]:
    torch.manual_seed(0)
    block = nn.Sequential(nn.BatchNorm1d(1), nn.Tanh())
    run(block, torch.randn(16, 1) + 10).sum().backward()
    count = int(block.get_buffer("0.num_batches_tracked"))
    mean = float(block.get_buffer("0.running_mean"))
    print(f"{label + ':':<17} batches counted {count}, running mean {mean:.3f}")
    return count, mean


if __name__ == "__main__":
    count, mean = one_step("no checkpoint", lambda block, x: block(x))
    broken_count, broken_mean = one_step("checkpoint", plain_checkpoint)
    fixed_count, fixed_mean = one_step("checkpoint_once", checkpoint_once)
    assert broken_count == 2 * count and broken_mean != mean, "no second update happened"
    assert fixed_count == count and fixed_mean == mean, "the remedy's statistics are wrong"
