"""`badgrad explain`: a log in, the chapters about its errors out. It must start quickly."""

import json
import sys
import textwrap
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from typing import BinaryIO

from badgrad.press.book import Book, Chapter
from badgrad.press.logs import Message, find_messages

NO_MATCH = (
    "No chapter matches this log.\n"
    "If the run is wrong without an error, the book's index lists silent symptoms too.\n"
    "A compressed log must be unpacked first, as in: zcat run.log.gz | badgrad explain"
)
SEVERAL = "This log fits several chapters. Each is a possible cause."


def rank_chapters(
    chapters: Sequence[Chapter], log: BinaryIO
) -> list[tuple[Chapter, list[Message]]]:
    """The chapters with an error in the log. The more text matched, the earlier.

    Chapters that share a message keep the order of the contents, where the commoner is first.
    """
    found = find_messages(log, dict.fromkeys(e for chapter in chapters for e in chapter.errors))
    matches = [
        (chapter, [m for m in found if m.text in chapter.errors]) for chapter in chapters
    ]
    matches.sort(key=lambda match: -sum(message.letters for message in match[1]))
    return [match for match in matches if match[1]]


def explain(book: Book, args: Namespace) -> None:
    piped = args.file == "-"
    if piped and sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D.", file=sys.stderr)
    with nullcontext(sys.stdin.buffer) if piped else open(args.file, "rb") as log:  # noqa: PTH123
        ranked = rank_chapters(book.chapters(), log)
    if args.json:
        print(json.dumps([{"slug": c.slug, "title": c.title} for c, _ in ranked], indent=2))
    else:
        heading = [SEVERAL] if len(ranked) > 1 else []
        print("\n\n".join(heading + [_describe(*match) for match in ranked]) or NO_MATCH)


def _describe(chapter: Chapter, messages: list[Message]) -> str:
    """Only the book's own words are printed, never the log's."""
    lines = [
        *(f"Matched:   {message.text}" for message in messages),
        f"Affected:  {chapter.affected}",
        f"Quick fix: {chapter.quick_fix}",
        f"Read it:   badgrad lab {chapter.slug}",
    ]
    wrapper = textwrap.TextWrapper(
        96, initial_indent="  ", subsequent_indent=" " * 13, break_on_hyphens=False
    )
    return "\n".join([f"{chapter.slug}: {chapter.title}", *map(wrapper.fill, lines)])
