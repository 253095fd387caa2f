"""Run a function on several ranks of torch.distributed, from a cell or a test.

The ranks are new Python processes, started by torchrun's own launcher. They meet through a file
and talk over loopback. Each runs `badgrad.reader.rank_main`, as it would under torchrun.
"""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

import cloudpickle
import torch
from torch.distributed.elastic import multiprocessing as elastic

from badgrad.reader import rank_main

T = TypeVar("T")


class RankFailed(RuntimeError):
    """A rank raised, crashed or ran out of time. The message holds its traceback."""


def run_ranks(
    worker: Callable[..., T],
    *args: object,
    world_size: int = 2,
    device: str = "cpu",
    timeout: float = 600,
) -> list[T]:
    """Call `worker(device, *args)` on every rank, and return the results in rank order.

    The worker gets its own `torch.device`, with the process group initialised: gloo on the CPU,
    NCCL on CUDA. It travels by cloudpickle, as arguments and results do, so a cell may define
    it. Tensors come back on the CPU. What a rank prints is shown only if it fails. No process
    outlives the call.
    """
    _check_options(world_size, device, timeout)
    with tempfile.TemporaryDirectory(prefix="badgrad-") as mailbox:
        torch.save((worker, args), Path(mailbox, "call"), cloudpickle)
        command = "-um", rank_main.__name__, mailbox, "--device", device, "--mailbox"
        with _started(command, world_size, mailbox) as ranks:
            outcome = ranks.wait(timeout, period=0.05)
        logs = [_tail(ranks.stdouts[r]) + _tail(ranks.stderrs[r]) for r in range(world_size)]
        if outcome is None:
            stacks = [f"Rank {rank} said:\n{log}" for rank, log in enumerate(logs)]
            raise RankFailed("\n".join([f"the ranks did not finish in {timeout:g} s", *stacks]))
        results = [Path(mailbox, f"result{rank}") for rank in range(world_size)]
        codes = {rank: 0 for rank, result in enumerate(results) if not result.exists()}
        if codes := {r: failure.exitcode for r, failure in outcome.failures.items()} or codes:
            raise _first_failure(codes, Path(mailbox), logs)
        return [torch.load(path, map_location="cpu", weights_only=False) for path in results]


def _check_options(world_size: int, device: str, timeout: float) -> None:
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}")
    if not isinstance(world_size, int) or world_size < 1:
        raise ValueError(f"world_size must be a positive integer, got {world_size!r}")
    if not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, got {timeout!r}")
    if device == "cuda" and torch.cuda.device_count() < world_size:
        raise ValueError(
            f"world_size is {world_size}, but torch finds {torch.cuda.device_count()} GPUs. "
            "NCCL needs one for each rank."
        )


@contextmanager
def _started(command: tuple[str, ...], count: int, logs: str) -> Iterator[elastic.PContext]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared = {
        "WORLD_SIZE": str(count),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "BADGRAD_LAUNCHER": str(os.getpid()),
    }
    variables = {r: shared | {"RANK": str(r), "LOCAL_RANK": str(r)} for r in range(count)}
    specs = elastic.DefaultLogsSpecs(logs, redirects=elastic.Std.ALL)
    # The launcher would take over the caller's signals for good, and Ctrl-C with them.
    with patch.object(signal, "signal"):
        ranks = elastic.start_processes(
            "rank", sys.executable, dict.fromkeys(range(count), command), variables, specs
        )
    try:
        yield ranks
    finally:
        ranks.close(timeout=5)
        for group in ranks.pids().values():  # A rank that crashed leaves its children.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)


def _first_failure(codes: dict[int, int], mailbox: Path, logs: list[str]) -> RankFailed:
    """One failure ends the other ranks too, so blame a crash, or else the first error."""
    errors = {r: path for r in codes if (path := mailbox / f"error{r}").exists()}
    crashed = [r for r in codes if r not in errors and codes[r] != -signal.SIGTERM]
    if errors and not crashed:
        rank = min(errors, key=lambda rank: errors[rank].stat().st_mtime_ns)
        summary, trace = errors[rank].read_text("utf-8").split("\n", 1)
        return RankFailed(f"rank {rank} raised {summary}\n\n{logs[rank]}{trace}")
    code = codes[rank := min(crashed or codes)]
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return RankFailed(f"rank {rank} {how}\n\n{logs[rank]}")


def _tail(log: str) -> str:
    return "".join(Path(log).read_text("utf-8", errors="replace").splitlines(True)[-100:])
