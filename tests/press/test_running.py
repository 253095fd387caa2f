"""`badgrad run` and `build`, above all when something goes wrong."""

import json
import os
import signal

import pytest

from badgrad.press.execute import MOST_JOBS
from toybook import cell, is_gone, wait_until, wait_while_running

START_A_CHILD = """
import os, pathlib, subprocess, time
child = subprocess.Popen(["sleep", "600"])
pathlib.Path(f"{child.pid}.partial").write_text(f"{os.getpid()} {child.pid}")
os.rename(f"{child.pid}.partial", f"{child.pid}.pids")
"""
MEET = """
import os, time
open("{}", "w").close()
while not os.path.exists("{}"):
    time.sleep(0.1)
"""
COUNT_RUNS = "open('runs', 'a', buffering=1).write('run\\n');"


def assert_nothing_left_running(toy):
    pids = [pid for path in toy.root.glob("*.pids") for pid in path.read_text().split()]
    assert pids
    for pid in pids:
        wait_until(lambda pid=pid: is_gone(pid), seconds=10)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("raise ValueError('no such luck')", "ValueError: no such luck"),
        ("time.sleep(600)", "Timed out after 8 s"),
        ("os._exit(1)", "The kernel died"),
        ("raise SystemExit(0)", "exited before the notebook's end"),
    ],
)
def test_a_failure_is_located_and_the_rest_still_runs(toy, code, reason):
    toy.add("bad", cell(START_A_CHILD + "print(6 * 7)"), cell(code), cell("print('after')"))
    toy.add("good", cell("print(device, 7 * 8)"))
    printed = toy.badgrad("run", "--device", "cpu", "--timeout", "8", status=1)
    assert f"FAILED bad: code cell 3 of 4\n    {code}\n" in printed
    assert reason in printed
    assert "Traceback" not in printed
    assert '"42\\n"' in (toy.root / "_build/executed/bad.ipynb").read_text()
    assert '"cpu 56\\n"' in (toy.root / "_build/executed/good.ipynb").read_text()
    assert_nothing_left_running(toy)


def test_build_executes_only_what_changed(toy):
    def runs_after(*args, **variables):
        toy.badgrad(*args, "--device", "cpu", **variables)
        return len((toy.root / "runs").read_text().split())

    helper = toy.write("src/badgrad/reader/answer.py", "ANSWER = 41 * 41\n")
    code = cell(f"from badgrad.reader.answer import ANSWER\nprint(ANSWER)\n{COUNT_RUNS}")
    toy.add("one", "Old prose.", code)
    assert runs_after("build") == 1
    toy.add("one", "New prose.", code)
    assert runs_after("build", TRITON_INTERPRET="1") == 1  # As pytest's workers inherit it.
    assert "New prose." in toy.page("one")
    assert "1681" in toy.page("one")
    helper.write_text("ANSWER = 43 * 43 + 0\n")
    assert runs_after("build") == 2
    assert "1849" in toy.page("one")
    assert runs_after("run") == 3
    assert runs_after("build", TRITON_DEBUG="1") == 4


def test_building_one_chapter_keeps_links_to_the_others(toy):
    toy.add("one", "See [two](two.md).", cell("print(1)"))
    toy.add("two", cell("raise ValueError"))
    toy.badgrad("build", "one", "--device", "cpu")
    assert 'href="two.html"' in toy.page("one")
    assert "did not execute this chapter" in toy.page("two")


def test_a_failed_or_interrupted_build_leaves_the_site(toy):
    toy.add("one", "The first edition.")
    toy.badgrad("build", "--device", "cpu")
    before = toy.page("one")

    toy.add("one", "A [broken link](nowhere.md).")
    assert "nowhere.md" in toy.badgrad("build", "--device", "cpu", status=1)
    toy.add("one", cell("1 / 0"))
    for _ in range(2):  # A failed run is never reused.
        assert "ZeroDivisionError" in toy.badgrad("build", "--device", "cpu", status=1)

    toy.add("one", "The second edition.")
    process = toy.start("build", "--device", "cpu")
    wait_while_running(process, lambda: list(toy.root.glob("_build/.site-*/_build")))
    process.terminate()
    assert process.wait(60) == 130
    assert toy.page("one") == before
    assert sorted(path.name for path in (toy.root / "_build").iterdir()) == ["executed", "html"]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_stops_the_kernel_and_its_children(toy, sent):
    for number in range(MOST_JOBS):
        toy.add(f"slow{number}", cell(START_A_CHILD + "time.sleep(600)"))
    toy.add("queued", cell(COUNT_RUNS))
    process = toy.start("run", "--device", "cpu")
    wait_while_running(process, lambda: list(toy.root.glob("*.pids")))
    process.send_signal(sent)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert_nothing_left_running(toy)
    assert not (toy.root / "runs").exists()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_chapters_share_the_cores_but_not_a_gpu(toy):
    toy.add("one", cell(MEET.format("one", "two")))
    toy.add("two", cell(MEET.format("two", "one")))
    toy.mock_gpu()
    printed = toy.badgrad("run", "--device", "cuda", "--timeout", "3", status=1)
    assert "FAILED one" in printed and "FAILED two" not in printed
    for name in "one", "two":
        (toy.root / name).unlink()
    toy.badgrad("run", "--device", "cpu", "--timeout", "60")


def test_a_users_own_python3_kernel_is_not_used(toy):
    spec = {"argv": ["false"], "display_name": "Another Python", "language": "python"}
    toy.write("jupyter/kernels/python3/kernel.json", json.dumps(spec))
    toy.add("one", cell("print(1)"))
    toy.badgrad("run", "--device", "cpu", JUPYTER_PATH=str(toy.root / "jupyter"))


def test_a_kernel_starts_though_every_free_port_is_taken_first(toy):
    # A port that is picked never comes free again, as when a second kernel picks it too.
    keep_ports = "import socket\nheld = []\nsocket.socket.close = lambda s: held.append(s)\n"
    toy.write("src/sitecustomize.py", keep_ports)
    toy.add("one", cell("import sitecustomize; print(type(sitecustomize.held).__name__)"))
    toy.badgrad("run", "--device", "cpu")
    assert '"list\\n"' in (toy.root / "_build/executed/one.ipynb").read_text()


def test_a_kernel_that_cannot_start_fails_its_chapter_and_not_the_command(toy):
    toy.write("src/ipykernel_launcher.py", "raise SystemExit(1)")
    toy.add("one", cell("print(1)"))
    toy.add("two", cell("print(2)"))
    printed = toy.badgrad("run", "--device", "cpu", status=1)
    assert "2 of 2 chapters failed" in printed and "Traceback" not in printed
    assert printed.count("Jupyter gave up: Kernel died before replying") == 2


def test_refusals_come_before_any_execution(toy):
    toy.add("stale-cache", cell(COUNT_RUNS))
    toy.add("other", cell(COUNT_RUNS))
    assert "Did you mean: stale-cache\n" in toy.badgrad("run", "other", "stael-cache", status=1)
    assert "are: stale-cache, other" in toy.badgrad("lab", "zzz", status=1)
    assert "no CUDA" in toy.badgrad(
        "run", "--device", "cuda", status=1, CUDA_VISIBLE_DEVICES=""
    )
    assert "--timeout" in toy.badgrad("run", "--timeout", "0", status=2)
    mine = toy.write("mine/html/index.html", "my own site")
    assert "not a built site" in toy.badgrad("build", "--device=cpu", "--out=mine", status=1)
    assert mine.read_text() == "my own site"
    assert not (toy.root / "runs").exists()
