"""A case's standalone script: where it is, and `badgrad repro`."""

from argparse import Namespace
from pathlib import Path

from badgrad.catalogue.book import Book, Chapter
from badgrad.records.errors import BookError
from badgrad.records.files import read_text
from badgrad.records.sources import module_path


def script_module(chapter: Chapter) -> str:
    return f"badgrad.chapters.{chapter.slug.replace('-', '_')}.repro"


def script_path(chapter: Chapter) -> Path | None:
    return module_path(script_module(chapter))


def script_link(chapter: Chapter) -> str:
    """The script's place in a checkout, as seen from the chapter's source."""
    return f"../../src/{script_module(chapter).replace('.', '/')}.py"


def repro(book: Book, args: Namespace) -> None:
    (chapter,) = book.select([args.slug])
    if (path := script_path(chapter)) is None:
        cases = ", ".join(case.slug for case in book.chapters() if script_path(case))
        raise BookError(f"{chapter.slug} is a {chapter.kind} with no script. Try: {cases}")
    print(read_text(path), end="")
