"""Run a function on several ranks of torch.distributed, from a cell or a test.

The ranks are new Python processes that meet through a file and talk over loopback. Each runs
`badgrad.reader.rank_main`, which is also what torchrun starts.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch

from badgrad.reader import rank_main
from badgrad.reader.rank_main import Mailbox

T = TypeVar("T")
Process = subprocess.Popen[bytes]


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
    NCCL on CUDA. Arguments and results are pickled, and tensors come back on the CPU. What a
    rank prints is shown only if it fails. No process outlives the call.
    """
    name = _importable_name(worker)
    _check_options(world_size, device, timeout)
    with tempfile.TemporaryDirectory(prefix="badgrad-") as folder, ExitStack() as running:
        mailbox = Mailbox(Path(folder))
        torch.save(args, mailbox.arguments)
        command = [sys.executable, "-m", rank_main.__name__, name]
        command += ["--device", device, "--mailbox", folder]
        ranks = [
            running.enter_context(_started(command, rank, world_size, mailbox.log(rank)))
            for rank in range(world_size)
        ]
        _wait(ranks, mailbox, timeout)
        return [
            torch.load(mailbox.result(rank), map_location="cpu", weights_only=False)
            for rank in range(world_size)
        ]


def _importable_name(worker: Callable[..., object]) -> str:
    module, name = getattr(worker, "__module__", ""), getattr(worker, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not worker:
        raise ValueError(
            f"worker must be a top-level function of an importable module, got {worker!r}. "
            "Another process cannot see what a notebook or a function defines."
        )
    return f"{module}:{name}"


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
def _started(command: list[str], rank: int, world_size: int, log: Path) -> Iterator[Process]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"OMP_NUM_THREADS": "1"} | dict(os.environ)
    environment |= {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(world_size),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PYTHONUNBUFFERED": "1",
    }
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,  # The rank ends when this closes, even if we are killed.
            stdout=output,
            stderr=output,
            start_new_session=True,  # So that its own children can be stopped with it.
        ) as process,
    ):
        try:
            yield process
        finally:
            # macOS refuses to signal a group that holds only a finished process.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _wait(ranks: list[Process], mailbox: Mailbox, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        codes = [process.poll() for process in ranks]
        ended = {rank: code for rank, code in enumerate(codes) if code is not None}
        if failed := {r: c for r, c in ended.items() if c or not mailbox.result(r).exists()}:
            raise _first_failure(failed, mailbox)
        if len(ended) == len(ranks):
            return
        if time.monotonic() > deadline:
            raise _timed_out(ranks, mailbox, timeout)
        time.sleep(0.05)


def _first_failure(codes: dict[int, int], mailbox: Mailbox) -> RankFailed:
    """One failure breaks the other ranks' connections, so blame a crash, or the first error."""
    for rank, code in codes.items():
        if not mailbox.error(rank).exists():
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            return RankFailed(f"rank {rank} {how}\n\n{_tail(mailbox.log(rank))}")
    rank = min(codes, key=lambda rank: mailbox.error(rank).stat().st_mtime_ns)
    summary, trace = mailbox.error(rank).read_text("utf-8").split("\n", 1)
    return RankFailed(f"rank {rank} raised {summary}\n\n{_tail(mailbox.log(rank))}\n{trace}")


def _timed_out(ranks: list[Process], mailbox: Mailbox, timeout: float) -> RankFailed:
    stuck = {rank: process for rank, process in enumerate(ranks) if process.poll() is None}
    for process in stuck.values():
        process.send_signal(rank_main.SHOW_STACK)
    for process in stuck.values():
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
    stacks = [f"Rank {rank} was still running:\n{_tail(mailbox.log(rank))}" for rank in stuck]
    return RankFailed("\n\n".join([f"the ranks did not finish in {timeout:g} s", *stacks]))


def _tail(log: Path) -> str:
    return "\n".join(log.read_text("utf-8", errors="replace").splitlines()[-100:])
