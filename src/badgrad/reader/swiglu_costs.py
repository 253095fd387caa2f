"""What a SwiGLU block saves, moves and multiplies in a training step."""

from unittest.mock import MagicMock

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from badgrad.measure.memory import saved_bytes
from badgrad.measure.meters import Meter, milliseconds, training_step
from badgrad.measure.traffic import count_traffic


def checkpointed_flops(block: nn.Module, x: Tensor) -> int:
    """The matrix arithmetic of a step under a non-reentrant checkpoint."""
    counter = FlopCounterMode(display=False)
    # The counter hooks every module, and SwiGLU calls a hooked layer instead of fusing it.
    counter.mod_tracker = MagicMock(parents={"Global"})
    with counter:
        checkpoint(block, x, use_reentrant=False).sum().backward()
    block.zero_grad()
    return int(counter.get_total_flops())


def count_costs(block: nn.Module, x: Tensor, hidden_features: int) -> dict[str, float]:
    """Bytes in units of one (rows, hidden) tensor; arithmetic in units of one projection."""
    tensor_bytes = len(x) * hidden_features * x.element_size()
    step = training_step(block, x)
    with count_traffic() as traffic:
        step()
    return {
        "saved": saved_bytes(block, x) / tensor_bytes,
        "traffic": traffic.bytes_moved / tensor_bytes,
        "projections, checkpointed": checkpointed_flops(block, x)
        / (2 * x.numel() * hidden_features),
    }


def time_costs(block: nn.Module, x: Tensor) -> dict[str, object]:
    """On a GPU: a step's time, and its peak memory."""
    step = training_step(block, x)
    return {"ms": milliseconds(lambda: step), "peak MiB": Meter().peak_bytes(step) // 2**20}
