"""Run small scripts in a folder of their own, with and without `badgrad watch`."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from support import environment

WATCH = "-m", "badgrad", "watch"
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"
SUMMARY = "badgrad watch, after"
TRAINING = """
import os, signal, sys, time, torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)

def train(steps=6, clear=True):
    for _ in range(steps):
        if clear:
            optimizer.zero_grad()
        model(torch.randn(3, 4)).pow(2).mean().backward()
        optimizer.step()
"""
FAULTY = TRAINING + "train(clear=False)\n"
ITS_RULE = ["gradient-not-cleared"]


@dataclass
class Folder:
    path: Path

    def __truediv__(self, name):
        return self.path / name

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(text)

    def start(self, *arguments, script=None, variables=(), **options):
        if script is not None:
            self.write("train.py", script)
        settings = environment(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1") | dict(variables)
        settings["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.path}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=settings, text=True, **pipes | options)

    def python(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def watch(self, *arguments, launcher=(), **options):
        report = self / "report.json"
        done = self.python(*launcher, *WATCH, "--json", report, *arguments, **options)
        assert done.stderr.count(SUMMARY) == 1 and "itself" not in done.stderr, done.stderr
        done.report = json.loads(report.read_text())
        done.rules = [finding["rule"] for finding in done.report["findings"]]
        assert done.stderr.count("badgrad watch: ") == len(done.rules), done.stderr
        return done

    def wait_for(self, name):
        deadline = time.monotonic() + 120
        while not (self / name).exists():
            assert time.monotonic() < deadline, f"{name} was never made"
            time.sleep(0.02)


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
