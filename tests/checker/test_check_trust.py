"""A report is ok only about code that was compared, and the check harms nothing."""

import itertools
import math
import re
import time
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import badgrad
from badgrad.chapters.check_your_kernel.specimens import SPECIMENS, function, leaf, saving
from badgrad.checker.probes import PROBES
from checking import found_by
from support import DEVICE, ROOT, from_torch

bad_tanh = saving(torch.tanh, lambda grad, x: 1.5 * grad / x.cosh().square())
reverse = function(lambda ctx, x: x.view_as(x), lambda ctx, grad: -grad)
straight_through = saving(torch.round, lambda grad, x: grad)


@pytest.fixture(autouse=True)
def on_the_device():
    torch.manual_seed(0)
    with torch.device(DEVICE):
        yield


BESIDE = {
    "a returned argmax": lambda f, x: (f(x), x.argmax(-1)),
    "a returned mask": lambda f, x: (f(x), (x > 0).float()),
    "an unused round": lambda f, x: [x.round(), f(x)][1],
    "a top-k gate": lambda f, x: f(x) * x.softmax(-1).topk(2).values.sum(-1, keepdim=True),
    "a detached scale": lambda f, x: f(x) / x.detach().abs().amax(),
    "a gradient reversal": lambda f, x: f(x) + reverse(x),
    "a straight-through estimator": lambda f, x: f(x) + straight_through(x),
    "a hard Gumbel softmax": lambda f, x: f(x) + F.gumbel_softmax(x, hard=True),
    "a much larger output": lambda f, x: (f(x), 1e6 * x),
    "a sparse output": lambda f, x: f(x).to_sparse(),
}


@pytest.mark.parametrize("name", BESIDE)
def test_something_harmless_is_no_finding_and_hides_none(name):
    for activation, found in (torch.tanh, set()), (bad_tanh, {"derivative"}):
        report = badgrad.check(
            partial(BESIDE[name], activation), leaf(8, 6), probes="derivative"
        )
        assert found_by(report) == found, report


def test_dropout_is_no_stride_fault_and_hides_none():
    zero = torch.zeros(6, requires_grad=True)  # As in a new adapter: outputs show no mask.
    for faulty in False, True:
        kernel, args = SPECIMENS["input strides ignored"](faulty)
        fn = partial(lambda kernel, x: kernel(x) + zero * F.dropout(x), kernel)
        report = badgrad.check(fn, args, probes=["strides"])
        assert report.ok != faulty and not report.not_checked, report


def test_a_backward_that_overwrites_its_gradient_still_has_the_right_derivative():
    report = badgrad.check(*SPECIMENS["backward overwrites its incoming gradient"](True))
    assert found_by(report) == {"writes"}, report


@pytest.mark.parametrize("harmless", [torch.round, torch.sort, torch.argmax])
def test_tolerance_comes_from_what_reaches_a_tensor(harmless):
    def fn(factor, x):
        harmless(x)
        return factor * x.tanh()

    for factor in 1.0, 1.02:
        report = badgrad.check(
            partial(fn, factor), leaf(8, 6), reference=torch.tanh, probes=["reference"]
        )
        assert report.ok == (factor == 1), report


def test_noise_does_not_excuse_code_from_its_reference():
    seeds = itertools.count()

    def racy(x):
        generator = torch.Generator(DEVICE).manual_seed(next(seeds))
        return 1.1 * x.tanh() + 0.01 * torch.randn(x.shape, generator=generator)

    report = badgrad.check(racy, leaf(8, 16), reference=torch.tanh, probes=["reference"])
    assert found_by(report) == {"reference"}, report


@pytest.mark.parametrize("fill", [torch.zeros, torch.ones])
def test_a_constant_example_hides_nothing(fill):
    report = badgrad.check(bad_tanh, fill(8, 6, requires_grad=True), probes=["derivative"])
    assert found_by(report) == {"derivative"}, report


