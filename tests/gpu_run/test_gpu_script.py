"""scripts/gpu, on a toy book. The card is a mock, or the run is a rehearsal."""

import json
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from badgrad.catalogue.book import Book
from badgrad.records.outcomes import read_outcomes
from gpu_run.archive import Results
from gpu_run.pieces import all_pieces
from support import ROOT, environment
from toybook import REPORT_MACHINE, cell, is_gone, wait_until, wait_while_running

ON_THE_CARD = "import os, time, pytest\nfrom support import DEVICE\n"
README = (
    "<!-- Generated from the records by scripts/notebooks. -->\n<!-- End of generated -->\n"
)
# Says which process it is, and then waits for a file that a test may never make.
WAITS = """
import os, pathlib, time
pathlib.Path("pid.partial").write_text(str(os.getpid()))
os.rename("pid.partial", "pid")
while not os.path.exists("go"):
    time.sleep(0.05)
"""


@pytest.fixture
def book(toy):
    toy.write("src/badgrad/bench/parts.py", "PARTS = {}\nselect = list\n")
    toy.write("tests/support.py", "DEVICE = 'mock'\n")
    toy.write("README.md", README)
    toy.write("book/manual/records.md", README)
    shutil.copy(ROOT / "pyproject.toml", toy.root)
    toy.add("first", cell(REPORT_MACHINE), header="founding: true")
    return toy


def gpu(book, *args, status=0):
    return book.badgrad(*args, status=status, module="gpu_run")


def started(printed):
    return [line.split()[1] for line in printed.splitlines() if line.startswith("started ")]


def archived(book, name="rehearsal.zip"):
    return Results.read(book.root / "out" / name)


def test_the_order_of_the_real_book_and_what_has_the_card_to_itself():
    pieces = all_pieces(Book(ROOT))
    kinds = [piece.name.partition("/")[0] for piece in pieces]
    changes = [kind for at, kind in enumerate(kinds) if kinds[at - 1 : at] != [kind]]
    assert changes == ["chapter", "tests", "bench", "chapter"]
    assert all(piece.chapter.founding and piece.timed for piece in pieces[:5])
    assert kinds[5] == "tests"
    timed = {piece.name: piece.timed for piece in pieces}
    assert timed["bench/watch"] and not timed["chapter/rope-in-bf16"]
    assert not timed["tests/watcher/test_watch_non_finite.py"]
    assert "chapter/ddp-bypassed" not in timed and "tests/press/test_site.py" not in timed
    for piece in pieces:
        if piece.chapter and "measure.meters" in piece.chapter.path.read_text():
            assert piece.timed, f"{piece.name} times something in a cell that is not tagged gpu"


