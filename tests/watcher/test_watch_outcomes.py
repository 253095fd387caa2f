"""A run that does not work is found whatever the cause, and its innocent neighbours are not."""

import copy
import gc
from collections import deque
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler as schedulers
from training import Apply, adam, batch, loss_of, mlp, train, watched

import badgrad
from support import DEVICE

OUTCOMES = {
    "nothing-learns", "same-output", "nothing-loaded", "validation-never-changes",
    "stuck-in-warm-up", "group-rates-lost", "schedule-restarted", "memory-grows",
}  # fmt: skip
FAULTS, SOUND = {}, {}
# Their remedy removes what the rule examines.
NO_CHANCE = {"scheduler_is_built_in_each_epoch"}


def found_by(rule, says):
    return lambda run: FAULTS.setdefault(run.__name__, (run, rule, says))


def sound(run):
    return SOUND.setdefault(run.__name__, run)


def step_after(loss, optimizer, zero=None):
    (zero or optimizer).zero_grad()
    loss.backward()
    optimizer.step()


@found_by("nothing-learns", "It reaches others, such as second.0.weight")
def optimizer_has_the_last_model(faulty):
    train(first := mlp())
    second = mlp()
    train(second, adam(first if faulty else second))


@found_by("nothing-learns", "which no step changes")
def the_last_model_keeps_its_old_gradients(faulty):
    train(first := mlp())
    optimizer = adam(first if faulty else (second := mlp()))
    second = mlp() if faulty else second
    for _ in range(12):
        step_after(loss_of(second), optimizer, zero=second)


@found_by("nothing-learns", "which no step changes")
def both_optimizers_have_the_generator(faulty):
    generator, critic = nn.Linear(8, 8, device=DEVICE), mlp()
    first, second = adam(generator if faulty else critic), adam(generator)
    for _ in range(12):
        step_after(loss_of(lambda x: critic(generator(x).detach())), first, zero=critic)
        step_after(-loss_of(lambda x: critic(generator(x))), second, zero=generator)


@found_by("nothing-learns", "Look for detach()")
def one_of_two_models_is_cut_off(faulty):
    generator, critic = nn.Linear(8, 8, device=DEVICE), mlp()
    first, second = adam(critic), adam(generator)
    cut = torch.detach if faulty else torch.clone
    for _ in range(12):
        step_after(loss_of(critic), first)
        step_after(-loss_of(lambda x: critic(cut(generator(x)))), second)


@found_by("nothing-learns", "requires_grad=False")
def optimizer_has_only_frozen_weights(faulty):
    model = mlp()
    model[0].requires_grad_(False)
    train(model, adam(model[0 if faulty else 2]))


@found_by("nothing-learns", "exactly zero")
def only_decay_moves_the_weights(faulty):
    optimizer = torch.optim.AdamW((model := mlp()).parameters(), weight_decay=0.1)
    train(model, optimizer, loss=lambda _: loss_of(model) * (not faulty))


@found_by("nothing-learns", "No backward()")
def backward_is_forgotten(faulty):
    optimizer = adam(model := mlp())
    for _ in range(12):
        optimizer.zero_grad()
        loss = loss_of(model)
        faulty or loss.backward()
        optimizer.step()


@found_by("nothing-learns", "learning rate is 0")
def rate_is_zero(faulty):
    train(model := mlp(), adam(model, 0.0 if faulty else 0.01))


@found_by("nothing-learns", "put back")
def weights_are_reloaded_in_each_step(faulty):
    saved = copy.deepcopy((model := mlp()).state_dict())
    train(model, after=lambda _: faulty and model.load_state_dict(saved))


