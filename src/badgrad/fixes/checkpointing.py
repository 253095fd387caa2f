"""Activation checkpointing for a model's blocks. This file also runs on torch 2.3 and 2.4."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from types import MethodType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from badgrad.fixes.replay import Replay, holders_among
from badgrad.fixes.stand_ins import StandIn, put_back, unbound

MODES = ("none", "selective", "full")

# What F.scaled_dot_product_attention becomes. A policy sees these, never the function itself.
ATTENTION_OPS = {
    "aten::_scaled_dot_product_cudnn_attention",
    "aten::_scaled_dot_product_efficient_attention",
    "aten::_scaled_dot_product_flash_attention",
    "aten::_scaled_dot_product_flash_attention_for_cpu",
    "aten::_scaled_dot_product_fused_attention_overrideable",
}
# Not bmm: in attention that is written out by hand, its output is quadratic in the length.
MATMUL_OPS = {"aten::mm", "aten::addmm", "aten::_scaled_mm"}


def selective_contexts(keeps: Callable[[str, bool], bool]) -> Any:
    """Contexts for `checkpoint` that keep an op's output if `keeps(name, is_recompute)`."""
    api: Any = torch.utils.checkpoint
    if hasattr(api, "create_selective_checkpoint_contexts"):

        def policy(context: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
            if keeps(op.name(), context.is_recompute):
                return api.CheckpointPolicy.MUST_SAVE
            return api.CheckpointPolicy.PREFER_RECOMPUTE

        return api.create_selective_checkpoint_contexts(policy)
    if hasattr(api, "_pt2_selective_checkpoint_context_fn_gen"):
        # The private forerunner, whose policy takes the name of the pass and returns a bool.
        return api._pt2_selective_checkpoint_context_fn_gen(
            lambda stage, op, /, *args, **kwargs: keeps(op.name(), stage == "recompute")
        )
    raise RuntimeError(f"torch {torch.__version__} has no selective checkpointing; use 'full'")


def attention_and_alternate_matmuls() -> Any:
    """The selective policy, for one call of one block."""
    matmuls: Counter[bool] = Counter()

    def keeps(name: str, is_recompute: bool) -> bool:
        if name not in MATMUL_OPS:
            return name in ATTENTION_OPS
        # One count for each pass, so that both reach the same decisions.
        matmuls[is_recompute] += 1
        return matmuls[is_recompute] % 2 == 1

    return selective_contexts(keeps)


class Recomputation:
    """The context of one call's recomputations: the forward's state, and then the policy."""

    def __init__(self, replay: Replay, policy: Any | None) -> None:
        self.replay, self.policy, self.runs = replay, policy, 0

    def __enter__(self) -> None:
        self.runs += 1
        if self.policy and self.runs > 1:  # torch 2.11 would answer with other ops' outputs.
            raise RuntimeError("a selective block allows only one backward pass; use 'full'")
        with ExitStack() as stack:
            stack.enter_context(self.replay.recomputing())
            stack.enter_context(self.policy or nullcontext())
            self.entered = stack.pop_all()

    def __exit__(self, *error: Any) -> None:
        self.entered.__exit__(*error)


def run_checkpointed(
    forward: Callable[..., Any], block: object, policy: Callable[[], Any] | None, call: Any
) -> Any:
    """`call` is the block's arguments and keywords."""
    # Only tensors that `checkpoint` gets by position are watched for writes, so unnest them.
    leaves, layout = tree_flatten(call)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    others = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
    size, originals = len(leaves), [call]

    def run(*inputs: Tensor) -> Any:
        # The forward gets the caller's own lists and dicts; a recomputation, them as they were.
        given = iter(inputs)
        rebuilt = [others[i] if i in others else next(given) for i in range(size)]
        args, kwargs = originals.pop() if originals else tree_unflatten(rebuilt, layout)
        return forward(*args, **kwargs)

    checkpoint = torch.utils.checkpoint.checkpoint
    if torch.compiler.is_compiling():  # The compiler saves the values that it needs.
        originals = []
        options: Any = {"context_fn": policy} if policy else {}
        return checkpoint(run, *tensors, use_reentrant=False, **options)
    replay = Replay(holders_among([block, *others.values()]))
    first, again = policy() if policy else (nullcontext(), None)
    contexts: Any = first, Recomputation(replay, again)
    with replay.first_forward():
        return checkpoint(run, *tensors, use_reentrant=False, context_fn=lambda: contexts)


def checkpointed(
    forward: Callable[..., Any], policy: Any, block: nn.Module, /, *args: Any, **kwargs: Any
) -> Any:
    if not torch.is_grad_enabled():
        return forward(block, *args, **kwargs)
    # Hugging Face's caches have this method, under whichever name they are passed.
    if any(hasattr(value, "get_seq_length") for value in (*args, *kwargs.values())):
        raise ValueError(
            "a checkpointed block got a key-value cache, which recomputing would fill "
            "twice; train with use_cache=False"
        )
    return run_checkpointed(partial(forward, block), block, policy, (args, kwargs))


class CheckpointedForward(StandIn):
    """Stands in for one block's `forward`. The module tree, and so every key, is unchanged."""

    def __init__(self, block: nn.Module, mode: str) -> None:
        self.block, self.__wrapped__ = block, block.forward
        selective = {"context_fn": attention_and_alternate_matmuls}
        self.options: dict[str, Any] = selective if mode == "selective" else {}

    @property
    def __self__(self) -> Any:
        return self.block

    def function(self) -> Callable[..., Any]:
        forward = unbound(self.__wrapped__, self.block)
        return partial(checkpointed, forward, self.options.get("context_fn"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first pickles have only the method that was replaced, which may be anyone's.
        method = state["__wrapped__"]
        is_own = isinstance(method, MethodType) and method.__name__ == "forward"
        vars(self).update({"block": method.__self__ if is_own else None} | state)
        if self.block is not None:
            super().__setstate__(state)


def is_stack(module: nn.Module) -> bool:
    """A ModuleList, or a Sequential or ModuleDict of several modules of one class."""
    if isinstance(module, nn.Sequential | nn.ModuleDict):
        # By name, since fully_shard gives each module a class of its own.
        return len(module) > 1 and len({type(m).__name__ for m in module.children()}) == 1
    return isinstance(module, nn.ModuleList)


def find_blocks(model: nn.Module, block_type: Any = None) -> list[nn.Module]:
    """The outermost instances of `block_type`, or else the members of the outermost stacks."""

    def search(parent: nn.Module) -> list[nn.Module]:
        found = []
        for child in parent.children():
            if block_type is None:
                is_callable = not isinstance(child, nn.ModuleList | nn.ModuleDict)
                is_block = is_stack(parent) and is_callable
            else:
                is_block = isinstance(child, block_type)
            found += [child] if is_block else search(child)
        return found

    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
    classes = block_type if isinstance(block_type, tuple) else (block_type,)
    if block_type is not None and not all(isinstance(kind, type) for kind in classes):
        raise TypeError(f"block_type must be a class or a tuple of them, got {block_type!r}")
    if blocks := list(dict.fromkeys(search(model))):
        return blocks
    present = sorted({type(module).__name__ for module in model.modules()})
    raise ValueError(
        f"found no blocks in {type(model).__name__}; set block_type to the class of its "
        f"repeated layer (it holds {', '.join(present)})"
    )


def checkpoint_blocks(
    model: nn.Module,
    mode: str = "selective",
    *,
    every: int = 1,
    block_type: type[nn.Module] | tuple[type[nn.Module], ...] | None = None,
) -> nn.Module:
    """Checkpoint every `every`-th block of `model`, in place, and return the model.

    "full" keeps only a block's inputs. "selective" also keeps the outputs of attention and of
    every second matrix product. A later call replaces an earlier one, so "none" undoes it.
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, got {mode!r}")
    if type(every) is not int or every < 1:
        raise ValueError(f"every must be a positive integer, got {every!r}")
    blocks = find_blocks(model, block_type)
    if every > len(blocks):
        raise ValueError(f"every must be at most {len(blocks)}, the block count, got {every}")
    for module in model.modules():
        if isinstance(module.forward, CheckpointedForward):
            put_back(module, module.forward.__wrapped__)
    if mode != "none":
        for block in blocks[every - 1 :: every]:
            CheckpointedForward(block, mode).install()
    return model
