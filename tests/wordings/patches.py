import torch
import transformers

from wordings.versions import crash


def scaler_set_up_twice():
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones(1))
    scaler._lazy_init_scale_growth_tracker(torch.device("cpu"))


RAISED = {
    "TypeError: isinstance()": lambda: isinstance(1, crash),
    "ValueError: ... is already used": lambda: transformers.AutoConfig.register(
        "llama", transformers.LlamaConfig
    ),
    "AssertionError: _growth_tracker": scaler_set_up_twice,
}
ELSEWHERE = {"it needs several ranks": ["ValueError: When using FSDP2"]}
LOGS = {
    crash(
        "IndexError: string index out of range", file="a/unsloth_compiled_cache/b.py"
    ): "A patch, such",
    crash("AssertionError: data parallel group is already initialized"): "Set-up that may",
    crash(
        "ValueError: 'aimv2' is already used by a Transformers config, pick another name."
    ): "Two packages",
    crash("AssertionError: the buffer is not initialized"): "A trainer or a wrapper",
}
