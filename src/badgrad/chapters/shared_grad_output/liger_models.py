"""One-layer Hugging Face models, with their norms patched by Liger in each of its two ways."""

import sys
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.liger import apply_liger_kernel

WIDTH = 16
SIZES = {"hidden_size": WIDTH, "intermediate_size": 32}
TEXT = SIZES | {
    "vocab_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "layer_types": ["full_attention"],
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
GLM_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
GLM_PARTS = {
    "text_config": TEXT | {"rope_parameters": GLM_ROPE},
    "vision_config": SIZES | {"depth": 1, "num_heads": 2, "out_hidden_size": WIDTH},
}
# The model type and configuration of each.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama": ("llama", TEXT),
    "Gemma 2": ("gemma2", TEXT),
    "Gemma 3": ("gemma3_text", TEXT),
    "Gemma 4": ("gemma4_text", TEXT | {"vocab_size_per_layer_input": 32}),
    "OLMo 2": ("olmo2", TEXT),
    "OLMo 3": ("olmo3", TEXT),
    "EXAONE 4": ("exaone4", TEXT),
    "GLM-4": ("glm4", TEXT),
    "GLM-4V": ("glm4v", GLM_PARTS),
}
ONLY_NORMS = {"rms_norm": True} | dict.fromkeys(
    ["rope", "swiglu", "geglu", "cross_entropy", "fused_linear_cross_entropy"], False
)


def patched_models(family: str, device: str) -> tuple[Tensor, nn.Module, nn.Module]:
    """The unpatched gradients, and the same model patched before and after it is built."""
    model_type, options = FAMILIES[family]

    def build() -> Any:
        config = transformers.AutoConfig.for_model(model_type, **options)
        return transformers.AutoModel.from_config(config).to(device)

    after = build()
    exact = parameter_gradients(after)
    # Patching a model replaces classes in its Python module too, so put those back.
    with patch.dict(vars(sys.modules[type(after).__module__])):
        apply_liger_kernel(after, ONLY_NORMS)  # What Trainer calls.
        before = build()
    before.load_state_dict(after.state_dict())
    for model in before, after:
        if not any(hasattr(module, "in_place") for module in model.modules()):
            raise RuntimeError(f"Liger patched no norm of {family}")
    return exact, before, after


def parameter_gradients(model: nn.Module) -> Tensor:
    """All of them in one vector, for three tokens and a fixed, dense incoming gradient."""
    parameters = list(model.parameters())
    device = parameters[0].device
    hidden = model(torch.tensor([[1, 2, 3]], device=device), use_cache=False).last_hidden_state
    upstream = torch.arange(hidden.numel(), device=device).sin().view_as(hidden)
    grads = torch.autograd.grad(hidden, parameters, upstream, materialize_grads=True)
    return torch.cat([grad.ravel() for grad in grads])
