"""The quick fixes, against attention written out in float64."""

import pytest
import torch
from torch._dynamo.exc import Unsupported

from attention_reference import assert_matches, exact_attention, exact_layer, in_float64
from badgrad.measure.dynamo_graphs import RecordingBackend
from quick_fixes import Block, blocks
from support import DEVICE

sdpa, disable, whole_layer = blocks("compile-fsdp-attention")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_sdpa_takes_and_returns_the_layout_of_xformers():
    q, k, v = qkv = [torch.randn(2, 10, 4, 16, device=DEVICE).requires_grad_() for _ in "qkv"]
    out, leaves = sdpa.paste(q=q, k=k, v=v)["out"], [in_float64(t) for t in qkv]
    exact, upstream = exact_attention(*leaves), torch.randn_like(out)
    assert_matches(
        [out, *torch.autograd.grad(out, qkv, upstream)],
        [exact, *torch.autograd.grad(exact, leaves, upstream.double())],
        torch.float32,
    )


def test_sdpa_without_the_transposes_takes_tensors_with_no_heads():
    x = torch.randn(2, 10, 16, device=DEVICE)
    out = Block(sdpa.code.replace(".transpose(1, 2)", "")).paste(q=x, k=x, v=x)["out"]
    exact = exact_attention(*3 * [x.double().unsqueeze(2)]).squeeze(2)
    assert_matches([out], [exact], torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_whole_layer_is_right_and_compiles_to_one_graph(dtype):
    x = torch.randn(2, 10, 64).to(DEVICE, dtype)
    names = whole_layer.paste(x=x, num_heads=4)
    weights = {name: in_float64(w) for name, w in names["attention"].named_parameters()}
    exact = exact_layer(x.double(), weights, num_heads=4)
    compiled = torch.compile(names["attention"], backend="eager", fullgraph=True)
    assert_matches([names["out"], compiled(x)], [exact, exact], dtype)


def test_disable_leaves_only_attention_uncompiled():
    attend = disable.paste(attend=exact_attention)["attend"]

    def model(x):
        hidden = x.sin()
        return attend(hidden, hidden, hidden).cos()

    x, backend = torch.randn(2, 10, 4, 16, device=DEVICE), RecordingBackend("eager")
    with pytest.raises(Unsupported):
        torch.compile(model, backend="eager", fullgraph=True)(x)
    torch.compiler.reset()
    out = torch.compile(model, backend=backend)(x)
    assert backend.graphs == [["sin"], ["cos"]]
    assert_matches([out], [exact_attention(*3 * [x.double().sin()]).cos()], torch.float32)
