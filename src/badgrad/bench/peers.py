"""A peer that a chapter sets beside its fix too."""

from types import SimpleNamespace

from torch import nn


def liger_block(in_features: int, hidden_features: int) -> nn.Module:
    """Liger's block, which has no biases. Interpreting it needs `float_arguments`."""
    from liger_kernel.transformers.swiglu import LigerSwiGLUMLP

    sizes = {"hidden_size": in_features, "intermediate_size": hidden_features}
    block: nn.Module = LigerSwiGLUMLP(SimpleNamespace(hidden_act="silu", **sizes))
    return block
