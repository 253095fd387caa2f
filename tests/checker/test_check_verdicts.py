"""A verdict follows from what the code does, never from the clock, its text or its names."""

import time
from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import badgrad
from badgrad.chapters.check_your_kernel.specimens import Layer, function, leaf, saving
from badgrad.checker.probes import PROBES
from checking import found_by
from support import DEVICE


@pytest.fixture(autouse=True)
def on_the_device():
    with torch.device(DEVICE):
        yield


def test_a_slow_machine_does_not_turn_a_finding_into_a_pass():
    def softmax(x):
        time.sleep(delay)
        return x.exp() / x.exp().sum(-1, keepdim=True)

    probes, delay = ["writes", "strides", "large_values"], 0
    assert found_by(badgrad.check(softmax, leaf(4, 8), probes=probes)) == {"large_values"}
    delay = 0.1
    report = badgrad.check(softmax, leaf(4, 8), probes=probes, seconds=1.2)
    assert not report.ok and not report.findings and "not time for every probe" in str(report)
    assert report.not_checked["large_values"] == "the budget of 1.2 s ran out"


def test_code_that_swallows_the_interruption_is_out_of_time_too():
    calls = []

    def fn(x):
        calls.append(None)
        if len(calls) == last:
            with suppress(BaseException):
                while True:
                    time.sleep(0.01)
            raise RuntimeError("something went wrong")
        return x.sin()

    last = 0
    assert badgrad.check(fn, leaf(4), probes=["upstream"]).ok
    last, calls = len(calls), []
    assert not badgrad.check(fn, leaf(4), probes=["upstream"], seconds=1).ok


def test_skip_leaves_a_probe_out_and_strict_does_not_miss_it():
    def dense_only(x):
        assert x.is_contiguous()
        return x.tanh()

    assert not badgrad.check(dense_only, leaf(4, 6), skip="compile", strict=True).ok
    report = badgrad.check(dense_only, leaf(4, 6), skip=["compile", "strides"], strict=True)
    assert report.ok and "writes" in report.passed and "strides" not in str(report), report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["stride"]}, "skip must name some of .*; got 'stride'"),
        ({"skip": list(PROBES)}, "no probe"),
        ({"skip": "writes", "probes": "writes"}, "no probe"),
        ({"skip": "causal", "causal": 0}, "causal= asks for"),
    ],
)
def test_a_bad_skip_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        badgrad.check(torch.tanh, leaf(4, 6), **options)


DROPOUTS = {
    "by default": lambda layer, x: F.dropout(layer.linear(x)),
    "with a comment": lambda layer, x: F.dropout(layer.linear(x)),  # As if training=True.
    "spelt out": lambda layer, x: F.dropout(layer.linear(x), training=True),
}


@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_in_eval_is_a_finding_however_it_is_written_and_can_be_accepted(name):
    code = Layer(DROPOUTS[name]), leaf(4, 6)
    assert found_by(badgrad.check(*code, probes="train_eval")) == {"train_eval"}
    assert badgrad.check(*code, probes="train_eval", expect="train_eval").ok


@pytest.mark.parametrize("name", ["table", "bias", "rel_shift"])
def test_a_weights_name_excuses_nothing(name):
    layer = Layer(lambda m, x: (m.linear(x) @ x.T + getattr(m.part, name)[:, None]).softmax(-1))
    layer.part = nn.ParameterDict({name: torch.randn(5)})
    (finding,) = badgrad.check(layer, leaf(5, 6), probes="dead_weight").findings
    assert finding.tensor == f"gradient of part.{name}"


def test_a_functions_name_excuses_nothing():
    def multi_head_attention_forward(scores, mask):
        return scores.masked_fill(~mask, -torch.inf).softmax(-1)

    args = leaf(3, 5), torch.arange(5) < torch.tensor([[5], [3], [2]])
    assert badgrad.check(multi_head_attention_forward, args, probes="empty_rows").findings


