"""In a packed row, a Llama's second document reads the first, although positions restart.

This script needs transformers as well as torch: pip install "transformers>=4.57"
"""

from typing import Any

import torch
import transformers

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

torch.manual_seed(0)
sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes)
model = transformers.AutoModelForCausalLM.from_config(config)
first, second = [3, 4, 5, 6], [7, 8, 9]
packed = torch.tensor([first + second])
positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2]])
alone = model(torch.tensor([second])).logits


def error(label: str, **options: Any) -> float:
    logits = model(packed, position_ids=positions, **options).logits[:, len(first) :]
    distance: float = ((logits - alone).norm() / alone.norm()).item()
    print(f"{label + ':':33}the second document's logits are off by {distance:.1e}")
    return distance


with_cache = error("the defaults")  # The bug.
ones = torch.ones_like(packed)
with_mask = error("no cache, but a mask of ones", use_cache=False, attention_mask=ones)
fixed = error("no cache and no mask", use_cache=False)  # The remedy.

assert min(with_cache, with_mask) > 0.01, "the bug did not show with a cache, or with a mask"
assert fixed < 1e-4, f"with the remedy, the logits are still off by {fixed:.1e}"
