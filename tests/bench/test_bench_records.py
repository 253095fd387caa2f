"""From a record to the page: its state, its verdicts, and when the page is executed again."""

import shutil
from dataclasses import replace

import pytest
from bench_mocks import mock_record

from badgrad.bench.parts import PARTS
from badgrad.bench.records import read_records, record_path, state
from badgrad.bench.results import OURS
from badgrad.bench.targets import TARGETS
from badgrad.catalogue.book import Book
from badgrad.press.fingerprint import fingerprint, run_key
from badgrad.press.notebooks import code_cells, generate
from badgrad.records import home
from badgrad.records.errors import BookError
from badgrad.records.home import Home
from badgrad.records.storage import store_record
from support import ROOT

PAGE, CHAPTER = map(generate, Book(ROOT).select(["benchmarks", "swiglu-checkpoint-amp"]))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(Home, "find", lambda: Book(tmp_path))
    return lambda record: store_record(record_path(Book.find().evidence, record.name), record)


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Adds a line to a copy of the package, which fingerprints then read."""
    package = shutil.copytree(ROOT / "src/badgrad", tmp_path / "badgrad")
    monkeypatch.setattr(home, "PACKAGE", package)
    return lambda path: (package / path).write_text((package / path).read_text() + "X = 1\n")


@pytest.fixture
def page(monkeypatch):
    """Runs the page's cells that read records, and returns their text and their figures."""
    shown = []
    for module in "chapters.benchmarks.results", "reader.tables", "reader.figures.style":
        monkeypatch.setattr(f"badgrad.{module}.display", shown.append)

    def run():
        cells = [cell.source for cell in code_cells(PAGE) if "(records" in cell.source]
        exec("\n".join(cells), {})
        texts = [output.data for output in shown if isinstance(output.data, str)]
        return "\n".join(texts), len(shown) - len(texts)

    return run


def missed(name, change):
    record = mock_record(name, change)
    return [i for i, target in enumerate(TARGETS[name]) if target.judge(record)[1] == "missed"]


def slowed(result, factor):
    return replace(result, times_ms=tuple(factor * ms for ms in result.times_ms))


def test_all_records_fit_in_eight_files_and_every_part_has_targets():
    assert len(PARTS) <= 8 and list(TARGETS) == list(PARTS)


@pytest.mark.parametrize("name", PARTS)
def test_every_target_can_be_met_and_can_be_missed(name):
    assert {target.judge(mock_record(name))[1] for target in TARGETS[name]} == {"met"}

    def worse(result):
        factor = 20 if result.case.sizes[1] == 50257 else 10
        heavy = replace(slowed(result, factor), peak_bytes=2**33, saved_bytes=2**33)
        return heavy if result.contender == OURS else result

    assert missed(name, worse) == list(range(len(TARGETS[name])))


@pytest.mark.parametrize(
    ("classes", "scale", "factor", "misses"),
    [
        (16384, 0.5, 10, []),
        (32768, 0.5, 1.05, []),
        (32768, 0.5, 1.06, [2]),
        (32768, 0.5, 1.08, [0, 2]),
        (65536, 1.0, 1.6, [2]),
        (131072, 1.0, 1.6, [2, 3]),
        (50257, 1.0, 1.17, []),
        (50257, 1.0, 1.18, [4]),
    ],
)
def test_one_slow_shape_misses_the_targets_that_cover_it(classes, scale, factor, misses):
    def change(result):
        found = result.contender, *result.case.sizes, result.case.scale
        return slowed(result, factor) if found == (OURS, 16384, classes, scale) else result

    assert missed("cross-entropy", change) == misses


@pytest.mark.parametrize(
    ("ours", "verdict"), [(0.9, "met"), (0.98, "level"), (1.02, "level"), (1.1, "missed")]
)
def test_a_difference_inside_the_noise_is_level(ours, verdict):
    def change(result):
        ms = ours if result.contender == OURS else 1
        return replace(result, times_ms=(0.97 * ms, ms, 1.03 * ms))

    assert TARGETS["attention"][0].judge(mock_record("attention", change))[1] == verdict


