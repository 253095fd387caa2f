"""Each block of the quick fix does its job on two ranks."""

import io
from contextlib import redirect_stdout
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from badgrad.chapters.ddp_unused_parameters.tracing import flat_gradient
from badgrad.reader.ranks import run_ranks
from quick_fixes import blocks

print_names, freeze, find_unused, skip_together = blocks("ddp-unused-parameters")
DATA = torch.randn(3, 2, 8, 4, generator=torch.Generator().manual_seed(0))  # Step, rank.


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.old_head = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x, branch=False):
        return (self.old_head(self.body(x)) if branch else self.body(x)).square().mean()


def last_gradient(ddp, branch=False):
    try:
        for x in DATA[:, dist.get_rank()]:
            ddp.zero_grad()
            ddp(x, branch).backward()
    except RuntimeError as error:
        return str(error)
    return flat_gradient(ddp)


def train_past_a_nan():
    group = dist.new_group(timeout=timedelta(seconds=30))
    ddp = DistributedDataParallel(Model(), process_group=group)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
    data = DATA.clone()
    data[1, 1] = torch.nan
    for x in data[:, dist.get_rank()]:
        skip_together.paste(loss=ddp(x, True), optimizer=optimizer)
    return ddp.module.state_dict()


def worker(device):
    faulty, late = DistributedDataParallel(Model()), DistributedDataParallel(Model())
    late.module.old_head.requires_grad_(False)
    faulty(DATA[0, 0]).backward()
    with redirect_stdout(io.StringIO()) as printed:
        print_names.paste(model=faulty)
    found = find_unused.paste(model=Model())["model"]
    return {
        "printed": printed.getvalue(),
        "faulty": last_gradient(faulty),
        "frozen late": last_gradient(late),
        "frozen": last_gradient(freeze.paste(model=Model())["model"]),
        "branch": last_gradient(found, branch=dist.get_rank() == 0),
        "weights": train_past_a_nan(),
    }


@pytest.fixture(scope="module")
def ranks():
    return run_ranks(worker, timeout=180)


def exact(branch_on_rank_0):
    model = Model()
    ((model(DATA[-1, 0], branch_on_rank_0) + model(DATA[-1, 1])) / 2).backward()
    return flat_gradient(model)


def test_the_printed_names_are_those_that_ddp_waits_for(ranks):
    for rank in ranks:
        assert "Expected to have finished reduction" in rank["faulty"]
        assert rank["printed"].strip() == "['module.old_head.weight', 'module.old_head.bias']"


def test_a_frozen_weight_is_not_printed():
    model = Model()
    model.old_head.requires_grad_(False)
    model(DATA[0, 0]).backward()
    assert print_names.paste(model=model)["names"] == []


@pytest.mark.parametrize("option", [True, False])
def test_trainer_hands_its_option_to_ddp(option, tmp_path):
    # Imported here, so that the ranks start without transformers.
    from transformers import Trainer, TrainingArguments

    args = TrainingArguments(tmp_path, ddp_find_unused_parameters=option, use_cpu=True)
    assert Trainer(Model(), args).accelerator.ddp_handler.find_unused_parameters is option


def test_freezing_works_only_before_the_wrap(ranks):
    for rank in ranks:
        torch.testing.assert_close(rank["frozen"], exact(False))
        assert "Expected to have finished reduction" in rank["frozen late"]


def test_the_option_averages_a_branch_that_one_rank_takes(ranks):
    for rank in ranks:
        torch.testing.assert_close(rank["branch"], exact(True))


def test_both_ranks_skip_the_step_in_which_one_has_a_nan(ranks):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in DATA[0], DATA[2]:
        model(x, True).backward()
        optimizer.step()
        optimizer.zero_grad()
    for rank in ranks:
        torch.testing.assert_close(rank["weights"], model.state_dict())
