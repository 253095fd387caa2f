"""Each rule finds its fault and passes the twin, and odd but sound training gets no finding."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from test_watch_outcomes import OUTCOMES
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, MultiStepLR, StepLR
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset
from training import Apply, adam, batch, loss_of, mlp, train, train_scaled, watched

from badgrad.watcher.rules import RULES
from support import DEVICE, ROOT

FAULTS, SOUND = {}, {}
# A scheduler that moves three times a step is right only if its author meant that.
UNDECIDED_TWINS = {"scheduler_steps_three_times"}


def found_by(rule, where):
    return lambda run: FAULTS.setdefault(run.__name__, (run, rule, where))


def sound(run):
    return SOUND.setdefault(run.__name__, run)


@found_by("no-gradient", "0.weight")
def reentrant_checkpoint(faulty):
    model = mlp()

    def forward(x):
        return model[1:](checkpoint(model[0], x, use_reentrant=faulty))

    train(model, loss=lambda _: loss_of(forward))


@found_by("no-gradient", "2.weight")
def adapter_under_no_grad(faulty):
    model = mlp(nn.Linear(16, 16))
    model[0].requires_grad_(False)

    def forward(x):
        with torch.set_grad_enabled(not faulty):
            x = model[2](model[0](x))
        return model[3](x)

    train(model, loss=lambda _: loss_of(forward))


@found_by("not-in-optimizer", "0.weight")
def weights_are_replaced(faulty):
    optimizer = adam(model := mlp())
    model.load_state_dict(mlp().state_dict(), assign=faulty)
    train(model, optimizer)


@found_by("not-in-optimizer", "2.weight")
def layer_is_added_late(faulty):
    optimizer = adam(model := mlp())
    model.insert(2, nn.Linear(16, 16, device=DEVICE))
    train(model, optimizer if faulty else None)


@found_by("not-in-optimizer", "0.weight")
def layer_is_unfrozen_late(faulty):
    model = mlp()
    model[0].requires_grad_(False)
    optimizer = adam(model[2] if faulty else model)
    train(model, optimizer, after=lambda step: step == 2 and model.requires_grad_())


@found_by("not-in-optimizer", "0.weight")
def optimizer_never_steps(faulty):
    model = mlp()
    first, second = adam(model[0]), adam(model[2])
    train(model, second, after=lambda _: [faulty or first.step(), first.zero_grad()])
    return model, first


@found_by("tie-broken", "3.weight")
def tie_comes_undone(faulty):
    model = mlp(nn.Linear(16, 16), nn.Linear(16, 16))
    model[3].weight = model[2].weight
    model.load_state_dict(
        copy.deepcopy(model.state_dict()) | {"3.weight": model[2].weight + 0}, assign=faulty
    )
    train(model)


@found_by("tie-broken", "1.weight")
def tie_is_lost_on_leaving_meta(faulty):
    model = nn.Sequential(*(nn.Linear(8, 8, device="meta") for _ in range(2)))
    model[1].weight = model[0].weight
    model.to_empty(device=DEVICE)
    if not faulty:
        model[1].weight = model[0].weight
    for layer in model:
        layer.reset_parameters()
    train(model)


@found_by("gradient-not-cleared", "0.weight")
def gradients_pile_up(faulty):
    optimizer = adam(model := mlp())
    for _ in range(6):
        loss_of(model).backward()
        optimizer.step()
        for weight in () if faulty else model.parameters():
            weight.grad.data.zero_()


@found_by("gradient-discarded", "2.bias")
def cleared_before_the_step(faulty):
    optimizer = adam(model := mlp())
    for _ in range(6):
        loss_of(model).backward()
        for action in [optimizer.step, optimizer.zero_grad][:: -1 if faulty else 1]:
            action()


@found_by("gradient-discarded", "2.bias")
def cleared_for_each_microbatch(faulty):
    optimizer = adam(model := mlp())
    for index in range(18):
        if faulty or index % 3 == 0:
            optimizer.zero_grad()
        loss_of(model).backward()
        if index % 3 == 2:
            optimizer.step()


@found_by("gradient-discarded", "0.bias")
def one_of_two_optimizers_is_cleared_early(faulty):
    model = mlp()
    first, second = adam(model[0]), adam(model[2])
    for _ in range(6):
        loss_of(model).backward()
        for action in (
            second.step,
            second.zero_grad,
            *[first.step, first.zero_grad][:: -1 if faulty else 1],
        ):
            action()


@found_by("graph-grows", "the loss")
def total_keeps_its_graph(faulty):
    weight, total = torch.ones(3, requires_grad=True), torch.zeros(())
    optimizer = torch.optim.SGD([weight], 0.1)
    for _ in range(8):
        total = (total if faulty else total.detach()) + weight.sum()
        optimizer.zero_grad()
        total.backward(retain_graph=True)
        optimizer.step()


@found_by("softmax-twice", "the loss")
def model_ends_in_softmax(faulty):
    train(mlp().append(nn.Softmax(1) if faulty else nn.LogSoftmax(1)))


@found_by("stale-autocast-cache", "0.weight")
def autocast_spans_the_step(faulty):
    with torch.autocast(DEVICE, torch.float16):
        train(mlp(), after=lambda _: faulty or torch.clear_autocast_cache())


@found_by("lost-updates", "2.weight")
def gains_in_bfloat16(faulty):
    model = mlp(nn.LayerNorm(16)).bfloat16()
    optimizer = adam(model, 1e-3 if faulty else 1e-2)
    warm_up = LambdaLR(optimizer, lambda step: min(step / 4, 1))
    loss = partial(loss_of, lambda x: model(x.bfloat16()))
    train(model, optimizer, loss=lambda _: loss(), after=lambda _: warm_up.step())


@found_by("clipped-while-scaled", "0.weight")
def clipped_by_value_under_a_fused_optimizer(faulty):
    def clip(scaler, optimizer):
        nn.utils.clip_grad_value_(
            model.parameters(), 0.5 * (1 if faulty else scaler.get_scale())
        )

    train_scaled(model := mlp(), before_step=clip, scale=2.0**14, fused=True)


@found_by("never-unscaled", "0.weight")
def scaler_is_gone_round(faulty):
    optimizer, scaler = adam(model := mlp()), torch.amp.GradScaler(DEVICE)
    scaler.scale(loss_of(model)).backward()
    optimizer.step() if faulty else scaler.step(optimizer)


@found_by("schedule-too-fast", "Adam")
def scheduler_steps_three_times(faulty):
    optimizer = adam(model := mlp())
    scheduler = CosineAnnealingLR(optimizer, 24 if faulty else 72)
    train(model, optimizer, 24, after=lambda _: [scheduler.step() for _ in range(3)])


@found_by("schedule-too-fast", "Adam")
def epochs_are_counted_in_batches(faulty):
    optimizer = adam(model := mlp())
    scheduler = StepLR(optimizer, 2)
    train(
        model, optimizer, 30, after=lambda step: (faulty or step % 6 == 5) and scheduler.step()
    )


@found_by("schedule-too-fast", "Adam")
def milestones_in_epochs_are_passed_in_batches(faulty):
    optimizer = adam(model := mlp())
    scheduler = MultiStepLR(optimizer, [5, 8])
    train(
        model,
        optimizer,
        100,
        after=lambda step: (faulty or step % 10 == 9) and scheduler.step(),
    )


@found_by("schedule-not-applied", "Adam")
def one_of_two_schedulers_never_steps(faulty):
    model = mlp()
    first, second = adam(model[0]), adam(model[2])
    schedulers = [CosineAnnealingLR(optimizer, 20) for optimizer in (first, second)]

    def finish(_):
        second.step(), second.zero_grad()
        for scheduler in schedulers[faulty:]:
            scheduler.step()

    train(model, first, 20, after=finish)


@found_by("schedule-not-applied", "Adam")
def scheduler_never_steps(faulty):
    optimizer = adam(model := mlp())
    scheduler = CosineAnnealingLR(optimizer, 20)
    train(model, optimizer, 20, after=lambda _: faulty or scheduler.step())


@found_by("schedule-not-applied", "Adam")
def scheduler_has_an_older_optimizer(faulty):
    old, new = adam(model := mlp()), adam(model)
    scheduler = CosineAnnealingLR(old if faulty else new, 20)
    train(model, new, after=lambda _: scheduler.step())


def resume(forgotten):
    saved = {}
    for _ in range(2):
        optimizer = adam(model := mlp())
        parts = {"optimizer": optimizer, "scheduler": CosineAnnealingLR(optimizer, 12)}
        for name in saved.keys() - {forgotten}:
            parts[name].load_state_dict(saved[name])
        train(model, optimizer, 6, after=lambda _, parts=parts: parts["scheduler"].step())
        saved = {name: part.state_dict() for name, part in parts.items()}


@found_by("resume-lost-scheduler", "CosineAnnealingLR")
def scheduler_is_not_loaded(faulty):
    resume(faulty and "scheduler")


@found_by("resume-lost-scheduler", "CosineAnnealingLR")
def scheduler_is_not_loaded_and_a_scaler_skips_the_first_steps(faulty):
    old = adam(model := mlp())
    schedule = CosineAnnealingLR(old, 12)
    train(model, old, 3, after=lambda _: schedule.step())
    scheduler = CosineAnnealingLR(optimizer := adam(model := mlp()), 12)
    optimizer.load_state_dict(old.state_dict())
    if not faulty:
        scheduler.load_state_dict(schedule.state_dict())
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**22)
    for _ in range(9):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
    assert scaler.get_scale() < 2**22


@found_by("resume-lost-optimizer", "Adam")
def optimizer_is_not_loaded(faulty):
    resume(faulty and "optimizer")


@found_by("optimizer-rebuilt", "Adam")
def optimizer_is_built_in_the_loop(faulty):
    model = mlp()
    for _ in range(6):
        train(model, steps=1 if faulty else 3)


def validate(model, mode=False, back=True):
    with torch.no_grad():
        loss_of(model.train(mode))
    model.train(back)


@found_by("dropout-in-eval", "2 (Apply)")
def dropout_forgets_its_flag(faulty):
    model = mlp(Apply(lambda m, x: F.dropout(x) if faulty else x + torch.randn_like(x)))
    train(model, after=lambda _: validate(model))


@found_by("training-in-eval", "Sequential")
def train_is_not_called_again(faulty):
    model = mlp(nn.Dropout())
    train(model, after=lambda step: step == 4 and validate(model, back=not faulty))


@found_by("validating-in-train", "Sequential")
def eval_is_not_called(faulty):
    model = mlp(nn.BatchNorm1d(16))
    train(model, after=lambda step: step == 5 and validate(model, mode=faulty))


def epochs(loader, before=lambda epoch: None):
    optimizer = adam(model := mlp())
    for epoch in range(2):
        before(epoch)
        for x, y in loader:
            train(model, optimizer, 1, lambda _, x=x, y=y: F.cross_entropy(model(x), y))


@found_by("same-shuffle", "DistributedSampler")
def epoch_is_never_set(faulty):
    sampler = DistributedSampler(data := TensorDataset(*batch()), 1, 0)
    epochs(DataLoader(data, 4, sampler=sampler), lambda e: faulty or sampler.set_epoch(e))


@found_by("same-shuffle", "RandomSampler")
def each_epoch_is_seeded_alike(faulty):
    loader = DataLoader(TensorDataset(*batch()), 4, shuffle=True)
    epochs(loader, lambda epoch: torch.manual_seed(0 if faulty else epoch))


@found_by("same-batch", "Stream")
def workers_share_a_seed(faulty):
    class Stream(IterableDataset):
        def __iter__(self):
            seed = 0 if faulty else torch.utils.data.get_worker_info().id
            return iter(torch.randn(4, 8, generator=torch.Generator().manual_seed(seed)))

    list(DataLoader(Stream(), num_workers=2, multiprocessing_context="fork"))


@found_by("same-randomness", "Sequential")
def each_step_is_seeded_alike(faulty):
    train(mlp(nn.Dropout()), after=lambda step: torch.manual_seed(1 if faulty else step + 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_its_twin_passes(name):
    run, rule, where = FAULTS[name]
    kept = []  # As a script's globals would.
    report = watched(lambda: kept.append(run(True)))
    assert [(f.rule, f.where) for f in report.findings] == [(rule, where)], report
    report = watched(lambda: kept.append(run(False)))
    assert not report.findings and (rule in report.passed) != (name in UNDECIDED_TWINS), report


def test_every_rule_is_tested_and_names_a_real_chapter():
    elsewhere = {"non-finite", "ranks-differ", "same-data", *OUTCOMES}
    assert {rule.name for rule in RULES} == {rule for _, rule, _ in FAULTS.values()} | elsewhere
    for rule in RULES:
        assert not rule.chapter or (ROOT / f"book/cases/{rule.chapter}.md").exists()


@sound
def only_the_head_is_in_the_optimizer():
    train(model := mlp(), adam(model[2]))


@sound
def body_is_frozen_by_no_grad():
    model = mlp()
    train(model, loss=lambda _: loss_of(lambda x: model[2](torch.no_grad()(model[0])(x))))


@sound
def a_layer_is_idle():
    model = mlp()
    train(nn.ModuleList([model, mlp()]), loss=lambda _: loss_of(model))


@sound
def a_critic_gets_the_generators_gradient():
    generator, critic = nn.Linear(8, 8, device=DEVICE), mlp(nn.Dropout())
    optimizer = adam(generator)
    play = partial(
        train, generator, optimizer, 1, lambda _: -loss_of(nn.Sequential(generator, critic))
    )
    train(critic, after=lambda _: play())


@sound
def twin_critics_take_turns_on_one_line():
    pairs = [(model, adam(model)) for model in (mlp(), mlp())]
    for model, optimizer in pairs * 8:
        train(model, optimizer, 1)


@sound
def master_weights():
    model = mlp().bfloat16()
    masters = [weight.detach().float() for weight in model.parameters()]
    optimizer = torch.optim.Adam(masters, 1e-5)
    for _ in range(12):
        loss_of(lambda x: model(x.bfloat16())).backward()
        for master, weight in zip(masters, model.parameters(), strict=True):
            master.grad, weight.grad = weight.grad.float(), None
        optimizer.step()
        nn.utils.vector_to_parameters(
            torch.cat([m.ravel() for m in masters]).bfloat16(), model.parameters()
        )


@sound
def a_closure():
    optimizer = torch.optim.LBFGS((model := mlp()).parameters(), 0.01, max_iter=3)

    def closure():
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        return loss

    for _ in range(8):
        optimizer.step(closure)


@sound
def optimizers_step_inside_backward():
    model = mlp()
    optimizers = {w: torch.optim.Adam([w]) for w in model.parameters()}
    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(
            lambda w: optimizers[w].step() or optimizers[w].zero_grad()
        )
    for _ in range(8):
        loss_of(model).backward()


@sound
def gradients_are_divided_while_scaled():
    def divide(scaler, optimizer):
        count = int(torch.randint(50, 99, ()))
        for weight in model.parameters():
            weight.grad /= count

    train_scaled(model := mlp(), before_step=divide)


@sound
def the_scaler_starts_far_too_high():
    train_scaled(mlp(), steps=30, scale=2.0**36)


@sound
def logits_are_masked():
    model = mlp().append(Apply(lambda m, x: F.pad(x, (0, 1), value=-torch.inf)))
    train(model)
    train_scaled(model)


@sound
def weights_are_untied_on_purpose():
    model = mlp(nn.Linear(16, 16), nn.Linear(16, 16))
    model[3].weight = model[2].weight
    model[3].weight = nn.Parameter(model[2].weight.detach().clone())
    train(model)


@sound
def a_target_is_computed_in_every_step():
    model = mlp(nn.Dropout())
    train(model, steps=20, after=lambda _: validate(model, mode=True))


@sound
def one_autocast_region_for_each_step():
    optimizer = adam(model := mlp())
    for context in [torch.autocast(DEVICE, torch.float16), nullcontext()] * 4:
        with context:
            train(model, optimizer, 1)


@pytest.mark.parametrize("name", SOUND)
def test_sound_training_gets_no_finding(name):
    report = watched(SOUND[name])
    assert report.ok, report


def test_applied_steps_are_remembered_after_the_optimizer_is_gone():
    report = watched(lambda: (train_scaled(mlp(), scale=2.0**22), gc.collect()))
    assert "overflowed" in report.text(verbose=True) and "non-finite" in report.passed, report


def test_a_recomputation_in_another_thread_is_seen(monkeypatch):
    """On CUDA the engine runs backward in a thread of its own."""
    engine, caller = torch.autograd._engine_run_backward, threading.get_ident()

    def in_a_thread(*args, **kwargs):
        if threading.get_ident() != caller:  # The checkpoint's own backward.
            return engine(*args, **kwargs)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(engine, *args, **kwargs).result()

    def run():
        idle = Apply(lambda module, x: x + module.layer(x).detach())
        idle.layer = nn.Linear(16, 16)
        model = mlp(idle)

        def forward(x):
            return model[3](checkpoint(idle, model[:2](x), use_reentrant=True))

        train(model, loss=lambda _: loss_of(forward))

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", in_a_thread)
    assert not watched(run).findings
