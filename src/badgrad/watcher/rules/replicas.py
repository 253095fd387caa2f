"""Data-parallel ranks must hold the same weights, and see different batches."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from badgrad.measure.ambient import named_parameters_of, parameters_of
from badgrad.measure.internals import is_sharded
from badgrad.measure.weak import WeakTable
from badgrad.watcher.names import alive
from badgrad.watcher.ranks import in_a_group
from badgrad.watcher.readings import fingerprint
from badgrad.watcher.rule import Call, Rule, held_by, how_many

IN_A_ROW, KEPT = 3, 12
ONE_RANK = "no second rank of DDP or FSDP2 could be compared in four steps"


def next_rank(group: Any) -> int | None:
    ranks = dist.get_process_group_ranks(group)
    return ranks[(ranks.index(dist.get_rank()) + 1) % len(ranks)] if len(ranks) > 1 else None


def fsdp_peer(weights: list[Tensor]) -> int | None:
    """A rank that holds other shards of these weights, if all ranks are data-parallel."""
    meshes = [getattr(weight, "device_mesh", None) for weight in filter(is_sharded, weights)]
    whole = all(m and m.ndim == 1 and m.size() == dist.get_world_size() for m in meshes)
    return next_rank(dist.group.WORLD) if meshes and whole else None


class Exchange(Rule):
    """Each rank publishes a few readings, and whichever is later compares them."""

    lacks = ONE_RANK

    def set_up(self) -> None:
        self.readings: dict[str, dict[str, Any]] = {}

    def share(self, topic: str, step: int, reading: Any) -> None:
        readings = self.readings.setdefault(topic, {})
        readings[str(step)] = reading
        if len(readings) > KEPT:  # The first stay, since ranks need not keep pace.
            del readings[list(readings)[KEPT // 2]]
        self.run.ranks.publish(f"{self.name}/{topic}/{self.run.ranks.rank}", readings)

    def pairs(self, topic: str, peer: int) -> list[tuple[Any, Any]]:
        peers = self.run.ranks.look_up(f"{self.name}/{topic}/{peer}") or {}
        ours = self.readings[topic]
        return [(ours[step], peers[step]) for step in ours if step in peers]


class RanksDiffer(Exchange):
    name, chapter = "ranks-differ", "ddp-bypassed"

    def set_up(self) -> None:
        super().set_up()
        self.replicas = WeakTable()  # For each weight, its DDP wrapper's facts.
        self.topics = WeakTable()
        self.wrappers = WeakTable()

    def survey(self, optimizer: Optimizer) -> None:
        weights = held_by(optimizer)
        for wrapper in alive(DistributedDataParallel):
            if "reducer" in vars(wrapper):
                self.wrappers[wrapper] = True
                for name, weight in named_parameters_of(wrapper.module):
                    if name not in wrapper.parameters_to_ignore:
                        self.replicas[weight] = next_rank(wrapper.process_group), True
        if (peer := fsdp_peer(weights)) is not None:
            # What FSDP was not given, nothing averages.
            self.replicas.update({w: (peer, False) for w in weights if not is_sharded(w)})
        self.topics[optimizer] = str(len(self.readings))
        self.readings[self.topics[optimizer]] = {}

    def step_begins(self, optimizer: Optimizer) -> None:
        if not self.run.reads_values or not in_a_group():
            return
        if optimizer not in self.topics and len(self.readings) < 8:
            self.survey(optimizer)
        if not all(wrapper.require_backward_grad_sync for wrapper in self.wrappers):
            self.done = True
            self.verdict.give_up("ranks step inside no_sync(), as in local SGD")
            return
        weights = [w for w in held_by(optimizer) if self.replicas.get(w, [None])[0] is not None]
        if not weights or optimizer not in self.topics:
            return
        topic, (peer, in_ddp) = self.topics[optimizer], self.replicas[weights[0]]
        self.share(topic, self.run.steps_of.get(optimizer, 0), [*map(fingerprint, weights)])
        pairs = [(a, b) for a, b in self.pairs(topic, peer) if len(a) == len(b) == len(weights)]
        if len(pairs) <= IN_A_ROW:
            return
        self.verdict.passes()
        apart = [
            weight
            for index, weight in enumerate(weights)
            if all(ours[index] != peers[index] for ours, peers in pairs[-IN_A_ROW:])
            if in_ddp or pairs[0][0][index] == pairs[0][1][index]
        ]
        if apart:
            why = (
                "DDP averages only the gradients of a forward that goes through the wrapper, "
                "and only for weights that were trainable when it was built."
                if in_ddp
                else "It is outside every fully_shard, so nothing averages its gradient."
            )
            message = f"Ranks {dist.get_rank()} and {peer} hold different values. {why}"
            self.found(apart[0], message + how_many(apart))


class SameData(Exchange):
    name = "same-data"
    lacks = "no second rank of DDP or FSDP2 could be compared on four different batches"

    def set_up(self) -> None:
        super().set_up()
        self.batch: list[int | None] = []
        self.peer: int | None = None

    def model_ends(self, call: Call, inputs: Any, output: Any) -> None:
        if self.run.step <= KEPT and call.grad_enabled and in_a_group():
            model = call.module
            self.batch = [*self.batch[:7], fingerprint(inputs)]
            if isinstance(model, DistributedDataParallel):
                self.peer = next_rank(model.process_group)
            elif hasattr(type(model), "unshard") and self.peer is None:
                self.peer = fsdp_peer(list(parameters_of(model)))

    def step_ends(self, optimizer: Optimizer) -> None:
        batch, self.batch = self.batch, []
        if self.peer is None or not batch or batch[0] is None:
            return
        self.share("batches", self.run.step, batch)
        pairs = self.pairs("batches", self.peer)
        if len({tuple(ours) for ours, _ in pairs}) > IN_A_ROW:
            self.verdict.passes()
            if all(ours == peers for ours, peers in pairs):
                message = (
                    f"Ranks {dist.get_rank()} and {self.peer} train on the same batches, so "
                    "the second adds nothing. Use a DistributedSampler, or a seed for each "
                    "rank."
                )
                self.found("the batches", message)
