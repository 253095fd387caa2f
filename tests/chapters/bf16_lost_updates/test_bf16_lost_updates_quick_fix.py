"""After each block of the quick fix, a small update changes a norm's weight."""

import os
from unittest.mock import patch

import pytest
import torch
from accelerate.state import AcceleratorState
from torch import nn
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
    __version__,
)

from quick_fixes import blocks
from support import DEVICE

with_torch, with_transformers, list_dtypes = blocks("bf16-lost-updates")


def step_moves(weight, output, optimizer):
    before = weight.detach().clone()
    optimizer.zero_grad()
    output.float().square().sum().backward()
    optimizer.step()
    return not weight.equal(before)


def test_float32_weights_move_and_the_product_is_still_bfloat16():
    torch.manual_seed(0)
    model = nn.Sequential(nn.RMSNorm(8), nn.Linear(8, 8)).to(DEVICE, torch.bfloat16)
    x = torch.randn(4, 8, device=DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    assert not step_moves(model[0].weight, model(x.bfloat16()), optimizer)
    names = with_torch.paste(model=model, x=x)
    assert names["output"].dtype == torch.bfloat16
    assert step_moves(model[0].weight, names["output"], names["optimizer"])


def test_a_bfloat16_checkpoint_trains_its_norm_only_when_loaded_in_float32(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path)

    def norm_moves(model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
        logits = model(torch.arange(8)[None]).logits
        return step_moves(model.model.norm.weight, logits, optimizer)

    if not __version__.startswith("4."):
        assert not norm_moves(AutoModelForCausalLM.from_pretrained(tmp_path))
    assert not norm_moves(AutoModelForCausalLM.from_pretrained(tmp_path, torch_dtype="auto"))
    assert norm_moves(with_transformers.paste(path=tmp_path)["model"])


def test_the_dtype_is_passed_under_the_name_that_transformers_4_knows(monkeypatch):
    # 4.46 hands an unknown `dtype` on to the model's constructor, which raises TypeError.
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda path, **given: given)
    assert with_transformers.paste(path="unused")["model"] == {"torch_dtype": torch.float32}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_check_prints_the_dtype_that_is_updated(dtype, capsys):
    list_dtypes.paste(optimizer=torch.optim.AdamW(nn.Linear(2, 2, dtype=dtype).parameters()))
    assert capsys.readouterr().out == f"{{{dtype}}}\n"


@pytest.fixture
def fresh_accelerator():
    """accelerate keeps its precision for the whole process."""
    AcceleratorState._reset_state(True)
    with patch.dict(os.environ):  # transformers 4 also leaves it in a variable.
        yield
    AcceleratorState._reset_state(True)


@pytest.mark.usefixtures("fresh_accelerator")
@pytest.mark.parametrize(("bf16", "product"), [(True, torch.bfloat16), (False, torch.float32)])
def test_trainer_turns_autocast_on_and_keeps_float32_weights(bf16, product, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model, returned = (
        LlamaForCausalLM(LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes)),
        [],
    )
    model.lm_head.register_forward_hook(lambda _, __, logits: returned.append(logits.dtype))
    options = {"max_steps": 1, "save_strategy": "no", "report_to": "none", "use_cpu": True}
    args = TrainingArguments(str(tmp_path), bf16=bf16, learning_rate=1e-5, **options)
    trainer = Trainer(model, args, train_dataset=[{"input_ids": [1, 2], "labels": [1, 2]}])
    trainer.train()
    assert returned == [product] and trainer.accelerator.scaler is None
    assert (model.model.norm.weight != 1).any()
