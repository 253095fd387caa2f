"""What the peers need in order to run on a CPU. Only a rehearsal uses these."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch.nn.functional as F
from torch import Tensor

from badgrad.fixes.attention_kernels import load_xformers
from badgrad.measure.interpreter import like_a_gpu


@contextmanager
def cpu_stand_ins() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(like_a_gpu())
        try:
            load_xformers()
        except (ImportError, OSError) as error:
            print(f"  On a GPU, xformers' attention would be missing. {error}", flush=True)
        with suppress(ImportError, OSError):  # The benchmark will list it as missing.
            stack.enter_context(patch("xformers.ops.memory_efficient_attention", _attention))
            stack.enter_context(patch("badgrad.bench.ops.attention.load_xformers"))
        yield


def _attention(query: Tensor, key: Tensor, value: Tensor, attn_bias: Any, op: Any) -> Tensor:
    """xformers has no CPU kernel. This keeps its layout, and uses its mask."""
    mask = attn_bias.materialize((query.shape[1], key.shape[1]), dtype=query.dtype)
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
