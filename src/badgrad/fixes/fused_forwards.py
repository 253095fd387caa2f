"""The forwards of a patched model, its MLPs and its norms, and when each stays stock."""

from typing import Any

import torch
from torch import Tensor, nn

from badgrad.fixes.causal_loss import causal_loss
from badgrad.fixes.lean_norm import LeanNorm
from badgrad.fixes.notices import caller_outside, say_if_trained
from badgrad.fixes.swiglu import project_gated
from badgrad.measure.internals import hooks_on, inside_torch_func

NO_FUSED_LOSS = "the fused loss is not used, because"


def project_apart(gate: Tensor, up: Tensor, down: nn.Module) -> Tensor:
    """For a model whose weights must stay unpacked, and whose layers may be any wrappers."""
    if hasattr(gate, "device_mesh") or hasattr(up, "device_mesh"):
        raise TypeError("the fused SwiGLU needs local tensors, got a DTensor")
    dtype = torch.promote_types(gate.dtype, up.dtype)
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"the fused SwiGLU needs float32, float16 or bfloat16, got {dtype}")
    return project_gated(torch.broadcast_tensors(gate.to(dtype), up.to(dtype)), down)


def mlp_forward(silu: type[nn.Module], mlp: Any, x: Tensor) -> Any:
    if not mlp.training or inside_torch_func():
        return type(mlp).forward(mlp, x)
    activation = mlp.act_fn
    if type(activation) is silu and "forward" not in vars(activation):
        if not hooks_on(activation):
            return project_apart(mlp.gate_proj(x), mlp.up_proj(x), mlp.down_proj)
        cause = "a hook watches its act_fn"
    else:
        cause = "its act_fn has been replaced"
    output = type(mlp).forward(mlp, x)
    say_if_trained(mlp, output, f"an MLP is not fused, because {cause}.")
    return output


def norm_forward(norm: Any, hidden_states: Tensor) -> Any:
    if not norm.training or inside_torch_func():
        return type(norm).forward(norm, hidden_states)
    return LeanNorm.apply(hidden_states, norm.weight, norm.variance_epsilon)


class WithoutLogits:
    """The `self` for one call of the stock forward, which still handles every argument.

    Its head only notes the hidden states, and its loss starts from those.
    """

    def __init__(self, model: Any) -> None:
        self.stock = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def lm_head(self, hidden: Tensor) -> None:
        self.hidden = hidden

    def loss_function(self, logits: None, labels: Tensor, **options: Any) -> Tensor:
        return causal_loss(self.stock.lm_head, self.hidden, labels, **options)


def why_stock(model: Any, has_labels: bool) -> str:
    """What keeps this call from the fused loss, if anything does."""
    from transformers.loss.loss_utils import ForCausalLMLoss

    if not model.training:
        return "nothing is fused, because the model is in eval() mode. Call model.train()."
    if inside_torch_func():
        return "nothing is fused, because the model runs inside a torch.func transform."
    if "trl" in (model.model_tags or ()):  # Its trainers leave this tag on the model.
        return f"{NO_FUSED_LOSS} TRL's trainers compute from the logits."
    if not has_labels:
        return (
            f"{NO_FUSED_LOSS} the model is called without labels. The Trainer keeps them back "
            "for label_smoothing_factor and compute_loss_func."
        )
    if model.loss_function is not ForCausalLMLoss:
        return f"{NO_FUSED_LOSS} the model has a loss_function of its own."
    return ""


def model_forward(labels_at: int, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    from badgrad.fixes.causal_output import OutputWithoutLogits

    labels = args[labels_at] if len(args) > labels_at else kwargs.get("labels")
    if reason := why_stock(model, labels is not None):
        output = type(model).forward(model, *args, **kwargs)
        say_if_trained(model, output[:2], reason)
        return output
    output = type(model).forward(WithoutLogits(model), *args, **kwargs)
    if isinstance(output, tuple):
        return output[0], None, *output[1:]
    return OutputWithoutLogits(**output)


def notice_a_bypass(backbone: nn.Module, args: Any, output: Any) -> None:
    """A hook on the layers below the head, for trainers that bring a head of their own."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return
    if caller := caller_outside(model_forward):
        mode = "" if backbone.training else " Nor is anything else, until you call train()."
        message = f"{NO_FUSED_LOSS} {caller} runs the layers without the patched forward.{mode}"
        say_if_trained(backbone, output[0], message)
