"""A program written against release 520e280. Add to it, but never change what is here.

python program.py store FOLDER   with that release on the path: how stored/ was made
python program.py open FOLDER    with today's code
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import badgrad
from badgrad.reader.expect import BugNotReproduced, must_raise, must_reproduce, relative_error
from badgrad.reader.language_model import LanguageModel, batches, train
from badgrad.reader.machine import set_up
from badgrad.reader.ranks import RankFailed, run_ranks
from badgrad.reader.tables import show_table


def modules():
    def stack():
        return nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in "ab"))

    torch.manual_seed(0)
    return nn.ModuleDict(
        {
            "swiglu": badgrad.SwiGLU(16, 8, 16, bias=True),
            "fp8": badgrad.Fp8Linear(16, 16, bias=True),
            "attention": badgrad.CausalSelfAttention(16, num_heads=2),
            "full": badgrad.checkpoint_blocks(stack(), "full"),
            "selective": badgrad.checkpoint_blocks(stack(), mode="selective", every=2),
            "loss": badgrad.CrossEntropyLoss(torch.rand(16), label_smoothing=0.1),
            "head": badgrad.LinearCrossEntropyLoss(ignore_index=3, reduction="sum"),
        }
    )


def results(model):
    """Two losses and every gradient, as one vector."""
    x, target = torch.arange(64.0).sin().view(1, 4, 16), torch.tensor([1, 3, 5, 7])
    for name in "swiglu", "fp8", "attention", "full", "selective":
        x = x + model[name](x)
    losses = model["loss"](x[0], target), model["head"](x[0], model["fp8"].weight, target)
    grads = torch.autograd.grad(sum(losses), list(model.parameters()))
    return torch.cat([tensor.detach().ravel() for tensor in (*losses, *grads)])


def store(folder):
    model = modules()
    for parameter in model.parameters():
        parameter.detach().mul_(1.5)  # So that a load which does nothing is noticed.
    torch.save(model, folder / "modules.pt")
    torch.save({"state": model.state_dict(), "results": results(model)}, folder / "state.pt")


def open_stored(folder):
    stored, loaded = torch.load(folder / "state.pt"), modules()
    assert relative_error(results(loaded), stored["results"]) > 0.1
    loaded.load_state_dict(stored["state"])
    for model in loaded, torch.load(folder / "modules.pt", weights_only=False):
        assert relative_error(results(model), stored["results"]) < 0.01


def call_the_functions():
    hidden, head = torch.randn(8, 4, requires_grad=True), torch.randn(32, 4)
    target, options = torch.arange(8), {"ignore_index": 1, "label_smoothing": 0.1}
    options |= {"weight": torch.rand(32), "reduction": "none"}
    exact = F.cross_entropy(hidden @ head.T, target, **options)
    fused = badgrad.linear_cross_entropy(hidden, head, target, bias=None, **options)
    for loss in fused, badgrad.cross_entropy(hidden @ head.T, target, **options):
        assert relative_error(loss, exact) < 1e-5

    report = badgrad.check(torch.sin, (hidden,), {}, reference=torch.cos, probes=["reference"])
    assert not report.ok and not report.not_checked
    assert (report.findings[0].probe, report.findings[0].error > 0.1) == ("reference", True)
    assert badgrad.check(nn.Linear(4, 4), hidden, probes=["writes", "strides"]).ok

    estimate = badgrad.estimate_memory(
        nn.Linear(4, 4), torch.ones(8, 4), loss_fn=lambda m, x: m(x).sum(), device="cpu"
    )
    assert estimate.peak >= 4 * 20 * 4


def rank_plus(device, number):
    return dist.get_rank() + 1 / number


def use_the_reader(machine):
    from program import rank_plus

    assert machine.pick(cpu=1, cuda=2) == 1 and not machine.gpu_or_skip()
    show_table({"row": {"column": 1.0}}, corner="corner")
    with must_raise(BugNotReproduced, match="a claim"):
        must_reproduce(False, "a claim")
    assert train(LanguageModel(), batches(2, machine.device)).shape == (2,)
    assert run_ranks(rank_plus, 2, world_size=2, device="cpu", timeout=600) == [0.5, 1.5]
    with must_raise(RankFailed, match="ZeroDivisionError"):
        run_ranks(rank_plus, 0, world_size=1)


def run_the_command():
    def output(*args, text=None):
        command = [sys.executable, "-m", "badgrad", *args, "--json"]
        return json.loads(subprocess.check_output(command, input=text, text=True))

    rows = {row["slug"]: row for row in output("list")}
    assert rows["rope-in-bf16"].keys() >= {"slug", "title", "kind", "gpu"}
    log = "ImportError: cannot import name 'CheckpointPolicy' from 'torch.utils.checkpoint'"
    first = output("explain", "-", text=log)[0]
    assert first["title"] == rows["selective-checkpoint-oom"]["title"]


if __name__ == "__main__":
    machine = set_up("cpu", "numpy")
    {"store": store, "open": open_stored}[sys.argv[1]](Path(sys.argv[2]))
    call_the_functions()
    use_the_reader(machine)
    run_the_command()
