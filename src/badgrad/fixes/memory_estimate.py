"""Predict a training run's memory by running two steps of it on tensors that have no data."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.optim import AdamW, Optimizer

from badgrad.fixes.checkpointing import checkpoint_blocks, find_blocks
from badgrad.fixes.fake_copies import Twins, held_tensors
from badgrad.fixes.simulation import (
    CATEGORIES,
    Moment,
    Timeline,
    fake_ranks,
    fake_tensors,
    unpacked_sequences,
)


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
        if not 0 < capacity_gib < 2**16:
            raise ValueError(f"capacity_gib must be a card's size in GiB, got {capacity_gib}")
        if not 0 <= headroom < 1:
            raise ValueError(f"headroom must be at least 0 and below 1, got {headroom}")
        return self.peak <= capacity_gib * 2**30 * (1 - headroom)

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


def model_loss(model: nn.Module, batch: Any) -> Any:
    """The default `loss_fn`: the model returns its loss, alone or under the name "loss"."""
    if isinstance(batch, Mapping):
        output = model(**batch)
    else:
        output = model(*batch) if isinstance(batch, tuple | list) else model(batch)
    if isinstance(output, Mapping):
        return output.get("loss")
    return getattr(output, "loss", output)


def estimate_memory(
    model: nn.Module | Callable[[], nn.Module],
    batch: Any,
    *,
    loss_fn: Callable[[nn.Module, Any], Tensor] = model_loss,
    optimizer: Callable[[list[Tensor]], Optimizer] = AdamW,
    checkpointing: str | None = None,
    every: int = 1,
    block_type: type[nn.Module] | tuple[type[nn.Module], ...] | None = None,
    ranks: int = 1,
    mixed_precision: torch.dtype | None = None,
    device: str | torch.device | None = None,
    accumulation: int = 1,
    shard: bool = True,
) -> MemoryEstimate:
    """Predict what one rank allocates while it trains `model` on `batch`, in eager mode.

    `model` is a module on any device, or a function that builds one, which is called on the
    meta device. Neither it nor `batch` is changed. With several `ranks` the model is sharded
    by FSDP2, and `mixed_precision` is FSDP's. With one rank, or under DDP (`shard=False`), it
    is autocast's. A step takes `accumulation` microbatches, each the size of `batch`.
    """
    for name, count in ("ranks", ranks), ("accumulation", accumulation):
        if type(count) is not int or count < 1:
            raise ValueError(f"{name} must be a positive integer, got {count!r}")
    if type(shard) is not bool:
        raise TypeError(f"shard must be True (FSDP2) or False (DDP), got {shard!r}")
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
    device = choose_device(device)
    model = build(model)

    with (
        torch.inference_mode(False),  # This also undoes a caller's no_grad.
        fake_ranks(ranks, device) if ranks > 1 and shard else nullcontext() as mesh,
        fake_tensors(),
    ):
        twins = Twins(device)
        model, batch = twins.copy_model(model), twins.copy_batch(batch)
        if checkpointing is not None:
            checkpoint_blocks(model, checkpointing, every=every, block_type=block_type)
        if mesh is not None:
            apply_fsdp(model, find_blocks(model, block_type), mesh, mixed_precision)
        autocast = mixed_precision is not None and mesh is None

        def forward() -> Tensor:
            with torch.autocast(device.type, mixed_precision, enabled=autocast):
                return loss_fn(model, batch)

        with (
            unpacked_sequences(batch),
            Timeline(device) as timeline,
            twins.standing_in(model, timeline.count_from_the_start),
        ):
            timeline.label(held_tensors(batch), "activations")
            buckets = ddp_buckets(model) if ranks > 1 and not shard else []
            timeline.label(buckets, "gathered")
            train_two_steps(model.train(), forward, optimizer, timeline, accumulation)
    return MemoryEstimate(tuple(timeline.moments))


def largest_batch(
    model: nn.Module | Callable[[], nn.Module],
    make_batch: Callable[[int], Any],
    capacity_gib: float,
    *,
    headroom: float = 0.1,
    **options: Any,
) -> int:
    """The size at which `make_batch(size)` fits the card and the next does not. 0 if 1 fails.

    `make_batch` is called on the meta device. `options` are those of `estimate_memory`.
    """
    if not callable(make_batch):
        raise TypeError(
            "make_batch must be a function from a size to a batch, "
            f"got {type(make_batch).__name__}"
        )
    model = build(model)

    def overflows(size: int) -> bool:
        with torch.device("meta"):
            batch = make_batch(size)
        estimate = estimate_memory(model, batch, **options)
        if estimate.fits(capacity_gib, headroom=headroom):
            sizes.append(sum(tensor.numel() for tensor in held_tensors(batch)))
            return False
        return True

    sizes: list[int] = []
    fitting, trial = 0, 1
    while not overflows(trial):
        if len(sizes) > 1 and sizes[-1] <= sizes[-2]:
            raise ValueError(
                f"make_batch({trial}) is no larger than make_batch({fitting}); it must build "
                "a batch of the size that it is given"
            )
        fitting, trial = trial, 2 * trial
    return fitting + bisect_left(range(fitting + 1, trial), True, key=overflows)


def choose_device(device: str | torch.device | None) -> torch.device:
    has_gpu = torch.cuda.is_available()
    device = torch.device(device or ("cuda" if has_gpu else "cpu"))
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type == "cuda" and has_gpu:
        return torch.device("cuda", torch.cuda.current_device())
    raise ValueError(f"device must be 'cpu', or 'cuda' on a machine with a GPU, got '{device}'")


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
    forward: Callable[[], Tensor],
    make_optimizer: Callable[[list[Tensor]], Optimizer],
    timeline: Timeline,
    accumulation: int,
) -> None:
    """Two, because an optimizer allocates its state at the end of the first."""
    timeline.label([local(tensor) for tensor in held_tensors(model)], "parameters")
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # The optimizer gets plain shards. A DTensor op would work out its result's shape on
    # full-size fake tensors, and the tracker cannot tell those from the ones that count.
    shards = [local(parameter).detach().requires_grad_() for parameter in trained]
    optimizer = make_optimizer(shards)
    timeline.label(list(optimizer.state.values()), "optimizer")  # Adagrad has some already.
    for group in optimizer.param_groups:
        # CUDA's default, which takes more memory, and which PyTorch denies to fake tensors.
        if shards[0].is_cuda and group.get("foreach", False) is None and not group.get("fused"):
            group["foreach"] = True
    for parameter in trained:
        parameter.register_post_accumulate_grad_hook(
            lambda p: timeline.label(local(p.grad), "gradients")
        )

    timeline.moments.clear()  # The ops so far only set things up.
    for step in 1, 2:
        for _ in range(min(accumulation, 2)):  # Every later microbatch repeats the second.
            timeline.step, timeline.phase = step, "forward"
            timeline.sample("start")
            loss = forward()
            check_loss(loss)
            timeline.phase = "backward"
            loss.backward()
        timeline.phase = "optimizer"
        for parameter, part in zip(trained, shards, strict=True):
            part.grad = local(parameter.grad)
            parameter.grad = None
        optimizer.step()
        optimizer.zero_grad()


def check_loss(loss: object) -> None:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ValueError(
            f"the loss must be a tensor of one element, got {got}; put labels in the batch if "
            "the model computes its own loss, or pass loss_fn(model, batch)"
        )
