"""GPU records, with a mock GPU, and pinned records, with a real but empty environment."""

import json
import sys

import pytest

from badgrad.press.evidence import read_record
from badgrad.records.errors import BookError
from support import need
from toybook import REPORT_MACHINE, cell, is_gone, wait_while_running

RESULT = "print(device.upper() + '-RESULT')"
FIGURE = "display({'image/png': 'R1BV' if device == 'cuda' else 'Q1BV'}, raw=True)"


def test_never_then_fresh_then_stale(toy):
    toy.mock_gpu()
    toy.add("one", cell(REPORT_MACHINE), cell(RESULT), cell(FIGURE))
    assert toy.gpu_states() == {"one": "never"}
    toy.badgrad("build", "--device", "cpu")
    assert "Not yet run on a GPU" in toy.page("one")

    toy.badgrad("record")
    date = read_record(toy.book.evidence, toy.chapter("one")).date
    toy.add("one", "New prose.", cell(REPORT_MACHINE), cell(RESULT + "  # Why."), cell(FIGURE))
    assert toy.gpu_states() == {"one": "fresh"}
    toy.badgrad("build", "--device", "cpu")
    assert f"recorded on Mock cuda, {date}" in toy.page("one")
    assert "CUDA-RESULT" in toy.page("one")
    assert "CPU-RESULT" not in toy.page("one")

    toy.add("one", cell(REPORT_MACHINE), cell(RESULT + "; changed = 1"), cell(FIGURE))
    assert toy.gpu_states() == {"one": "stale"}
    toy.badgrad("build", "--device", "cpu")
    body, box = toy.page("one").split(f"Recorded from earlier code on Mock cuda, {date}")
    assert "CPU-RESULT" in body
    assert "CUDA-RESULT" not in body
    assert "CUDA-RESULT" in box
    assert "base64,R1BV" in box


def test_recording_goes_chapter_by_chapter_and_keeps_old_records(toy):
    toy.mock_gpu()
    toy.add("first", cell(REPORT_MACHINE))
    toy.badgrad("record", "--out", "kept")
    old = (toy.root / "kept/gpu/first.json").read_bytes()

    toy.add("first", cell(REPORT_MACHINE), cell("1 / 0"))
    toy.add("on-cpu", cell("device = 'cpu'" + REPORT_MACHINE))
    toy.add("passes", cell(REPORT_MACHINE))
    toy.add("last", cell("import time; open('started', 'w'); time.sleep(600)"))
    process = toy.start("record", "--out", "kept")
    wait_while_running(process, (toy.root / "started").exists)
    process.terminate()
    assert process.wait(60) == 130
    records = sorted(path.name for path in (toy.root / "kept/gpu").iterdir())
    assert records == ["first.json", "passes.json"]
    assert (toy.root / "kept/gpu/first.json").read_bytes() == old


def test_record_refuses_the_interpreter_and_a_missing_gpu(toy):
    toy.add("one", cell(REPORT_MACHINE))
    assert "no CUDA device" in toy.badgrad("record", status=1, CUDA_VISIBLE_DEVICES="")
    toy.mock_gpu()
    assert "TRITON_INTERPRET" in toy.badgrad("record", status=1, TRITON_INTERPRET="1")
    assert not toy.book.evidence.exists()


def test_format_1_opens(toy):
    toy.add("one")
    outputs = [[{"output_type": "stream", "name": "stdout", "text": "1\n"}]]
    stored = {"format": 1, "slug": "one", "date": "2026-01-02", "hardware": "A GPU"}
    stored |= {"versions": {"torch": "2.11.0"}, "fingerprint": "0", "outputs": outputs}
    toy.write("book/evidence/gpu/one.json", json.dumps(stored))
    assert vars(read_record(toy.book.evidence, toy.chapter("one"))) == stored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "Upgrade"),
        ('{"format": 1}', "Restore"),
        ("[]", "Restore"),
        ("{", "Restore"),
    ],
)
def test_an_unreadable_record_is_named(toy, text, message):
    toy.add("one")
    toy.write("book/evidence/gpu/one.json", text)
    with pytest.raises(BookError, match=rf"one\.json.*{message}"):
        read_record(toy.book.evidence, toy.chapter("one"))


@pytest.fixture
def pinned_toy(toy):
    need("uv")
    declared = {"python": sys.executable, "packages": [], "size": "1 MB"}
    toy.write("book/environments/bare.yml", json.dumps(declared))
    toy.write("src/badgrad/reader/probe.py", "")
    reader = cell("print('SEEN', pinned['bare']['torch'])", "pinned")
    toy.add("old", reader, header="pinned: {bare: badgrad.reader.probe}")
    return toy


def test_a_pinned_run_reaches_the_page_only_while_fresh(pinned_toy):
    def executed():
        pinned_toy.badgrad("run", "--device", "cpu")
        return (pinned_toy.root / "_build/executed/old.ipynb").read_text()

    script = (
        "from importlib.util import find_spec\nimport json\nprint('noise')\n"
        "print(json.dumps({'torch': bool(find_spec('torch')), 'at': __file__}))\n"
    )
    pinned_toy.write("src/badgrad/reader/probe.py", script)
    assert "Not run" in executed()

    assert "bare (about 1 MB)" in pinned_toy.badgrad("record", "--pinned")
    assert "1 MB" not in pinned_toy.badgrad("record", "--pinned")
    record = json.loads((pinned_toy.book.evidence / "pinned/old.json").read_text())
    assert record["results"] == {"bare": {"torch": False, "at": "badgrad/reader/probe.py"}}
    assert "SEEN False" in executed()

    pinned_toy.write("src/badgrad/reader/probe.py", script + "changed = 1\n")
    stale = executed()
    assert "SEEN False" not in stale
    assert f"Earlier code gave this on {record['date']}" in stale


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("print('words')", "not a JSON object"),
        ("import time; time.sleep(600)", "timed out after 5 s"),
    ],
)
def test_a_failing_pinned_run_records_nothing(pinned_toy, tmp_path, script, message):
    note_pid = f"import os; print(os.getpid(), file=open({str(tmp_path / 'pid')!r}, 'w'))\n"
    pinned_toy.write("src/badgrad/reader/probe.py", note_pid + script)
    assert message in pinned_toy.badgrad("record", "--pinned", "--timeout", "5", status=1)
    assert not list(pinned_toy.book.evidence.iterdir())
    assert is_gone(int((tmp_path / "pid").read_text()))
