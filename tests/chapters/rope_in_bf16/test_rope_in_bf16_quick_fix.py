import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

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
    )
    return LlamaForCausalLM(config).to(DEVICE)


@pytest.fixture
def printed_error(capsys):
    def run(model):
        capsys.readouterr()
        quick_test.paste(model=model)
        return float(capsys.readouterr().out)

    return run


def test_the_quick_test_tells_a_cast_model_from_a_healthy_one(model, printed_error):
    assert printed_error(model) < 0.01
    assert printed_error(model.to(torch.bfloat16)) >= 1


def test_loading_with_dtype_keeps_the_angles(model, printed_error, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = load_with_dtype.paste(model_name=tmp_path)["model"].to(DEVICE)
    assert loaded.dtype == torch.bfloat16
    assert printed_error(loaded) < 0.01


def test_rebuilding_the_rotary_module_repairs_a_cast_model(model, printed_error):
    rebuild_rotary.paste(model=model.to(torch.bfloat16))
    assert model.dtype == torch.bfloat16
    assert printed_error(model) < 0.01


def test_the_angles_stay_exact_under_autocast():
    positions = torch.arange(8192, device=DEVICE)[None]
    inv_freq = 10000 ** -(torch.arange(16, device=DEVICE) / 16)
    with torch.autocast(DEVICE, torch.bfloat16):
        angles = multiply.paste(positions=positions, inv_freq=inv_freq)["angles"]
    torch.testing.assert_close(angles, (positions[..., None] * inv_freq.double()).float())
