"""Watching changes nothing, keeps nothing, and survives its own failures."""

import gc
import pickle
import sys
import tracemalloc
import weakref
from contextlib import nullcontext, suppress
from functools import partial
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint
from training import Apply, adam, batch, loss_of, mlp, train, train_scaled

import badgrad
from badgrad.watcher.outcome import RULE_NAMES
from badgrad.watcher.rule import Run
from badgrad.watcher.rules import RULES
from badgrad.watcher.rules.gradients import NotCleared
from support import DEVICE, from_torch, need


def selective(model):
    saved = [torch.ops.aten.addmm.default, torch.ops.aten.sum.default]
    contexts = partial(torch.utils.checkpoint.create_selective_checkpoint_contexts, saved)
    return loss_of(partial(checkpoint, model, use_reentrant=False, context_fn=contexts))


def per_sample(model):
    return loss_of(torch.vmap(model, randomness="different"))


RUNS = {
    "plain": train,
    "scaled": train_scaled,
    "selective checkpoint": partial(train, loss=selective),
    "vmap": partial(train, loss=per_sample),
    "compiled": lambda model: train(torch.compile(model, backend="aot_eager", fullgraph=True)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RUNS)
def test_weights_and_random_state_end_bit_for_bit_the_same(name):
    if name == "selective checkpoint" and torch.__version__ < "2.5":
        pytest.skip("needs torch 2.5")
    results = []
    for context in nullcontext, badgrad.watch:
        torch.manual_seed(0)
        with context() as run:
            RUNS[name](model := mlp(nn.Dropout()))
        results.append([w.tolist() for w in (*model.parameters(), torch.get_rng_state())])
    assert results[0] == results[1] and run.report.ok, run.report


def test_a_transformer_keeps_its_fast_path_in_eval():
    layer, x = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), torch.randn(2, 5, 8)
    with torch.no_grad():
        want = layer(x)
        with badgrad.watch():
            assert layer(x).equal(want)


def test_no_activation_or_model_is_kept_and_memory_does_not_grow():
    outputs = weakref.WeakSet()
    with badgrad.watch():
        model = mlp(Apply(lambda _, x: outputs.add(x) or x))
        optimizer, sizes = adam(model), []
        train(model, optimizer, 70)
        assert not outputs
        tracemalloc.start()
        for _ in range(10):
            train(model, optimizer, 64)
            gc.collect()
            sys._clear_type_cache()  # It keeps thousands of the names that torch looks up.
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        weight = weakref.ref(model[0].weight)
        del model, optimizer
        gc.collect()
        assert weight() is None
    # A leak shows in every period. Python 3.10's caches for hot functions show in only some.
    assert min(later - earlier for earlier, later in pairwise(sizes)) < 500, sizes


def test_every_hook_is_removed_after_an_error():
    def hooks():
        return (
            nn.Module.__call__,
            dict(vars(torch.optim.lr_scheduler.LRScheduler)),
            dict(nn.modules.module._global_parameter_registration_hooks),
            torch.autograd.backward,
            torch.amp.GradScaler.step,
            torch.optim.Optimizer.load_state_dict,
        )

    before = hooks()
    with pytest.raises(ZeroDivisionError), badgrad.watch():
        train(mlp(Apply(lambda _, x: 1 / 0)))
    assert hooks() == before


def test_a_rule_that_raises_is_switched_off_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(NotCleared, "backward_ends", lambda self, losses: 1 / 0)
    with badgrad.watch() as run:
        train(mlp().append(nn.Softmax(1)))
    assert "ZeroDivisionError" in run.report.not_checked["gradient-not-cleared"]
    assert [finding.rule for finding in run.report.findings] == ["softmax-twice"]


def test_an_error_outside_any_rule_reaches_only_the_report(monkeypatch):
    monkeypatch.setattr(Run, "meet", lambda self, module: 1 / 0)
    with badgrad.watch() as run:
        train(mlp())
    assert not run.report.passed and not run.report.ok
    assert "The watcher itself raised ZeroDivisionError" in str(run.report)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.export.export(model, (x,), strict=True).module(),
        lambda model, x: torch.export.export(model, (x,), strict=False).module(),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.jit.script(model),
        torch.jit.trace,
        lambda model, x: pickle.loads(pickle.dumps(model)),
    ],
    ids=["strict export", "export", "fx", "script", "trace", "pickle"],
)
def test_a_trained_model_can_be_converted(convert):
    with badgrad.watch() as run:
        train(model := mlp())
        x, _ = batch()
        assert convert(model, x)(x).equal(model(x))
    assert run.report.ok, run.report


@pytest.mark.parametrize("swallows", [False, True])
def test_steps_leaves_the_block_and_no_later_step_is_taken(swallows):
    optimizer = adam(model := mlp())
    with badgrad.watch(steps=3) as run:
        for _ in range(9):
            with suppress(BaseException if swallows else Exception):
                train(model, optimizer, steps=1)
    assert optimizer.state[model[0].weight]["step"] == 3
    assert "after 3 steps: no findings\nsteps=3 ended the block" in str(run.report)


@pytest.mark.parametrize("steps", [0, -1, 2.5, "3", True])
def test_a_bad_number_of_steps_is_refused(steps):
    with pytest.raises(ValueError, match="steps must be"):
        badgrad.watch(steps=steps)


def test_the_names_that_the_command_knows_are_those_of_the_rules():
    assert tuple(rule.name for rule in RULES) == RULE_NAMES


def test_a_finding_is_printed_once_and_when_it_is_seen(capsys):
    with badgrad.watch():
        train(mlp().append(nn.Softmax(1)))
        printed = capsys.readouterr()
    assert printed.err.count("softmax-twice: the loss, at step 1") == 1 and not printed.out


def test_a_run_with_no_step_is_not_ok_and_watches_do_not_nest():
    with badgrad.watch() as run, pytest.raises(RuntimeError, match="already"), badgrad.watch():
        pass
    assert not run.report.ok and "No torch.optim optimizer" in str(run.report)


@from_torch("2.11")
@pytest.mark.parametrize("compiled", [False, True])
def test_a_fused_layer_stays_fused(compiled):
    need("triton")
    block = badgrad.SwiGLU(8, 16).to(DEVICE)
    block = torch.compile(block, backend="aot_eager", fullgraph=True) if compiled else block

    def saved_bytes():
        sizes = []
        with saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            block(torch.randn(4, 8, device=DEVICE))
        return sum(sizes)

    plain = saved_bytes()
    with badgrad.watch():
        assert saved_bytes() == plain
