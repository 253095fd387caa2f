"""A chapter's links, as they must be in a notebook that is read away from the site."""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from badgrad.catalogue.book import Book, Chapter
from badgrad.press.addresses import Addresses
from badgrad.records.files import read_text

# From a file and the site's name for a heading in it, to an address. Empty leaves plain text.
Address = Callable[[Path, str], str]
# A link's text may hold one level of brackets, as in "the line with `[book]`".
_LINK = re.compile(
    r"\[(?P<text>(?:[^\[\]]|\[[^\[\]]*\])*)\]"
    r"\((?=[^)])(?P<file>[\w./-]+\.(?:md|py))?(?P<part>#[^)\s]*)?\)"
)


def in_repository(chapter: Chapter) -> Address:
    """From notebooks/, where a link to a chapter leads to its notebook."""
    root = chapter.path.parents[2].resolve()
    executed = {other.path for other in Book(root).chapters()}

    def address(path: Path, part: str) -> str:
        if path in executed:
            return f"{path.stem}.ipynb{_jupyter_anchor(path, part)}"
        return f"../{path.relative_to(root).as_posix()}{part}"

    return address


def on_the_site(chapter: Chapter) -> Address:
    """From a download. It is alone, so a link leads to the site or is left out."""
    root, site = chapter.path.parents[2].resolve(), Addresses.of(chapter).site

    def address(path: Path, part: str) -> str:
        page = path.relative_to(root).with_suffix(".html").as_posix()
        return f"{site}/{page}{part}" if site and path.suffix == ".md" else ""

    return address


def relink(chapter: Chapter, markdown: str, address: Address) -> str:
    def replace(link: re.Match[str]) -> str:
        if link["file"]:
            target = address((chapter.path.parent / link["file"]).resolve(), link["part"] or "")
        else:
            target = _jupyter_anchor(chapter.path, link["part"])
        return f"[{link['text']}]({target})" if target else link["text"]

    return _LINK.sub(replace, markdown)


def _jupyter_anchor(page: Path, part: str) -> str:
    """The site calls a heading #version-counters, and Jupyter calls it #Version-counters."""
    for heading in re.findall(r"(?m)^#{2,} (.+)$", read_text(page)) if part else []:
        name = heading.strip().replace("`", "").replace(" ", "-")
        if part[1:] == re.sub(r"[^\w-]", "", name.lower()):
            return "#" + quote(name, safe="?/:@!$&'*+,;=")
    return part
