"""One compiled training step of an attention layer under FSDP, as each rank runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

from badgrad.fixes.attention import CausalSelfAttention
from badgrad.fixes.attention_op import causal_attention
from badgrad.measure.dynamo_graphs import RecordingBackend


class Run(NamedTuple):
    layer: str  # A name that `build_layer` knows.
    sharding: str  # "FSDP1" or "FSDP2"
    dtype: torch.dtype


@dataclass(frozen=True)
class Step:
    """One rank's view. The weights and their gradients are whole, not shards."""

    weights: dict[str, Tensor]
    out: Tensor
    grads: dict[str, Tensor]  # By weight, and "x" for this rank's input.
    graphs: list[list[str]]


class ReportedLayer(nn.Module):
    """The report's layer: the input attends to itself as one head, and is projected."""

    def __init__(self, dim: int, attend: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.attend, self.out = attend, nn.Linear(dim, dim)

    def forward(self, x: Tensor) -> Any:
        head = x.unsqueeze(2)
        return self.out(self.attend(head, head, head).squeeze(2))


def sdpa(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def build_layer(name: str, dim: int) -> nn.Module:
    if name == "CausalSelfAttention":
        return CausalSelfAttention(dim, num_heads=4)
    return ReportedLayer(dim, {"custom op": causal_attention, "SDPA": sdpa}[name])


def train_steps(
    device: torch.device, runs: list[Run], x: Tensor, upstream: Tensor
) -> list[Step]:
    """`x` and `upstream`, the output's gradient, are (ranks, batch, tokens, dim)."""
    rank = dist.get_rank()
    return [train_step(run, x[rank].to(device), upstream[rank].to(device)) for run in runs]


def train_step(run: Run, x: Tensor, upstream: Tensor) -> Step:
    torch.compiler.reset()
    torch.manual_seed(0)
    layer = build_layer(run.layer, x.shape[-1]).to(x.device)
    weights = {name: weight.detach().clone() for name, weight in layer.named_parameters()}
    backend = RecordingBackend("inductor")
    shard = {"FSDP1": with_fsdp1, "FSDP2": with_fsdp2}[run.sharding]
    model, whole_grads = shard(layer, run.dtype, x.device, backend)
    x = x.clone().requires_grad_()
    out = model(x)
    out.backward(upstream.to(out.dtype))
    assert x.grad is not None
    return Step(weights, out.detach(), {"x": x.grad} | whole_grads(), backend.graphs)


# The model, and a function that collects its whole gradients.
Sharded = tuple[Callable[[Tensor], Tensor], Callable[[], dict[str, Tensor]]]


def with_fsdp1(
    layer: Any, dtype: torch.dtype, device: torch.device, backend: RecordingBackend
) -> Sharded:
    """As reported: wrap the layer, and compile the wrapper."""
    policy = fsdp.MixedPrecision(param_dtype=dtype, reduce_dtype=dtype, buffer_dtype=dtype)
    model = fsdp.FullyShardedDataParallel(
        layer, use_orig_params=True, device_id=device, mixed_precision=policy
    )

    def whole_grads() -> dict[str, Tensor]:
        with model.summon_full_params(model, writeback=False, with_grads=True):
            return {name: weight.grad.clone() for name, weight in layer.named_parameters()}

    return torch.compile(model, backend=backend), whole_grads


def with_fsdp2(
    layer: Any, dtype: torch.dtype, device: torch.device, backend: RecordingBackend
) -> Sharded:
    """Compile the layer in place, and shard it."""
    layer.compile(backend=backend)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    fsdp.fully_shard(layer, mesh=mesh, mp_policy=fsdp.MixedPrecisionPolicy(dtype, dtype))
    return layer, lambda: {name: w.grad.full_tensor() for name, w in layer.named_parameters()}
