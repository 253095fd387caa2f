"""Every benchmark and contender at toy size, and what is made of a contender that fails."""

import pkgutil
import statistics
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest
import torch
from bench_mocks import RIGHT, TOY, doing, raising
from torch.utils.flop_counter import FlopCounterMode

from badgrad.bench.limits import LIMITS
from badgrad.bench.ops import attention, cross_entropy
from badgrad.bench.parts import PARTS
from badgrad.bench.results import OURS, Case
from badgrad.bench.stand_ins import cpu_stand_ins
from badgrad.bench.trials import Measurer, worst_error
from badgrad.fixes import fp8_cache
from badgrad.measure.machine_code import load_bits
from badgrad.measure.meters import Meter, RehearsalMeter
from badgrad.measure.traffic import count_traffic
from support import DEVICE

BENCHMARKS = {name: pkgutil.resolve_name(home) for name, home in PARTS.items()}
WHOLE_STEPS = "fine-tune", "watch"


@pytest.fixture
def measurer():
    return Measurer(Meter() if DEVICE == "cuda" else RehearsalMeter(), toy=True)


def toy_trial(name, contender):
    benchmark = BENCHMARKS[name]
    case = benchmark.toy_cases[-1]
    with torch.device(DEVICE):
        inputs = benchmark.make_inputs(case)
        return benchmark.contenders[contender](case, inputs), inputs


@pytest.mark.parametrize(
    ("name", "contender"), [(name, c) for name in PARTS for c in BENCHMARKS[name].contenders]
)
def test_every_contender_is_right_and_is_timed(measurer, monkeypatch, name, contender):
    if DEVICE == "cpu":  # Generating C++ takes seconds a graph. A rehearsal does it.
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    if name in WHOLE_STEPS:
        pytest.importorskip("transformers")
    benchmark = BENCHMARKS[name]
    with cpu_stand_ins() if DEVICE == "cpu" else nullcontext():
        for case in benchmark.toy_cases:
            result = measurer.check(benchmark, case, contender)
            if result.status == "missing" and not contender.startswith(OURS):
                pytest.skip(result.detail)
            assert result.status == "ok", result.detail
            (times,) = measurer.time(benchmark, case, [contender])
            assert len(times) == 2 and min(times) > 0


@pytest.mark.parametrize("name", PARTS)
def test_the_real_shapes_run_and_their_work_is_as_stated(monkeypatch, name):
    benchmark = BENCHMARKS[name]
    if name in WHOLE_STEPS:  # Its search for packed sequences needs values.
        masking = pytest.importorskip("transformers.masking_utils")
        monkeypatch.setattr(masking, "find_packed_sequence_indices", lambda _: None)
    for case in benchmark.cases[-1:]:
        with torch.device("meta"):
            inputs = benchmark.make_inputs(case)
            step = benchmark.reference(case, inputs).prepare()
        assert step()[1].shape == inputs[0].shape
        if benchmark.limit == "copy":
            assert benchmark.work(case) == 3 * inputs[0].to(getattr(torch, case.dtype)).nbytes
            continue
        counter = FlopCounterMode(display=False)
        counter.mod_tracker = nullcontext()  # Its hooks cannot follow a leaf input.
        counter.mod_tracker.parents = {"Global"}
        with counter:
            step()
        # The reference also multiplies the half of attention's square that is masked.
        masked = 6 * case.sizes[0] ** 2 * inputs[0].shape[2] if name == "attention" else 0
        if name in WHOLE_STEPS:  # RoPE's angles are a product too, but a tiny one.
            masked = 6 * case.sizes[0] * case.sizes[1] ** 2 * 2048 * 16
            masked = pytest.approx(masked, rel=1e-5)
        assert counter.get_total_flops() - benchmark.work(case) == masked


def test_the_logits_are_handed_over():
    trial, (logits, _) = toy_trial("cross-entropy", OURS)
    before, step = logits.clone(), trial.prepare()
    with count_traffic() as traffic:
        step()
    assert logits.nbytes <= traffic.peak_bytes < 1.5 * logits.nbytes
    assert torch.equal(logits, before)


