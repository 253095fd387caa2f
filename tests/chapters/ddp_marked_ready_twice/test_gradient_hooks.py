"""The trace tells nested backwards apart, and the walk stops at a reentrant checkpoint."""

from itertools import groupby

import pytest

from badgrad.chapters.ddp_marked_ready_twice.gradient_hooks import (
    owner,
    unreached,
    watch_gradients,
)
from badgrad.chapters.ddp_marked_ready_twice.models import Run, build, loss_of
from badgrad.reader.language_model import batches

WINDOWS = batches(1, "cpu", size=2)[0]


def arrivals(run):
    model = build(run)
    events = watch_gradients(model)
    loss_of(model, WINDOWS, run, "011").backward()
    return [event for event, _ in groupby(events)]


def test_each_reentrant_checkpoint_is_a_backward_of_its_own():
    head, *blocks, embedding = arrivals(Run())
    assert [event.owner for event in blocks] == ["block 1", "block 1", "block 0"]
    assert len({event.backward for event in [head, *blocks]}) == 4
    assert head.backward == embedding.backward


def test_without_reentry_a_shared_block_arrives_once():
    events = arrivals(Run(reentrant=False))
    assert [event.owner for event in events] == ["head", "block 1", "block 0", "embedding"]
    assert len({event.backward for event in events}) == 1


def test_frozen_parameters_are_not_watched():
    assert [event.owner for event in arrivals(Run(trained=("blocks.0",)))] == ["block 0"]


@pytest.mark.parametrize(
    ("reentrant", "route", "missed"),
    [(True, "01", {"block 0", "block 1"}), (False, "01", set()), (False, "0", {"block 1"})],
)
def test_the_walk_misses_what_is_unused_or_behind_a_reentrant_checkpoint(
    reentrant, route, missed
):
    run = Run(reentrant=reentrant)
    model = build(run)
    assert set(map(owner, unreached(model, loss_of(model, WINDOWS, run, route)))) == missed


def test_an_adapter_belongs_to_its_layer():
    assert owner("base_model.model.model.layers.12.mlp.up_proj.lora_A.weight") == "block 12"
