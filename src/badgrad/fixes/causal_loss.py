"""transformers' causal language loss, from the hidden states and the head that makes logits."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from badgrad.fixes.cross_entropy import cross_entropy
from badgrad.fixes.linear_cross_entropy import linear_cross_entropy
from badgrad.fixes.notices import say_if_trained
from badgrad.fixes.swiglu import has_plain_weights, is_plain_linear
from badgrad.measure.internals import hooks_on

WHOLE_LOGITS = (
    "the logits are made whole, because lm_head has an adapter, a hook or a weight of a "
    "special class. The cross entropy is still fused."
)


def is_only_sharded(head: nn.Module) -> bool:
    """Whether `head` is an nn.Linear whose hooks are all FSDP2's, which need no logits."""
    if type(head).forward is not nn.Linear.forward or "forward" in vars(head):
        return False
    homes = [getattr(hook, "__module__", None) or "" for hook in hooks_on(head)]
    return bool(homes) and all(home.startswith("torch.distributed.fsdp.") for home in homes)


@torch.compiler.disable  # FSDP's hooks end the graph here in any case.
def call_as(head: nn.Module, forward: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """Run `forward` between the head's hooks, which is where FSDP has its weight whole."""
    head.forward = forward
    try:
        return head(hidden)  # type: ignore[no-any-return]
    finally:
        del head.forward


def float32_loss(x: Tensor) -> torch.autocast:
    """The fused losses round to the dtype of `x`, except under autocast. This adds no cast."""
    device = x.device.type
    if torch.is_autocast_enabled(device):
        return torch.autocast(device, torch.get_autocast_dtype(device))
    half = x.dtype in (torch.float16, torch.bfloat16)
    return torch.autocast(device, x.dtype if half else None, enabled=half)


def causal_loss(
    head: Any,
    hidden: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    """`ForCausalLMLoss(head(hidden), labels, ...)`, with the same keywords, in float32."""
    if shift_labels is None:
        shift_labels = F.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    target, count = shift_labels.reshape(-1), num_items_in_batch

    def reduced(loss_fn: Callable[..., Tensor], x: Tensor, *weight: Any, **bias: Any) -> Tensor:
        with float32_loss(x):
            loss = loss_fn(
                x.flatten(0, -2), *weight, target.to(x.device), ignore_index=ignore_index,
                reduction="mean" if count is None else "sum", **bias,
            )  # fmt: skip
        if count is None:
            return loss
        return loss / (count.to(loss.device) if isinstance(count, Tensor) else count)

    def from_logits(logits: Tensor) -> Tensor:
        loss = reduced(cross_entropy, logits)
        say_if_trained(head, loss, WHOLE_LOGITS)
        return loss

    def fused(hidden: Tensor) -> Tensor:
        if not has_plain_weights(head):  # Which shows only once FSDP has gathered them.
            return from_logits(F.linear(hidden, head.weight, head.bias))
        return reduced(linear_cross_entropy, hidden, head.weight, bias=head.bias)

    if is_plain_linear(head):
        return fused(hidden)
    if is_only_sharded(head):
        return call_as(head, fused, hidden)  # type: ignore[no-any-return]
    return from_logits(head(hidden))
