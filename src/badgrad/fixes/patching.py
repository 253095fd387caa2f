"""Put the fused loss and SwiGLU into one transformers model, by replacing `forward`s on it."""

import inspect
from typing import Any, TypeVar

from torch import Tensor, nn

from badgrad.fixes.causal_loss import causal_loss
from badgrad.fixes.hooks import hooks_on
from badgrad.fixes.lean_norm import LeanNorm
from badgrad.fixes.split_swiglu import project_gated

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


class FusedForward:
    """Stands in for one module's `forward`. Unlike a closure, it follows a copy or a pickle."""

    def __init__(self, module: Any) -> None:
        self.module = module

    @property
    def __signature__(self) -> inspect.Signature:
        """The Trainer picks its columns by this, and `generate` its arguments."""
        return inspect.signature(type(self.module).forward.__get__(self.module))


class MlpForward(FusedForward):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.silu = type(module.act_fn)

    def __call__(self, x: Tensor) -> Any:
        mlp, activation = self.module, self.module.act_fn
        untouched = type(activation) is self.silu and "forward" not in vars(activation)
        if not mlp.training or not untouched or hooks_on(activation):
            return type(mlp).forward(mlp, x)
        return project_gated(mlp.gate_proj(x), mlp.up_proj(x), mlp.down_proj)


class NormForward(FusedForward):
    def __call__(self, hidden_states: Tensor) -> Any:
        norm = self.module
        if not norm.training:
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


class ModelForward(FusedForward):
    def __init__(self, module: Any) -> None:
        from transformers.loss.loss_utils import ForCausalLMLoss

        super().__init__(module)
        self.stock_loss = ForCausalLMLoss
        self.labels_at = list(self.__signature__.parameters).index("labels")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = self.module
        labels = args[self.labels_at] if len(args) > self.labels_at else kwargs.get("labels")
        fuse = model.training and labels is not None and model.loss_function is self.stock_loss
        return type(model).forward(WithoutLogits(model) if fuse else model, *args, **kwargs)


def unwrap(model: Any) -> Any:
    """The model inside peft's, DDP's and torch.compile's wrappers."""
    if class_name(model).startswith("peft.") and hasattr(model, "get_base_model"):
        return unwrap(model.get_base_model())
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    return unwrap(model._orig_mod) if "_orig_mod" in model._modules else model


def forward_slot(module: nn.Module) -> str:
    """With a `device_map`, accelerate takes `forward`, and calls the attribute named here."""
    return "_old_forward" if {"_hf_hook", "_old_forward"} <= set(vars(module)) else "forward"


def has_stock_forward(module: nn.Module) -> bool:
    function = getattr(getattr(module, forward_slot(module)), "__func__", None)
    written_for_it = full_name(function) == f"{class_name(module)}.forward"
    return function is type(module).forward and written_for_it


def is_patched(model: nn.Module) -> bool:
    """Looks through decorators, such as the Trainer's for mixed precision."""
    return isinstance(inspect.unwrap(getattr(model, forward_slot(model))), ModelForward)


def stock_parts(model: nn.Module, suffix: str) -> list[Any]:
    """The modules of the model's own family with that name, whose forward is untouched."""
    name = class_name(model).removesuffix("ForCausalLM") + suffix
    return [m for m in model.modules() if class_name(m) == name and has_stock_forward(m)]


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
            "accelerator.prepare, and do not combine it with Liger's patch."
        )
    mlps = stock_parts(model, "MLP")
    for mlp in mlps:
        if class_name(mlp.act_fn) not in SILUS:
            raise ValueError(
                f"{refusal}: its activation is {type(mlp.act_fn).__name__}, and SwiGLU has SiLU"
            )
    return mlps


def patch(model: Model) -> Model:
    """Give a Llama, Mistral, Qwen2 or Qwen3 the fused loss and SwiGLU, in place, and return it.

    They run in training mode, where a call with labels returns `logits=None`. In evaluation
    mode the model runs transformers' own code.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
    inner = unwrap(model)
    for mlp in find_mlps(inner):
        setattr(mlp, forward_slot(mlp), MlpForward(mlp))
    for norm in stock_parts(inner, "RMSNorm"):
        setattr(norm, forward_slot(norm), NormForward(norm))
    if not is_patched(inner):
        setattr(inner, forward_slot(inner), ModelForward(inner))
    return model