@found_by("nothing-learns", "which no step changes")
def master_weights_are_not_copied_back(faulty):
    model = mlp()
    masters = [weight.detach().clone() for weight in model.parameters()]
    optimizer = torch.optim.Adam(masters)
    for _ in range(12):
        loss_of(model).backward()
        for master, weight in zip(masters, model.parameters(), strict=True):
            master.grad, weight.grad = weight.grad, None
        optimizer.step()
        for master, weight in zip(masters, model.parameters(), strict=True):
            faulty or weight.data.copy_(master)


@found_by("nothing-learns", "which no step changes")
def model_is_swapped_for_a_copy_mid_run(faulty):
    optimizer = adam(model := mlp())
    train(model, optimizer, 20)
    train(copy.deepcopy(model) if faulty else model, optimizer, 20)


@found_by("nothing-learns", "skips every step")
def scaler_is_built_in_each_step(faulty):
    optimizer, scaler = adam(model := mlp()), None
    for _ in range(24):
        scaler = scaler if scaler and not faulty else torch.amp.GradScaler(DEVICE, 2.0**24)
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


@sound
def one_row_of_a_large_embedding_learns():
    table = nn.Embedding(5000, 7, device=DEVICE)
    row = torch.tensor([3], device=DEVICE)
    train(table, torch.optim.SGD(table.parameters(), 0.1), loss=lambda _: table(row).norm())


@sound
def a_critic_starts_late():
    model, critic = mlp(), mlp()
    first, second = adam(model), adam(critic)
    for step in range(50):
        step_after(loss_of(model), first)
        step_after(loss_of(critic) * (step >= 30), second)


@sound
def the_loss_converges_to_zero():
    model, held = mlp(), batch()[0]
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for step in range(160):
        step_after(F.relu(1 - model(held).mean()), optimizer)
        step % 10 == 9 and evaluate(model, held)


@sound
def a_model_that_converged_at_once_is_validated_after_every_step():
    model, held = mlp(), batch()[0]
    optimizer = torch.optim.SGD(model.parameters(), 20.0)
    for _ in range(12):
        step_after(F.relu(1 - model(held).mean()), optimizer)
        evaluate(model, held)


@sound
def an_optimizer_needs_no_gradient():
    class Shrink(torch.optim.Optimizer):
        def step(self):
            self.param_groups[0]["params"][0].data.mul_(0.9)

    optimizer = Shrink(mlp().parameters(), {})
    for _ in range(12):
        optimizer.step()


@found_by("same-output", "same output for different inputs")
def every_unit_dies(faulty):
    model = mlp(nn.Linear(16, 16), nn.ReLU())
    kill = partial(nn.init.constant_, model[2].bias, -100)
    train(model, steps=20, after=lambda step: faulty and step == 5 and kill())


@sound
def a_mask_dwarfs_the_other_logits():
    train(mlp().append(Apply(lambda _, x: F.pad(x, (0, 1), value=-1e30))))


@sound
def a_baseline_ignores_its_input():
    model = Apply(lambda module, x: module.prior.expand(len(x), -1))
    model.prior = nn.Parameter(torch.zeros(4, device=DEVICE))
    train(model)


@found_by("nothing-loaded", "it has module.0.weight, and the model has 0.weight")
def checkpoint_has_a_prefix(faulty):
    saved = {"module." * faulty + name: value for name, value in mlp().state_dict().items()}
    (model := mlp()).load_state_dict(saved, strict=False)
    train(model)


@sound
def a_checkpoint_is_tried_under_two_prefixes():
    saved, model = mlp().state_dict(), mlp()
    for prefix in "module.", "":
        model.load_state_dict({prefix + k: v for k, v in saved.items()}, strict=False)
    train(model)


def evaluate(model, x=None):
    with torch.no_grad():
        model.eval()(batch()[0] if x is None else x)
    model.train()


def every(period, action):
    return lambda step: step % period == period - 1 and action()


@found_by("validation-never-changes", "always had the same weights")
def average_is_never_updated(faulty):
    average, held = copy.deepcopy(model := mlp()), batch()[0]

    def validate():
        faulty or average.load_state_dict(model.state_dict())
        evaluate(average, held)

    train(model, steps=20, after=every(5, validate))
    evaluate(model, held)


