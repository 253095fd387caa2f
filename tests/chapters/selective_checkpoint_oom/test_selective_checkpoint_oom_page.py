"""The code under the page's Fix, on what the page does not run: dropout, and an old torch."""

import re
from copy import deepcopy

import pytest
import torch
from torch import nn

import badgrad
from badgrad.chapters.selective_checkpoint_oom.pinned import compare_modes
from badgrad.measure.memory import saved_bytes
from badgrad.press.environments import read_environment
from badgrad.reader.recomputation import trace_block
from quick_fixes import Block, blocks
from support import DEVICE, ROOT

PAGE = (ROOT / "book/cases/selective-checkpoint-oom.md").read_text()
SECTION = PAGE.split("\n## Fix\n")[1].split("\n## ")[0]
CELLS = re.findall(r"(?ms)^```\{code-cell\} ipython3\n(.*?)^```$", SECTION)
FIX = "\n".join(["from functools import partial", "import torch", *CELLS])

ON_AN_OLD_TORCH = """
import json
from copy import deepcopy
from torch import nn
from badgrad.chapters.selective_checkpoint_oom.pinned import compare_modes

def prepare(model, mode):
    model = deepcopy(model)
    checkpoint_each(model.blocks, mode)
    return model

torch.manual_seed(0)
block, x = nn.Sequential(nn.Linear(4, 4), nn.SiLU(inplace=True)), torch.randn(5, 4)
gradient = lambda output: torch.autograd.grad(output.sum(), block[0].weight)[0]
exact, pasted = gradient(block(x)), {"blocks": [block], "x": x}
exec(QUICK_FIX, pasted)
try:
    in_place = "right" if gradient(run_selective(block, x)).allclose(exact) else "wrong"
except RuntimeError as error:
    in_place = str(error)
quick_fix = gradient(pasted["x"]).equal(exact)
print(json.dumps({"modes": compare_modes(prepare), "in place": in_place, "quick": quick_fix}))
"""


def mlp(mode):
    block = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Dropout(), nn.Linear(32, 8))
    Block(FIX).paste()["checkpoint_each"]([block], mode)
    return block.to(DEVICE)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("mode", ["full", "selective"])
def test_dropout_and_autocast_change_no_bit(mode, autocast):
    def gradients(mode):
        torch.manual_seed(0)
        block, x = deepcopy(mlp(mode)), torch.randn(5, 8, device=DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
            loss = block(x).square().sum()
        return torch.autograd.grad(loss, list(block.parameters()))

    torch.testing.assert_close(gradients(mode), gradients("none"), rtol=0, atol=0)


@pytest.mark.parametrize("packaged", [False, True])
def test_two_calls_inside_one_autocast(packaged):
    def gradients(mode, cache):
        torch.manual_seed(0)
        block = mlp("none" if packaged else mode)
        if packaged:
            badgrad.checkpoint_blocks(nn.ModuleList([block]), mode)
        with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=cache):
            loss = block(block(torch.randn(5, 8, device=DEVICE))).square().sum()
        return torch.autograd.grad(loss, list(block.parameters()))

    for mode, cache in ("selective", False), ("full", True):
        torch.testing.assert_close(
            gradients(mode, cache), gradients("none", cache), rtol=0, atol=0
        )
    if torch.__version__.startswith("2.13."):
        with pytest.raises(RuntimeError, match="not found in storage"):
            gradients("selective", cache=True)


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="got 'op'"):
        mlp("op")(torch.ones(8, device=DEVICE))


def test_saved_tensors_hooks_miss_what_the_policy_keeps():
    x = torch.randn(5, 8, device=DEVICE, requires_grad=True)
    full, selective = mlp("full"), mlp("selective")
    assert saved_bytes(selective, x) == saved_bytes(full, x)
    assert not any(output.kept for output in trace_block(full, x))
    assert any(output.kept for output in trace_block(selective, x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "in_place"),
    [("torch-2.3.1", "wrong"), ("torch-2.4.1", "wrong"), ("torch-2.5.1", "has been mutated")],
)
def test_an_old_torch(name, in_place):
    environment = read_environment(ROOT / "book/environments", name)
    if not environment.ready:
        pytest.skip(f"needs {name}: badgrad record --pinned selective-checkpoint-oom")
    quick_fix = blocks("selective-checkpoint-oom")[0].code
    script = f"QUICK_FIX = {quick_fix!r}\n{FIX}\n{ON_AN_OLD_TORCH}"
    found = environment.run(["-c", script], timeout=300)
    torch.testing.assert_close(found["modes"], compare_modes(), rtol=1e-5, atol=0)
    assert in_place in found["in place"]
    assert found["quick"], "the first Quick fix changed a gradient"
