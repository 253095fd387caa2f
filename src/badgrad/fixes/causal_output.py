"""What a patched model returns when it made no logits. This file imports transformers."""

from dataclasses import dataclass
from typing import Any

from transformers.modeling_outputs import CausalLMOutputWithPast


@dataclass
class OutputWithoutLogits(CausalLMOutputWithPast):
    """transformers leaves None out of a tuple, so `output[1]` would be the next field."""

    def to_tuple(self) -> Any:
        loss, *others = super().to_tuple()
        return loss, None, *others
