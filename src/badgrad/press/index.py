"""The index by error and by symptom, and the status table, from the chapters' headers."""

import json
from collections.abc import Iterable, Sequence

from badgrad.press.book import Book, Chapter
from badgrad.press.evidence import read_record, state
from badgrad.press.notebooks import generate

GPU_STATES = {"fresh": "Recorded", "stale": "Out of date", "never": "Not yet run"}


def index_sections(book: Book) -> str:
    """Markdown for the end of book/symptoms.md."""
    cases = [chapter for chapter in book.chapters() if chapter.kind == "case"]
    errors = [(error, case) for case in cases for error in case.errors]
    errors.sort(key=lambda entry: entry[0].lower())
    sections = {
        "By symptom": "\n\n".join(
            f"### {caption}\n\n" + "\n\n".join(map(_symptoms, part))
            for caption, part in book.cases_by_part().items()
        ),
        "By error message": "\n\n".join(
            f"```text\n{error}\n```\n{_link(case, case.title)}" for error, case in errors
        ),
        "Status": table(
            ["Chapter", "Reproduction", "Affected", "Fixed", "GPU"],
            (_status(book, case) for case in cases),
        ),
    }
    return "".join(f"\n## {heading}\n\n{text}\n" for heading, text in sections.items())


def errors_script(book: Book) -> str:
    """Each page's error messages, for book/static/search.js."""
    errors = {
        chapter.path.relative_to(book.root).with_suffix("").as_posix(): chapter.errors
        for chapter in book.chapters()
    }
    return f"const KNOWN_ERRORS = {json.dumps(errors)};\n"


def _symptoms(case: Chapter) -> str:
    return "\n".join([f"**{_link(case, case.title)}**\n", *(f"- {s}" for s in case.symptoms)])


def _status(book: Book, case: Chapter) -> list[str]:
    gpu = GPU_STATES[state(read_record(book.evidence, case), generate(case))]
    return [
        _link(case, case.slug),
        ", ".join(case.reproduction),
        case.affected,
        case.fixed,
        "Not used" if case.cpu_only else gpu,
    ]


def _link(case: Chapter, text: str) -> str:
    return f"[{text}](cases/{case.slug}.md)"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )
