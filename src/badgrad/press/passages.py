"""A page's prose, cut at its headings."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.front_matter import front_matter_plugin

from badgrad.catalogue.book import Book
from badgrad.press.index import GENERATED
from badgrad.records.files import read_text

_MARKDOWN = MarkdownIt().enable("table").use(front_matter_plugin)


@dataclass
class Passage:
    """Code keeps its backticks, which the site's scripts turn into markup."""

    address: str
    heading: str = ""
    texts: list[str] = field(default_factory=list)  # All but the heading and the code blocks.
    paragraphs: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    code: list[str] = field(default_factory=list)


def read_passages(book: Book, page: Path) -> list[Passage]:
    """The first is what stands under the title, and has the page's own address."""
    tokens = _MARKDOWN.parse(GENERATED.sub(r"\1\3", read_text(page)))
    passages = [Passage(address_of(book, page))]
    for before, token in pairwise(tokens):
        passage, text = passages[-1], _plain(token)
        if before.type == "heading_open" and before.tag == "h1":
            passage.heading = text
        elif before.type == "heading_open":
            passages.append(Passage(address_of(book, page, text), text))
        elif token.type == "fence":
            passage.code.append(token.content)
        elif (before.type, token.type) == ("tr_open", "td_open"):
            passage.rows.append([])
        elif token.type == "inline":
            passage.texts.append(text)
            if before.type == "td_open":
                passage.rows[-1].append(text)
            elif before.tag == "p" and not before.level:
                passage.paragraphs.append(text)
    return passages


def address_of(book: Book, page: Path, heading: str = "") -> str:
    """From the site's root. The anchor is the one that Sphinx gives the heading."""
    address = page.relative_to(book.root).with_suffix(".html").as_posix()
    anchor = "-".join(re.findall(r"[a-z0-9]+", heading.lower()))
    return f"{address}#{anchor}" if anchor else address


def _plain(inline: Token) -> str:
    forms = {"text": "{}", "code_inline": "`{}`", "softbreak": " ", "hardbreak": " "}
    return "".join(
        forms.get(part.type, "").format(part.content) for part in inline.children or ()
    )