def test_a_keywords_name_excuses_nothing():
    def backward(ctx, grad):
        weight.grad = None
        return grad

    weight, forgets = leaf(6), function(lambda ctx, w: w + 0, backward)
    report = badgrad.check(
        lambda batch_first: forgets(weight), (), {"batch_first": True}, probes="accumulation"
    )
    assert found_by(report) == {"accumulation"}, report


def test_an_ops_name_widens_no_tolerance():
    @torch.library.custom_op("verdicts::round", mutates_args=())
    def slightly_off(x: torch.Tensor) -> torch.Tensor:
        return 1.02 * x

    x = torch.randn(4, 6)
    assert badgrad.check(slightly_off, x, reference=torch.clone, probes="reference").findings


def test_a_seed_that_may_have_been_passed_is_undecided_only_if_the_draws_repeat():
    def seeded(x, seed):
        torch.manual_seed(seed)
        return F.dropout(x)

    report = badgrad.check(seeded, (leaf(8, 6), 3), probes="random_state")
    assert "may be their seed" in report.not_checked["random_state"]
    assert badgrad.check(
        lambda x, _: F.dropout(x), (leaf(8, 6), 3), probes="random_state"
    ).passed


def test_only_the_references_own_noise_excuses_the_code():
    def one_pass(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    def two_passes(x):
        return (x - x.mean(-1, keepdim=True)).square().mean(-1)

    def check(fn, reference):
        return badgrad.check(fn, x, reference=reference, probes="reference")

    x = torch.randn(16, 64) + 3000
    assert check(two_passes, lambda x: x.var(-1, correction=0)).passed == ["reference"]
    assert check(one_pass, lambda x: x.var(-1, correction=0)).findings
    assert "rounding alone" in check(one_pass, one_pass).not_checked["reference"]


def test_a_probe_whose_every_input_was_refused_says_so():
    def fixed_batch(x):
        return x.view(4, 6).sin()

    report = badgrad.check(fixed_batch, leaf(4, 6), probes=["writes", "batch_of_one"])
    assert "batch_of_one: the code refuses what was tried: RuntimeError" in str(report)


EXPERTS = {
    "chosen by an index": lambda m, x, task: torch.stack([m.linear(x), m.other(x)])[task],
    "masked by zeros": lambda m, x, task: m.linear(x) + task * m.other(x),
    "given no token": lambda m, x, task: m.linear(x) + m.other(x[: int(task)]).sum(0),
    "never called": lambda m, x, task: m.other(x) if task else m.linear(x),
}


@pytest.mark.parametrize("name", EXPERTS)
def test_a_weight_that_other_data_may_wake_is_neither_found_nor_passed(name):
    layer = Layer(lambda m, given: EXPERTS[name](m, *given))
    layer.other = nn.Linear(6, 6)
    report = badgrad.check(layer, ((leaf(4, 6), torch.tensor(0)),), probes="dead_weight")
    assert report.ok and "other.weight" in report.not_checked["dead_weight"], report


def test_a_bias_before_a_norm_is_harmless_under_any_name():
    layer = Layer(lambda m, x: F.batch_norm(x @ m.part.a + m.part.c, None, None, training=True))
    layer.part = nn.ParameterDict({"a": torch.randn(6, 3), "c": torch.randn(3)})
    layer.weight.requires_grad = layer.bias.requires_grad = False
    assert badgrad.check(layer, leaf(8, 6), probes="dead_weight").passed == ["dead_weight"]


def test_attention_over_the_examples_one_token_is_undecided():
    layer = Layer(lambda m, x: (m.linear(x) @ x.mT).softmax(-1) @ x + x)
    report = badgrad.check(layer, leaf(3, 1, 6), probes="dead_weight")
    assert report.ok and "size of one" in report.not_checked["dead_weight"], report


def test_a_gradient_with_no_graph_has_no_second_derivative_to_pass():
    sine = saving(torch.sin, lambda grad, x: grad * x.detach().cos())
    report = badgrad.check(sine, leaf(4, 6), probes=["derivative", "double_backward"])
    assert report.ok and "silently lost" in report.not_checked["double_backward"], report
