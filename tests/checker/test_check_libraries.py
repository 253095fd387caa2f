"""Real code: our fixes pass, Liger's live faults are found, and PyTorch raises no alarm."""

import os
from functools import partial

import pytest
import torch

import badgrad
from badgrad.chapters.check_your_kernel.specimens import leaf
from badgrad.fixes.linear_cross_entropy import chunks_save_memory
from checking import found_by
from support import DEVICE

FIXES = {
    "cross_entropy": lambda: (badgrad.cross_entropy, (leaf(2, 9), torch.tensor([7, 2]))),
    "cross_entropy, per token": lambda: (
        partial(badgrad.cross_entropy, reduction="none", label_smoothing=0.1),
        (leaf(2, 9), torch.tensor([7, 2])),
    ),
    "SwiGLU": lambda: (badgrad.SwiGLU(8, 16), (leaf(4, 8),)),
    "Fp8Linear": lambda: (badgrad.Fp8Linear(16, 16), (leaf(16, 16),)),
    "linear_cross_entropy, whole": lambda: fused_loss(width=4, in_chunks=False),
    "linear_cross_entropy, in chunks": lambda: fused_loss(width=1, in_chunks=True),
    "CausalSelfAttention": lambda: (badgrad.CausalSelfAttention(16, 2), (leaf(2, 5, 16),)),
    "checkpoint_blocks, selective": lambda: checkpointed("selective"),
    "checkpoint_blocks, full": lambda: checkpointed("full"),
}


# What any sound code that trains must be seen to pass, so that a check of nothing fails.
BASICS = {"uninitialised", "finite", "writes", "upstream", "two_forwards"}


def assert_sound(report, passes=()):
    assert report.ok and BASICS.union(passes) <= set(report.passed), report


def fused_loss(width, in_chunks):
    hidden, head = leaf(2, width), leaf(9, width)
    assert chunks_save_memory(hidden, head) == in_chunks
    return badgrad.linear_cross_entropy, (hidden, head, torch.tensor([7, 2]))


def checkpointed(mode):
    blocks = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()) for _ in range(2)]
    return badgrad.checkpoint_blocks(torch.nn.Sequential(*blocks), mode), (leaf(4, 8),)


@pytest.mark.parametrize("name", FIXES)
def test_every_fix_passes(name):
    with torch.device(DEVICE):
        fn, args = FIXES[name]()
    report = badgrad.check(fn, args, seconds=900)
    assert_sound(report, ["strides", "frozen"] if len(args) > 2 else ["strides"])
    refused = {probe for probe, reason in report.not_checked.items() if "it raises" in reason}
    assert refused <= {"second_backward"}, report  # Selective checkpointing allows only one.


@pytest.mark.skipif(DEVICE == "cuda", reason="needs Triton's interpreter")
def test_what_the_interpreter_cannot_do_is_not_checked():
    report = badgrad.check(*FIXES["SwiGLU"](), probes=["writes", "autocast", "compile"])
    assert report.ok and report.passed == ["writes"]
    assert "only float16 was tried" in report.not_checked["autocast"]
    assert "cannot trace Triton's interpreter" in report.not_checked["compile"]


LIGER = {
    "cross entropy": {"writes", "strides"},
    "fused linear cross entropy": {"frozen", "second_backward"},
    "RMSNorm": {"writes"},
    "SwiGLU": {"writes", "second_backward"},
    "GeGLU": {"writes", "second_backward"},
    "RoPE": {"writes"},
}


@pytest.mark.parametrize("name", LIGER)
def test_ligers_live_faults_are_found(name):
    pytest.importorskip("liger_kernel")
    from badgrad.chapters.check_your_kernel.liger_kernels import liger_kernels

    report = badgrad.check(*liger_kernels(DEVICE)[name], probes=LIGER[name], seconds=600)
    assert {finding.probe for finding in report.findings} == LIGER[name], report


SIZES = {
    "vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "pad_token_id": 0,
}  # fmt: skip


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama", "gemma2", "mixtral", "mamba"])
def test_a_padded_hugging_face_model(family):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES)
    model = transformers.AutoModel.from_config(config).to(DEVICE).train()
    tokens = torch.tensor([[5, 6, 7, 8, 11, 0, 0], [9, 3, 4, 12, 0, 0, 0]], device=DEVICE)
    batch = {"input_ids": tokens, "attention_mask": (tokens != 0).long()}
    report = badgrad.check(model, (), batch, skip="compile", seconds=600)
    assert_sound(report, ["derivative", "checkpoint", "state_dict"])


def test_torchaos_fp8_training():
    float8 = pytest.importorskip("torchao.float8")
    model = torch.nn.Sequential(torch.nn.Linear(16, 16)).to(DEVICE)
    float8.convert_to_float8_training(model, config=float8.Float8LinearConfig(emulate=True))
    assert type(model[0]) is not torch.nn.Linear
    x = torch.randn(16, 16, device=DEVICE)
    assert_sound(badgrad.check(model, x, skip="compile", seconds=600), ["optimizer_step"])


def test_a_nan_from_outside_the_domain_names_that_cause():
    pool, negative = torch.nn.LPPool1d(1.5, 2), -torch.ones(1, 3, 4, device=DEVICE)
    report = badgrad.check(pool, negative, probes=["finite"])
    assert found_by(report) == {"finite"}, report
    assert "power of a negative number" in " ".join(str(report).split())


def test_a_weight_behind_relus_that_are_off_names_that_cause():
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 64, bias=False), torch.nn.ReLU(), torch.nn.Linear(64, 4)
    model = torch.nn.Sequential(torch.nn.Sigmoid(), *layers).to(DEVICE)
    torch.nn.init.uniform_(layers[0].weight, -1.0, -0.1)
    report = badgrad.check(model, torch.randn(8, 2, device=DEVICE), probes=["dead_weight"])
    assert found_by(report) == {"dead_weight"}, report
    assert "ReLUs that are all off" in " ".join(str(report).split())


QUICK = (
    "BatchNorm2d", "CTCLoss", "Conv2d", "CrossEntropyLoss", "Embedding", "GroupNorm", "LSTM",
    "MaxPool2d", "MultiheadAttention", "RMSNorm", "TransformerEncoderLayer",
)  # fmt: skip


def test_pytorchs_own_modules():
    """Set BADGRAD_ALL_MODULES=1 to sweep the whole of `module_db`."""
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_modules import module_db

    reports = {}
    for info in module_db:
        name = info.name.removeprefix("nn.")
        if name not in QUICK and not os.environ.get("BADGRAD_ALL_MODULES"):
            continue
        torch.manual_seed(0)
        samples = info.module_inputs_func(
            info, device=DEVICE, dtype=torch.float32, requires_grad=True, training=True
        )
        build, call = samples[0].constructor_input, samples[0].forward_input
        module = info.module_cls(*build.args, **build.kwargs).to(DEVICE, torch.float32)
        if info.is_lazy:
            module(*call.args, **call.kwargs)
        reports[name] = badgrad.check(
            module, call.args, call.kwargs, skip="compile", seconds=600
        )
    for name in QUICK:
        assert_sound(reports[name])
    # Some samples are empty, or lie outside their module's domain and give NaN.
    assert not {name: r for name, r in reports.items() if found_by(r) - {"finite"}}
