"""The pieces of a run: their order, which need the card to themselves, and which are due."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from badgrad.bench import records as bench_records
from badgrad.bench.parts import PARTS
from badgrad.catalogue.book import Book, Chapter
from badgrad.press.evidence import read_record, state
from badgrad.press.fingerprint import fingerprint
from badgrad.press.notebooks import code_cells, generate, tags
from badgrad.records.errors import BookError
from badgrad.records.outcomes import Outcome
from badgrad.records.suite import cuda_test_files, suite_fingerprint


@dataclass(frozen=True)
class Piece:
    """Its name is chapter/SLUG, bench/PART, or the path of a file of tests."""

    name: str
    timed: bool
    fingerprint: Callable[[], str]
    has_fresh_record: Callable[[], bool] | None = None  # A test leaves only its outcome.
    chapter: Chapter | None = None

    def is_due(self, last: Outcome | None, rehearse: bool) -> bool:
        if last and last.failed:
            return True
        if self.has_fresh_record and not rehearse:
            return not self.has_fresh_record()
        return last is None or last.fingerprint != self.fingerprint()


def all_pieces(book: Book) -> list[Piece]:
    """In the order in which they matter."""
    chapters = [chapter for chapter in book.chapters() if not chapter.cpu_only]
    others = [_chapter(book, chapter) for chapter in chapters if not chapter.founding]
    return [
        *(_chapter(book, chapter) for chapter in chapters if chapter.founding),
        *(
            Piece(name, False, partial(suite_fingerprint, book.root, name))
            for name in cuda_test_files(book.root)
        ),
        *(_benchmark(book, part) for part in PARTS),
        *sorted(others, key=lambda piece: piece.timed),  # Many at once give more in a minute.
    ]


def select(pieces: list[Piece], starts: Sequence[str]) -> list[Piece]:
    """Those whose name, or the part of it after the first slash, starts with one of these."""

    def is_named(piece: Piece, start: str) -> bool:
        return piece.name.startswith(start) or piece.name.partition("/")[2].startswith(start)

    for start in starts:
        if not any(is_named(piece, start) for piece in pieces):
            raise BookError(
                f"No piece that uses a GPU starts with {start!r}. Their names are "
                "chapter/SLUG, bench/PART and tests/FOLDER/FILE."
            )
    return [p for p in pieces if not starts or any(is_named(p, start) for start in starts)]


def _chapter(book: Book, chapter: Chapter) -> Piece:
    notebook = generate(chapter)
    return Piece(
        f"chapter/{chapter.slug}",
        # The cells that need a card are those that measure its time or its memory.
        timed=any("gpu" in tags(cell) for cell in code_cells(notebook)),
        fingerprint=partial(fingerprint, notebook),
        has_fresh_record=lambda: (
            state(read_record(book.evidence, chapter), notebook) == "fresh"
        ),
        chapter=chapter,
    )


def _benchmark(book: Book, part: str) -> Piece:
    def has_fresh_record() -> bool:
        return bench_records.state(bench_records.read_records(book.evidence)[part]) == "fresh"

    code = partial(bench_records.fingerprint, part)
    return Piece(f"bench/{part}", True, code, has_fresh_record)