UNTESTED = {
    "NaN outputs": lambda: badgrad.check(
        lambda x: x * math.nan, leaf(4, 6), probes=["strides"]
    ),
    "one NaN output": lambda: badgrad.check(
        lambda x: (x.tanh(), x[:0].mean()), leaf(4, 6), probes=["upstream"]
    ),
    "an empty example": lambda: badgrad.check(bad_tanh, leaf(0, 6)),
    "an empty output": lambda: badgrad.check(lambda x: x[:0], leaf(4, 6)),
    "no reference": lambda: badgrad.check(bad_tanh, leaf(4, 6), probes=["reference"]),
    "no gradients": lambda: badgrad.check(bad_tanh, torch.randn(4), probes=["derivative"]),
    "no time": lambda: badgrad.check(bad_tanh, leaf(4, 6), seconds=0),
}


@pytest.mark.parametrize("name", UNTESTED)
def test_what_was_not_tested_is_not_ok_and_the_report_says_why(name):
    report = UNTESTED[name]()
    assert not report.ok and "Why the check falls short" in str(report), report


def test_a_failure_of_the_checker_is_not_ok_and_is_not_blamed_on_the_code(monkeypatch):
    monkeypatch.setitem(PROBES, "strides", lambda lab: 1 / 0)
    report = badgrad.check(torch.tanh, leaf(4, 6), probes=["writes", "strides"])
    assert not report.ok and not report.findings
    assert report.not_checked["strides"].startswith("the checker itself raised ZeroDivision")


def test_the_report_names_what_was_compared():
    report = badgrad.check(nn.Linear(6, 2), leaf(4, 6), probes=["upstream", "bounds"])
    assert "Passed: upstream\nCompared: gradient of args[0], gradient of weight" in str(report)
    assert "bounds: the code launches no Triton kernel" in str(report)


def test_a_gradient_that_was_never_sent_is_not_said_to_be_compared():
    report = badgrad.check(lambda x: (x.sin(), x.detach().cos()), leaf(4, 6), probes=["writes"])
    assert str(report).endswith("args[0], gradient arriving at output[0]")


def test_strict_fails_what_was_not_checked():
    def dense_only(x):
        assert x.is_contiguous()
        return x.tanh()

    check = partial(badgrad.check, args=leaf(4, 6), probes=["strides", "bounds"])
    assert check(dense_only).ok and check(torch.tanh, strict=True).ok
    report = check(dense_only, strict=True)
    assert not report.ok and not report.findings and "strict=True" in str(report)


