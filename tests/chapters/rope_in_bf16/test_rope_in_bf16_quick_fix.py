import pytest
import torch
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from quick_fixes import blocks
from support import DEVICE

load_with_dtype, rebuild_rotary, multiply, quick_test = blocks("rope-in-bf16")


@pytest.fixture
def model():
    config = LlamaConfig(
        vocab_size=16,
        hidden_size=64,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        # A large base, so that float16 cannot hold the lowest bfloat16 frequencies.
        rope_parameters={"rope_type": "default", "rope_theta": 1e7},
    )
    return LlamaForCausalLM(config).to(DEVICE)


@pytest.fixture
def faults(capsys):
    """Which of the two faults the quick test reports."""

    def run(model):
        capsys.readouterr()
        quick_test.paste(model=model)
        cast, autocast = capsys.readouterr().out.splitlines()
        lines = {"cast": cast, "autocast": autocast}
        return [fault for fault, line in lines.items() if not line.endswith("False")]

    return run


class MatrixProduct(nn.Module):
    """Like the rotary module of transformers 4.38.1, it uses @ and takes no config."""

    def __init__(self, dim):
        super().__init__()
        self.inv_freq = nn.Buffer(10000 ** -(torch.arange(0, dim, 2) / dim))

    def forward(self, x, position_ids):
        angles = position_ids[..., None].float() @ self.inv_freq[None].float()
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_quick_test_tells_a_cast_model_from_a_healthy_one(model, faults, dtype):
    assert faults(model) == []
    assert faults(model.to(dtype)) == ["cast"]
    assert faults(model.float()) == ["cast"]


def test_the_quick_test_finds_a_matrix_product_inside_a_layer(model, faults):
    del model.model.rotary_emb  # As in transformers 4.38.
    model.model.layers[0].self_attn.rotary_emb = MatrixProduct(32).to(DEVICE)
    assert faults(model) == ["autocast"]


def test_loading_with_a_dtype_keeps_the_angles(model, faults, tmp_path, monkeypatch):
    load = AutoModelForCausalLM.from_pretrained

    def as_in_transformers_4(name, *, torch_dtype=None):
        return load(name, torch_dtype=torch_dtype)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", as_in_transformers_4)
    model.save_pretrained(tmp_path)
    loaded = load_with_dtype.paste(model_name=tmp_path)["model"].to(DEVICE)
    assert loaded.dtype == torch.bfloat16
    assert faults(loaded) == []


def test_rebuilding_the_rotary_module_repairs_a_cast_model(model, faults):
    class AsInTransformers4(type(model.model.rotary_emb)):
        def __init__(self, dim=None, config=None):  # In 4.46, the config does not come first.
            super().__init__(config)

    exact = model.model.rotary_emb.inv_freq.clone()
    model.model.rotary_emb = AsInTransformers4(config=model.config).to(DEVICE)
    # In 4.46, each layer also has a rotary module, which is never called.
    model.model.layers[0].self_attn.rotary_emb = AsInTransformers4(config=model.config)
    assert faults(model.to(DEVICE, torch.bfloat16)) == ["cast"]
    rebuild_rotary.paste(model=model)
    assert model.dtype == torch.bfloat16
    assert model.model.rotary_emb.inv_freq.equal(exact)
    assert faults(model) == []


def test_the_angles_stay_exact_under_autocast():
    positions = torch.arange(8192, device=DEVICE)[None]
    inv_freq = 10000 ** -(torch.arange(16, device=DEVICE) / 16)
    with torch.autocast(DEVICE, torch.bfloat16):
        angles = multiply.paste(positions=positions, inv_freq=inv_freq)["angles"]
    torch.testing.assert_close(angles, (positions[..., None] * inv_freq.double()).float())


def test_the_positions_stay_exact_even_if_a_cast_reaches_the_frequencies():
    positions = torch.arange(8192, device=DEVICE)
    inv_freq = torch.ones(1, dtype=torch.bfloat16, device=DEVICE)
    assert len((positions * inv_freq).unique()) < 1000
    angles = multiply.paste(positions=positions, inv_freq=inv_freq)["angles"]
    assert len(angles.unique()) == 8192