@pytest.mark.parametrize("absent", [OURS, "Liger"])
@pytest.mark.parametrize("status", ["missing", "wrong"])
def test_a_target_is_not_met_against_a_contender_that_did_not_pass(absent, status):
    record = mock_record(
        "swiglu", lambda r: replace(r, status=status) if r.contender == absent else r
    )
    assert TARGETS["swiglu"][0].judge(record) == (None, "not measured")


@pytest.mark.parametrize(
    ("path", "stale"),
    [
        ("fixes/fp8_cast.py", {"fp8-linear"}),
        ("fixes/linear_cross_entropy.py", {"linear-cross-entropy", "fine-tune", "watch"}),
        ("fixes/patching.py", {"fine-tune", "watch"}),
        ("watcher/trail.py", {"watch"}),
        (
            "fixes/cross_entropy.py",
            {n for n in PARTS if "entropy" in n} | {"fine-tune", "watch"},
        ),
        ("fixes/attention.py", {"attention"}),
        ("bench/ops/swiglu.py", {"swiglu"}),
        ("measure/meters.py", set(PARTS)),
        ("bench/targets.py", set()),
    ],
)
def test_which_edits_make_a_record_stale(edit, path, stale):
    records = [mock_record(name) for name in PARTS]
    edit(path)
    assert {record.name for record in records if state(record) == "stale"} == stale


def test_the_page_runs_again_when_a_record_or_the_measured_code_changes(store, edit):
    def hashes(notebook):
        return fingerprint(notebook), run_key(notebook, "CPU")

    unrelated, seen = hashes(CHAPTER), [*hashes(PAGE)]
    for change in (
        lambda: store(mock_record("fp8-linear")),
        lambda: store(mock_record("fp8-linear", lambda result: slowed(result, 2))),
        lambda: edit("fixes/fp8_cast.py"),
    ):
        change()
        seen += hashes(PAGE)
    assert len(set(seen)) == 8 and hashes(CHAPTER) == unrelated


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"results"', '"other"'),
        ('"sizes"', '"x"'),
        ('"swiglu"', '"attention"'),
        ('"ok"', '"fine"'),
        ('"error": 0.002', '"error": null'),
        ('"peak_bytes": 1048576', '"peak_bytes": "1 MiB"'),
        ("3000000000000.0", "0"),
    ],
)
def test_a_damaged_record_is_named(store, old, new):
    store(mock_record("swiglu"))
    path = record_path(Book.find().evidence, "swiglu")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BookError, match=r"swiglu\.json"):
        read_records()


def test_the_page_without_records(store, page):
    text, figures = page()
    assert "No time has been measured" in text and "| met |" not in text and not figures


def test_the_page_with_records(store, page):
    def change(result):
        if result.contender == "torchao, compiled":
            return slowed(result, 0.1)
        if result.contender == "eager":
            return replace(result, status="out of memory", detail="full", times_ms=())
        return result

    for name in PARTS:
        store(mock_record(name, change))
    text, figures = page()
    assert figures == len(PARTS) and "No time has been measured" not in text
    assert "| Speed / nn.Linear's, large | at least 1.4 | 2.5 | met |" in text
    assert "| Speed / compiled torchao's, large | at least 1 | 0.3 | **missed** |" in text
    assert "| Saved activations / eager's | at most 0.55 |  | not measured |" in text
    assert "- eager: out of memory." in text


def test_the_page_with_a_stale_record(store, page):
    store(replace(mock_record("swiglu"), fingerprint="0"))
    text, figures = page()
    assert "**Recorded from earlier code** on Mock GPU, 2000-01-01" in text and not figures
    assert "at least 1 | not measured" in text and "at least 1 | met" not in text


@pytest.mark.parametrize("name", ["cross-entropy", "swiglu"])
@pytest.mark.parametrize(("status", "figures"), [("ok", 1), ("failed", 0)])
def test_the_page_with_no_limits_or_no_results(store, page, name, status, figures):
    store(replace(mock_record(name, lambda r: replace(r, status=status)), limits={}))
    assert page()[1] == figures
