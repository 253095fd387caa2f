"""What ended a run, whether or not the catalogue knows it."""

import io
import json
import subprocess
import sys

import pytest

from badgrad.catalogue import logs
from badgrad.catalogue.ending import EndingFinder, is_outlived
from badgrad.catalogue.tracebacks import LIMITS
from sample_crashes import (
    CRASH,
    ENDINGS,
    HEADER,
    LAUNCHER,
    LINE,
    MINE,
    NO_ENDING,
    ODD,
    STEPS,
    prefixed,
)
from support import environment


def read(*texts):
    finder = EndingFinder()
    for number, text in enumerate(texts):
        finder.begin(f"rank{number}.log")
        for piece in logs.pieces(io.BytesIO(text.encode() if isinstance(text, str) else text)):
            finder.read(piece)
        finder.finish()
    return finder


def summary(*texts):
    ending = read(*texts).ending
    return ending and (ending.quote, ending.rank, ending.frame)


@pytest.mark.parametrize("chunk", [logs.CHUNK, 400])
@pytest.mark.parametrize("name", ENDINGS)
def test_the_ending_its_rank_and_its_line(monkeypatch, name, chunk):
    monkeypatch.setattr(logs, "CHUNK", chunk)
    log, *wanted = ENDINGS[name]
    assert summary("a quiet line\n" * 100 + log) == tuple(wanted)


@pytest.mark.parametrize("log", NO_ENDING)
def test_a_run_that_went_on_has_no_ending(log):
    assert summary(log) is None


@pytest.mark.parametrize(
    "saved",
    [
        lambda log: log.encode("utf-16"),
        lambda log: log.encode("utf-8-sig"),
        lambda log: log.replace("\n", "\r\n"),
        lambda log: log.replace(" ", "\xa0"),
        lambda log: "\n".join(json.dumps({"log": line}) for line in log.splitlines(True)),
        lambda log: prefixed("2026-01-02T03:04:05.678Z \x1b[36m(Worker pid=12)\x1b[0m ", log),
    ],
)
def test_how_it_was_saved_changes_nothing(saved):
    assert summary(saved(CRASH)) == (ODD, "", LINE)


def test_steps_after_an_uncaught_error_leave_it_in_doubt():
    assert not is_outlived(read(CRASH).ending)
    assert is_outlived(read(CRASH + STEPS).ending)
    assert not is_outlived(read(CRASH + STEPS + LAUNCHER).ending)
    assert summary(CRASH + STEPS + "TypeError: later")[0] == "TypeError: later"


def test_the_steps_in_another_ranks_file_do_not_outlive_a_crash():
    ending = read(HEADER + MINE + ODD, STEPS).ending
    assert (ending.quote, ending.log, is_outlived(ending)) == (ODD, "rank0.log", False)


def test_ranks_are_apart_only_on_different_lines():
    waits = f"{HEADER}{MINE}RuntimeError: Timed out waiting 30ms for recv operation\n"
    first = prefixed("[rank0]: ", waits)
    assert not read(first + prefixed("[rank1]: ", waits)).ranks_apart
    assert read(first + prefixed("[rank1]: ", waits.replace("41", "50"))).ranks_apart


def test_a_long_message_is_cut_and_many_errors_take_no_more_memory():
    finder = read(f"ValueError: {'x' * 50_000}\n" + "TypeError: again\n" * 1000)
    assert len(finder.ending.quote) == LIMITS["quote"] + len(" ...")
    assert len(finder.candidates) == LIMITS["candidates"]


PROGRAMS = {
    "a cause": (
        "try: 1 / 0\nexcept Exception as error: raise RuntimeError('no plan') from error",
        ("ZeroDivisionError: division by zero", "", "1, in <module>"),
    ),
    "a segmentation fault": (
        "import ctypes, faulthandler, resource as r\nr.setrlimit(r.RLIMIT_CORE, (0, 0))\n"
        "faulthandler.enable()\ndef read(): ctypes.string_at(0)\nread()",
        ("Fatal Python error: Segmentation fault", "", "4, in read"),
    ),
    "a loader's worker": (
        "import torch\ndef join(rows): return {}['label']\n"
        "list(torch.utils.data.DataLoader([0], collate_fn=join, num_workers=1,"
        " multiprocessing_context='fork'))",
        ("KeyError: 'label'", "", "2, in join"),
    ),
    "a spawned rank": (
        "import torch.multiprocessing as mp\ndef work(rank): assert rank == 0, 'no shard'\n"
        "mp.start_processes(work, nprocs=2, start_method='fork')",
        ("AssertionError: no shard", "local rank 1", "2, in work"),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_real_crash(tmp_path, name):
    program, (message, rank, line) = PROGRAMS[name]
    script = tmp_path / "train.py"
    script.write_text(program)
    done = subprocess.run([sys.executable, script], capture_output=True, env=environment())
    assert summary(done.stderr) == (message, rank, f"{script}:{line}"), done.stderr
