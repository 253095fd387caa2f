"""Measure in a second process, so that a crash, a hang or a broken CUDA context costs little.

One process serves the whole run unless it is lost, because starting one takes seconds.
"""

import multiprocessing
import os
import pkgutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from badgrad.bench.results import Case, Result
from badgrad.bench.trials import Measurer, describe
from badgrad.measure.meters import Meter, RehearsalMeter


class WorkerLostError(Exception):
    """The request ended its process. The next request starts another."""


class Worker:
    def __init__(self, rehearse: bool, timeout: int) -> None:
        self.rehearse, self.timeout = rehearse, timeout
        self.running: tuple[BaseProcess, Connection] | None = None

    def limit(self, name: str) -> float:
        return float(self._ask("limit", name))

    def check(self, benchmark: str, case: Case, contender: str) -> Result:
        """`benchmark` is a name of the form module:attribute."""
        result: Result = self._ask("check", benchmark, case, contender)
        return result

    def time(
        self, benchmark: str, case: Case, contenders: Sequence[str]
    ) -> list[tuple[float, ...]]:
        return list(self._ask("time", benchmark, case, contenders))

    def stop(self, patience: float = 10) -> None:
        """An idle process leaves when its pipe closes. A busy one is killed."""
        if self.running:
            (process, pipe), self.running = self.running, None
            pipe.close()
            try:
                process.join(patience)
            finally:
                process.kill()
                process.join()

    def _ask(self, *request: object) -> Any:
        try:
            pipe = self._connect()
            pipe.send(request)
            if pipe.poll(self.timeout):
                done, reply = pipe.recv()
            else:
                done, reply = False, f"No answer in {self.timeout} s (see --timeout)"
        except (EOFError, ConnectionError):
            done, reply = False, "The process died: a crash, or out of host memory"
        except KeyboardInterrupt:
            self.stop(patience=0)
            raise
        if not done:
            self.stop(patience=0)
            raise WorkerLostError(reply)
        return reply

    def _connect(self) -> Connection:
        if self.running is None:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self.rehearse))
            process.start()
            self.running = process, ours
            theirs.close()
            ours.recv()  # Starting up does not count against the first contender's time.
        return self.running[1]


def answer(measurer: Measurer, action: str, name: str, *rest: Any) -> Any:
    subject = name if action == "limit" else pkgutil.resolve_name(name)
    return getattr(measurer, action)(subject, *rest)


def _serve(pipe: Connection, rehearse: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command stops this process.
    with _measurer(rehearse) as measurer:
        pipe.send("ready")
        while True:
            try:
                request = pipe.recv()
            except EOFError:
                return
            try:
                pipe.send((True, answer(measurer, *request)))
            except Exception as error:
                pipe.send((False, describe(error)))


@contextmanager
def _measurer(rehearse: bool) -> Iterator[Measurer]:
    with ExitStack() as stack:
        if rehearse:
            os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
            from badgrad.bench.stand_ins import cpu_stand_ins  # Imports Triton, so not sooner.

            stack.enter_context(cpu_stand_ins())
        yield Measurer(RehearsalMeter() if rehearse else Meter(), toy=rehearse)
