"""Write the generated files that are committed: notebooks/, and the lists in three pages.

It executes the chapters whose code has changed, and those that are named as arguments.
"""

import sys

from badgrad.catalogue.book import Book, Chapter
from badgrad.press.batch import for_each
from badgrad.press.committed import CpuRun, committed_path, committed_text, write_committed
from badgrad.press.execute import CELL_SECONDS, Runner
from badgrad.press.index import write_lists
from badgrad.press.preview import write_figure
from badgrad.records.errors import BookError
from badgrad.records.files import write_whole
from badgrad.records.hardware import choose_device


def regenerate(book: Book, slugs: list[str]) -> None:
    named = book.select(slugs) if slugs else []
    left = write_committed(book)
    runner = Runner(book.root / "_build", *choose_device("cpu"), CELL_SECONDS)

    def run(chapter: Chapter) -> None:
        executed = runner.finished(chapter) or runner.execute(chapter)
        if text := committed_text(book, chapter, CpuRun.of(executed)):
            write_whole(committed_path(book, chapter), text)

    try:
        for_each([c for c in book.chapters() if c in named or c in left], run, runner.jobs)
    finally:  # One chapter's failure should not hold up the lists.
        write_figure(book)
        write_lists(book)


if __name__ == "__main__":
    try:
        regenerate(Book.find(), sys.argv[1:])
    except BookError as error:
        sys.exit(str(error))
