"""The command `badgrad explain`: its files, its text and its JSON."""

import gzip
import json
import lzma
import re
import subprocess
import sys

import pytest

from badgrad.cli import main
from sample_crashes import CRASH, LINE, ODD, STEPS, TOP, prefixed
from sample_logs import IN_PLACE, LOGS, MEMORY
from support import environment

KNOWN = "Found: one of the variables needed"


def explain(*args, log=b"", **settings):
    command = [sys.executable, "-X", "importtime", "-m", "badgrad", "explain", *args]
    done = subprocess.run(command, input=log, capture_output=True, env=environment(**settings))
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.fixture
def said(tmp_path, capsys, monkeypatch):
    """The answer to files of the given names and contents."""
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `main` takes over SIGTERM.

    def run(*options, **files):
        paths = {tmp_path / name.replace("_", "."): text for name, text in files.items()}
        for path, text in paths.items():
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        status = main(["explain", *options, *map(str, paths)])
        printed = capsys.readouterr()
        assert bool(status) == bool(printed.err)
        return printed.out + printed.err

    return run


def test_a_known_crash_from_a_pipe():
    log = f"token=$(secret)\n{prefixed('[rank2]: ', CRASH.replace(ODD, IN_PLACE))}"
    status, printed, imports = explain(log=log.encode())
    assert status == 0
    assert printed.startswith(KNOWN)
    assert "This RuntimeError on rank 2 ended the run." in printed and LINE in printed
    assert "badgrad lab inplace-on-saved-tensor" in printed and "If so:" in printed
    assert "secret" not in printed and "main()" not in printed
    assert not re.search(r"\| +(torch|papermill)\b", imports)


def test_an_unknown_crash_is_quoted_and_not_taken_for_a_silent_run(said):
    printed = " ".join(said(run_log=STEPS + CRASH).split())
    assert printed.startswith(f"Found: {ODD}") and LINE in printed
    assert "not in the book's catalogue" in printed and "badgrad watch --trace" in printed
    assert "without an error" not in printed
    (row,) = json.loads(said("--json", run_log=CRASH))
    assert (row["slug"], row["title"], row["test"], row["certain"]) == (None, ODD, None, False)


def test_json_has_the_causes_of_the_text_in_their_order(said):
    log = "\n".join(LOGS)
    rows, text = json.loads(said("--json", run_log=log)), said(run_log=log)
    numbered = re.findall(r"(?s)\n\n  \d+\. (.*?)\n +(?:For|Against|Test):", text)
    assert [row["title"].split() for row in rows] == [title.split() for title in numbered]
    assert all(row["remedy"] and row["test"] for row in rows)
    assert None in {row["slug"] for row in rows} != {None}


def test_a_log_without_a_crash(said):
    nothing = " ".join(said(run_log=STEPS).split())
    assert "badgrad watch" in nothing and "badgrad.check" in nothing and "zcat" not in nothing
    assert said(run_log=" \r\n").startswith("The log is empty")
    assert json.loads(said("--json", run_log=STEPS)) == []


def test_one_file_for_each_rank(said):
    printed = said(
        rank0_log=f"{TOP}RuntimeError: Connection closed by peer", rank1_log=IN_PLACE
    )
    assert printed.startswith(KNOWN)
    assert re.search(r"It is in the file \S*rank1\.log", printed)
    assert "only follows" in printed


def test_a_compressed_log(said):
    packed = gzip.compress(IN_PLACE.encode())
    assert said(run_log_gz=packed) == said(run_log=IN_PLACE) == said(plain_gz=IN_PLACE)
    assert explain(log=packed)[1].startswith(KNOWN)
    assert "run.log.gz is damaged" in said(run_log_gz=packed[:-20])
    assert "Unpack it first" in said(run_xz=lzma.compress(IN_PLACE.encode()))


def test_a_notebooks_outputs_are_read_and_its_source_is_not(said):
    outputs = [
        {"output_type": "stream", "text": ["Applying Liger", " kernels\n"]},
        {"output_type": "display_data", "data": {"image/png": "AAAA"}},
        {"output_type": "error", "traceback": ["\x1b[31mCell In[3], line 2\x1b[0m", IN_PLACE]},
    ]
    cells = [
        {"cell_type": "markdown", "source": [MEMORY]},
        {"cell_type": "code", "source": [f"print({MEMORY!r})"], "outputs": outputs},
    ]
    printed = said(run_ipynb=json.dumps({"cells": cells}))
    assert printed.startswith(KNOWN) and "Cell In[3]:2" in printed
    assert "a fused loss" in printed and "out of memory" not in printed
    assert explain(log=json.dumps({"cells": cells}).encode())[1] == printed
    for damaged in "{", "[]", '{"cells": [3]}':
        assert "is not a notebook" in said(run_ipynb=damaged)


def test_a_terminal_that_lacks_a_letter():
    status, printed, _ = explain(log="KeyError: '学习率'".encode(), PYTHONIOENCODING="ascii")
    assert (status, printed.splitlines()[0]) == (0, r"Found: KeyError: '\u5b66\u4e60\u7387'")


def test_a_missing_file(tmp_path):
    status, _, complaint = explain(tmp_path / "absent.log")
    assert status == 1
    assert "No such file or directory" in complaint
    assert "Traceback" not in complaint


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "badgrad", "explain"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        process.stdout.close()
        assert process.communicate(IN_PLACE.encode())[1] == b""
    assert process.returncode == 141
