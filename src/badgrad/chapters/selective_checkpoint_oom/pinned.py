"""On the installed torch: the report's import, then checkpointing through the probe."""

import json
from collections import Counter
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from badgrad.fixes.checkpointing import MODES, checkpoint_blocks
from badgrad.measure.ops import op_names
from badgrad.reader.llama3 import TINY, Llama, next_token_loss

NAMES = (
    "CheckpointPolicy",
    "create_selective_checkpoint_contexts",
    "_pt2_selective_checkpoint_context_fn_gen",
)


def import_error() -> str | None:
    try:
        from torch.utils.checkpoint import CheckpointPolicy  # noqa: F401
    except ImportError as error:
        return f"{type(error).__name__}: {error}"
    return None


def step(model: nn.Module, tokens: Tensor) -> tuple[tuple[Tensor, ...], Counter[str]]:
    with op_names() as recorder:
        grads = torch.autograd.grad(next_token_loss(model, tokens), list(model.parameters()))
    return grads, Counter(recorder.notes)


def compare_modes(apply: Any = checkpoint_blocks) -> dict[str, dict[str, Any]]:
    """One step of a small Llama on the CPU in each mode, against the step without any."""
    torch.manual_seed(0)
    model, tokens = Llama(TINY), torch.randint(TINY.vocabulary, (2, 32))
    exact, plain_ops = step(model, tokens)
    results = {}
    for mode in MODES[1:]:
        grads, ops = step(apply(model, mode), tokens)
        again = ops - plain_ops
        results[mode] = {
            "matmuls rerun": again["aten::mm"],
            "attentions rerun": sum(n for name, n in again.items() if "attention" in name),
            "bit-equal": all(map(torch.equal, grads, exact)),
            "gradient norm": torch.cat([g.flatten() for g in grads]).double().norm().item(),
        }
    return results


def survey() -> dict[str, Any]:
    return {
        "import error": import_error(),
        "has": {name: hasattr(torch.utils.checkpoint, name) for name in NAMES},
    }


if __name__ == "__main__":
    print(json.dumps(survey() | {"modes": compare_modes()}))
