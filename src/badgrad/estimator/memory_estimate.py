"""Predict a training run's memory by running two steps of it on tensors that have no data."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.optim import AdamW, Optimizer

from badgrad.estimator.card_rules import cpu_as_a_card
from badgrad.estimator.fake_copies import Twins
from badgrad.estimator.simulation import (
    CATEGORIES,
    Moment,
    Timeline,
    fake_ranks,
    fake_tensors,
    hugging_face_masks,
)
from badgrad.fixes.checkpointing import checkpoint_blocks, find_blocks
from badgrad.measure.fakes import foreach_by_default
from badgrad.measure.nested import referents, tensors_in


@dataclass(frozen=True, repr=False)
class MemoryEstimate:
    """One rank's allocated memory over two steps, in bytes. It prints as a table."""

    timeline: tuple[Moment, ...]

    @property
    def peak(self) -> int:
        return max(moment.total for moment in self.timeline)

    @property
    def breakdown(self) -> dict[str, int]:
        """The bytes in each category at the peak."""
        return dict(max(self.timeline, key=lambda moment: moment.total).allocated)

    def fits(self, capacity_gib: float, *, headroom: float = 0.1) -> bool:
        """Whether the peak leaves `headroom` of the card for CUDA, NCCL and fragmentation."""
        return self.peak <= usable_bytes(capacity_gib, headroom)

    def __repr__(self) -> str:
        power = min(max(self.peak.bit_length() - 1, 10) // 10, 3)
        peaks = [
            max((m for m in self.timeline if m.step == step), key=lambda m: m.total)
            for step in (1, 2)
        ]
        sizes = {name: [peak.allocated[name] for peak in peaks] for name in CATEGORIES}
        sizes["peak"] = [peak.total for peak in peaks]
        rows = [[f"{'KMG'[power - 1]}iB a rank", "step 1", "step 2"]]
        rows += [[name, *(f"{n / 1024**power:.2f}" for n in sizes[name])] for name in sizes]
        rows += [["reached in", *(peak.phase for peak in peaks)]]
        return "\n".join(f"{name:<12}{first:>11}{second:>11}" for name, first, second in rows)


def usable_bytes(capacity_gib: float, headroom: float) -> float:
    if not 0 < capacity_gib < 2**16:
        raise ValueError(f"capacity_gib must be a card's size in GiB, got {capacity_gib}")
    if not 0 <= headroom < 1:
        raise ValueError(f"headroom must be at least 0 and below 1, got {headroom}")
    return capacity_gib * 2**30 * (1 - headroom)


def model_output(model: nn.Module, batch: Any) -> Any:
    """The default `loss_fn`. It returns all of the output, since most loops keep all of it."""
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*batch) if isinstance(batch, tuple | list) else model(batch)


def estimate_memory(
    model: nn.Module | Callable[[], nn.Module],
    batch: Any,
    *,
    loss_fn: Callable[[nn.Module, Any], Any] = model_output,
    optimizer: Callable[[list[Tensor]], Optimizer] = AdamW,
    checkpointing: str | None = None,
    every: int = 1,
    block_type: type[nn.Module] | tuple[type[nn.Module], ...] | None = None,
    ranks: int = 1,
    mixed_precision: torch.dtype | None = None,
    device: str | torch.device | None = None,
    accumulation: int = 1,
    shard: bool = True,
    sync_each_batch: bool = False,
) -> MemoryEstimate:
    """Predict what one rank allocates while it trains `model` on `batch`, in eager mode.

    `model` is a module on any device, or a function that builds one, which is called on the
    meta device. Neither it nor `batch` is changed. With several `ranks` the model is sharded
    by FSDP2, and `mixed_precision` is FSDP's. With one rank, or under DDP (`shard=False`), it
    is autocast's. A step takes `accumulation` microbatches, each the size of `batch`, and FSDP2
    reduces the gradients after the last, unless `sync_each_batch`. Whatever `loss_fn` returns
    beside the loss is kept until it next returns. The estimate is for a card, whether or not
    this machine has one, unless `device` is "cpu".
    """
    for name, count in ("ranks", ranks), ("accumulation", accumulation):
        if type(count) is not int or count < 1:
            raise ValueError(f"{name} must be a positive integer, got {count!r}")
    if type(shard) is not bool:
        raise TypeError(f"shard must be True (FSDP2) or False (DDP), got {shard!r}")
    if type(sync_each_batch) is not bool:
        raise TypeError(f"sync_each_batch must be True or False, got {sync_each_batch!r}")
    if mixed_precision not in (None, torch.bfloat16, torch.float16):
        raise ValueError(
            "mixed_precision must be torch.bfloat16, torch.float16 or None, "
            f"got {mixed_precision!r}"
        )
    if not callable(optimizer):
        raise TypeError(
            "optimizer must build an optimizer from parameters, as torch.optim.AdamW does, "
            f"got an instance of {type(optimizer).__name__}"
        )
    if checkpointing is None and every != 1:
        raise ValueError(f"every={every!r} needs checkpointing='selective' or 'full'")
    card = torch.device(device or "cuda").type == "cuda"
    device = choose_device(device)
    model = build(model)

    with (
        torch.inference_mode(False),  # This also undoes a caller's no_grad.
        # Under a caller's meta device, an optimizer would put its step counts there.
        torch.device("cpu") if torch.get_default_device().type == "meta" else nullcontext(),
        fake_ranks(ranks, device) if ranks > 1 and shard else nullcontext() as mesh,
        cpu_as_a_card() if card and device.type == "cpu" else nullcontext(),
        foreach_by_default() if card else nullcontext(),
        fake_tensors(),
    ):
        twins = Twins(device)
        model, batch = twins.copy_model(model), twins.copy_batch(batch)
        if checkpointing is not None:
            checkpoint_blocks(model, checkpointing, every=every, block_type=block_type)
        if mesh is not None:
            apply_fsdp(model, find_blocks(model, block_type), mesh, mixed_precision)
        autocast = mixed_precision is not None and mesh is None

        def forward(last: bool) -> Any:
            if isinstance(model, FSDPModule):
                model.set_requires_gradient_sync(last or sync_each_batch)
            with torch.autocast(device.type, mixed_precision, enabled=autocast):
                return loss_fn(model, batch)

        with (
            hugging_face_masks(batch, card),
            Timeline(device, card) as timeline,
            twins.standing_in(model, timeline.count_from_the_start),
        ):
            timeline.label(tensors_in(batch, referents), "activations")
            buckets = ddp_buckets(model) if ranks > 1 and not shard else []
            timeline.label(buckets, "gathered")
            # The microbatches between the first and the last are alike, and like the last
            # unless FSDP treats that one differently.
            distinct = 2 if mesh is None or sync_each_batch else 3
            microbatches = min(accumulation, distinct)
            train_two_steps(model.train(), forward, optimizer, timeline, microbatches)
    return MemoryEstimate(tuple(timeline.moments))


