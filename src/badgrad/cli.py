"""The `badgrad` command. Only its arguments are public, not this module."""

import argparse
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from badgrad.records.errors import BookError

READING_THE_BOOK = ["yaml", "pydantic"]
# `build` and `lab` need more, which a GPU machine may lack.
NOTEBOOK_TOOLS = [*READING_THE_BOOK, "jupytext", "papermill", "ipykernel"]
PACKAGES = {"yaml": "pyyaml", "jupyter_book": '"jupyter-book<2"'}  # Where pip's name differs.


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="badgrad", description="PyTorch training failures, reproduced and fixed."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, action: str, *needs: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        command.set_defaults(
            name=name, action=f"press.commands:{action}", needs=[*NOTEBOOK_TOOLS, *needs]
        )
        return command

    listing = add(
        "list", "List the chapters and the state of their GPU records.", "list_chapters"
    )
    run = add("run", "Execute notebooks into DIR/executed.", "run", "torch")
    build = add(
        "build",
        "Execute what changed, and build DIR/html.",
        "build",
        "jupyter_book",
        "hatchling",
        "torch",
    )
    lab = add("lab", "Open the notebooks in JupyterLab.", "lab", "jupyterlab", "torch")
    lab.add_argument("slug", nargs="?", metavar="SLUG", help="the chapter to open")
    lab.epilog = "Other options, such as --allow-root or --port=8890, go to JupyterLab."
    record = add("record", "Run chapters on a GPU, and store their outputs.", "record", "torch")
    record.add_argument(
        "--pinned",
        action="store_true",
        help="record old library versions instead; no GPU needed",
    )
    record.add_argument(
        "--stale",
        action="store_true",
        help="only the chapters whose record is not fresh, the founding cases first",
    )
    record.add_argument("--out", type=Path, metavar="DIR", help="default: book/evidence")
    bench = add("bench", "Time the fixes beside their peers on a GPU, and store it.", "bench")
    bench.set_defaults(
        action="bench.command:bench", needs=[*READING_THE_BOOK, "torch", "triton"]
    )
    bench.add_argument("names", nargs="*", metavar="NAME", help="default: every benchmark")
    kept = bench.add_mutually_exclusive_group()
    kept.add_argument("--out", type=Path, metavar="DIR", help="default: book/evidence")
    kept.add_argument(
        "--rehearse", action="store_true", help="run at toy sizes on the CPU, and keep nothing"
    )
    bench.add_argument(
        "--timeout",
        type=positive,
        default=120,
        help="seconds a contender may take on one shape (default: 120)",
    )
    explain = add("explain", "Say what ended a run, and rank its possible causes.", "explain")
    explain.set_defaults(action="catalogue.explain:explain", needs=READING_THE_BOOK)
    explain.add_argument(
        "files", nargs="*", metavar="FILE", help="a log, .gz or .ipynb (default: stdin)"
    )
    repro = add("repro", "Print a case's standalone script.", "repro")
    repro.set_defaults(action="catalogue.repro:repro", needs=READING_THE_BOOK)
    repro.add_argument("slug", metavar="SLUG", help="the case")
    rule = add("rule", "Explain a finding of watch, with faulty and mended lines.", "rule")
    rule.set_defaults(action="catalogue.rules:rule", needs=READING_THE_BOOK)
    rule.add_argument("rule", metavar="NAME", help="the finding's first word")
    watch = add("watch", "Run a training command, and report its faults.", "watch")
    watch.usage = "badgrad watch [options] SCRIPT | -m MODULE | COMMAND [ARG...]"
    watch.add_argument(
        "--steps", type=positive, metavar="N", help="end the run after N optimizer steps"
    )
    watch.add_argument(
        "--trace", action="store_true", help="record every op, and name the line at fault"
    )
    watch.add_argument(
        "--from-step", type=positive, metavar="N", help="with --trace: begin at step N"
    )
    watch.add_argument(
        "--stall",
        type=positive,
        default=120,
        metavar="SECONDS",
        help="say where each process waits when no step ends for so long (default: 120)",
    )
    for flag, purpose in (
        ("--json", "write the findings to FILE"),
        ("--save", "keep a summary of each step in FILE"),
        ("--against", "name the first place where this run differs from a saved one"),
    ):
        watch.add_argument(flag, type=Path, metavar="FILE", help=purpose)
    watch.add_argument(
        "--expect", action="append", metavar="RULE", help="accept a rule's finding; may repeat"
    )
    watch.add_argument(
        "--verbose", action="store_true", help="list the rules that passed or had no chance"
    )
    watch.add_argument(
        "-m", action="store_true", dest="is_module", help="run a module, as python -m does"
    )
    watch.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="a Python file or any command, such as torchrun, and its arguments",
    )

    for command in listing, explain:
        command.add_argument("--json", action="store_true", help="print JSON")
    for command in run, build:
        command.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
        command.add_argument(
            "--out", type=Path, default=Path("_build"), metavar="DIR", help="default: _build"
        )
    for command in run, build, record:
        command.add_argument("slugs", nargs="*", metavar="SLUG", help="default: every chapter")
        command.add_argument(
            "--timeout",
            type=positive,
            default=300,
            help="seconds a cell may take (default: 300)",
        )
    return parser


def require(command: str, modules: list[str]) -> None:
    """An extra takes gigabytes, so it is named only to someone who lacks torch or Triton."""
    missing = [module for module in modules if find_spec(module) is None]
    if not missing:
        return
    remedy = "pip install " + " ".join(PACKAGES.get(module, module) for module in missing)
    if {"torch", "triton"} & {*missing}:
        remedy = (
            "Install the extra badgrad[book]: use its line under Install on the site's front "
            'page, or in a clone, pip install ".[book]"'
        )
    raise BookError(f"{command} needs {', '.join(missing)}. {remedy}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    args, unknown = parser.parse_known_args(argv)
    if unknown and args.name != "lab":
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if args.name == "watch":  # The command's signals and exit status stay its own.
        if os.name != "posix":
            parser.error("watch needs Linux or macOS. Elsewhere, use: with badgrad.watch():")
        from badgrad.watcher.launcher.command import watch_command

        return watch_command(args)
    args.jupyter_options = unknown
    # Unwind as for Ctrl-C, so that the kernel is stopped and partial files are removed.
    for stop in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):  # Not on Windows.
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    try:
        require(
            args.name, [*args.needs, "uv"] if getattr(args, "pinned", False) else args.needs
        )
        from badgrad.catalogue.book import Book

        pkgutil.resolve_name(f"badgrad.{args.action}")(Book.find(), args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # As for SIGPIPE.
    except (BookError, OSError) as error:
        print(f"badgrad: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("badgrad: interrupted", file=sys.stderr)
        return 130
    return 0
