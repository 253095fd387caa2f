"""One piece at work. It has a process of its own, so a lost CUDA context ends it alone."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from gpu_run import piece_main
from gpu_run.piece_main import EVENTS, Event
from gpu_run.pieces import Piece

PR_SET_PDEATHSIG = 1
LOG_LINES = 200  # Room for the stacks of every thread.


class Attempt:
    def __init__(self, piece: Piece, device: str, folder: Path) -> None:
        self.piece, self.folder, self.start = piece, folder, time.monotonic()
        self.fingerprint = piece.fingerprint()
        self.events: list[Event] = []
        self.lines_read = 0
        (folder / EVENTS).touch()
        # Pieces that share the cores take one each.
        threads = {} if piece.timed else {"OMP_NUM_THREADS": "1"}
        prctl = ctypes.CDLL(None).prctl
        with (folder / "log").open("w") as log:
            self.process = psutil.Popen(
                [sys.executable, "-um", piece_main.__name__, piece.name, device, folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | threads,
                process_group=0,
                # If the run is killed, its pieces must not go on holding the card.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
            )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def log(self) -> str:
        text = (self.folder / "log").read_text("utf-8", errors="replace")
        return "\n".join(text.strip().splitlines()[-LOG_LINES:])

    def new_failures(self) -> list[Event]:
        *lines, _unfinished = (self.folder / EVENTS).read_text("utf-8").split("\n")
        new = [Event(*json.loads(line)) for line in lines[self.lines_read :]]
        self.events += new
        self.lines_read = len(lines)
        return [event for event in new if event.kind == "failed"]

    def fail(self, why: str) -> Event:
        """For an end that the piece could not report. It names the test that was under way."""
        last = self.events[-1] if self.events else None
        name = last.name if last and last.kind == "started" else self.piece.name
        if name != self.piece.name:
            why += " The file's later tests did not run."
        self.events.append(Event("failed", name, why, f"{why}\n\n{self.log()}"))
        return self.events[-1]

    def told_its_end(self) -> bool:
        """pytest exits with 2 after a file that it could not import, and has said so."""
        if not self.events or self.events[-1].kind == "started":
            return False
        return not self.process.returncode or self.events[-1][:2] == ("failed", self.piece.name)

    def why_it_ended(self) -> str:
        status, log = self.process.returncode, self.log()
        if status < 0:
            return f"The process was killed by {signal.Signals(-status).name}."
        if re.search(r"Timeout \(\d+:\d+:\d+\)!", log):  # As faulthandler puts it.
            return "It passed the time limit of one test."
        return f"Exit status {status}: {log.rpartition(chr(10))[2]}"

    def kill(self) -> None:
        """With its kernels and ranks, which have process groups of their own."""
        family = []
        with suppress(psutil.NoSuchProcess):
            self.process.suspend()  # So that it starts no more.
            family = self.process.children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
