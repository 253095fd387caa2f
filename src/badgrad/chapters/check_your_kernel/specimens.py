"""Small reconstructions of faults, each with a corrected twin, to try checkers on.

A specimen takes `faulty` and returns (fn, args). Its twins differ in the faulty line alone.
Writes through `.data` stand for a kernel's raw pointer: neither moves a version counter.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

Code = tuple[Callable[..., Tensor], tuple[Tensor, ...]]
Specimen = Callable[[bool], Code]
SPECIMENS: dict[str, Specimen] = {}


def specimen(make: Specimen) -> Specimen:
    SPECIMENS[make.__name__.replace("_", " ")] = make
    return make


def leaf(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def function(
    forward: Callable[..., Any], backward: Callable[..., Any]
) -> Callable[..., Tensor]:
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    kernel: Any = type("Kernel", (torch.autograd.Function,), methods)
    return lambda *args: kernel.apply(*args)


def saving(
    formula: Callable[..., Tensor], gradient: Callable[..., Any]
) -> Callable[..., Tensor]:
    """A Function that saves its inputs, and calls `gradient(incoming, *inputs)`."""

    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return formula(*inputs)

    return function(forward, lambda ctx, grad: gradient(grad, *ctx.saved_tensors))


class Layer(nn.Linear):
    """A linear layer with a forward of the specimen's choosing, and a place for its state."""

    def __init__(self, body: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__(6, 6)
        self.body, self.kept = body, None

    def forward(self, input: Tensor) -> Tensor:
        return self.body(self, input)

    def linear(self, x: Tensor) -> Tensor:
        return super().forward(x)


@specimen
def forward_overwrites_its_input(faulty: bool) -> Code:
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = x.sin()
        ctx.save_for_backward(x.data.cos_() if faulty else x.cos())
        return result

    return function(forward, lambda ctx, grad: grad * ctx.saved_tensors[0]), (leaf(4, 6),)


@specimen
def backward_overwrites_its_incoming_gradient(faulty: bool) -> Code:
    def gradient(grad: Tensor, x: Tensor) -> Tensor:
        grad = grad.contiguous()
        return grad.data.mul_(x.cos()) if faulty else grad * x.cos()

    return saving(torch.sin, gradient), (leaf(4, 6),)


@specimen
def backward_rescales_what_forward_saved(faulty: bool) -> Code:
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x.cos())
        return x.sin().sum()

    def backward(ctx: Any, grad: Tensor) -> Any:
        (slope,) = ctx.saved_tensors
        return slope.data.mul_(grad).clone() if faulty else slope * grad

    return function(forward, backward), (leaf(4, 6),)


@specimen
def input_kept_on_ctx(faulty: bool) -> Code:
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.x = x if faulty else x.clone()
        return x.sin()

    return function(forward, lambda ctx, grad: grad * ctx.x.cos()), (leaf(4, 6),)


def as_if_contiguous(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)


@specimen
def input_strides_ignored(faulty: bool) -> Code:
    read = as_if_contiguous if faulty else Tensor.contiguous
    return saving(lambda x: read(x).sin(), lambda g, x: g * read(x).cos()), (leaf(4, 6),)


@specimen
def gradient_strides_ignored(faulty: bool) -> Code:
    read = as_if_contiguous if faulty else Tensor.contiguous
    return saving(torch.sin, lambda grad, x: read(grad) * x.cos()), (leaf(4, 6),)


@specimen
def padding_never_written(faulty: bool) -> Code:
    def gradient(grad: Tensor, x: Tensor) -> Tensor:
        result = torch.empty_like(x) if faulty else torch.zeros_like(x)
        result[:3] = grad * x[:3].cos()
        return result

    return saving(lambda x: x[:3].sin(), gradient), (leaf(4, 6),)


@specimen
def token_weights_averaged(faulty: bool) -> Code:
    def gradient(grad: Tensor, x: Tensor) -> Tensor:
        return x.softmax(-1) * (grad.mean() if faulty else grad[:, None])

    return saving(lambda x: x.logsumexp(-1), gradient), (leaf(4, 6),)


@specimen
def loss_scale_ignored(faulty: bool) -> Code:
    def gradient(grad: Tensor, x: Tensor) -> Tensor:
        return x.cos() if faulty else grad * x.cos()

    return saving(lambda x: x.sin().sum(), gradient), (leaf(4, 6),)


@specimen
def kernel_without_a_backward(faulty: bool) -> Code:
    return lambda x: x + (x.data if faulty else x).sin(), (leaf(4, 6),)


@specimen
def backward_draws_another_mask(faulty: bool) -> Code:
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mask = F.dropout(torch.ones_like(x))
        return x * ctx.mask  # type: ignore[no-any-return]

    def backward(ctx: Any, grad: Tensor) -> Any:
        return F.dropout(grad) if faulty else grad * ctx.mask

    return function(forward, backward), (leaf(4, 6),)


@specimen
def weight_gradient_needs_a_trainable_input(faulty: bool) -> Code:
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return x * weight

    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad[0 if faulty else 1]
        return grad * weight, (grad * x).sum(0) if wanted else None

    return function(forward, backward), (leaf(4, 6), leaf(6))


@specimen
def reentrant_checkpoint_of_a_frozen_input(faulty: bool) -> Code:
    def body(layer: Any, x: Tensor) -> Any:
        return checkpoint(layer.linear, x, use_reentrant=faulty)

    return nn.Sequential(Layer(body), nn.Linear(6, 2)), (torch.randn(4, 6),)


