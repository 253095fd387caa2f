"""The introduction's map and the README's table, from the chapters' headers."""

import re
from pathlib import Path

from badgrad.press.book import Book, Chapter
from badgrad.press.index import table
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

GENERATED = re.compile(r"(?s)(<!-- Generated from .*?-->\n).*?(<!-- End of generated)")


def with_list(book: Book, page: Path) -> str:
    """The page's text, with what stands between its two marks made afresh."""
    made = _readme_table(book) if page.name == "README.md" else _map(book)
    return GENERATED.sub(lambda marks: f"{marks[1]}\n{made}\n\n{marks[2]}", read_text(page))


def _map(book: Book) -> str:
    mechanisms = [c.path.name for c in book.chapters() if c.kind == "mechanism"]

    def row(case: Chapter) -> list[str]:
        page, link = case.background.partition("#")[0], f"[{case.title}](cases/{case.slug}.md)"
        if page and page not in mechanisms:
            raise BookError(f"{case.path.name}: background takes {', '.join(mechanisms)}.")
        name = page.removesuffix(".md").replace("-", " ").capitalize()
        return [link, page and f"[{name}](mechanisms/{case.background})"]

    parts = book.cases_by_part().items()
    return "\n\n".join(table([part, "Background"], map(row, cases)) for part, cases in parts)


def _readme_table(book: Book) -> str:
    links = [(c, f"[{c.title}](notebooks/{c.slug}.ipynb)") for c in book.chapters()]
    cases = [[link, chapter.remedy] for chapter, link in links if chapter.kind == "case"]
    mechanisms = [[link] for chapter, link in links if chapter.kind == "mechanism"]
    return f"{table(['What you see', 'Fix'], cases)}\n\n{table(['Background'], mechanisms)}"