def test_a_run_is_taken_into_the_checkout_and_the_next_goes_on_from_there(book):
    book.mock_gpu()
    book.add(
        "broken", cell(REPORT_MACHINE), cell("def inner():\n    return {}['lost']\ninner()")
    )
    book.add("later", cell(REPORT_MACHINE))
    book.add("gloo", cell("def set_up(*_, **__): ...\nset_up(device)"), header="cpu_only: gloo")
    tests = "def test_a(): ...\ndef test_b(): assert 1 == 2\ndef test_c(): pytest.skip('why')\n"
    book.write("tests/test_card.py", ON_THE_CARD + tests)
    book.write("tests/test_no_card.py", "def test_elsewhere(): ...\n")

    printed = gpu(book, "--out", "out", status=1)
    order = ["chapter/first", "tests/test_card.py", "chapter/broken", "chapter/later"]
    assert started(printed) == order
    assert "FAILED chapter/broken: code cell 3 of 3: KeyError: 'lost'" in printed
    assert [path.name for path in (book.root / "out").iterdir()] == ["records.zip"]
    assert not book.book.evidence.exists()
    files = archived(book, "records.zip").files
    assert "in inner()" in files["failures/chapter-broken.txt"]
    assert "return {}['lost']\ninner()" in files["failures/chapter-broken.txt"]
    assert "test_card.py:4: in test_b" in files["failures/tests-test_card.txt"]

    assert "FAILED tests/test_card.py::test_b" in gpu(book, "take", "out/records.zip")
    states = {"first": "fresh", "broken": "never", "later": "fresh", "gloo": "never"}
    assert book.gpu_states() == states
    assert "recorded on Mock cuda" in (book.root / "notebooks/first.ipynb").read_text()
    assert (book.root / "_build/gpu/failures/chapter-broken.txt").exists()
    date = read_outcomes(book.book.evidence)["tests/test_card.py"].date
    readme = (book.root / "README.md").read_text()
    assert f"1 passed, 1 failed and 1 skipped (Mock GPU, {date})." in readme
    assert "2 recorded, of the 3 that use a GPU" in readme and "last run: broken." in readme
    assert "test_card.py::test_b" in (book.root / "book/manual/records.md").read_text()

    book.add("new", cell(REPORT_MACHINE))
    book.add("broken", cell(REPORT_MACHINE))
    book.write("tests/test_card.py", ON_THE_CARD + "def test_a(): ...\n")
    again = started(gpu(book, "--out", "second"))
    assert again[0] == "chapter/new" and set(again[1:]) == set(order[1:3])
    gpu(book, "take", "second/records.zip")
    assert "Took 2 results" in gpu(book, "take", "out/records.zip")  # Its failures are older.
    assert not any(outcome.failed for outcome in read_outcomes(book.book.evidence).values())
    assert not started(gpu(book, "--out", "third"))

    book.write("tests/support.py", "DEVICE = 'changed'\n")
    gpu(book, "take", "third/records.zip")
    assert "behind 1 of their 1 files has changed" in (book.root / "README.md").read_text()


def test_the_deadline_is_kept_and_what_it_cut_off_has_not_failed(book):
    gpu(book, "--rehearse", "--out", "out")
    book.add("slow", cell(REPORT_MACHINE), cell(WAITS))
    start = time.time()  # The shell script notes this before it sets the environment up.
    arguments = "--rehearse", "--out", "out", "--minutes", "10.5"
    printed = book.badgrad(*arguments, module="gpu_run", BADGRAD_STARTED=str(start - 600))
    assert time.time() - start < 30
    assert "cut off chapter/slow" in printed and "0 done, 0 failed, 1 left" in printed
    assert list(archived(book).outcomes) == ["chapter/first"]
    assert all(is_gone(int(path.read_text())) for path in book.root.glob("pid"))


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_kill_loses_only_the_piece_under_way(book, stop):
    book.add("slow", cell(REPORT_MACHINE), cell(WAITS))
    process = book.start("--rehearse", "--out", "out", module="gpu_run")
    wait_while_running(
        process, lambda: (book.root / "pid").exists() and archived(book).outcomes
    )
    getattr(process, stop)()
    process.communicate()
    kernel = int((book.root / "pid").read_text())
    wait_until(lambda: is_gone(kernel))
    assert "gpu/first.json" in archived(book).files

    book.write("go", "")
    assert started(gpu(book, "--rehearse", "--out", "out")) == ["chapter/slow"]
    assert set(archived(book).outcomes) == {"chapter/first", "chapter/slow"}
    assert "from a rehearsal" in gpu(book, "take", "out/rehearsal.zip", status=1)
    assert not book.book.evidence.exists()


def test_a_failed_test_is_printed_and_kept_before_its_file_ends(book):
    tests = "def test_a(): raise KeyError('early')\ndef test_b(): time.sleep(600)\n"
    book.write("tests/test_card.py", ON_THE_CARD + tests)
    process = book.start("--rehearse", "--out", "out", "--only", "tests", module="gpu_run")
    assert any("FAILED tests/test_card.py::test_a: KeyError" in line for line in process.stdout)
    process.kill()
    process.communicate()
    assert "KeyError: 'early'" in archived(book).files["failures/tests-test_card.txt"]


