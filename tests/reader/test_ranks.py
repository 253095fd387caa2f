"""The launcher returns each rank's result, explains failures, and leaves no process behind."""

import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

from badgrad.reader import ranks
from badgrad.reader.ranks import RankFailed, run_ranks
from rank_workers import add_up, leave_a_wrapper_in_a_cycle, misbehave
from support import environment


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_ended(folder, count):
    pids = [int(path.name) for path in folder.iterdir()]
    assert len(pids) == count
    wait_until(lambda: not any(map(is_running, pids)), 10)


def test_results_come_back_in_rank_order():
    expected = [{"rank": rank, "total": 21, "backend": "gloo"} for rank in range(2)]
    handler = signal.getsignal(signal.SIGINT)
    assert run_ranks(add_up, 10, "backend") == expected
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_worker_and_its_classes_may_be_defined_in_a_cell():
    cell = {"__name__": "__main__"}
    source = """
import torch, torch.distributed as dist
FACTOR = 3
class Scaled(torch.nn.Module):
    def forward(self, x):
        return FACTOR * x
def worker(device, make):
    return make(), make()(torch.tensor(dist.get_rank() + 1))
"""
    exec(source, cell)
    results = run_ranks(cell["worker"], cell["Scaled"])
    assert [(type(m), y.item()) for m, y in results] == [(cell["Scaled"], n) for n in (3, 6)]


@pytest.mark.gpu
def test_gpus_use_nccl_and_results_come_back_on_the_cpu():
    count = min(2, torch.cuda.device_count())
    for result in run_ranks(add_up, 10, "backend", world_size=count, device="cuda"):
        assert (result["backend"], result["total"].device.type) == ("nccl", "cpu")
        assert result["total"] == sum(range(10, 10 + count))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)^rank 1 raised KeyError: 'no such layer'.*last words.*in misbehave"),
        ("crash", r"(?s)^rank 1 was killed by signal 9.*last words"),
    ],
)
def test_the_rank_that_failed_first_is_blamed(how, message, tmp_path):
    with pytest.raises(RankFailed, match=message):
        run_ranks(misbehave, how, tmp_path)
    assert_all_ended(tmp_path, 4)


def test_leaving_without_a_result_is_a_failure(tmp_path):
    with pytest.raises(RankFailed, match="rank 0 exited with status 0"):
        run_ranks(misbehave, "exit", tmp_path, world_size=1)
    assert_all_ended(tmp_path, 2)


def test_the_time_limit_shows_where_each_rank_is_stuck(tmp_path, monkeypatch):
    def wait(context, timeout, period):  # Time runs out once both ranks are under way.
        wait_until(lambda: len(list(tmp_path.iterdir())) == 4, 300)

    monkeypatch.setattr(ranks.elastic.PContext, "wait", wait)
    stacks = r"(?s)not finish in 5 s.*Rank 0.*in misbehave.*Rank 1.*in misbehave"
    with pytest.raises(RankFailed, match=stacks):
        run_ranks(misbehave, "hang", tmp_path, timeout=5)
    assert_all_ended(tmp_path, 4)


def test_ranks_end_when_the_launcher_is_killed(tmp_path):
    (pids := tmp_path / "pids").mkdir()
    code = f"""
from badgrad.reader.ranks import run_ranks
from rank_workers import misbehave
run_ranks(misbehave, "hang", {str(pids)!r}, world_size=1)
"""
    env = environment(TMPDIR=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", code], env=env) as launcher:
        try:
            wait_until(lambda: len(list(pids.iterdir())) == 2, 300)
        finally:
            launcher.kill()
    assert_all_ended(pids, 2)


def test_the_same_worker_runs_under_torchrun():
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "badgrad.reader.rank_main", "rank_workers:add_up", "10", "backend"]
    env = environment(GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for rank in range(2):
        expected = {"rank": rank, "total": torch.tensor(21), "backend": "gloo"}
        assert f"rank {rank}: {expected}" in done.stdout


@pytest.mark.parametrize(
    ("worker", "options", "message"),
    [
        (add_up, {"device": "tpu"}, "device must be 'cpu' or 'cuda', got 'tpu'"),
        (add_up, {"world_size": 0}, "world_size must be a positive integer, got 0"),
        (add_up, {"timeout": 0}, "timeout must be a positive number"),
        (add_up, {"device": "cuda", "world_size": 999}, "NCCL needs one for each rank"),
    ],
)
def test_bad_arguments(worker, options, message):
    with pytest.raises(ValueError, match=message):
        run_ranks(worker, **options)


def test_a_wrapper_is_freed_before_its_group(tmp_path):
    """The other way round, the rank can hang."""
    run_ranks(leave_a_wrapper_in_a_cycle, tmp_path / "note", world_size=1)
    assert (tmp_path / "note").read_text() == "True"
