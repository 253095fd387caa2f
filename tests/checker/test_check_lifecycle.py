"""Faults that show only through what a training script does to a module."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.function import once_differentiable

import badgrad
from badgrad.chapters.check_your_kernel.specimens import Layer, function, leaf, saving
from checking import Faults, made

FAULTS = Faults()


def layer_with(body, **members):
    layer = Layer(body)
    for name, member in members.items():
        setattr(layer, name, member)
    return layer, (leaf(8, 6),)


def layer_with_a_mean(body, persistent=True):
    layer, args = layer_with(body)
    layer.register_buffer("mean", torch.zeros(6), persistent)
    return layer, args


@FAULTS.found_by("double_backward")
def backward_reuses_a_graphless_exponential(faulty):
    def forward(ctx, x):
        ctx.save_for_backward(x, (-x.square()).exp())
        return (-x.square()).exp()

    def backward(ctx, grad):
        x, bell = ctx.saved_tensors
        return -2 * grad * x * (bell if faulty else (-x.square()).exp())

    return function(forward, backward), (leaf(4, 6),)


@FAULTS.found_by("double_backward")
def backward_runs_under_no_grad(faulty):
    backward = torch.no_grad() if faulty else once_differentiable

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    sine = function(forward, backward(lambda ctx, grad: grad * ctx.saved_tensors[0].cos()))
    return layer_with(lambda layer, x: sine(layer.linear(x)))


def recomputing(body, faulty):
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        x = x.detach().requires_grad_() if faulty or not x.requires_grad else x
        keep = torch.is_grad_enabled()
        with torch.enable_grad():
            return torch.autograd.grad(body(x), x, grad, create_graph=keep)

    return function(lambda ctx, x: ctx.save_for_backward(x) or body(x), backward)


@FAULTS.found_by("double_backward")
def backward_recomputes_from_a_detached_copy(faulty):
    return recomputing(torch.sin, faulty), (leaf(4, 6),)


@FAULTS.found_by("double_backward")
def a_detached_recomputation_follows_a_layer(faulty):
    gelu = recomputing(F.gelu, faulty)
    return layer_with(lambda layer, x: x + gelu(layer.linear(x)))


@FAULTS.found_by("train_eval")
def dropout_stays_on(faulty):
    return layer_with(lambda m, x: F.dropout(m.linear(x), training=faulty or m.training))


@FAULTS.found_by("train_eval")
def eval_does_not_reach_the_dropout(faulty):
    class Block(nn.Sequential):
        def train(self, mode=True):
            self.training = mode
            return self if faulty else super().train(mode)

    return Block(nn.Linear(6, 6), nn.Dropout()), (leaf(4, 6),)


@FAULTS.found_by("two_forwards")
def predictions_share_a_buffer(faulty):
    def predict(layer, x):
        reuse = faulty and not torch.is_grad_enabled()
        return layer.work.copy_(layer.linear(x)) if reuse else layer.linear(x)

    return Layer(predict).apply(lambda m: setattr(m, "work", torch.zeros(4, 6))), (leaf(4, 6),)


@FAULTS.found_by("new_shape")
def a_long_batch_changes_later_ones(faulty):
    def scaled(layer, x):
        longest = max(len(x), (layer.kept or 0) * faulty)
        layer.kept = longest
        return layer.linear(x) / max(longest, 8)

    return Layer(scaled), (leaf(8, 6),)


@FAULTS.found_by("dead_weight")
def position_table_lies_along_the_queries(faulty):
    def attend(layer, x):
        table = layer.table[:, None] if faulty else layer.table
        return (layer.linear(x) @ x.T + table).softmax(-1) @ x

    layer = Layer(attend)
    layer.table = nn.Parameter(torch.randn(5))
    return layer, (leaf(5, 6),)


@FAULTS.found_by("strides")
def weight_is_taken_for_contiguous(faulty):
    def read(w):
        return w.as_strided(w.shape, (12, 4, 2, 1)) if faulty else w

    weight = leaf(2, 3, 2, 2)
    return lambda x: F.conv2d(x, read(weight)), (leaf(2, 3, 5, 5),)


@FAULTS.found_by("train_eval", expect="checkpoint")  # Which updates any statistic twice.
def validation_updates_a_statistic(faulty):
    def centre(layer, x):
        if faulty or layer.training:
            layer.mean.lerp_(x.detach().mean(0).to(layer.mean), 0.1)
        return layer.linear(x - (x.mean(0) if layer.training else layer.mean))

    return layer_with_a_mean(centre)


@FAULTS.found_by("train_eval")
def adapter_is_merged_and_never_taken_out(faulty):
    class Adapted(nn.Linear):
        merged = False

        def train(self, mode=True):
            if self.merged == mode:
                sign = (0 if faulty else -1) if mode else 1
                self.weight.data += sign * self.up.data @ self.down.data
                self.merged = not mode
            return super().train(mode)

        def forward(self, x):
            return super().forward(x) + (0 if self.merged else x @ self.down.T @ self.up.T)

    layer = Adapted(6, 6).requires_grad_(False)
    layer.down, layer.up = nn.Parameter(torch.randn(2, 6)), nn.Parameter(torch.zeros(6, 2))
    return layer, (leaf(8, 6),)


@FAULTS.found_by("train_eval")
def validation_leaves_a_folded_weight(faulty):
    def body(layer, x):
        if layer.training or layer.kept is None or not faulty:
            folded = layer.weight.tanh()
            layer.kept = layer.kept if layer.training else folded.detach()
            return F.linear(x, folded, layer.bias)
        return F.linear(x, layer.kept, layer.bias)

    return layer_with(body)


@FAULTS.found_by("accumulation")
def main_grad_is_overwritten(faulty):
    def gradient(grad, x, weight):
        grad = grad.to(x.dtype)
        if not hasattr(layer.weight, "main_grad"):
            return grad @ weight, grad.T @ x
        if weight.requires_grad:
            total = layer.weight.main_grad
            (total.copy_ if faulty else total.add_)((grad.T @ x).detach())
        return grad @ weight, None

    product = saving(F.linear, gradient)
    layer, args = layer_with(lambda layer, x: product(x, layer.weight) + layer.bias)
    return layer, args


@FAULTS.found_by("dead_weight")
def router_only_chooses(faulty):
    def route(layer, x):
        weight, expert = layer.linear(x).softmax(-1).max(-1)
        return layer.experts[expert] * x * (1 if faulty else weight[:, None])

    return layer_with(route, experts=nn.Parameter(torch.randn(6, 6)))


@FAULTS.found_by("dead_weight")
def softmax_runs_over_one_element(faulty):
    def pool(layer, x):
        return (layer.score(layer.linear(x)).softmax(-1 if faulty else 0) * x).sum(0)

    return layer_with(pool, score=nn.Linear(6, 1, bias=False))


def scorer(activation):
    return nn.Sequential(nn.Linear(6, 4), activation, nn.Linear(4, 1))


@FAULTS.found_by("dead_weight")
def scorer_with_a_relu_feeds_a_softmax_of_one(faulty):
    def pool(layer, x):
        return (layer.score(x).softmax(-1 if faulty else 1) * layer.linear(x)).sum(1)

    return layer_with(pool, score=scorer(nn.ReLU()))[0], (leaf(1, 7, 6),)


@FAULTS.found_by("dead_weight")
def tokens_are_pooled_by_a_softmax_of_one(faulty):
    def pool(layer, tokens):
        x = layer.linear(layer.embed(tokens))
        scores = layer.score(x).exp()
        return (scores / scores.sum(-1 if faulty else 1, keepdim=True) * x).sum(1)

    layer, _ = layer_with(pool, score=scorer(nn.Tanh()), embed=nn.Embedding(9, 6))
    return layer, (torch.randint(9, (3, 5)),)


@FAULTS.found_by("dead_weight")
def a_query_vector_feeds_a_softmax_of_one(faulty):
    def pool(layer, x):
        scores = (layer.linear(x) @ layer.query)[:, None]
        return (scores.softmax(-1 if faulty else 0) * layer.linear(x)).sum(0)

    return layer_with(pool, query=nn.Parameter(torch.randn(6)))


@FAULTS.found_by("dead_weight")
def both_factors_start_at_zero(faulty):
    down, up = torch.randn(6, 2) * (not faulty), torch.zeros(2, 6)
    return layer_with(
        lambda m, x: m.linear(x) + x @ m.down @ m.up,
        down=nn.Parameter(down),
        up=nn.Parameter(up),
    )


@FAULTS.found_by("registration")
def layers_are_kept_in_a_list(faulty):
    heads = (list if faulty else nn.ModuleList)([nn.Linear(6, 6)])
    return layer_with(lambda m, x: m.heads[0](m.linear(x)), heads=heads)


@FAULTS.found_by("registration")
def layer_is_made_in_forward(faulty):
    def body(layer, x):
        layer.head = layer.head or nn.Linear(6, 2, device=x.device)
        return layer.head(layer.linear(x))

    return layer_with(body, head=None if faulty else nn.Linear(6, 2))


@FAULTS.found_by("deepcopy")
def closure_holds_the_original(faulty):
    layer, args = layer_with(lambda self, x: (layer if faulty else self).linear(x))
    return layer, args


@FAULTS.found_by("state_dict")
def statistic_is_not_saved(faulty):
    def centre(layer, x):
        if layer.training and torch._C._current_graph_task_id() < 0:  # Not in a recomputation.
            layer.mean.lerp_(x.detach().mean(0).to(layer.mean), 0.5)
        return layer.linear(x - layer.mean)

    return layer_with_a_mean(centre, persistent=not faulty)


@FAULTS.found_by("kept_graph")
def running_loss_keeps_its_graph(faulty):
    def body(layer, x):
        result = layer.linear(x)
        if torch._C._current_graph_task_id() < 0:
            layer.total = layer.total + (result if faulty else result.detach()).mean()
        return result

    return layer_with(body, total=0.0)


@FAULTS.found_by("random_state")
def forward_seeds_the_generator(faulty):
    def body(layer, x):
        if faulty:
            torch.manual_seed(7)
        return F.dropout(layer.linear(x), training=layer.training)

    return layer_with(body)


@FAULTS.found_by("random_state")
def every_step_draws_the_same_mask(faulty):
    def body(layer, x):
        with torch.random.fork_rng(enabled=faulty):
            return F.dropout(layer.linear(x), training=layer.training)

    return layer_with(body)


@FAULTS.found_by("settings")
def precision_is_left_changed(faulty):
    def body(layer, x):
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        torch.set_float32_matmul_precision("high" if faulty else before)
        return layer.linear(x)

    return layer_with(body)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_by_its_probe_alone(name):
    FAULTS.assert_found(name)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("name", FAULTS)
def test_its_twin_passes(name):
    FAULTS.assert_twin_passes(name)


def test_a_saved_statistic_is_noted_and_its_second_derivative_is_not_passed():
    def forward(ctx, x):
        ctx.save_for_backward(x, total := x.logsumexp(-1, keepdim=True))
        return total.squeeze(-1).clone()

    def backward(ctx, grad):
        x, total = ctx.saved_tensors
        return grad[:, None] * (x - total).exp()

    probes = ["derivative", "double_backward"]
    report = badgrad.check(function(forward, backward), leaf(4, 6), probes=probes)
    assert report.ok and "Passed: derivative\n" in str(report)
    assert "once_differentiable" in str(report)


def test_a_first_gradient_in_main_grad_is_not_taken_for_a_second():
    def backward(ctx, grad):
        weight.main_grad += grad.detach()
        return None

    weight = made(leaf, 6)
    weight.main_grad = torch.zeros_like(weight)
    copy = function(lambda ctx, w: w + 0, backward)
    report = badgrad.check(lambda: copy(weight), (), probes=["accumulation", "double_backward"])
    assert report.ok, report


@pytest.mark.parametrize("once", [once_differentiable, lambda backward: backward])
@pytest.mark.parametrize("placeholder", [False, True])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_backward_that_writes_into_main_grad_is_sound(once, placeholder, is_first):
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        grad = grad.to(weight.dtype)
        if ctx.needs_input_grad[1]:
            layer.weight.main_grad += (grad.T @ x.to(grad.dtype)).detach()
        return grad @ weight, torch.zeros_like(weight) if placeholder else None

    def make():
        product = function(
            lambda ctx, *xw: ctx.save_for_backward(*xw) or F.linear(*xw), once(backward)
        )
        return layer_with(lambda layer, x: (product(x, layer.weight) + layer.bias).tanh())

    layer, (x,) = made(make)
    layer.weight.main_grad = torch.zeros_like(layer.weight)
    report = badgrad.check(layer, x.requires_grad_(not is_first), skip="compile")
    assert report.ok, report