def test_a_test_that_crashes_hangs_or_cannot_be_imported_is_named(book):
    source = book.root / "src/gpu_run/piece_main.py"
    source.write_text(source.read_text().replace("= 300, 300, 600", "= 300, 2, 600"))
    ends = {
        "crash": "def test_it(): os.abort()",
        "exit": "def test_it(): os._exit(0)",
        # PyDLL keeps the GIL, as a destructor that waits for a thread does.
        "hang": "import ctypes\ndef test_it(): ctypes.PyDLL(None).sleep(600)",
        "import": "import no_such_module",
        "lacks": "pytest.skip('needs a browser', allow_module_level=True)",
    }
    for name, code in ends.items():
        book.write(f"tests/test_{name}.py", ON_THE_CARD + code)
    printed = gpu(book, "--rehearse", "--out", "out", "--only", "tests", status=1)
    results = archived(book)
    failed = {
        k: why for outcome in results.outcomes.values() for k, why in outcome.failed.items()
    }
    assert len(failed) == 4 and "tests/test_exit.py::test_it" in failed
    assert "SIGABRT" in failed["tests/test_crash.py::test_it"]
    assert "time limit" in failed["tests/test_hang.py::test_it"]
    assert "line 4 in test_it" in results.files["failures/tests-test_hang.txt"]
    assert "no_such_module" in failed["tests/test_import.py"]
    assert "skipped tests/test_lacks.py" in printed and "needs a browser" in printed
    assert str(book.root) not in json.dumps(failed)


def test_what_is_timed_runs_alone_and_the_rest_together(book):
    book.mock_gpu()
    stand_in = "class machine:\n    gpu_or_skip = lambda: True\n"
    book.add(
        "timed", cell(REPORT_MACHINE + stand_in), cell("pass", "gpu"), header="founding: true"
    )
    book.add("one", cell(REPORT_MACHINE))
    book.add("two", cell(REPORT_MACHINE))
    source = book.root / "src/gpu_run/__main__.py"
    source.write_text(source.read_text().replace("len(os.sched_getaffinity(0))", "2"))
    lines = [line.split()[:2] for line in gpu(book, "--out", "out").splitlines()]
    verbs = [verb for verb, name in lines if name.startswith("chapter/")]
    assert verbs == ["started", "passed"] * 2 + ["started"] * 2 + ["passed"] * 2


def test_a_benchmark_is_rehearsed_and_a_wrong_fix_fails_it(book):
    parts = {"swiglu": "bench_mocks:BAD_PEER", "attention": "bench_mocks:BAD_FIX"}
    book.write("src/badgrad/bench/parts.py", f"PARTS = {parts}\nselect = list\n")
    shutil.copy(ROOT / "tests/bench/bench_mocks.py", book.root / "src")
    printed = gpu(book, "--rehearse", "--out", "out", "--only", "attention", status=1)
    assert started(printed) == ["bench/attention"]
    assert "badgrad: error 0.5" in archived(book).files["failures/bench-attention.txt"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (None, "not a zip file"),
        ({"../outside.json": "{}"}, "it holds '../outside.json'"),
        ({"gpu/first.json": "{}"}, "it has no outcomes.json"),
        ({"outcomes.json": '{"format": 2}'}, "Upgrade badgrad"),
        (
            {
                "outcomes.json": '{"format": 1, "name": "outcomes", "pieces": {}}',
                "gpu/first.json": "{",
            },
            "gpu/first.json is not a record",
        ),
    ],
)
def test_a_damaged_archive_changes_nothing(book, members, message):
    path = book.write("out/records.zip", "cut short")
    if members:
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
    assert message in gpu(book, "take", path, status=1)
    assert not book.book.evidence.exists() and (book.root / "README.md").read_text() == README


def test_refusals(book):
    printed = book.badgrad(status=1, module="gpu_run", CUDA_VISIBLE_DEVICES="")
    assert "add --rehearse" in printed
    assert "starts with 'zzz'" in gpu(book, "--rehearse", "--only", "zzz", status=1)
    assert "invalid minutes" in gpu(book, "--minutes", "nan", status=2)


@pytest.mark.skipif(Path(sys.prefix) != ROOT / ".venv", reason="it would install a .venv")
def test_the_shell_script_from_another_folder(tmp_path):
    name = "tests/watcher/test_watch_non_finite.py"
    command = [ROOT / "scripts/gpu", "--rehearse", "--out", "a b", "--only", name]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True)
    assert done.returncode == 0, done
    outcome = Results.read(tmp_path / "a b/rehearsal.zip").outcomes[name]
    assert outcome.passed and "needs a GPU" in outcome.skipped.values()
