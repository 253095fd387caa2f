"""The timeline sees DDP's own collectives, and changes nothing. One rank is enough for that."""

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from badgrad.chapters.distributed.timeline import Timeline, describe, sizes
from process_groups import one_rank


@one_rank()
def test_a_step_is_recorded_in_order_and_only_inside_the_block():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Linear(3, 1, bias=False))
    x = torch.ones(1, 2)
    (exact,) = torch.autograd.grad(model(x), model[0].weight)
    timeline, ddp = Timeline(model), DistributedDataParallel(model)
    with timeline:
        ddp(x).backward()
    model(x)
    assert [f"{event.kind} {event.part}".strip() for event in timeline.events] == [
        *("forward 0", "forward 1", "backward 1", "gradient 1", "backward 0", "gradient 0"),
        "all-reduce",
    ]
    assert sizes(timeline.events, "all-reduce") == [9 * 4]
    torch.testing.assert_close(model[0].weight.grad, exact)


def test_a_flat_shard_is_not_whole():
    assert describe(torch.ones(2, 3)) == "whole"
    assert describe(torch.ones(6)) == "flat, with 6 values"
