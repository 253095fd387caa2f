"""Every list of cases, from the chapters' headers: the map, the index and the README's."""

import html
import re
from collections.abc import Mapping
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from mdit_py_plugins.anchors.index import slugify

from badgrad.catalogue.book import Book, Chapter
from badgrad.catalogue.errors import Cause, Error, read_catalogue
from badgrad.press.evidence import read_record, state
from badgrad.press.gpu_status import gpu_status
from badgrad.press.markdown import table
from badgrad.press.notebooks import generate
from badgrad.press.preview import preview
from badgrad.records.errors import BookError
from badgrad.records.files import read_text, write_whole

GPU_STATES = {"fresh": "Recorded", "stale": "Out of date", "never": "Not yet run"}
GENERATED = re.compile(r"(?s)(<!-- Generated from (.*?) by .*?-->\n).*?(<!-- End of generated)")
_SUBJECT = attrgetter("subject")
PAGES_WITH_LISTS = "README.md", "book/intro.md", "book/manual/records.md"


def with_list(book: Book, page: Path) -> str:
    """The page's text, with what stands between each pair of marks made afresh."""
    is_readme = page.name == "README.md"

    def fill(marks: re.Match[str]) -> str:
        if marks[2] == "the records":
            made = gpu_status(book, with_names=not is_readme)
        elif marks[2].startswith("a notebook's "):
            made = preview(book, marks[2].split()[-1])
        else:
            made = _readme_tables(book) if is_readme else _map(book)
        return f"{marks[1]}\n{made}\n\n{marks[3]}"

    return GENERATED.sub(fill, read_text(page))


def write_lists(book: Book, root: Path | None = None) -> None:
    """Refresh the generated text in the book's own pages, or in their copies under `root`."""
    for name in PAGES_WITH_LISTS:
        if (page := (root or book.root) / name).exists():
            write_whole(page, with_list(book, page))


def _map(book: Book) -> str:
    mechanisms = [c.path.name for c in book.chapters() if c.kind == "mechanism"]

    def row(case: Chapter) -> list[str]:
        page, link = case.background.partition("#")[0], f"[{case.title}](cases/{case.slug}.md)"
        for key, named in ("background", {page} - {""}), ("breaks", set(case.breaks)):
            if named - set(mechanisms):
                raise BookError(f"{case.path.name}: {key} takes {', '.join(mechanisms)}.")
        name = page.removesuffix(".md").replace("-", " ").capitalize()
        return [link, page and f"[{name}](mechanisms/{case.background})"]

    parts = book.cases_by_part().items()
    return "\n\n".join(table([part, "Background"], map(row, cases)) for part, cases in parts)


def _readme_tables(book: Book) -> str:
    def link(chapter: Chapter) -> str:
        return f"[{chapter.title}](notebooks/{chapter.slug}.ipynb)"

    tables = [
        table([part, "Fix"], ([link(case), case.remedy] for case in cases))
        for part, cases in book.cases_by_part().items()
    ]
    mechanisms = [[link(chapter)] for chapter in book.chapters() if chapter.kind == "mechanism"]
    return "\n\n".join([*tables, table(["Background"], mechanisms)])


def index_sections(book: Book) -> str:
    """Markdown for the end of book/symptoms.md."""
    cases = [chapter for chapter in book.chapters() if chapter.kind == "case"]
    catalogue = read_catalogue(book)
    sections = {
        "By symptom": "\n\n".join(
            f"### {caption}\n\n" + "\n\n".join(map(_symptoms, part))
            for caption, part in book.cases_by_part().items()
        ),
        "By error message": "\n\n".join(
            f"### {subject}\n\n" + "\n\n".join(_error(e, catalogue.chapters) for e in errors)
            for subject, errors in groupby(sorted(catalogue.errors, key=_SUBJECT), _SUBJECT)
        ),
        "Status": table(
            ["Chapter", "Reproduction", "Affected", "Fixed", "GPU"],
            (_status(book, case) for case in cases),
        ),
    }
    return "".join(f"\n## {heading}\n\n{text}\n" for heading, text in sections.items())


def _error(error: Error, chapters: Mapping[str, Chapter]) -> str:
    def item(cause: Cause) -> str:
        page = chapters.get(cause.chapter or cause.source)
        address = f"{page.path.parent.name}/{page.path.name}" if page else cause.source
        address += f"#{slugify(cause.section)}" if cause.section else ""
        if cause.chapter:
            says = f"[{cause.says}]({address})"
        else:
            says = f"{cause.says} ([Source]({address}))" if address else cause.says
        return f"1. {says}\\\n   *Test:* {cause.test}\\\n   *If so:* {cause.fix}"

    wordings = "\n".join(["```text", *error.wordings, "```"])
    # With no log to go by, the causes that need a sign are the less likely ones.
    causes = "\n".join(map(item, sorted(error.causes, key=lambda cause: bool(cause.needs))))
    summary = f"<summary><code>{html.escape(error.wordings[0])}</code></summary>"
    # A browser unfolds the entry when a link or its own search leads inside.
    inside = f"(error-{error.name})=\n{wordings}\n\n{causes}"
    return f'<details class="error-entry">{summary}\n\n{inside}\n\n</details>'


def _symptoms(case: Chapter) -> str:
    return "\n".join([f"**{_link(case)}**\n", *(f"- {s}" for s in case.symptoms)])


def _status(book: Book, case: Chapter) -> list[str]:
    gpu = GPU_STATES[state(read_record(book.evidence, case), generate(case))]
    return [
        _link(case),
        ", ".join(case.reproduction),
        case.affected,
        case.fixed,
        "Not used" if case.cpu_only else gpu,
    ]


def _link(case: Chapter) -> str:
    return f"[{case.title}](cases/{case.slug}.md)"
