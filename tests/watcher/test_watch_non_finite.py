"""The step, the module and the pass in which the first NaN or infinity was made."""

import itertools

import pytest
import torch
from torch import nn
from training import Apply, adam, batch, loss_of, mlp, train, train_scaled, watched

from badgrad.watcher import readings
from badgrad.watcher.readings import DelayedReadings
from badgrad.watcher.rules import non_finite


def only_finding(run):
    (finding,) = watched(run).findings
    assert finding.rule == "non-finite"
    return finding


def from_call(number, fault):
    calls = itertools.count(1)
    return Apply(lambda _, x: fault(x) if next(calls) >= number else x + 0)


@pytest.mark.parametrize("step", [1, 40])  # The second is not among the steps that are read.
@pytest.mark.parametrize(
    ("fault", "phase"),
    [(lambda x: x.log(), "In forward"), (lambda x: x + (0 * x).sqrt(), "backward makes")],
)
def test_the_module_and_the_pass_are_named(step, fault, phase):
    finding = only_finding(lambda: train(mlp(from_call(step, fault)), steps=step + 2))
    assert (finding.where, finding.step) == ("2 (Apply)", step) and phase in finding.message


def test_a_parents_own_code_is_not_blamed_on_its_child():
    parent = Apply(lambda module, x: module.child(x.log()))
    parent.child = nn.LayerNorm(16)
    finding = only_finding(lambda: train(mlp(parent)))
    assert finding.where == "2 (Apply)" and "before it calls 2.child" in finding.message


def test_a_bad_batch_and_a_bad_weight_are_told_apart():
    finding = only_finding(lambda: train(mlp(), loss=lambda m: m(batch()[0].log()).sum()))
    assert "its input already holds" in finding.message
    model = mlp()
    nn.init.constant_(model[2].bias, torch.nan)
    assert only_finding(lambda: train(model)).where == "2.bias"


def test_an_overflow_that_the_scaler_skips():
    model = mlp()
    nn.init.constant_(model[2].weight, 3e4)
    finding = only_finding(lambda: train_scaled(model))
    assert (finding.where, finding.chapter) == ("2 (Linear)", "fp16-overflow")


def test_a_nan_that_no_lower_scale_cures():
    model = mlp(from_call(3, lambda x: x + (0 * x).sqrt()))
    finding = only_finding(lambda: train_scaled(model))
    assert finding.where == "2 (Apply)" and "a lower scale does not help" in finding.message


def test_a_batch_that_the_script_drops():
    def run():
        optimizer = adam(model := mlp(from_call(3, torch.log)))
        for _ in range(5):
            if (loss := loss_of(model)).isfinite():
                train(model, optimizer, 1, lambda _, loss=loss: loss)

    assert only_finding(run).where == "2 (Apply)"


def test_readings_arrive_in_order_whatever_their_types():
    later, got = DelayedReadings(), []
    x = batch()[0]
    later.read([x.new_tensor(1), torch.tensor(2.0).double(), x.new_tensor(3)], got.append)
    later.read([], got.append)
    later.deliver(wait=True)
    assert got == [[1, 2, 3], []]


def test_an_ordinary_step_reads_little_where_no_value_can_be_known_at_once(monkeypatch):
    """As on a GPU. Each layer's input is the last one's output, and is not summed again."""
    for module in readings, non_finite:
        monkeypatch.setattr(module, "is_known_finite", lambda scalar: False)
    sums, total = [], readings.total
    monkeypatch.setattr(readings, "total", lambda values: sums.append(None) or total(values))
    model = mlp(*(nn.LayerNorm(16) for _ in range(20)))
    watched(lambda: train(model, steps=30, after=lambda step: step == 29 or sums.clear()))
    assert 20 < len(sums) < 30  # Every input and every gradient by itself would make 90.


@pytest.mark.parametrize(
    ("fault", "phase"),
    [
        (lambda x: x.log(), "from finite inputs"),
        (lambda x: x + (0 * x).sqrt(), "backward makes"),
    ],
)
def test_the_module_is_named_where_no_value_can_be_known_at_once(monkeypatch, fault, phase):
    for module in readings, non_finite:
        monkeypatch.setattr(module, "is_known_finite", lambda scalar: False)
    finding = only_finding(lambda: train(mlp(from_call(40, fault)), steps=42))
    assert (finding.where, finding.step) == ("2 (Apply)", 40) and phase in finding.message


@pytest.mark.gpu
def test_an_ordinary_step_waits_for_nothing():
    def run():
        optimizer, (x, _) = adam(model := mlp()), batch()
        train(model, optimizer, 20)
        torch.cuda.set_sync_debug_mode("error")
        try:
            train(model, optimizer, 10, lambda model: model(x).square().mean())
        finally:
            torch.cuda.set_sync_debug_mode("default")

    assert watched(run).ok
