"""The arguments of `scripts/gpu`, and what it does with them."""

import argparse
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import psutil

from badgrad.catalogue.book import Book
from badgrad.press.commands import why_not_this_card
from badgrad.press.committed import write_committed
from badgrad.press.index import write_lists
from badgrad.press.preview import write_figure
from badgrad.records.errors import BookError
from badgrad.records.files import write_whole
from badgrad.records.hardware import choose_device, installed_versions
from badgrad.records.home import EVIDENCE_VARIABLE
from badgrad.records.outcomes import Outcome, read_outcomes, store_outcomes
from gpu_run.archive import Results, log_name
from gpu_run.pieces import Piece, all_pieces, select
from gpu_run.schedule import Card, Schedule, say

# What one untimed piece may take, with its CUDA context, its kernel and its ranks.
CARD_GIB_A_JOB, HOST_GIB_A_JOB = 5, 4


def minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/gpu",
        description="Record the founding cases, run the CUDA tests and the benchmarks, and "
        "record the other chapters. What is fresh is skipped.",
        allow_abbrev=False,
    )
    parser.add_argument("--minutes", type=minutes, metavar="N", help="stop within N minutes")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where the archive goes (default: _build/gpu)"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="on the CPU, with benchmarks at toy sizes"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help="only the pieces whose names start so, as in: bench tests/fixes rope-in-bf16",
    )
    commands = parser.add_subparsers(dest="command")
    take = commands.add_parser("take", help="put an archive's results into this checkout")
    take.add_argument("archive", type=Path, metavar="ARCHIVE")
    return parser


def find_card(rehearse: bool) -> Card:
    jobs = min(
        len(os.sched_getaffinity(0)), psutil.virtual_memory().total // 2**30 // HOST_GIB_A_JOB
    )
    if rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return Card("cpu", "CPU", installed_versions(), max(jobs, 1))
    try:
        device, hardware = choose_device("cuda")
    except BookError as error:
        raise BookError(f"{error} To try the script on a CPU, add --rehearse.") from None
    import torch

    gib = torch.cuda.get_device_properties(0).total_memory // 2**30
    return Card(
        device, hardware, installed_versions(), max(min(jobs, gib // CARD_GIB_A_JOB), 1)
    )


def runs_on(card: Card, piece: Piece) -> bool:
    if piece.chapter and card.device == "cuda" and (why := why_not_this_card(piece.chapter)):
        say(f"skipped {piece.name}. It would run on the CPU, because {why}.")
        return False
    return True


def run(book: Book, args: argparse.Namespace, scratch: Path) -> int:
    spent = time.time() - float(os.environ.pop("BADGRAD_STARTED", time.time()))
    deadline = time.monotonic() - spent + 60 * (args.minutes or math.inf)
    pieces = select(all_pieces(book), args.only)
    if any(piece.name.startswith("tests/") for piece in pieces) and not find_spec("pytest"):
        raise BookError("The CUDA tests need pytest. Install requirements.txt.")
    card = find_card(args.rehearse)
    pieces = [piece for piece in pieces if runs_on(card, piece)]
    out = (args.out or book.root / "_build/gpu").resolve()
    archive = out / ("rehearsal.zip" if args.rehearse else "records.zip")
    results = Results.read(archive) if archive.exists() else Results(args.rehearse)
    if results.rehearsal != args.rehearse:
        raise BookError(f"{archive} is from another kind of run. Move it, or change --out.")

    evidence = scratch / "evidence"
    if book.evidence.exists() and not args.rehearse:
        shutil.copytree(book.evidence, evidence)
    evidence.mkdir(exist_ok=True)
    results.put_into(evidence)
    results.write(archive)  # Fail now, not after minutes on a GPU.
    os.environ.update({EVIDENCE_VARIABLE: str(evidence), "HF_HUB_OFFLINE": "1"})
    os.environ.pop(
        "CI", None
    )  # Under which a test that lacks something fails, and is not skipped.

    schedule = Schedule(card, evidence, results, archive, deadline)
    due = schedule.due(pieces)
    say(f"{card.hardware}: {len(due)} of {len(pieces)} pieces to run, {card.jobs} at a time.")
    try:
        schedule.run(due, pieces)
    finally:
        list_failures(schedule.ended)
        left = [piece for piece in due if piece.name not in schedule.ended]
        failed = sum(bool(outcome.failed) for outcome in schedule.ended.values())
        say(f"Pieces: {len(schedule.ended) - failed} done, {failed} failed, {len(left)} left.")
        say(f"Archive: {archive}")
        if not args.rehearse:
            say("Put it into a checkout with: scripts/gpu take ARCHIVE")
    return 1 if failed else 0


def list_failures(outcomes: dict[str, Outcome]) -> None:
    for outcome in outcomes.values():
        for name, why in outcome.failed.items():
            say(f"FAILED {name}: {why}")


def take(book: Book, archive: Path) -> int:
    results = Results.read(archive)
    if results.rehearsal:
        raise BookError(f"{archive} is from a rehearsal on a CPU, so it is not a record.")
    known = {piece.name for piece in all_pieces(book)}
    for name in sorted(results.outcomes.keys() - known):
        say(f"Left out {name}, which this checkout does not have.")
        del results.outcomes[name]
    taken = results.put_into(book.evidence)
    if taken:  # A test that is gone should not be listed as failing for ever.
        outcomes = read_outcomes(book.evidence)
        store_outcomes(book.evidence, {name: outcomes[name] for name in known & set(outcomes)})
    write_committed(book)
    write_figure(book)
    write_lists(book)
    logs = book.root / "_build/gpu"
    for name in taken:
        (logs / log_name(name)).unlink(missing_ok=True)
        if log := results.files.get(log_name(name)):
            write_whole(logs / log_name(name), log)
    list_failures({name: results.outcomes[name] for name in taken})
    if any(results.outcomes[name].failed for name in taken):
        say(f"The tracebacks are in {logs / 'failures'}.")
    if older := len(results.outcomes) - len(taken):
        say(f"Left out {older} results, for which the checkout has later ones.")
    say(f"Took {len(taken)} results into {book.evidence}. Commit them, with the changed pages.")
    return 0


def main() -> int:
    args = make_parser().parse_args()
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    try:
        if args.command == "take":
            return take(Book.find(), args.archive)
        with tempfile.TemporaryDirectory(
            prefix="badgrad-", ignore_cleanup_errors=True
        ) as scratch:
            return run(Book.find(), args, Path(scratch))
    except (BookError, OSError) as error:
        print(f"scripts/gpu: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("scripts/gpu: interrupted", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
