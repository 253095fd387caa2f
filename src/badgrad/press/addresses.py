"""Where the book is published, as far as _config.yml says."""

import re
from dataclasses import dataclass

from badgrad.catalogue.book import Chapter, load_yaml
from badgrad.records.files import read_text

_GITHUB = re.compile(
    r"(?:https://(?:www\.)?|git@)github\.com[/:]([\w.-]+/[\w.-]+?)(?:\.git)?/?"
)


@dataclass(frozen=True)
class Addresses:
    """`site` is a URL and `github` is owner/name. Each is empty unless it is configured."""

    site: str
    github: str
    branch: str

    @classmethod
    def of(cls, chapter: Chapter) -> "Addresses":
        path = chapter.path.parents[2] / "_config.yml"
        config = load_yaml(read_text(path), path.name)
        repository, html = config.get("repository") or {}, config.get("html") or {}
        github = _GITHUB.fullmatch(str(repository.get("url")))
        return cls(
            site=str(html.get("baseurl") or "").rstrip("/"),
            github=github[1] if github else "",
            branch=str(repository.get("branch") or "main"),
        )

    def colab(self, chapter: Chapter) -> str:
        """Colab opens a notebook only from GitHub, so this names the committed one."""
        notebook = f"{self.github}/blob/{self.branch}/notebooks/{chapter.slug}.ipynb"
        return f"https://colab.research.google.com/github/{notebook}" if self.github else ""
