"""`--against` finds what differs, passes what does not, and admits what lies between."""

import json
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from badgrad.watcher.block import Watch
from badgrad.watcher.rules.comparison import Comparison
from badgrad.watcher.saved_runs import HEADER


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 4))
        self.register_buffer("seen", torch.arange(8.0))

    def loss(self, x):
        hidden = F.gelu(F.linear(x, self[0].weight, self[0].bias))
        return F.linear(hidden, self[2].weight, self[2].bias).square().mean()


def cross_entropy(model, x):
    return F.cross_entropy(model(x), x[:, :4].argmax(1))


def train(steps=20, half=False, loss=cross_entropy, at=lambda step, model: None, parts=1):
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW((model := Model()).parameters())
    for step in range(1, steps + 1):
        at(step, model)
        for x in torch.randn(64, 32).chunk(parts):
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                value = loss(model, x) / parts
            value.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.fixture
def compare(tmp_path):
    def run(first, second, edit=lambda line: line):
        path = tmp_path / "run.jsonl"
        lines = [HEADER]
        with Watch(extra=[partial(Comparison, lines.append, None)]):
            first()
        path.write_text("\n".join(json.dumps(edit(dict(line))) for line in lines))
        with Watch(extra=[partial(Comparison, None, path)]) as watch:
            second()
        return watch.report

    return run


def from_step(first, change):
    return lambda step, model: step == first and change(model)


MOVES = {
    "transposed": lambda g: g.T.contiguous(),
    "rows reversed": lambda g: g.flip(0),
    "columns rolled": lambda g: g.roll(1, 1),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("first", [1, 15])
@pytest.mark.parametrize("halves", [(False, False), (True, True), (False, True)], ids=str)
def test_a_gradient_whose_elements_are_moved_is_found_at_once(compare, move, first, halves):
    at = from_step(first, lambda model: model[0].weight.register_hook(MOVES[move]))
    report = compare(partial(train, half=halves[0]), partial(train, half=halves[1], at=at))
    (finding,) = report.findings
    assert (finding.where, finding.step) == ("0.weight", first)
    assert "the elements differ by about" in finding.message


@pytest.mark.parametrize(
    ("options", "where", "figure"),
    [
        ({"loss": lambda model, x: cross_entropy(model, x) + 1}, "the loss", "The norm is 2."),
        (
            {"at": from_step(3, lambda model: model.seen.copy_(model.seen.flip(0)))},
            "seen",
            "elements",
        ),
        (
            {"at": from_step(3, lambda model: model.seen.neg_())},
            "seen",
            "The sum is -28 here and 28 there",
        ),
    ],
)
def test_the_loss_and_the_buffers_are_compared(compare, options, where, figure):
    (finding,) = compare(train, partial(train, **options)).findings
    assert finding.where == where and figure in finding.message


def test_a_model_that_is_never_called_is_compared_by_its_gradients(compare):
    run = partial(train, loss=Model.loss)
    at = from_step(2, lambda model: model[2].bias.register_hook(lambda g: g.flip(0)))
    assert "runs-differ" in compare(run, run).passed
    assert [f.label for f in compare(run, partial(run, at=at)).findings] == [
        "runs-differ: 2.bias"
    ]


SAME = {
    "itself": {},
    "in microbatches": {"parts": 4},
    "in another order": {"loss": lambda model, x: cross_entropy(model, x.flip(0))},
    "checkpointed": {"loss": partial(checkpoint, cross_entropy, use_reentrant=False)},
    "under autocast": {"half": True},
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_training_passes(compare, name):
    report = compare(train, partial(train, **SAME[name]))
    assert "runs-differ" in report.passed, report


def test_a_fault_that_creeps_in_is_not_passed(compare):
    def loss(model, x):
        model.drift = getattr(model, "drift", 1e-7) * 1.5
        return cross_entropy(model, x) * (1 + model.drift)

    report = compare(partial(train, 40), partial(train, 40, loss=loss))
    assert "the runs drift apart" in report.not_checked["runs-differ"], report


def test_a_renamed_weight_is_not_passed(compare):
    def rename(line):
        return json.loads(json.dumps(line).replace("2.weight", "head.weight"))

    assert "(2.weight and 1 more)" in compare(train, train, rename).not_checked["runs-differ"]


@pytest.mark.parametrize("sizes", [(3, 0), (0, 3), (3, 5)], ids=["saved", "this", "resized"])
def test_a_weight_that_only_one_run_has_is_not_passed(compare, sizes):
    def with_extra(size):
        def add(model):
            model.extra = nn.Parameter(torch.zeros(size)) if size else None

        return partial(train, at=from_step(1, add))

    assert "(extra)" in compare(*map(with_extra, sizes)).not_checked["runs-differ"]


@pytest.mark.parametrize("forward_rounds", [False, True])
def test_a_small_jump_may_be_a_relu_that_tipped_unless_forward_is_the_same(
    compare, forward_rounds
):
    def with_a_relu(model, x):
        return model(x).relu().mean()

    def nudged(model, x):
        return with_a_relu(model, x * (1 + 1e-7 * forward_rounds))

    at = from_step(5, lambda model: model[0].bias.register_hook(lambda g: 1.01 * g))
    report = compare(partial(train, loss=with_a_relu), partial(train, loss=nudged, at=at))
    assert "runs-differ" not in report.passed and bool(report.findings) != forward_rounds
    assert ("a ReLU that tips" in str(report.not_checked)) == forward_rounds