@found_by("validation-never-changes", "always had the same weights")
def each_validation_builds_a_model_from_the_first_checkpoint(faulty):
    saved = copy.deepcopy((model := mlp()).state_dict())

    def validate():
        (fresh := mlp()).load_state_dict(saved if faulty else model.state_dict())
        evaluate(fresh)

    train(model, steps=20, after=every(5, validate))


@found_by("validation-never-changes", "always had the same weights")
def the_last_experiments_model_is_validated(faulty):
    first, second, held = mlp(), mlp(), batch()[0]
    for model in first, second:
        validate = partial(evaluate, first if faulty else model, held)
        train(model, steps=20, after=every(5, validate))


@found_by("validation-never-changes", "always had the same weights")
def a_stale_copy_is_validated_after_every_step(faulty):
    stale, held = copy.deepcopy(model := mlp()), batch()[0]
    train(model, after=lambda _: evaluate(stale if faulty else model, held))


@found_by("validation-never-changes", "although its weights changed")
def validation_goes_round_the_adapter(faulty):
    model = Apply(lambda m, x: m.base(x) + (0 if faulty and not m.training else m.adapter(x)))
    model.base, model.adapter = mlp().requires_grad_(False), mlp()
    train(model, steps=20, after=every(5, partial(evaluate, model, batch()[0])))


@found_by("validation-never-changes", "always had the same weights")
def a_frozen_script_is_exported_once(faulty):
    model, held = mlp(), batch()[0]

    def export():
        return torch.jit.freeze(torch.jit.trace(copy.deepcopy(model).eval(), held))

    once = export()
    train(model, steps=20, after=every(5, lambda: (once if faulty else export())(held)))


@sound
def a_teacher_runs_in_every_step():
    teacher, x = mlp().requires_grad_(False).eval(), batch()[0]
    train(mlp(), steps=20, loss=lambda model: F.mse_loss(model(x), teacher(x)))


@sound
def a_reference_scores_each_rollout():
    reference = copy.deepcopy(model := mlp())
    optimizer = adam(model)
    for _ in range(5):
        evaluate(reference)
        train(model, optimizer, 6)


@sound
def a_baseline_is_validated_beside_the_model():
    baseline, held = copy.deepcopy(model := mlp()), batch()[0]
    train(
        model, steps=20, after=every(5, lambda: [evaluate(m, held) for m in (baseline, model)])
    )


class Criterion(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, y):
        return F.cross_entropy(self.model(x), y)


@found_by("validating-in-train", "dropout or batch norm is in train()")
def a_loss_wraps_the_model(faulty):
    criterion = Criterion(model := mlp(nn.Dropout()))
    optimizer = adam(model)
    for _ in range(3):
        train(model.train(), optimizer, 6, loss=lambda _: criterion(*batch()))
        model.train(faulty)
        with torch.no_grad():
            criterion(*batch())


@found_by("validating-in-train", "dropout or batch norm is in train()")
def one_model_has_two_optimizers(faulty):
    model = mlp(nn.Dropout())
    head = adam(model[3])

    def finish(step):
        head.step(), head.zero_grad()
        if step % 5 == 4:
            torch.no_grad()(loss_of)(model.train(faulty))
            model.train()

    train(model, adam(model[0]), after=finish)


@sound
def rollouts_are_sampled_in_train():
    optimizer = adam(model := mlp(nn.Dropout()))
    for _ in range(4):
        torch.no_grad()(loss_of)(model)
        train(model, optimizer, 8)
    torch.no_grad()(loss_of)(model)  # The loop ends after it has sampled.


@sound
def batch_norm_is_refreshed_before_a_validation():
    model = mlp(nn.BatchNorm1d(16))
    validate = every(8, lambda: [torch.no_grad()(loss_of)(model), evaluate(model)])
    train(model, steps=24, after=validate)