def test_a_loss_that_forgets_the_softmax_gradient_is_wrong(measurer):
    def forgetful(logits, target):
        return (logits.detach().logsumexp(1) - logits.gather(1, target[:, None])[:, 0]).mean()

    contenders = {"x": cross_entropy.handing_over(lambda: forgetful)}
    benchmark = replace(cross_entropy.BFLOAT16, contenders=contenders)
    assert measurer.check(benchmark, Case((8, 131072)), "x").status == "wrong"


@pytest.mark.parametrize(("contender", "a_step"), [(OURS, 2), (f"{OURS}, reusing casts", 1)])
def test_no_fp8_cast_is_left_over_from_an_earlier_step(monkeypatch, contender, a_step):
    casts, cast = [], fp8_cache.fp8_cast
    monkeypatch.setattr(fp8_cache, "fp8_cast", lambda *args: casts.append(1) or cast(*args))
    trial, _ = toy_trial("fp8-linear", contender)
    for _ in range(2):
        trial.prepare()()
    assert len(casts) == 2 * a_step


def test_xformers_accepts_our_call_and_lacks_only_a_cpu_kernel(monkeypatch):
    pytest.importorskip("xformers.ops")
    monkeypatch.setattr(attention, "load_xformers", lambda: None)
    with pytest.raises(NotImplementedError, match="No operator found"):
        attention.XformersAttention(64, 2).bfloat16()(torch.zeros(1, 16, 64).bfloat16())


@pytest.mark.parametrize(
    ("build", "status", "detail"),
    [
        (doing(lambda x: 2.01 * x), "wrong", "error 0.005, tolerance 0.001"),
        (doing(lambda x: x * torch.nan), "wrong", "error nan, tolerance 0.001"),
        (raising(ImportError("no /a/b-1.0/c.so")), "missing", "ImportError: no c.so"),
        (doing(raising(ImportError("late"))), "failed", "ImportError: late"),
        (
            doing(raising(torch.OutOfMemoryError("full"))),
            "out of memory",
            "OutOfMemoryError: full",
        ),
        (doing(raising(ValueError("two\nlines"))), "failed", "ValueError: two lines"),
    ],
)
def test_a_failure_is_a_result_and_the_next_contender_runs(measurer, build, status, detail):
    benchmark = replace(TOY, contenders={"bad": build, "good": RIGHT})
    bad, good = (measurer.check(benchmark, TOY.cases[0], c) for c in benchmark.contenders)
    assert (bad.status, bad.detail, good.status) == (status, detail, "ok")


def test_a_failure_of_the_reference_is_not_blamed_on_the_contender(measurer):
    benchmark = replace(TOY, reference=raising(ValueError("no")))
    assert measurer.check(benchmark, TOY.cases[0], OURS).detail.startswith("In the reference")


@pytest.mark.parametrize("position", range(4))
def test_every_result_of_a_step_is_checked(position):
    expected = [torch.ones(3) for _ in range(4)]
    actual = [tensor * (2 if i == position else 1) for i, tensor in enumerate(expected)]
    assert worst_error(actual, expected) > 0.7 and worst_error(expected, expected) == 0


@pytest.mark.parametrize("name", LIMITS)
def test_limits(measurer, name):
    assert measurer.limit(name) > 0


def test_contenders_take_turns_and_neither_warming_up_nor_preparing_is_timed(monkeypatch):
    now, order = [0.0], []
    monkeypatch.setattr("badgrad.measure.meters.time.perf_counter", lambda: now[0])

    def step(name):
        order.append(name)
        now[0] += len(order)  # Every step is slower than the last, as on a card that heats.

    def prepare(name):
        now[0] += 1000
        return partial(step, name)

    a, b = RehearsalMeter().times_ms([partial(prepare, name) for name in "ab"], 8)
    assert "".join(order[::5]) == "abbaab"
    assert a == tuple(1000 * n for n in (17, 18, 19, 20, 22, 23, 24, 25))
    assert statistics.median(a) == statistics.median(b)


@pytest.mark.gpu
def test_peak_memory_leaves_out_what_was_held():
    held = torch.empty(2**20, dtype=torch.uint8, device="cuda")
    assert Meter().peak_bytes(held.clone) == held.nbytes


def test_load_widths():
    names = ["LDG.E.128", "LDG.E.EL.64.CONSTANT", "LDG.E", "LDG.E.U16", "LDG.E.LTC128B.S8"]
    assert list(map(load_bits, names)) == [128, 64, 32, 16, 8]
