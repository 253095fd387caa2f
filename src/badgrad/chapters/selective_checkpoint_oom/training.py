"""Real training steps of a model, and the arithmetic in one of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from badgrad.estimator.fake_copies import Twins
from badgrad.estimator.simulation import fake_tensors
from badgrad.reader.llama3 import Llama, Shape, next_token_loss


def train(
    model: nn.Module,
    batch: Any,
    loss_fn: Callable[[nn.Module, Any], Tensor],
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
    autocast: torch.dtype | None = None,
) -> None:
    """Two steps of an ordinary loop."""
    stepper = optimizer(model.parameters())
    device = next(model.parameters()).device
    for _ in range(2):
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            loss = loss_fn(model, batch)
        loss.backward()
        stepper.step()
        stepper.zero_grad()


def step_flops(shape: Shape, length: int, prepare: Callable[[nn.Module], object]) -> int:
    """The FLOPs of one sequence's forward and backward, after `prepare(model)`.

    Blocks are alike, so this traces two and four of them and extends the line. `prepare` must
    treat every pair of blocks alike too.
    """
    aten = torch.ops.aten
    # PyTorch has formulas for CUDA's attention ops, but does not apply them to the CPU's.
    formulas = {
        aten._scaled_dot_product_flash_attention_for_cpu: (
            lambda *shapes, **_: sdpa_flop_count(*shapes[:3])
        ),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4])
        ),
    }

    def count(blocks: int) -> int:
        with torch.device("meta"):
            template = Llama(replace(shape, blocks=blocks), length)
            tokens = torch.zeros(1, length, dtype=torch.long)
        with fake_tensors():
            twins = Twins(torch.device("cpu"))
            model, tokens = twins.copy_model(template), twins.twin(tokens)
            prepare(model)
            with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
                next_token_loss(model, tokens).backward()
        return int(counter.get_total_flops())

    two, four = count(2), count(4)
    return two + (four - two) * (shape.blocks - 2) // 2