def choose_device(device: str | torch.device | None) -> torch.device:
    """Where the fake tensors claim to be. Without a card, the CPU stands in for one."""
    device = torch.device(device or "cuda")
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cuda' or 'cpu', got '{device}'")
    if device.type == "cuda" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def build(model: nn.Module | Callable[[], nn.Module]) -> nn.Module:
    if callable(model) and not isinstance(model, nn.Module):
        with torch.device("meta"):
            model = model()
    if not isinstance(model, nn.Module):
        raise TypeError(
            "model must be an nn.Module or a function that returns one, "
            f"got {type(model).__name__}"
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("model must have a parameter that requires a gradient, and has none")
    return model


def apply_fsdp(
    model: nn.Module, blocks: list[nn.Module], mesh: DeviceMesh, dtype: torch.dtype | None
) -> None:
    """FSDP2 as torchtitan applies it: a group for each block, and one for all the rest."""
    policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32 if dtype else None)
    for block in blocks:
        # Backward starts with the last block, so it stays gathered.
        reshard = block is not blocks[-1]
        fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
    fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)


def ddp_buckets(model: nn.Module) -> list[Tensor]:
    """DDP reduces a second copy of the gradients, which it keeps for the whole run."""
    return [torch.empty_like(p) for p in model.parameters() if p.requires_grad]


def local(tensor: Any) -> Any:
    """This rank's part of a tensor, sharing its memory."""
    with torch.no_grad():
        return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def train_two_steps(
    model: nn.Module,
    forward: Callable[[bool], Any],
    make_optimizer: Callable[[list[Tensor]], Optimizer],
    timeline: Timeline,
    microbatches: int,
) -> None:
    """Two, because an optimizer allocates its state at the end of the first."""
    timeline.label([local(tensor) for tensor in tensors_in(model, referents)], "parameters")
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # The optimizer gets plain shards. A DTensor op would work out its result's shape on
    # full-size fake tensors, and the tracker cannot tell those from the ones that count.
    shards = [local(parameter).detach().requires_grad_() for parameter in trained]
    optimizer = make_optimizer(shards)
    timeline.label(list(optimizer.state.values()), "optimizer")  # Adagrad has some already.
    for parameter in trained:
        parameter.register_post_accumulate_grad_hook(
            lambda p: timeline.label(local(p.grad), "gradients")
        )

    timeline.moments.clear()  # The ops so far only set things up.
    for step in 1, 2:
        for microbatch in range(1, microbatches + 1):
            timeline.step, timeline.phase = step, "forward"
            timeline.sample("start")
            # As in a user's loop, the old output lives until the new one takes its name.
            output = forward(microbatch == microbatches)
            timeline.phase = "backward"
            find_loss(output).backward()
            timeline.relabel("temporaries", "gradients")  # Such as those FSDP has not reduced.
        timeline.phase = "optimizer"
        for parameter, part in zip(trained, shards, strict=True):
            part.grad = local(parameter.grad)
            parameter.grad = None
        optimizer.step()
        optimizer.zero_grad()


def find_loss(output: Any) -> Tensor:
    """The loss comes alone, under the name "loss", or first in a tuple."""
    loss = (
        output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    )
    if isinstance(loss, tuple) and loss:
        loss = loss[0]
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(
            f"the loss must be a tensor of one element, got {got}; put labels in the batch if "
            "the model computes its own loss, or pass loss_fn(model, batch)"
        )
    return loss
