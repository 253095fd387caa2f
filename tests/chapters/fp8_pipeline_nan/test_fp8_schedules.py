"""The FP8 layers on two real ranks, and the replay of what those ranks did."""

import itertools
from dataclasses import replace

import pytest
import torch
from fp8_workers import everything
from torch import nn

from badgrad.chapters.fp8_pipeline_nan.delayed import FaultyLinear, PatchedLinear, to_fp8
from badgrad.chapters.fp8_pipeline_nan.model import Event, Setup
from badgrad.chapters.fp8_pipeline_nan.replay import replay, timeline
from badgrad.chapters.fp8_pipeline_nan.schedules import LAYERS, REPORTED, SCHEDULES
from badgrad.reader.expect import relative_error
from badgrad.reader.ranks import run_ranks

DEVICE = "cuda" if torch.cuda.device_count() >= 2 else "cpu"
FIXED, RECOMPUTE = ["PatchedLinear", "Fp8Linear"], [None, "reentrant", "non-reentrant"]
JOBS = {name: ("FaultyLinear", setup) for name, setup in REPORTED.items()}
JOBS |= {name: ("FaultyLinear", Setup(name)) for name in SCHEDULES}
JOBS |= {
    (layer, schedule, recompute): (layer, Setup(schedule, recompute, steps=3))
    for layer, schedule, recompute in itertools.product(FIXED, SCHEDULES, RECOMPUTE)
}
JOBS |= {(layer, name): (layer, REPORTED[name]) for layer in FIXED for name in REPORTED}
JOBS["float32"] = "Linear", Setup("tensor parallel", steps=3)


@pytest.fixture(scope="module")
def runs():
    return run_ranks(everything, JOBS, device=DEVICE)[0]


def test_the_report_emerges(runs):
    assert [name for name in REPORTED if runs[name].losses.isnan().any()] == [
        next(iter(REPORTED))
    ]


@pytest.mark.parametrize("name", [*REPORTED, *SCHEDULES])
def test_a_loss_is_nan_exactly_where_an_unfilled_cache_was_read(runs, name):
    read = {e.microbatch for trace in runs[name].traces for e in trace if e.read_unfilled}
    assert read == set(runs[name].losses[0].isnan().nonzero().ravel().tolist())


@pytest.mark.parametrize("layer", FIXED)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_recomputation_changes_no_bit(runs, layer, schedule):
    plain, *recomputed = (runs[layer, schedule, recompute] for recompute in RECOMPUTE)
    for run in recomputed:
        assert "R" in {event.kind for event in run.traces[0]}
        assert torch.equal(run.grads, plain.grads)


@pytest.mark.parametrize("job", [*SCHEDULES, *((FIXED[0], s, "reentrant") for s in SCHEDULES)])
def test_a_replay_equals_the_real_ranks(runs, job):
    layer, setup = JOBS[job]
    again = replay(runs[job], LAYERS[layer], setup, DEVICE)
    torch.testing.assert_close(again.losses, runs[job].losses, equal_nan=True, rtol=0, atol=0)
    for rank, trace in enumerate(runs[job].traces):
        assert [event for event in again.traces[0] if event.stage % 2 == rank] == trace


@pytest.mark.parametrize("layer", FIXED)
def test_the_fixed_layers_are_finite_in_the_reported_configurations(runs, layer):
    assert all(runs[layer, name].losses.isfinite().all() for name in REPORTED)


def recompute_error(runs, layer, name="pipeline, recompute", **changes):
    """How much recomputation changes three steps' gradients. Infinite for a NaN."""
    setup = replace(JOBS[name][1], steps=3, **changes)
    run = replay(runs[name], layer, setup, DEVICE)
    exact = replay(runs[name], layer, replace(setup, recompute=None), DEVICE, follow=run)
    return relative_error(run.grads, exact.grads)


class NoWriteInPlace(PatchedLinear):
    def refresh(self, scale, phase):
        if torch.is_grad_enabled() or phase == "forward":
            return super().refresh(scale, phase)
        return to_fp8(self.weight, scale).view(torch.uint8)


class NoEarlyTranspose(PatchedLinear):
    def refresh(self, scale, phase):
        return super().refresh(scale, "plain")


class NoScaleReplay(PatchedLinear):
    def scales(self, x, first, phase):
        return super().scales(x, first, "plain")


@pytest.mark.parametrize(
    ("layer", "fails"),
    [
        (PatchedLinear, set()),
        (FaultyLinear, {"gradients", "flag cleared", "evaluation"}),
        (NoWriteInPlace, {"evaluation"}),
        (NoEarlyTranspose, {"flag cleared"}),
        (NoScaleReplay, {"gradients", "flag cleared"}),
    ],
)
def test_each_part_of_the_upstream_fix_is_needed(runs, layer, fails):
    evaluated, x = layer(32, 32).to(DEVICE), torch.randn(16, 32, device=DEVICE)
    evaluated.cache.fill_(0xFF)
    with torch.no_grad():
        outputs = torch.stack([evaluated(x, True), evaluated(x, False)])
    failed = {
        "gradients": recompute_error(runs, layer) > 0,
        "flag cleared": recompute_error(runs, layer, flag_clears_itself=True) > 0,
        "evaluation": outputs.isnan().any(),
    }
    assert {name for name in failed if failed[name]} == fails


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_non_reentrant_checkpoint_hides_the_bug(runs, schedule):
    assert recompute_error(runs, FaultyLinear, schedule) == torch.inf
    assert recompute_error(runs, FaultyLinear, schedule, recompute="non-reentrant") == 0


def test_the_silent_error_needs_a_second_microbatch(runs):
    assert 0.01 < recompute_error(runs, FaultyLinear, zeroed_memory=True) < torch.inf
    assert recompute_error(runs, FaultyLinear, "one microbatch", zeroed_memory=True) == 0


class StackReplay(PatchedLinear):
    """A pipeline recomputes its oldest microbatch first, but a stack gives the newest."""

    def scales(self, x, first, phase):
        return self.stash.pop() if phase == "recompute" else super().scales(x, first, phase)


def test_scales_must_be_replayed_from_a_queue(runs):
    names = "1F1B", "GPipe", "one microbatch", "tensor parallel"
    assert [n for n in names if recompute_error(runs, StackReplay, n) > 0] == ["1F1B", "GPipe"]


def test_tensor_parallelism_trains_as_the_whole_model_does(runs):
    whole = replay(runs["float32"], nn.Linear, JOBS["float32"][1], DEVICE)
    assert relative_error(runs["float32"].losses, whole.losses) < 1e-5


def test_fsdp_never_gets_a_stale_weight(runs):
    sharded, whole = runs["FSDP"]
    assert not torch.equal(whole[0], whole[1]) and torch.equal(whole[0], whole[2])
    torch.testing.assert_close(sharded, whole)


def test_a_dtensor_is_refused(runs):
    assert runs["DTensor"] == "input must be a local tensor, got a DTensor"


def test_an_event_waits_for_its_input():
    traces = [[Event(kind, stage, 0) for kind in "FRB"] for stage in range(2)]
    assert [slot.rank for slot in timeline(traces)] == [0, 1, 1, 1, 0, 0]
    with pytest.raises(ValueError, match="wait for each other"):
        timeline([traces[0][::-1], traces[1]])