def test_an_expected_finding_is_printed_and_excuses_no_other():
    kernel, args = SPECIMENS["forward overwrites its input"](True)
    check = partial(badgrad.check, args=args, probes=["writes", "derivative"])
    (finding,) = check(kernel).findings
    for expect in [finding], "writes", ["writes: args[0]"], [("writes", "args[0]")]:
        report = check(kernel, expect=expect)
        assert report.ok and "accepted: writes: args[0] is off" in str(report), report
    assert found_by(check(kernel, expect=["writes: output"])) == {"writes"}
    assert found_by(check(lambda x: bad_tanh(kernel(x)), expect="writes")) == {"derivative"}
    assert "'writes' was expected, and not found" in str(check(torch.tanh, expect="writes"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": ["write"]}, "expect takes"),
        ({"seconds": -1}, "seconds must"),
        ({"seconds": math.nan}, "seconds must"),
        ({"causal": 2}, "causal"),
        ({"independent": True}, "independent"),
        ({"segments": 1}, "segments"),
        ({"segments": (1, [2, 3])}, "segments"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        badgrad.check(torch.tanh, leaf(4, 6), **options)


@pytest.mark.parametrize("survives", [0, 20])
def test_a_call_that_never_returns_is_cut_and_its_state_put_back(survives):
    model, calls = nn.BatchNorm1d(6), itertools.count()

    def fn(x):
        result, hangs = model(x), next(calls) == survives
        while hangs:
            time.sleep(0.01)
        return result

    report = badgrad.check(fn, leaf(4, 6), seconds=5)
    assert "the budget of 5 s ran out" in report.not_checked["compile"], report
    assert not report.ok and model.num_batches_tracked == 0


def test_a_long_python_loop_is_not_compiled():
    def gradient(grad, x):
        return sum(grad * x.cos() / 2000 for _ in range(2000))

    report = badgrad.check(saving(torch.sin, gradient), leaf(4), probes=["upstream", "compile"])
    assert not report.ok and "would outlast the budget" in report.not_checked["compile"], report


def test_attributes_of_parameters_are_put_back():
    model = nn.Linear(6, 6)
    model.weight.scale, model.weight.main_grad = 0.5, torch.ones(6, 6)

    def fn(x):
        model.scale = vars(model.weight).pop("scale", None) or model.scale
        model.weight.main_grad += 1
        return model(x) * model.scale

    badgrad.check(fn, leaf(4, 6), skip="compile")
    assert model.weight.scale == 0.5 and not hasattr(model, "scale")
    assert model.weight.main_grad.eq(1).all()


def test_a_quantised_model_keeps_its_weights_and_gradients():
    quantization = pytest.importorskip("torchao.quantization")
    model, x = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16)), leaf(4, 16)
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    output = model(x)
    output.square().sum().backward()
    gradient = model[0].weight.grad.clone()
    assert badgrad.check(model, x, probes=["second_backward", "optimizer_step"]).ok
    assert model[0].weight.grad.equal(gradient) and model(x).equal(output)


def test_a_function_that_steps_an_optimizer_is_refused_before_the_step():
    model = nn.Linear(6, 2)
    optimizer, weight = torch.optim.Adam(model.parameters()), model.weight.detach().clone()

    def step(x):
        (loss := model(x).sum()).backward()
        optimizer.step()
        return loss.detach()

    with pytest.raises(ValueError, match="steps an optimizer"):
        badgrad.check(step, torch.randn(4, 6))
    assert not optimizer.state and model.weight.grad is None and model.weight.equal(weight)


@pytest.mark.parametrize("padding", [8, -1])
def test_a_padding_row_is_no_finding_and_hides_none(padding):
    table, tokens = leaf(9, 6), torch.tensor([[4, 1, 8], [2, 8, 8]])
    embedding = partial(F.embedding, weight=table, padding_idx=padding)
    assert badgrad.check(embedding, tokens, skip="compile", strict=True).ok
    report = badgrad.check(lambda t: bad_tanh(embedding(t)), tokens, probes=["derivative"])
    assert found_by(report) == {"derivative"}, report


def test_a_fault_in_pytorchs_own_kernel_is_printed_and_neither_counted_nor_passed():
    args, loss = (leaf(4, 6), torch.randn(4, 6).sign()), nn.SoftMarginLoss()
    report = badgrad.check(loss, args, probes=["large_values"])
    assert report.ok and "In PyTorch itself" in str(report) and "Passed" not in str(report)
    assert not badgrad.check(lambda *args: loss(*args), args, probes=["large_values"]).ok


def test_a_nan_from_a_stock_layer_inside_other_code_is_pytorchs_own():
    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    args = leaf(2, 3, 4), torch.tensor([[False, False, True], [False, False, False]])
    report = badgrad.check(lambda x, pad: attention(x, x, x, pad), args, probes=["empty_rows"])
    assert report.ok and "In PyTorch itself" in str(report) and not report.passed, report


def test_an_input_outside_a_functions_domain_is_no_overflow():
    assert badgrad.check(lambda x: (x + 20).log(), leaf(4, 6), probes=["large_values"]).ok


def test_every_chapter_that_a_probe_can_name_exists():
    pages = {path.stem for path in ROOT.glob("book/*/*.md")}
    source = "".join(p.read_text() for p in (ROOT / "src/badgrad/checker/probes").glob("*.py"))
    named = set(re.findall(r'"([a-z0-9]+(?:-[a-z0-9]+)+)"', source))
    assert "nan-through-masks" in named and named <= pages


@from_torch("2.7")
@pytest.mark.parametrize("faulty", [False, True])
def test_a_fake_kernel_must_not_copy_strides_that_the_real_one_drops(faulty):
    @torch.library.custom_op(f"trust::shifted_{faulty}", mutates_args=())
    def shifted(x: torch.Tensor) -> torch.Tensor:
        return x.contiguous() + 1

    shifted.register_fake(torch.empty_like if faulty else lambda x: x.new_empty(x.shape))
    shifted.register_autograd(lambda ctx, grad: grad)
    report = badgrad.check(shifted, leaf(5, 6), probes="compile", seconds=600)
    assert (found_by(report), report.ok) == ({"compile"} if faulty else set(), not faulty), (
        report
    )
