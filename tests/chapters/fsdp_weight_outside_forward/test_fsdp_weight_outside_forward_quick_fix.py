"""Each block of the quick fix gives what an unsharded model gives, on two ranks."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard

from badgrad.chapters.fsdp_weight_outside_forward.reads import Reads
from badgrad.reader.expect import relative_error
from badgrad.reader.ranks import run_ranks
from quick_fixes import blocks

REGISTER, SUMMON, LOSS_HEAD, GATHER = blocks("fsdp-weight-outside-forward")
IDS = torch.arange(8)


def fused_loss(hidden, weight, labels):
    return F.cross_entropy(F.linear(hidden, weight), labels)


def read_the_weight(head, hidden, labels):
    return fused_loss(hidden, head.weight, labels)


def gather_the_weight(head, hidden, labels):
    return GATHER.paste(head=head, hidden=hidden, labels=labels, fused_loss=fused_loss)["loss"]


class Model(nn.Module):
    def __init__(self, head=nn.Linear):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(16, 8), head(8, 16, bias=False)

    def forward(self, ids, loss):
        return loss(self.head, self.embed(ids), ids + 1)

    @torch.no_grad()
    def generate(self, ids):
        return self.head(self.embed(ids)).argmax(-1)


def shard(version, head=nn.Linear, **options):
    if version == 1:
        cpu = torch.device("cpu")
        wrap = partial(FullyShardedDataParallel, device_id=cpu, use_orig_params=True)
    else:
        wrap = partial(fully_shard, mesh=init_device_mesh("cpu", (2,)), **options)
    model = Model(head)
    model.head = wrap(model.head)
    return wrap(model)


def head_gradient(model, loss):
    model(IDS.chunk(2)[dist.get_rank()], loss).backward()
    if not isinstance(model, FullyShardedDataParallel):
        return model.head.weight.grad.full_tensor()
    with model.summon_full_params(model, writeback=False, with_grads=True):
        return model.head.weight.grad.clone()


def worker(device):
    found = {}
    head = LOSS_HEAD.paste(fused_loss=fused_loss)["LossHead"]
    for version, block, message in (1, SUMMON, "2-D|size mismatch"), (2, REGISTER, "DTensor"):
        with pytest.raises(RuntimeError, match=message):
            shard(version).generate(IDS)
        with pytest.raises(RuntimeError, match=message):
            head_gradient(shard(version), read_the_weight)
        model = shard(version, head)
        found["tokens", version] = block.paste(model=model, ids=IDS)["tokens"]
        # The same model, since training has to go on after generation.
        found["in head", version] = head_gradient(model, lambda head, *args: head(*args))
    found["gathered", 2] = head_gradient(shard(2), gather_the_weight)
    model = shard(1)
    model.generate = lambda ids: (model.embed.weight.ndim, model.head.weight.ndim)
    found["dimensions"] = SUMMON.paste(model=model, ids=IDS)["tokens"]
    policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    found["mixed precision"] = head_gradient(shard(2, mp_policy=policy), gather_the_weight)
    return found


@pytest.fixture(scope="module")
def ranks():
    return run_ranks(worker)


@pytest.mark.parametrize("version", [1, 2])
def test_generate_gives_the_tokens_of_an_unsharded_model(ranks, version):
    for rank in ranks:
        assert torch.equal(rank["tokens", version], Model().generate(IDS))


@pytest.mark.parametrize("remedy", [("in head", 1), ("in head", 2), ("gathered", 2)], ids=str)
def test_the_head_gets_the_gradient_of_the_whole_batch(ranks, remedy):
    model = Model()
    model(IDS, read_the_weight).backward()
    for rank in ranks:
        torch.testing.assert_close(rank[remedy], model.head.weight.grad)


def test_summoning_leaves_the_inner_units_as_flat_shards(ranks):
    assert [rank["dimensions"] for rank in ranks] == [(2, 1), (2, 1)]


def test_gathering_works_under_mixed_precision(ranks):
    for rank in ranks:
        assert relative_error(rank["mixed precision"], rank["gathered", 2]) < 0.05


def test_gathering_leaves_a_whole_weight_alone():
    assert Model()(IDS, gather_the_weight) == Model()(IDS, read_the_weight)


def test_a_read_is_seen_although_its_layer_is_not_called():
    model = Model()
    with Reads({"embed": model.embed, "head": model.head}) as reads:
        model(IDS, read_the_weight)
    assert [read.layer for read in reads.seen] == ["embed", "head"]
