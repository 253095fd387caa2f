"""The time that a check may take, enforced even inside a call that does not return."""

import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

PATIENCE = 0.25  # Seconds between interruptions, in case the code swallows one.
OUT_OF_TIME = (
    "There was not time for every probe. Raise seconds=, or leave some out with skip=."
)


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception`."""


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.start = seconds, time.monotonic()
        self.thread, self.depth = threading.get_ident(), 0
        self.lock, self.closed = threading.Lock(), threading.Event()
        self.has_interrupted = False  # The code under test may swallow an interruption.

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @contextmanager
    def watching(self) -> Iterator[None]:
        # A thread, because a signal reaches only the main one, and pytest may own the alarm.
        watchdog = threading.Thread(target=self._watch, daemon=True)
        watchdog.start()
        try:
            yield
        finally:
            self.closed.set()
            watchdog.join()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Only the code under test is interrupted, never the putting back of its state."""
        if self.left <= 0:
            raise OutOfTime
        outer = self.depth
        try:
            self.depth = outer + 1
            yield
        finally:
            with self.lock:
                self.depth = outer

    def _watch(self) -> None:
        while not self.closed.wait(PATIENCE):
            with self.lock:
                # A module that is left half imported would break the caller's program.
                if self.left < -PATIENCE and self.depth and not is_importing(self.thread):
                    self.has_interrupted = True
                    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    raise_in(ctypes.c_ulong(self.thread), ctypes.py_object(OutOfTime))


def is_importing(thread: int) -> bool:
    frames = traceback.walk_stack(sys._current_frames()[thread])
    modules = (frame.f_globals.get("__name__") for frame, _ in frames)
    # The check itself may be running inside an import.
    return "importlib._bootstrap" in takewhile("badgrad.checker.run".__ne__, modules)
