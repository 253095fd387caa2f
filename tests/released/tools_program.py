"""A program written from the manual of 610fa95. Add to it, but never change what is here.

python tools_program.py store FOLDER   with that release on the path: how stored/ was made
python tools_program.py open FOLDER    with today's code
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import badgrad
from badgrad.checker.probes import GIVEN, PROBES

# Its numbers come from sines, so that they do not depend on a release of torch.
SCRIPT = """
import sys, torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))
head = nn.Linear(4, 4)  # A second model.
weights = [*model.parameters(), *head.parameters()]
for index, weight in enumerate(weights):
    weight.data = (torch.arange(weight.numel()) ** 2 + index).sin().view_as(weight) / 2
optimizer = torch.optim.SGD(weights, lr=0.01)
for step in range(1, 7):
    if step == 4 and "--new-eps" in sys.argv:
        model[1].eps = 0.1
    x = (torch.arange(128) ** 2 + step).sin().view(16, 8)
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(model(x)), x[:, :4].argmax(1)).backward()
    optimizer.step()
"""


def watch_script(*options, flags=()):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        command = [sys.executable, "-m", "badgrad", "watch", "--json", "out.json", *options]
        subprocess.run([*command, "train.py", *flags], cwd=folder, check=True)
        return json.loads(Path(folder, "out.json").read_text())


def store(folder):
    watch_script("--save", folder / "run.jsonl")


def open_stored(folder):
    same = watch_script("--steps", "5", "--against", folder / "run.jsonl")
    assert not same["findings"] and "runs-differ" not in same["not_checked"]
    (finding,) = watch_script("--against", folder / "run.jsonl", flags=["--new-eps"])[
        "findings"
    ]
    assert finding.keys() >= {"rule", "where", "step", "chapter", "message"}
    assert (finding["rule"], finding["where"], finding["step"]) == ("runs-differ", "1", 4)


def check_as_the_manual_does():
    def pool(tokens, mask):
        return (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    eager = [probe for probe in PROBES if probe not in ("compile", *GIVEN)]
    tokens = torch.randn(2, 5, 6, requires_grad=True)
    args = tokens, torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    report = badgrad.check(pool, args, probes=eager, seconds=600)
    (finding,) = report.findings
    assert not report.ok and report.not_checked == {} and "Repeat:" in str(report)
    assert (finding.probe, finding.tensor, finding.error) == ("empty_rows", "output", torch.inf)
    assert finding.chapter == "nan-through-masks"
    for expect in ["empty_rows"], ["empty_rows: output"], [finding]:
        assert badgrad.check(pool, args, probes=["empty_rows"], expect=expect, strict=True).ok

    convolution = nn.Conv1d(5, 5, kernel_size=3, padding=1)
    assert badgrad.check(convolution, (tokens,), probes=eager, independent=0, seconds=600).ok
    for promise in {"causal": 2}, {"segments": (2, [2, 4])}:
        (finding,) = badgrad.check(
            convolution, (tokens,), probes=["writes"], **promise
        ).findings
        assert finding.probe in promise


def watch_as_the_manual_does():
    with badgrad.watch() as run:
        model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 10))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        model[2] = nn.Linear(32, 4)
        for _ in range(8):
            optimizer.zero_grad()
            model(torch.randn(16, 8)).square().mean().backward()
            optimizer.step()
    (found,) = run.report.findings
    assert (found.rule, found.where, found.step) == ("not-in-optimizer", "2.weight", 4)
    assert found.chapter == "stale-optimizer-parameters" and "optimizer" in found.message
    assert not run.report.ok and "same-data" in run.report.not_checked


if __name__ == "__main__":
    torch.manual_seed(0)
    {"store": store, "open": open_stored}[sys.argv[1]](Path(sys.argv[2]).resolve())
    check_as_the_manual_does()
    watch_as_the_manual_does()
