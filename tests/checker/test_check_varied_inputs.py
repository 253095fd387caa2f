"""Faults that the caller's own example does not show, and promises that the code breaks."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import badgrad
from badgrad.chapters.check_your_kernel.specimens import Layer, function, leaf, saving
from checking import Faults, made

FAULTS = Faults()


@FAULTS.found_by("large_values")
def softplus_overflows(faulty):
    return (lambda x: x.exp().log1p()) if faulty else F.softplus, (leaf(4, 6),)


@FAULTS.found_by("large_values")
def loss_takes_the_log_of_a_softmax(faulty):
    def loss(logits, target):
        return F.nll_loss(
            logits.softmax(-1).log() if faulty else logits.log_softmax(-1), target
        )

    return loss, (leaf(4, 6), torch.tensor([0, 3, 5, 1]))


@FAULTS.found_by("large_values")
def running_maximum_starts_at_zero(faulty):
    def logsumexp(x):
        top = x.detach().amax(-1, keepdim=True).clamp(min=0 if faulty else -torch.inf)
        return top + (x - top).exp().sum(-1, keepdim=True).log()

    return logsumexp, (leaf(2, 24),)


def preference_loss(faulty, margin):
    return (1 + margin.exp()).log() if faulty else F.softplus(margin)


@FAULTS.found_by("large_values")
def a_small_factor_of_a_difference_overflows(faulty):
    return lambda a, b: preference_loss(faulty, 0.1 * (a - b)), (leaf(4, 6), leaf(4, 6))


@FAULTS.found_by("large_values")
def a_difference_of_means_overflows(faulty):
    return lambda a, b: preference_loss(faulty, a.mean(1) - b.mean(1)), (
        leaf(3, 50),
        leaf(3, 50),
    )


@FAULTS.found_by("large_values")
def a_difference_of_log_probabilities_overflows(faulty):
    a, b = (-leaf(6).detach().abs() - 1 for _ in "ab")
    return lambda a, b: preference_loss(faulty, a - b), (a.requires_grad_(), b)


@FAULTS.found_by("large_values")
def only_the_other_sign_overflows(faulty):
    x = torch.tensor([[-2.1, 0.3, -1.2], [0.2, -0.9, -1.5]], requires_grad=True)
    return lambda x: preference_loss(faulty, x[:, 2] - x.mean(1)), (x,)


@FAULTS.found_by("batch_of_one")
def squeeze_takes_the_batch_too(faulty):
    return lambda x: x.sum(1, keepdim=True).squeeze(*() if faulty else (1,)), (leaf(3, 5),)


@FAULTS.found_by("large_values")
def unused_branch_overflows(faulty):
    def elu(x):
        return torch.where(x > 0, x, (x if faulty else x.clamp(max=0)).exp() - 1)

    return elu, (leaf(4, 6),)


@FAULTS.found_by("large_values")
def attention_does_not_subtract_the_maximum(faulty):
    def attend(layer, x):
        scores = layer.linear(x) @ x.mT / 6
        weights = (scores - (0 if faulty else scores.amax(-1, keepdim=True))).exp()
        return weights / weights.sum(-1, keepdim=True) @ x

    return Layer(attend), (leaf(2, 5, 6),)


@FAULTS.found_by("large_offset")
def group_variance_cancels(faulty):
    def norm(layer, x):
        groups = x.unflatten(-1, (2, -1))
        mean = groups.mean(-1, keepdim=True)
        squares = groups.square() - mean.square() if faulty else (groups - mean).square()
        scale = (squares.mean(-1, keepdim=True).clamp(min=0) + 1e-5).rsqrt()
        return ((groups - mean) * scale).flatten(-2) * layer.bias

    return Layer(norm), (leaf(4, 5, 6),)


@FAULTS.found_by("large_offset")
def distances_cancel(faulty):
    def distances(a, b):
        if faulty:
            return a.square().sum(-1)[:, None] + b.square().sum(-1) - 2 * a @ b.T
        return (a[:, None] - b).square().sum(-1)

    return distances, (leaf(5, 16), leaf(7, 16))


@FAULTS.found_by("empty_rows")
def mean_of_no_tokens(faulty):
    def pool(x, mask):
        count = mask.sum(1, keepdim=True)
        return (x * mask[..., None]).sum(1) / (count if faulty else count.clamp(min=1))

    return pool, (leaf(3, 5, 6), torch.arange(5) < torch.tensor([[5], [3], [2]]))


@FAULTS.found_by("empty_rows")
def mean_of_a_length_of_zero(faulty):
    def pool(x, lengths):
        kept = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        return (x * kept[..., None]).sum(1) / lengths.clamp(min=int(not faulty))[:, None]

    return pool, (leaf(3, 7, 6), torch.tensor([7, 3, 2]))


@FAULTS.found_by("empty_rows")
def masked_softmax_is_mended_in_forward_alone(faulty):
    def attend(scores, mask):
        if faulty:
            return (scores + mask.float().log()).softmax(-1).nan_to_num()
        return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask

    return attend, (leaf(3, 5), torch.arange(5) < torch.tensor([[5], [3], [2]]))


@FAULTS.found_by("empty_rows")
def root_of_a_zero_row(faulty):
    def normalise(x):
        squares = x.square().sum(-1, keepdim=True)
        return x / (squares.sqrt() + 1e-6 if faulty else (squares + 1e-6).sqrt())

    return normalise, (leaf(4, 6),)


@FAULTS.found_by("derivative")
def zero_gate_hides_a_missing_term(faulty):
    def gradient(grad, x, gate):
        slope = 1 + (0 if faulty else gate * x.cos())
        return grad * slope, (grad * x.sin()).sum_to_size(gate.shape)

    gated = saving(lambda x, gate: x + gate * x.sin(), gradient)
    layer = Layer(lambda layer, x: gated(layer.linear(x), layer.gate))
    layer.gate = nn.Parameter(torch.zeros(6))
    return layer, (leaf(4, 6),)


@FAULTS.found_by("derivative")
def backward_forgets_the_clamp(faulty):
    def gradient(grad, x):
        return grad if faulty else grad * (x.abs() < 7)

    return saving(lambda x: x.clamp(-7, 7), gradient), (leaf(4, 6),)


@FAULTS.found_by("derivative")
def backward_forgets_to_rescale_a_light_dropout(faulty):
    def forward(ctx, x):
        ctx.save_for_backward(keep := torch.rand_like(x) > 0.02)
        return x * keep / 0.98

    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] / (1 if faulty else 0.98)

    return function(forward, backward), (leaf(8, 6),)


@FAULTS.found_by("broadcast")
def broadcast_gradient_is_averaged(faulty):
    def gradient(grad, x, scale):
        share = scale.numel() / x.numel() if faulty else 1
        return (grad * scale).sum_to_size(x.shape), (grad * x).sum_to_size(scale.shape) * share

    return saving(torch.mul, gradient), (leaf(4, 6), leaf(4, 6))


@FAULTS.found_by("ragged")
def last_chunk_is_dropped(faulty):
    def total(x):
        stop = x.shape[-1] // 8 * 8 if faulty else x.shape[-1]
        return sum(x[:, i : i + 8].square().sum(-1) for i in range(0, stop, 8))

    return total, (leaf(3, 32),)


@FAULTS.found_by("ragged")
def padding_enters_a_softmax(faulty):
    def softmax(x):
        padded = F.pad(x, (0, -x.shape[-1] % 16), value=0 if faulty else -torch.inf)
        return padded.softmax(-1)[..., : x.shape[-1]]

    return softmax, (leaf(3, 32),)


def padded(x, block=16):
    room = x.new_zeros(*x.shape[:-1], -x.shape[-1] % block)
    return torch.cat([x, room], -1)


@FAULTS.found_by("ragged")
def mean_is_divided_by_the_block(faulty):
    def rms_norm(x):
        squares = padded(x).square()
        count = squares.shape[-1] if faulty else x.shape[-1]
        return x * (squares.sum(-1, keepdim=True) / count + 1e-6).rsqrt()

    return rms_norm, (leaf(3, 32),)


@FAULTS.found_by("ragged")
def a_sigmoid_brings_the_padding_back(faulty):
    def total(x):
        return (padded(x).sigmoid() if faulty else padded(x.sigmoid())).sum(-1)

    return total, (leaf(3, 64),)


@FAULTS.found_by("new_shape")
def window_is_cached_for_the_first_length_in_channels_first(faulty):
    def windowed(layer, x):
        if layer.kept is None or (not faulty and len(layer.kept) != x.shape[-1]):
            layer.kept = torch.linspace(0, 1, x.shape[-1], device=x.device)
        return layer.linear(x.mT).mT * layer.kept[: x.shape[-1]]

    return Layer(windowed), (leaf(2, 6, 16),)


@FAULTS.found_by("new_shape")
def table_is_cached_for_the_first_length(faulty):
    def add_positions(layer, x):
        if layer.kept is None or (not faulty and len(layer.kept) != len(x)):
            layer.kept = torch.linspace(0, 1, len(x), device=x.device)[:, None]
        return layer.linear(x) + layer.kept[: len(x)]

    return Layer(add_positions), (leaf(16, 6),)


@FAULTS.found_by("causal", causal=1)
def convolution_is_padded_on_both_sides(faulty):
    def mix(layer, x):
        padded = F.pad(x.mT, (4, 1) if faulty else (5, 0))
        return F.conv1d(padded, layer.weight[:, None], groups=6).mT

    return Layer(mix), (leaf(2, 9, 6),)


@FAULTS.found_by("causal", causal=1)
def later_tokens_change_the_count(faulty):
    def running_mean(x, mask):
        count = mask.sum(1, keepdim=True) if faulty else mask.cumsum(1)
        return (x * mask[..., None]).cumsum(1) / count.clamp(min=1)[..., None]

    return running_mean, (leaf(2, 7, 6), torch.ones(2, 7))


@FAULTS.found_by("causal", causal=1)
def expert_chooses_among_all_tokens(faulty):
    def route(layer, x):
        scores = layer.linear(x)[..., 0]
        least = scores.topk(3, 1).values[:, -1:] if faulty else 0
        return x + (scores.sigmoid() * (scores >= least))[..., None] * x.tanh()

    return Layer(route), (leaf(2, 9, 6),)


@FAULTS.found_by("independent", independent=0)
def scale_is_taken_over_the_batch(faulty):
    return lambda x: x / x.abs().amax((0, 1) if faulty else 1, keepdim=True), (leaf(4, 6),)


@FAULTS.found_by("independent", independent=0)
def mask_is_repeated_in_the_wrong_order(faulty):
    def per_head(x, mask):
        rows = mask.repeat(2, 1) if faulty else mask.repeat_interleave(2, 0)
        return (x.flatten(0, 1) * rows).view_as(x)

    return per_head, (leaf(3, 2, 5), torch.ones(3, 5, dtype=torch.bool))


@FAULTS.found_by("segments", segments=(1, [3, 4, 2]))
def state_is_reset_one_step_late(faulty):
    def scan(x, positions):
        state, states = torch.zeros_like(x[:, 0]), []
        for step in range(x.shape[1]):
            goes_on = positions[:, step, None] != int(faulty)
            states.append(state := 0.9 * state * goes_on + x[:, step])
        return torch.stack(states, 1)

    return scan, (leaf(1, 9, 6), torch.tensor([[0, 1, 2, 0, 1, 2, 3, 0, 1]]))


@FAULTS.found_by("segments", segments=(0, [3, 4, 2]))
def token_shift_crosses_a_boundary(faulty):
    def shift(x, offsets):
        earlier = F.pad(x, (0, 0, 1, -1))
        return x + (earlier if faulty else earlier.index_fill(0, offsets[:-1], 0))

    return shift, (leaf(9, 6), torch.tensor([0, 3, 7, 9]))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_by_its_probe_alone(name):
    FAULTS.assert_found(name)


@pytest.mark.parametrize("name", FAULTS)
def test_its_twin_passes(name):
    FAULTS.assert_twin_passes(name)


@pytest.mark.parametrize("partial", [False, True], ids=["raises", "silent"])
def test_a_table_that_is_cached_for_one_head_width_is_no_finding(partial):
    class Rotary(nn.Module):
        table = None

        def forward(self, x):
            length, width = x.shape[-2:]
            if self.table is None or len(self.table) < length:
                rates = 100 ** -torch.linspace(0, 1, width, device=x.device)
                self.table = (torch.arange(length, device=x.device)[:, None] * rates).cos()
            table = self.table[:length]
            return x * (F.pad(table, (0, width - table.shape[1])) if partial else table)

    report = badgrad.check(Rotary(), made(leaf, 2, 3, 12, 16), skip="compile")
    assert report.ok and "as it may for a width" in report.not_checked["new_shape"], report


def test_padding_to_one_fixed_block_is_undecided_without_a_reference():
    def mean(x):
        return F.pad(x, (0, 64 - x.shape[-1])).sum(-1) / 64

    x = made(leaf, 3, 64)
    assert "only a reference" in badgrad.check(mean, x, probes="ragged").not_checked["ragged"]
    assert badgrad.check(mean, x, probes="ragged", reference=lambda x: x.mean(-1)).findings
