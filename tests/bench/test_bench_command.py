"""`badgrad bench`, with the CPU standing in for a GPU, and records in temporary folders."""

import multiprocessing
import signal
import subprocess
import sys

import pytest
from bench_mocks import mock_record

from badgrad.bench import command, run, worker
from badgrad.bench.parts import PARTS
from badgrad.bench.records import read_records, state
from badgrad.catalogue.book import Book
from badgrad.cli import main
from badgrad.measure.meters import RehearsalMeter
from badgrad.records.home import Home
from support import environment, run_python


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.setattr(Home, "find", lambda: Book(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mock_gpu(monkeypatch):
    """Measures in this process, on the CPU."""
    measurer = worker.Measurer(RehearsalMeter(), toy=True)

    monkeypatch.setattr(command, "refuse_interpreter", lambda: None)
    monkeypatch.setattr(command, "choose_device", lambda _: ("cuda", "Mock GPU"))
    monkeypatch.setattr(worker.Worker, "_ask", lambda _, *ask: worker.answer(measurer, *ask))
    monkeypatch.setitem(PARTS, "swiglu", "bench_mocks:BAD_PEER")
    monkeypatch.setitem(PARTS, "attention", "bench_mocks:BAD_FIX")


@pytest.mark.parametrize(
    ("args", "variables", "message"),
    [
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "finds no CUDA device. To try the command on a CPU"),
        ([], {"TRITON_INTERPRET": "1"}, "TRITON_INTERPRET is set"),
        (["swigloo"], {}, "Did you mean: swiglu\n"),
        (["Linear_Cross"], {}, "Did you mean: linear-cross-entropy\n"),
        (["zzz"], {}, f"The benchmarks are: {', '.join(PARTS)}\n"),
        (["--rehearse"], {}, "not allowed with"),
    ],
)
def test_refusals(tmp_path, args, variables, message):
    done = subprocess.run(
        [sys.executable, "-m", "badgrad", "bench", *args, "--out", "out"],
        env=environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_it_needs_no_jupyter():
    run_python("""
import pkgutil, sys
tools = "IPython nbformat papermill jupytext ipykernel jupyter_client matplotlib"
sys.modules.update(dict.fromkeys(tools.split()))
from badgrad.bench import command, records, run, stand_ins
for name, home in records.PARTS.items():
    assert pkgutil.resolve_name(home) and records.fingerprint(name)
""")


def test_a_wrong_peer_is_recorded_and_a_wrong_fix_also_fails_the_run(mock_gpu, capsys):
    assert main(["bench", "swiglu"]) == 0
    record = read_records()["swiglu"]
    assert (state(record), record.hardware) == ("fresh", "Mock GPU")
    assert [result.status for result in record.results] == ["wrong", "ok"]
    assert main(["bench", "attention"]) == 1
    assert "FAILED attention, 4, badgrad: error 0.5" in capsys.readouterr().err
    assert read_records()["attention"].results[0].status == "wrong"


def test_a_finished_part_survives_an_interruption(mock_gpu, monkeypatch, tmp_path, capsys):
    def run_part(name, *_):
        if name == "attention":
            raise KeyboardInterrupt
        return mock_record(name)

    monkeypatch.setattr(run, "run_part", run_part)
    assert main(["bench", "fp8-linear", "attention", "--out", "out"]) == 130
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files == [tmp_path / "out/bench/fp8-linear.json"]
    assert read_records(tmp_path / "out")["fp8-linear"] == mock_record("fp8-linear")
    assert "met: Speed / nn.Linear's, large (2.500, at least 1.4)" in capsys.readouterr().out


def test_installed_it_writes_under_the_current_folder(mock_gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(Home, "installed", True)
    assert main(["bench", "swiglu"]) == 0
    assert read_records(tmp_path / "_build/evidence")["swiglu"]


def test_a_bad_destination_is_found_before_anything_runs(mock_gpu, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["bench", "swiglu", "--out", "file"]) == 1
    assert capsys.readouterr().out == ""


def test_a_rehearsal_outlives_a_crash_a_hang_and_a_broken_device(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(PARTS, "swiglu", "bench_mocks:FATAL")
    assert main(["bench", "swiglu", "--rehearse", "--timeout", "10"]) == 1
    printed = capsys.readouterr()
    assert printed.out.count("breaks the device failed; badgrad ok") == 2
    for reason in "The process died", "No answer in 10 s", "RuntimeError: an illegal memory":
        assert printed.err.count(f"At 4, and not tried after it: {reason}") == 2
    assert " ms" not in printed.out
    assert not list(tmp_path.iterdir()) and not multiprocessing.active_children()


def test_a_crash_while_timing_fails_that_case_alone(mock_gpu, monkeypatch, capsys):
    def time(self, benchmark, case, contenders, real=worker.Worker.time):
        if case.sizes == (4,):
            raise worker.WorkerLostError("The process died")
        return real(self, benchmark, case, contenders)

    monkeypatch.setattr(worker.Worker, "time", time)
    assert main(["bench", "swiglu", "--rehearse"]) == 1
    printed = capsys.readouterr().out
    assert (
        "4: peer failed; badgrad failed" in printed and "8: peer wrong; badgrad ok" in printed
    )