@sound
def dropout_is_switched_back_on_to_sample():
    train(model := mlp(nn.Dropout()))
    model.eval()[2].train()
    torch.no_grad()(loss_of)(model)


def scheduled(build, steps=24, period=1, optimizer=adam):
    optimizer = optimizer(model := mlp())
    scheduler = build(optimizer)
    train(model, optimizer, steps, after=every(period, scheduler.step))


def by_hand(rate_at, steps=24, optimizer=adam):
    optimizer = optimizer(model := mlp())
    for step in range(steps):
        for index, group in enumerate(optimizer.param_groups):
            group["lr"] = rate_at(step, index)
        train(model, optimizer, 1)


@found_by("stuck-in-warm-up", "still rising")
def one_cycle_is_sized_in_samples(faulty):
    scheduled(lambda o: schedulers.OneCycleLR(o, 0.01, total_steps=25 * (16 if faulty else 1)))


@found_by("stuck-in-warm-up", "still rising")
def warm_up_in_steps_moves_once_an_epoch(faulty):
    warm_up = partial(schedulers.LinearLR, start_factor=0.1, total_iters=8)
    scheduled(warm_up, period=8 if faulty else 1)


@found_by("stuck-in-warm-up", "from 0.0001 to 0.0024 in 24 steps")
def warm_up_by_hand_is_too_long(faulty):
    by_hand(lambda step, _: 0.01 * min((step + 1) / (100 if faulty else 5), 1))


@sound
def warm_up_ends_with_the_last_epoch():
    scheduled(partial(schedulers.LinearLR, start_factor=0.1, total_iters=3), 32, period=8)


@sound
def a_range_test():
    by_hand(lambda step, _: 1e-6 * 1.5**step)


@found_by("schedule-too-fast", "ran past its end")
def a_cosine_in_epochs_swings_up_and_down(faulty):
    scheduled(partial(schedulers.CosineAnnealingLR, T_max=5), 60, period=1 if faulty else 12)


@found_by("schedule-too-fast", "ran on what was left")
def a_decay_by_hand_is_over_at_once(faulty):
    by_hand(lambda step, _: 0.01 * max(1 - step / (4 if faulty else 40), 0.05), 40)


@sound
def the_rate_falls_as_one_over_the_step():
    scheduled(partial(schedulers.LambdaLR, lr_lambda=lambda step: 1 / (1 + step)), 450)


@sound
def triangular_cycles():
    scheduled(lambda o: schedulers.CyclicLR(o, 1e-4, 1e-2, 4, cycle_momentum=False), 40)


def two_groups(model):
    groups = [{"params": model[0].parameters(), "lr": 1e-3}, {"params": model[2].parameters()}]
    return torch.optim.Adam(groups, 1e-2)


@found_by("group-rates-lost", "0.001, 0.01")
def one_cycle_gets_one_rate(faulty):
    peak = 1e-2 if faulty else [1e-3, 1e-2]
    scheduled(lambda o: schedulers.OneCycleLR(o, peak, total_steps=25), optimizer=two_groups)


@found_by("group-rates-lost", "all have the same rate")
def a_decay_by_hand_sets_every_group(faulty):
    def rate(step, group):
        return 5e-3 if faulty and step >= 12 else 10.0 ** (group - 3)

    by_hand(rate, optimizer=two_groups)


@sound
def the_body_is_brought_up_to_the_heads_rate():
    by_hand(lambda step, group: 1e-2 if group or step >= 12 else 1e-3, optimizer=two_groups)


@sound
def groups_meet_at_the_floor():
    optimizer = two_groups(model := mlp())
    plateau = schedulers.ReduceLROnPlateau(optimizer, factor=0.01, patience=16, min_lr=5e-4)
    train(model, optimizer, 36, after=lambda _: plateau.step(1.0))


