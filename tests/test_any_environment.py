"""The tools run without Triton, NumPy or a new torch, and the fixes say what they lack."""

import pytest

import badgrad
from badgrad.measure import versions
from support import run_python

WITHOUT = "import sys; sys.modules.update(dict.fromkeys({}))\n".format


def test_explain_and_repro_need_no_torch(tmp_path):
    (log := tmp_path / "log").write_text("Trying to backward through the graph a second time")
    commands = [["explain", str(log)], ["repro", "backward-twice"]]
    code = f"from badgrad.cli import main\nsys.exit(any(map(main, {commands})))"
    printed = run_python(WITHOUT(["torch", "triton", "numpy", "cloudpickle"]) + code)
    assert "backward-twice" in printed and "import torch" in printed


def test_check_and_watch_need_only_torch():
    run_python(
        WITHOUT(["triton", "numpy", "pydantic", "yaml"])
        + """
import torch, badgrad
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
report = badgrad.check(model, torch.randn(3, 4), skip="compile", seconds=600)
assert report.ok, report
with badgrad.watch() as run:
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(6):
        optimizer.zero_grad()
        model(torch.randn(3, 4)).sum().backward()
        optimizer.step()
assert run.report.ok and "same-randomness" in run.report.passed, run.report
"""
    )


@pytest.fixture
def installed(monkeypatch):
    return lambda **releases: monkeypatch.setattr(versions, "release_of", releases.get)


@pytest.mark.parametrize("name", sorted({*badgrad.__all__} - {"check", "watch"}))
def test_a_fix_on_an_old_torch_says_what_to_install(installed, name):
    installed(torch=(2, 6), triton=(3, 2))
    with pytest.raises(ImportError, match=rf"{name} needs torch 2\.11.*has 2\.6.*\[kernels\]"):
        getattr(badgrad, name)


def test_without_triton_only_the_kernels_refuse():
    if lack := versions.shortfall("torch", versions.TORCH_FOR_FIXES):
        pytest.skip(lack)
    printed = run_python(
        WITHOUT(["triton"])
        + """
import badgrad
for name in badgrad.__all__:
    try:
        getattr(badgrad, name)
        print(name)
    except ImportError as error:
        assert "needs triton 3.6" in str(error) and "badgrad[kernels]" in str(error), error
"""
    )
    fixes = {"CausalSelfAttention", "checkpoint_blocks", "estimate_memory", "largest_batch"}
    assert {*printed.split()} == fixes | {"check", "watch"}


@pytest.mark.parametrize("name", ["check", "watch"])
def test_a_tool_names_its_floor_and_no_extra(installed, name):
    installed(torch=(2, 3))
    with pytest.raises(
        ImportError, match=r"needs torch 2\.4 or later, and this Python has 2\.3\.$"
    ):
        getattr(badgrad, name)


def test_one_missing_package_is_named_and_no_extra():
    code = "from badgrad.cli import main\nsys.stderr = sys.stdout\nmain(['explain'])"
    printed = run_python(WITHOUT(["yaml"]) + code)
    assert printed == "badgrad: explain needs yaml. pip install pyyaml\n"
