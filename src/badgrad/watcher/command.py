"""`badgrad watch SCRIPT`: run the script as Python would, and report however it ends."""

import json
import os
import signal
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import FrameType, ModuleType, TracebackType
from typing import Any

from badgrad.watcher.hooks import StepLimitReached
from badgrad.watcher.rule import Rule, Run
from badgrad.watcher.rules.comparison import Comparison
from badgrad.watcher.saved_runs import read_steps
from badgrad.watcher.session import Watch

WATCHER = str(Path(__file__).parent) + os.sep


def watch_script(args: Namespace) -> int:
    try:
        session = Watch(args.steps, prepare(args), args.expect)
    except (OSError, ValueError) as error:
        print(f"badgrad: {error}", file=sys.stderr)
        return 1
    process = os.getpid()

    def terminated(number: int, _: FrameType | None) -> None:
        if os.getpid() == process:  # And not a worker that was forked from it.
            session.__exit__(StepLimitReached, None, None)
            conclude(session, args.json, cut_short=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # A rank that waits in a collective runs no handler, and must still die when it is told to.
    if session._ranks.size == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminated)
    sys.argv = [args.script, *args.arguments]
    sys.path[0] = str(Path(args.script).resolve().parent)
    failure: BaseException | None = None
    try:
        with suppress(StepLimitReached), session:
            run_as_main(Path(args.script).absolute())
    except SystemExit as error:
        failure = error if error.code else None
        raise
    except BaseException as error:
        failure = error
        sys.excepthook(type(error), without_our_frames(error), error.__traceback__)
    finally:
        if os.getpid() == process:
            conclude(session, args.json, cut_short=failure is not None)
    if isinstance(failure, KeyboardInterrupt):  # Python ends by the signal, so a shell stops.
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return int(failure is not None)


def run_as_main(script: Path) -> None:
    """`runpy` would change `sys.argv[0]`, and drop the module before its exit handlers run."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(script)
    exec(compile(script.read_bytes(), script, "exec"), vars(main))


def prepare(args: Namespace) -> list[Callable[[Run], Rule]]:
    """Refuse a bad file now, and not after hours. The script may change the directory."""
    Path(args.script).open("rb").close()
    given = {
        name: path.resolve()
        for name in ("json", "save", "against")
        if (path := getattr(args, name))
    }
    if len({*given.values(), Path(args.script).resolve()}) <= len(given):
        raise ValueError("--json, --save, --against and the script must be different files.")
    vars(args).update(given)
    for path in filter(None, (args.json, args.save)):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: name a file in a folder that exists.")
    if args.against:
        next(read_steps(args.against), None)
    return [partial(Comparison, args.save, args.against)] if args.save or args.against else []


def without_our_frames(error: BaseException) -> BaseException:
    trace: TracebackType | None = None
    entries = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        name = entry.tb_frame.f_code.co_filename
        if not name.startswith(WATCHER):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(trace)


def conclude(session: Watch, path: Path | None, cut_short: bool) -> None:
    """Any rank may be the last one alive, so each leaves the file whole and up to date."""
    ranks = session._ranks
    ended = ranks.count("ended")
    written = None
    while path and (ended or ranks.rank == 0) and written != (written := as_json(session)):
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(written, file, indent=2)
        Path(file.name).chmod(0o644)
        Path(file.name).replace(path)
    if (cut_short or ended in (None, ranks.size)) and ranks.is_first("report"):
        print(session.report.summary(), file=sys.stderr, flush=True)


def as_json(session: Watch) -> dict[str, Any]:
    report = session.report
    findings = [asdict(finding) for finding in report.findings]
    return {"findings": findings, "not_checked": report.not_checked, "passed": report.passed}