def linear_decay(optimizer, done=0):
    for group in optimizer.param_groups:
        group.setdefault("initial_lr", group["lr"])
    return schedulers.LambdaLR(optimizer, lambda step: 1 - step / 24, last_epoch=done - 1)


@found_by("schedule-restarted", "starts from step 0")
def second_phase_forgets_where_the_run_stands(faulty):
    model = mlp()
    for done, trained in (0, model), (12, model[2]):
        optimizer = adam(trained)
        scheduler = linear_decay(optimizer, 0 if faulty else done)
        train(model, optimizer, after=every(1, scheduler.step))


@found_by("schedule-restarted", "starts from step 0")
def scheduler_is_built_in_each_epoch(faulty):
    optimizer, scheduler = adam(model := mlp()), None
    for _ in range(6):
        scheduler = scheduler if scheduler and not faulty else schedulers.StepLR(optimizer, 3)
        train(model, optimizer, 4)
        scheduler.step()


@sound
def each_phase_has_a_whole_schedule():
    model = mlp()
    for _ in range(2):
        optimizer = adam(model)
        train(model, optimizer, 24, after=every(1, linear_decay(optimizer).step))


@sound
def each_fold_resets_the_weights_and_stops_early():
    model = mlp()
    for _ in range(2):
        model[0].reset_parameters(), model[2].reset_parameters()
        optimizer = adam(model)
        train(model, optimizer, after=every(1, linear_decay(optimizer).step))


def keeping(keep, steps=36, after=lambda step: None):
    """`keep` is given each step's loss and its output, which takes 16 KiB."""
    gc.collect()  # Or what earlier tests left would be freed in the middle of a short run.
    optimizer = adam(model := mlp())
    for step in range(steps):
        output = model(torch.randn(1024, 8, device=DEVICE))
        step_after(loss := output.square().mean(), optimizer)
        keep(loss, output)
        after(step)


@found_by("graph-grows", "total += loss if faulty")
def total_is_summed_with_its_graph(faulty):
    optimizer = adam(model := mlp())
    for _ in range(3):
        total = 0
        for _ in range(10):
            step_after(loss := loss_of(model), optimizer)
            total += loss if faulty else loss.item()


@found_by("graph-grows", "average = 0.9 * average")
def an_average_of_the_weights_keeps_its_graph(faulty):
    optimizer, average = adam(model := mlp()), 0
    for _ in range(50):
        step_after(loss_of(model), optimizer)
        with torch.set_grad_enabled(faulty):
            average = 0.9 * average + 0.1 * model[0].weight


@found_by("memory-grows", "outputs.append(")
def outputs_pile_up(faulty):
    outputs = []
    keeping(lambda loss, output: outputs.append((output if faulty else loss).detach()), 20)


@found_by("memory-grows", "shape [1024, 4]")
def outputs_pile_up_from_mid_run(faulty):
    outputs = []
    keep = lambda _, output: outputs.append(output.detach())  # noqa: E731
    keeping(keep, 150, after=lambda step: (step < 50 or not faulty) and outputs.clear())


@found_by("memory-grows", "shape [1024, 4]")
def outputs_pile_up_after_older_tensors_have_gone(faulty):
    older, outputs = [torch.ones(1) for _ in range(1000)], []
    keep = lambda _, output: faulty and outputs.append(output.detach())  # noqa: E731
    keeping(keep, 50, after=lambda step: step == 2 and older.clear())


@found_by("memory-grows", "queue = torch.cat(")
def a_queue_is_never_trimmed(faulty):
    optimizer, queue = adam(model := mlp()), torch.zeros(0, 4, device=DEVICE)
    for _ in range(36):
        output = model(torch.randn(2048, 8, device=DEVICE))
        step_after(output.square().mean(), optimizer)
        queue = torch.cat([queue if faulty else queue[-8:], output.detach()])


@sound
def each_epoch_empties_its_outputs():
    outputs = []
    keeping(lambda _, output: outputs.append(output.detach()), 39, every(20, outputs.clear))


