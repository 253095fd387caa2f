"""Raise each catalogued message that a CPU can, so that a reworded one is noticed."""

import io
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn, ones
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils import checkpoint as ckpt

import wordings
from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import diagnose
from badgrad.catalogue.errors import read_catalogue
from badgrad.catalogue.logs import tighten, wording_pattern
from badgrad.reader.ranks import RankFailed, run_ranks
from support import ROOT, environment

CATALOGUE = read_catalogue(Book(ROOT))
WORDINGS = [wording for error in CATALOGUE.errors for wording in error.wordings]
ALONE = {start: action for m in wordings.MODULES for start, action in m.RAISED.items()}
EXCUSED = [start for m in wordings.MODULES for group in m.ELSEWHERE.values() for start in group]
ABORTS = "Received data size"
DYING = ["Connection closed", "Connection reset", "Unexpected bus error"]


def said_by(action):
    """The exception or the warnings, without the source lines that could quote a message."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            action()
        except Exception as error:
            return f"{type(error).__name__}: {error}\n{error.__cause__ or error.__context__}"
    return "\n".join(str(warning.message) for warning in caught)


def assert_says(start, text):
    (wording,) = [wording for wording in WORDINGS if wording.startswith(start)]
    assert re.search(wording_pattern(wording), tighten(text.encode())), f"{start}\n{text}"


@pytest.mark.parametrize("start", ALONE)
def test_one_process_raises_it(start):
    assert_says(start, said_by(ALONE[start]))


TOGETHER = [
    "Expected to have finished",
    "Parameter indices",
    "Your training graph",
    "Expected to mark",
    "Parameter at index",
    "'DistributedDataParallel'",
    "got mixed",
    "Must flatten tensors with uniform dtype",
    "Must flatten tensors with uniform `req",
    "FSDP expects",
    "DDP expects",
    "Detected mismatch",
    "failed to pass",
    "Timed out waiting ... for recv",
    "Timed out waiting ... for send",
    "DataLoader worker (pid ...",
    "DataLoader worker (pid(s)",
]


def test_two_ranks_raise_them():
    def worker(device):
        rank, cpu = dist.get_rank(), torch.device("cpu")

        def said(action):
            try:
                action()
            except Exception as error:
                return f"{error}\n{error.__cause__}"
            return ""

        def train(paths, **options):
            layers = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
            layers.forward = lambda x, path: path(layers, x)
            model = DDP(layers, process_group=dist.new_group(), **options)
            for path in paths:
                model(ones(2, requires_grad=True), path).sum().backward()

        def first(layers, x):
            return layers[0](x)

        def both(layers, x):
            return layers[1](layers[0](x))

        def again(layers, x):
            x = layers[1](x)
            for _ in range(2):
                x = ckpt.checkpoint(first, layers, x, use_reentrant=True)
            return x

        def mixed():
            return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).half())

        def part_frozen():
            return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False))

        def mismatch():
            dist.set_debug_level(dist.DebugLevel.DETAIL)
            checked = dist.new_group()
            dist.set_debug_level(dist.DebugLevel.OFF)
            dist.all_reduce(ones(1 + rank), group=checked)

        def left_alone(wait):
            group = dist.new_group()
            text = said(lambda: rank or wait(group))
            dist.barrier()
            return text

        def load(die):
            options = {"num_workers": 1, "multiprocessing_context": "fork"}
            list(torch.utils.data.DataLoader([0], collate_fn=lambda _: die(), **options))

        brief = timedelta(seconds=0.2)
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        actions = [
            lambda: train([first, first]),
            lambda: train([first, first, both, both], static_graph=True),
            lambda: train([again]),
            lambda: DDP(nn.Linear(2, 2)).generate,
            lambda: ones(2, 2) @ fully_shard(nn.Linear(2, 2), mesh=mesh).weight,
            lambda: FullyShardedDataParallel(mixed(), device_id=cpu),
            lambda: FullyShardedDataParallel(part_frozen(), device_id=cpu),
            lambda: fully_shard(mixed(), mesh=mesh)(ones(2)),
            lambda: DDP(nn.Linear(2, 2, bias=rank == 0)),
            mismatch,
            lambda: load(lambda: time.sleep(0.5) or os.kill(os.getpid(), signal.SIGKILL)),
            lambda: load(lambda: os._exit(0)),
        ]
        return [
            *map(said, actions),
            left_alone(lambda group: dist.monitored_barrier(group, timeout=brief)),
            left_alone(lambda group: dist.irecv(ones(1), 1, group).wait(brief)),
            left_alone(lambda group: dist.isend(ones(1), 1, group).wait(brief)),
        ]

    text = "\n".join(run_ranks(worker, timeout=120)[0])
    for start in TOGETHER:
        assert_says(start, text)


def test_ranks_of_different_sizes_abort():
    with pytest.raises(RankFailed) as failure:
        run_ranks(lambda device: dist.all_reduce(ones(4 + 4 * dist.get_rank())), timeout=120)
    assert_says(ABORTS, str(failure.value))


def test_dying_processes_raise_them(tmp_path):
    command = [sys.executable, ROOT / "tests/catalogue/dying_processes.py", tmp_path]
    settings = environment(GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(command, capture_output=True, text=True, env=settings, timeout=300)
    for start in DYING:
        assert_says(start, done.stderr)


def test_every_wording_is_raised_or_excused():
    starts = (
        *ALONE,
        *TOGETHER,
        *DYING,
        ABORTS,
        *EXCUSED,
    )
    assert [wording for wording in WORDINGS if not wording.startswith(starts)] == []
    assert [s for s in starts if not any(wording.startswith(s) for wording in WORDINGS)] == []


@pytest.mark.parametrize("module", wordings.MODULES, ids=lambda module: module.__name__)
def test_each_sign_and_pattern_leads_to_its_cause(module):
    def first_cause(log):
        findings = diagnose(CATALOGUE, [("", io.BytesIO(log.encode()))]).findings
        return next((c.cause for c in findings[0].candidates), None) if findings else None

    wrong = {
        log: cause and cause.says
        for log, wanted in module.LOGS.items()
        if not (cause := first_cause(log))
        or not (cause.chapter == wanted or cause.says.startswith(wanted))
    }
    assert wrong == {}