@specimen
def recomputation_counts_again(faulty: bool) -> Code:
    def body(layer: Any, x: Tensor) -> Any:
        # Private, but torch has no public way to ask whether a backward is running.
        if faulty or torch._C._current_graph_task_id() < 0:
            layer.tokens += len(x)
        return layer.linear(x)

    layer = Layer(body)
    layer.register_buffer("tokens", torch.tensor(0))
    return layer, (leaf(4, 6),)


@specimen
def recomputation_draws_another_mask(faulty: bool) -> Code:
    generator = torch.Generator().manual_seed(0) if faulty else None

    def dropout(x: Tensor) -> Tensor:
        return x * (torch.rand(x.shape, generator=generator, device="cpu") < 0.5).to(x.device)

    return dropout, (leaf(4, 6),)


@specimen
def recomputation_below_autograd(faulty: bool) -> Code:
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return x * weight

    def backward(ctx: Any, grad: Tensor) -> Any:
        early = None if faulty else ctx.saved_tensors
        with torch._C._AutoDispatchBelowAutograd():  # Private: the guard of C++ extensions.
            x, weight = early or ctx.saved_tensors
            return grad * weight, grad * x

    product = function(forward, once_differentiable(backward))
    return lambda x, weight: product(x.sin(), weight.sin()), (leaf(4, 6), leaf(4, 6))


@specimen
def call_state_kept_on_self(faulty: bool) -> Code:
    def body(layer: Any, x: Tensor) -> Tensor:
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.holder = layer if faulty else ctx
            ctx.holder.kept = x.cos()
            return x.sin()

        backward = once_differentiable(lambda ctx, grad: grad * ctx.holder.kept)
        return function(forward, backward)(layer.linear(x))

    return Layer(body), (leaf(4, 6),)


@specimen
def cache_unfilled_under_no_grad(faulty: bool) -> Code:
    def body(layer: Any, x: Tensor) -> Any:
        table = torch.arange(6, device=x.device)
        if layer.kept is None:
            layer.kept = torch.zeros_like(table)
            if torch.is_grad_enabled() or not faulty:
                layer.kept.copy_(table)
        else:
            table = layer.kept
        return layer.linear(x) * table

    return Layer(body), (leaf(4, 6),)


@specimen
def tuning_trials_add_into_the_output(faulty: bool) -> Code:
    tuned: set[torch.Size] = set()

    def kernel(x: Tensor) -> Tensor:
        result = torch.zeros_like(x)
        if x.shape not in tuned:
            tuned.add(x.shape)
            (result if faulty else result.clone()).add_(x)
        return result.add_(x)

    return saving(kernel, lambda grad, x: grad), (leaf(4, 6),)


@specimen
def weight_cache_outlives_the_step(faulty: bool) -> Code:
    def body(layer: Any, x: Tensor) -> Tensor:
        weight = layer.weight
        if not faulty or layer.kept is None or layer.kept[0] != weight._version:
            layer.kept = weight._version, weight.detach().clone()
        return F.linear(x, weight - weight.detach() + layer.kept[1], layer.bias)

    return Layer(body), (leaf(4, 6),)


@specimen
def backward_outside_autocast(faulty: bool) -> Code:
    def gradient(grad: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        grad = grad if faulty else grad.to(a.dtype)
        return grad @ b.T, a.T @ grad

    return saving(torch.mm, gradient), (leaf(4, 6), leaf(6, 3))


@specimen
def autocast_rounds_positions(faulty: bool) -> Code:
    def rotate(x: Tensor, positions: Tensor) -> Tensor:
        rates = torch.logspace(0, -3, 6, device=x.device)[None]
        column = positions[:, None].float()
        return x * (column @ rates if faulty else column * rates).cos()

    return rotate, (leaf(4, 6), torch.arange(5001, 5005))


@specimen
def sum_kept_in_half_precision(faulty: bool) -> Code:
    def total(x: Tensor) -> Tensor:
        wide = torch.promote_types(x.dtype, torch.float32)
        result = x.new_zeros(x.shape[1], dtype=x.dtype if faulty else wide)
        for row in x:
            result += row
        return result.to(x.dtype)

    values = (1 + torch.rand(400, 1)).requires_grad_()
    return saving(total, lambda grad, x: grad.expand_as(x)), (values,)


# Once for each name. torch 2.13 can crash when an op's earlier definition is garbage collected.
@cache
def doubling_op(name: str, fake: Callable[[Tensor], Tensor] | None) -> Callable[..., Tensor]:
    def double(x: Tensor) -> Tensor:
        return (2 * x).T.contiguous().T

    op = torch.library.custom_op(f"badgrad_specimens::{name}", double, mutates_args=())
    op.register_autograd(lambda ctx, grad: 2 * grad)
    if fake:
        op.register_fake(fake)
    return op


def row_major(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def column_major(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[::-1]).T


@specimen
def op_without_a_fake(faulty: bool) -> Code:
    return doubling_op(f"fakeless_{faulty}", None if faulty else column_major), (leaf(4, 6),)


@specimen
def fake_with_the_wrong_strides(faulty: bool) -> Code:
    op = doubling_op(f"strided_{faulty}", row_major if faulty else column_major)
    return op, (leaf(4, 6),)
