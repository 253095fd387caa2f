"""Take one step on many chapters, and report the failures together."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

from badgrad.catalogue.book import Chapter
from badgrad.press.kernels import kill_kernels
from badgrad.records.errors import BookError


class ChaptersFailed(BookError):
    """Every chapter was tried, and some failed."""


def for_each(
    chapters: Sequence[Chapter], step: Callable[[Chapter], str | None], jobs: int = 1
) -> None:
    """Apply `step` to every chapter, `jobs` at a time, even after one fails.

    What a step returns is added to its line of the report.
    """
    interrupted = Event()

    def attempt(chapter: Chapter) -> str:
        label = f"[{chapters.index(chapter) + 1}/{len(chapters)}] {chapter.slug}"
        _say(label)
        start, failure, remark = time.monotonic(), "", None
        try:
            remark = step(chapter)
        except BookError as error:
            failure = f"FAILED {chapter.slug}: {error}"
        if not interrupted.is_set():
            outcome = "FAILED" if failure else "passed"
            _say(f"{label} {outcome} in {time.monotonic() - start:.0f} s{remark or ''}")
        return failure

    outcomes = (
        map(attempt, chapters)
        if jobs == 1
        else _in_threads(attempt, chapters, jobs, interrupted)
    )
    if failures := list(filter(None, outcomes)):
        summary = f"{len(failures)} of {len(chapters)} chapters failed."
        raise ChaptersFailed("\n\n".join([summary, *failures]))


def _in_threads(
    attempt: Callable[[Chapter], str],
    chapters: Sequence[Chapter],
    jobs: int,
    interrupted: Event,
) -> list[str]:
    """Threads are enough, since each only waits for a kernel."""
    with ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(attempt, chapter) for chapter in chapters]
        try:
            return [future.result() for future in futures]
        finally:
            # A signal reaches only this thread. The others end when their kernels do, and
            # one of those may be starting just now.
            interrupted.set()
            started = [future for future in futures if not future.cancel()]
            while wait(started, timeout=0.1).not_done:
                kill_kernels()


def _say(line: str) -> None:
    print(line + "\n", end="", flush=True)  # One write, so that threads keep their lines whole.
