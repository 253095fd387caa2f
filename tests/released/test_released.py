"""What was written against a release, or stored by it, still works.

stored/patched*.pt and run.jsonl are from 610fa95, and the rest of stored/ is from 520e280.
"""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from badgrad.bench.records import Record as BenchRecord
from badgrad.press.evidence import Record
from badgrad.press.pinned import PinnedRecord
from badgrad.records.storage import load_record
from support import ROOT, environment

HERE = Path(__file__).parent


@pytest.mark.parametrize("program", ["program.py", "patched_program.py", "tools_program.py"])
def test_a_program_runs_and_opens_what_it_stored(program):
    command = [sys.executable, HERE / program, "open", HERE / "stored"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def is_within(old, new):
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("mock-chapter", Record),
        ("attention", BenchRecord),
        ("stale-weight-cache", PinnedRecord),
    ],
)
def test_a_record_opens_whole(name, kind):
    """The first two were written with a mock GPU, and are no evidence of anything."""
    path = HERE / "stored" / f"{name}.json"
    assert is_within(json.loads(path.read_text()), asdict(load_record(path, kind)))


def test_the_pages_keep_their_addresses():
    pages = (HERE / "stored" / "pages.txt").read_text().split()
    contents = (ROOT / "_toc.yml").read_text().split()
    assert len(pages) > 30 and set(pages) <= set(contents)
