"""Put the fused loss and SwiGLU into one transformers model, by replacing `forward`s on it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch import nn

from badgrad.fixes import fused_forwards
from badgrad.fixes.notices import share_notices, warn
from badgrad.fixes.stand_ins import StandIn, kind_of_stand_in
from badgrad.measure.internals import hooks_on, uncompiled

Model = TypeVar("Model", bound=nn.Module)

# The package under transformers.models, and the prefix of its classes. A family belongs here if
# its logits go from `lm_head` straight to the loss, its RMSNorm is Llama's, and its MLP is
# down_proj(act_fn(gate_proj(x)) * up_proj(x)).
FAMILIES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
SILUS = ("transformers.activations.SiLUActivation", "torch.nn.modules.activation.SiLU")


def full_name(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', '')}"


def class_name(module: nn.Module) -> str:
    """Its class in full, or the class that it had before `fully_shard` derived one from it."""
    kind = type(module)
    sharded = kind.__bases__[0].__name__ == "FSDPModule"
    return full_name(kind.__bases__[-1] if sharded else kind)


# Pickled models name these three classes, and hold their attributes.
class MlpForward(StandIn):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.silu = type(module.act_fn)

    def function(self) -> Callable[..., Any]:
        return partial(fused_forwards.mlp_forward, self.silu)


class NormForward(StandIn):
    def function(self) -> Callable[..., Any]:
        return fused_forwards.norm_forward


class ModelForward(StandIn):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        arguments = inspect.signature(type(module).forward.__get__(module)).parameters
        self.labels_at = list(arguments).index("labels")

    def function(self) -> Callable[..., Any]:
        return partial(fused_forwards.model_forward, self.labels_at)


def unwrap(model: Any) -> Any:
    """The model inside peft's, DDP's and torch.compile's wrappers."""
    if class_name(model).startswith("peft.") and hasattr(model, "get_base_model"):
        return unwrap(model.get_base_model())
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    return model if uncompiled(model) is model else unwrap(uncompiled(model))


def forward_slot(module: nn.Module) -> str:
    """With a `device_map`, accelerate takes `forward`, and calls the attribute named here."""
    return "_old_forward" if {"_hf_hook", "_old_forward"} <= set(vars(module)) else "forward"


def has_stock_forward(module: nn.Module) -> bool:
    function = getattr(getattr(module, forward_slot(module)), "__func__", None)
    written_for_it = full_name(function) == f"{class_name(module)}.forward"
    return function is type(module).forward and written_for_it


def is_patched(module: nn.Module) -> bool:
    """Looks through decorators, such as the Trainer's for mixed precision."""
    kind = kind_of_stand_in(getattr(module, forward_slot(module)))
    return kind in (ModelForward, MlpForward, NormForward)


def parts(model: nn.Module, suffix: str) -> list[Any]:
    """The modules of the model's own family with that name."""
    name = class_name(model).removesuffix("ForCausalLM") + suffix
    return [module for module in model.modules() if class_name(module) == name]


def find_mlps(model: nn.Module) -> list[Any]:
    """The MLPs to fuse. Raises for a model that cannot be patched, before any change."""
    stems = [f"transformers.models.{key}.modeling_{key}.{FAMILIES[key]}" for key in FAMILIES]
    name = class_name(model)
    if name not in [f"{stem}ForCausalLM" for stem in stems]:
        known = ", ".join(f"{prefix}ForCausalLM" for prefix in FAMILIES.values())
        raise TypeError(f"badgrad.patch does not know {name}; it takes transformers' {known}")
    refusal = f"badgrad.patch cannot take this {type(model).__name__}"
    if not is_patched(model) and not has_stock_forward(model):
        raise ValueError(
            f"{refusal}: its forward has already been replaced. Patch before "
            "accelerator.prepare or a TRL trainer, and do not combine it with Liger's patch."
        )
    mlps = list(filter(has_stock_forward, parts(model, "MLP")))
    for mlp in mlps:
        if class_name(mlp.act_fn) not in SILUS:
            raise ValueError(
                f"{refusal}: its activation is {type(mlp.act_fn).__name__}, and SwiGLU has SiLU"
            )
    return mlps


def patch(model: Model) -> Model:
    """Give a Llama, Mistral, Qwen2 or Qwen3 the fused loss and SwiGLU, in place, and return it.

    They run in training mode, where a call with labels returns `logits=None`. In evaluation
    mode the model runs transformers' own code. A model that trains unfused warns, once.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
    inner = unwrap(model)
    mlps, backbone = find_mlps(inner), inner.model
    stand_ins: list[StandIn] = [MlpForward(mlp) for mlp in mlps]
    stand_ins += map(NormForward, filter(has_stock_forward, parts(inner, "RMSNorm")))
    stand_ins += [] if is_patched(inner) else [ModelForward(inner)]
    for stand_in in stand_ins:
        stand_in.install(forward_slot(stand_in.module))
    share_notices(inner, [backbone, inner.lm_head, *mlps])
    if fused_forwards.notice_a_bypass not in hooks_on(backbone):
        backbone.register_forward_hook(fused_forwards.notice_a_bypass)
    layers = backbone.layers
    if left := len(layers) - sum(map(is_patched, parts(inner, "MLP"))):
        warn(
            f"{left} of {len(layers)} MLPs are not fused, because they or their forward had "
            "already been replaced."
        )
    return model