@sound
def a_buffer_fills_and_stops():
    outputs = []
    keeping(lambda _, output: len(outputs) < 31 and outputs.append(output.detach()))


@sound
def a_bounded_queue_is_still_filling():
    window = deque(maxlen=100)
    keeping(lambda _, output: window.append(output.detach()))


@sound
def a_window_keeps_the_latest_losses():
    window = []

    def keep(loss, _):
        window[:] = [*window[-9:], loss]

    keeping(keep, after=lambda step: step == 33 and window.clear())


@sound
def a_replay_buffer_gathers_examples():
    replay = []
    train(mlp(), steps=36, after=lambda _: replay.extend(map(torch.clone, torch.ones(64, 8))))


@sound
def tensors_without_values_are_alive():
    odd = [torch.ones(2, device="meta"), torch.eye(2).to_sparse_csr(), nn.LazyLinear(2)]
    for transform in torch.func.functionalize, torch.vmap, torch.func.grad:
        transform(lambda x: odd.append(x) or x.sum())(torch.ones(2))
    odd.append(torch._to_functional_tensor(torch.ones(2)))
    keeping(lambda loss, _: odd.append(loss.detach()))


@sound
def the_batches_grow():
    optimizer = adam(model := mlp())
    for step in range(1, 37):
        x = torch.randn(1024 * step, 8, device=DEVICE)
        step_after(model(x).square().mean(), optimizer)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_once_and_its_twin_passes(name):
    run, rule, says = FAULTS[name]
    report = watched(run, True)
    assert [finding.rule for finding in report.findings] == [rule], report
    assert says in " ".join(repr(report.findings[0]).split())
    report = watched(run, False)
    assert not report.findings and (rule in report.passed) != (name in NO_CHANCE), report


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOUND)
def test_an_innocent_neighbour_gets_no_finding(name):
    report = watched(SOUND[name])
    assert report.ok, report


def test_every_outcome_is_tested():
    assert {rule for _, rule, _ in FAULTS.values()} >= OUTCOMES


def test_an_older_rule_that_knows_the_cause_takes_the_outcomes_place():
    def run():
        optimizer = adam(model := mlp())
        for _ in range(12):
            loss_of(model).backward()
            optimizer.zero_grad()
            optimizer.step()

    report = watched(run)
    assert [finding.rule for finding in report.findings] == ["gradient-discarded"]
    assert "gradient-discarded" in report.not_checked["nothing-learns"]


def test_an_optimizer_that_never_steps_is_found_after_it_has_gone():
    def run():
        optimizer = adam(model := mlp())
        for _ in range(12):
            optimizer.zero_grad()
            loss_of(model).backward()

    assert [finding.rule for finding in watched(run).findings] == ["not-in-optimizer"]


@pytest.mark.parametrize(
    ("run", "rule"),
    [
        (partial(one_cycle_is_sized_in_samples[0], True), "stuck-in-warm-up"),
        (a_critic_starts_late, "nothing-learns"),
    ],
)
def test_what_may_yet_change_is_undecided_in_a_run_that_is_cut_short(run, rule):
    with badgrad.watch(steps=20) as watch:
        run()
    assert not watch.report.findings and rule in watch.report.not_checked


def test_a_long_run_that_learns_nothing_is_told_before_its_end():
    with badgrad.watch() as watch:
        train(mlp(), steps=70, loss=lambda model: loss_of(model).detach().requires_grad_())
        assert [finding.rule for finding in watch.report.findings] == ["nothing-learns"]
    assert watch.report.findings[0].step == 1


def test_growth_that_is_excused_is_not_called_flat():
    with badgrad.watch() as run:
        a_bounded_queue_is_still_filling()
    assert "memory-grows" not in run.report.passed
    assert "in a deque with a limit" in run.report.not_checked["memory-grows"]
