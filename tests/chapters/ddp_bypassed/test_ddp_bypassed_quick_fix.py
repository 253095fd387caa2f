"""Each block of the quick fix does its job on two ranks."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from badgrad.chapters.ddp_bypassed.tracing import distance_from_rank_0, flat_gradient
from badgrad.reader.ranks import run_ranks
from quick_fixes import blocks

call_wrapper, wrap_method, name_drifted = blocks("ddp-bypassed")
INPUTS, TARGETS = torch.randn(2, 2, 8, 4, generator=torch.Generator().manual_seed(0))


class Model(nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 4)

    def compute_loss(self, inputs, targets):
        return F.mse_loss(self(inputs), targets)


def after_a_step(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.1 * weight.grad
    drifted = name_drifted.paste(model=model)["drifted"]
    return flat_gradient(model), drifted, distance_from_rank_0(model)


def worker(device):
    batch = {"inputs": INPUTS[dist.get_rank()], "targets": TARGETS[dist.get_rank()]}
    faulty = DistributedDataParallel(Model())
    faulty.module.compute_loss(**batch).backward()
    models = {
        "faulty": faulty,
        "wrapper": call_wrapper.paste(model=Model(), loss_fn=F.mse_loss, **batch)["model"],
        "method": wrap_method.paste(model=Model(), **batch)["ddp"],
    }
    return {name: after_a_step(model) for name, model in models.items()}


@pytest.fixture(scope="module")
def ranks():
    return run_ranks(worker, timeout=180)


def test_the_test_names_the_weights_of_a_bypassed_model(ranks):
    _, drifted, distance = ranks[1]["faulty"]
    assert drifted == ["module.weight", "module.bias"]
    assert distance > 1e-3


@pytest.mark.parametrize("fix", ["wrapper", "method"])
def test_a_fix_gives_both_ranks_the_gradient_of_the_whole_batch(ranks, fix):
    model = Model()
    model.compute_loss(INPUTS, TARGETS).backward()
    for rank in ranks:
        gradient, drifted, distance = rank[fix]
        torch.testing.assert_close(gradient, flat_gradient(model))
        assert (drifted, distance) == ([], 0)
