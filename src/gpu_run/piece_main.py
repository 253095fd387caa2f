"""Run one piece in this process, and write a line of JSON for each thing that happens.

python -m gpu_run.piece_main NAME DEVICE FOLDER
"""

import json
import os
import re
import signal
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from badgrad.records.errors import BookError
from badgrad.records.home import EVIDENCE_VARIABLE, Home

EVENTS = "events.jsonl"
# Seconds for one cell, one test, and one contender, which may have to compile a whole model.
CELL_LIMIT, TEST_LIMIT, CONTENDER_LIMIT = 300, 300, 600


class Event(NamedTuple):
    """`why` is one line, and `details` has the cell or the test, and its traceback."""

    kind: Literal["started", "passed", "skipped", "failed"]
    name: str
    why: str = ""
    details: str = ""


class Events:
    """Also a plugin for pytest."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / EVENTS

    def add(self, event: Event) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.add(Event("started", nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            why = crash.message if crash else report.longreprtext.strip().splitlines()[-1]
            self.add(Event("failed", report.nodeid, why, report.longreprtext))
        elif report.skipped:
            why = (
                report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            )
            self.add(Event("skipped", report.nodeid, why.removeprefix("Skipped: ")))
        elif report.when == "call":  # Collecting is reported too.
            self.add(Event("passed", report.nodeid))

    pytest_collectreport = pytest_runtest_logreport


def run_tests(path: str, folder: Path, events: Events) -> int:
    import pytest

    del os.environ[EVIDENCE_VARIABLE]  # Tests see the checkout, or a book of their own.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # The machine may have any.
    os.chdir(Home.find().root)
    options = ["--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder / 'tests'}"]
    status = pytest.main([path, *options, "-o", f"faulthandler_timeout={TEST_LIMIT}"], [events])
    # These are told by the events. A file that skips itself has no tests.
    return (
        0
        if status in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
        else status
    )


def run_chapter(name: str, device: str, folder: Path, events: Events) -> None:
    from badgrad.catalogue.book import Book
    from badgrad.press.evidence import write_record
    from badgrad.press.execute import Runner, failure_of
    from badgrad.press.notebooks import code_cells

    book, runner = Book.find(), Runner(folder, device, device, CELL_LIMIT)
    (chapter,) = book.select([name.removeprefix("chapter/")])
    try:
        write_record(book.evidence, chapter, runner.execute(chapter), device)
    except BookError:
        if not (executed := runner.last_run(chapter)) or not failure_of(executed):
            raise
        place, *rest = failure_of(executed).splitlines()
        reason = "\n".join(line for line in rest if not line.startswith("    "))
        started = [cell for cell in code_cells(executed) if cell.metadata.papermill.start_time]
        details = [place]
        for cell in started[-1:]:
            details.append(cell.source)
            details += [
                "\n".join(o.get("traceback") or [o.get("text", "")]) for o in cell.outputs
            ]
        text = re.sub(r"\x1b\[[\d;]*m", "", "\n\n".join(filter(None, [*details, reason])))
        events.add(Event("failed", name, f"{place}: {reason}", text))
    else:
        events.add(Event("passed", name))


def run_benchmark(name: str, device: str, events: Events) -> None:
    from badgrad.bench.command import bench

    options = {"rehearse": device == "cpu", "out": None, "timeout": CONTENDER_LIMIT}
    bench(Home.find(), Namespace(names=[name.removeprefix("bench/")], **options))
    events.add(Event("passed", name))


def main(name: str, device: str, folder: Path) -> int:
    events = Events(folder)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops our children.
    if name.startswith("tests/"):
        return run_tests(name, folder, events)
    try:
        if name.startswith("chapter/"):
            run_chapter(name, device, folder, events)
        else:
            run_benchmark(name, device, events)
    except BookError as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
