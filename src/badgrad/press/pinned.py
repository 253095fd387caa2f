"""Records of runs in pinned environments, and how they enter a notebook."""

import json
import platform
import pprint
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from badgrad.catalogue.book import Chapter
from badgrad.press.environments import Environment, read_environment
from badgrad.records.reach import Reach
from badgrad.records.storage import FORMAT, damaged, load_record, store_record, today

_COLUMNS = 96  # The widest line that the site shows without scrolling.
_MOST_LINES = 16  # Of entries. A cell has up to four lines more.


@dataclass(frozen=True)
class PinnedRecord:
    """For each environment, its installed `versions` and the `results` that its script gave."""

    format: int
    slug: str
    date: str
    hardware: str
    fingerprint: str
    versions: dict[str, dict[str, str]]
    results: dict[str, dict[str, Any]]


def environments_of(chapter: Chapter) -> list[Environment]:
    folder = chapter.path.parents[1] / "environments"
    return [read_environment(folder, name) for name in chapter.pinned]


def pinned_fingerprint(chapter: Chapter) -> str:
    declared = [[env.name, env.python, env.packages] for env in environments_of(chapter)]
    return Reach([repr([declared, *chapter.pinned.values()])]).fingerprint()


def read_pinned(evidence: Path, chapter: Chapter) -> PinnedRecord | None:
    path = evidence / "pinned" / f"{chapter.slug}.json"
    record = load_record(path, PinnedRecord)
    if record and (not record.results or record.results.keys() != record.versions.keys()):
        raise damaged(path, "its results and its versions are of different environments")
    return record


def pinned_is_fresh(evidence: Path, chapter: Chapter) -> bool:
    record = read_pinned(evidence, chapter)
    return record is not None and record.fingerprint == pinned_fingerprint(chapter)


def record_pinned(evidence: Path, chapter: Chapter, timeout: int) -> None:
    fingerprint, versions, results = pinned_fingerprint(chapter), {}, {}
    for environment in environments_of(chapter):
        environment.create()
        module = chapter.pinned[environment.name]
        print(f"      Running {module} in {environment.name}", flush=True)
        versions[environment.name] = environment.versions()
        results[environment.name] = environment.run(["-m", module], timeout)
    hardware = f"{platform.system()} {platform.machine()}"
    record = PinnedRecord(
        FORMAT, chapter.slug, today(), hardware, fingerprint, versions, results
    )
    store_record(evidence / "pinned" / f"{chapter.slug}.json", record)


def recorded_results(chapter: Chapter) -> tuple[str, list[tuple[str, str]]]:
    """A note for the reader and, if the record is fresh, (environment, code) for each cell."""
    record = read_pinned(chapter.path.parents[1] / "evidence", chapter)
    remedy = f"`badgrad record --pinned {chapter.slug}`"
    if record is None:
        return f"**Not run:** the pinned cells below need {remedy}.", []
    listing = "\n".join(
        f"- `{name}`: "
        + ", ".join(f"{package} {version}" for package, version in found.items())
        for name, found in record.versions.items()
    )
    if record.fingerprint != pinned_fingerprint(chapter):
        old = json.dumps(record.results, indent=1)
        note = (
            f"**Not run:** the pinned cells below need {remedy} again. Earlier code gave this "
            f"on {record.date}:\n\n{listing}\n\n````json\n{old}\n````"
        )
        return "\n".join(f"> {line}".rstrip() for line in note.splitlines()), []
    note = f"Recorded on {record.date} ({record.hardware}) by {remedy}, in:\n\n{listing}"
    cells = [
        (name, f"pinned[{name!r}] {'|=' if index else '='} {{\n{entries}}}")
        for name, results in record.results.items()
        for index, entries in enumerate(_in_short_groups(results))
    ]
    start = f"# From book/evidence/pinned/{chapter.slug}.json\npinned = {{}}\n"
    return note, [(cells[0][0], start + cells[0][1]), *cells[1:]]


def _in_short_groups(results: dict[str, Any]) -> list[str]:
    """The dictionary's entries as source, cut wherever a cell would grow too long."""
    groups = [""]
    for key, value in results.items():
        entry = _entry(key, value)
        if groups[-1] and (groups[-1] + entry).count("\n") > _MOST_LINES:
            groups.append("")
        groups[-1] += entry
    return groups


def _entry(key: str, value: Any) -> str:
    """pprint gives most values a line each, so its lines are joined while they fit."""
    lines = [f"    {key!r}:"]
    for piece in map(str.strip, f"{pprint.pformat(value, sort_dicts=False)},".splitlines()):
        if len(lines[-1]) + len(piece) < _COLUMNS:
            lines[-1] += f" {piece}"
        else:
            lines.append(f"        {piece}")
    return "\n".join([*lines, ""])
