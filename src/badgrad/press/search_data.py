"""What the site's search knows of the pages."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.front_matter import front_matter_plugin

from badgrad.catalogue.book import Book, Chapter, load_yaml
from badgrad.catalogue.errors import read_catalogue
from badgrad.press.index import GENERATED
from badgrad.records.errors import BookError
from badgrad.records.files import read_text

_MARKDOWN = MarkdownIt().enable("table").use(front_matter_plugin)


def pages_script(book: Book) -> str:
    """For search.js. Code cells are left out, so a result never shows one."""
    path = book.root / "book" / "search.yml"
    vocabulary = load_yaml(read_text(path), path.name) if path.exists() else {}
    catalogue, phrases = read_catalogue(book), vocabulary.get("pages", {})
    pages = [book.root / "book/intro.md", *book.pages()]
    if unknown := phrases.keys() - {page.stem for page in pages}:
        raise BookError(f"search.yml: no page is named {min(unknown)!r}.")
    chapters = {chapter.path: chapter for chapter in catalogue.chapters.values()}
    entries = [
        _entry(book, page, chapters.get(page)) | {"phrases": phrases.get(page.stem, "")}
        for page in pages
        if page.stem != "symptoms"  # It repeats the cases. Its errors are entries of their own.
    ]
    entries += [
        {
            "address": f"book/symptoms.html#error-{error.name}",
            "title": "",
            "label": error.wordings[0],
            "errors": " ".join(error.wordings),
            "shown": [f"Possible cause: {cause.says}" for cause in error.causes[:2]],
        }
        for error in catalogue.errors
    ]
    data = {"entries": entries, "synonyms": vocabulary.get("synonyms", {})}
    return f"const SEARCHED = {json.dumps(data)};\n"


def _entry(book: Book, page: Path, chapter: Chapter | None) -> dict[str, Any]:
    tokens = _MARKDOWN.parse(GENERATED.sub(r"\1\3", read_text(page)))
    blocks = [(a, _plain(b)) for a, b in pairwise(tokens) if b.type == "inline"]
    headings = [text for opening, text in blocks if opening.type == "heading_open"]
    paragraphs = [text for opening, text in blocks if opening.tag == "p" and not opening.level]
    title = chapter.title if chapter else next(iter(headings), page.stem)
    entry = {
        "address": _address(book, page),
        "title": title,
        "label": title,
        "headings": " ".join(headings),
        "text": " ".join(text for _, text in blocks),
        "shown": paragraphs[:1],
    }
    if chapter is None or chapter.kind != "case":
        return entry
    return entry | {
        "symptoms": " ".join([*chapter.symptoms, chapter.quick_fix, chapter.slug]),
        "errors": " ".join(chapter.errors),
        "shown": [*chapter.symptoms[:1], f"Quick fix: {chapter.quick_fix}"],
    }


def _plain(inline: Token) -> str:
    """Code keeps its backticks, which search.js turns into markup."""
    forms = {"text": "{}", "code_inline": "`{}`", "softbreak": " ", "hardbreak": " "}
    return "".join(
        forms.get(part.type, "").format(part.content) for part in inline.children or ()
    )


def _address(book: Book, page: Path) -> str:
    return page.relative_to(book.root).with_suffix(".html").as_posix()
