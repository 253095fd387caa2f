"""Each block of the quick fix gives gradients to weights that had none."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import Trainer, ViTConfig, ViTForImageClassification

from quick_fixes import blocks
from support import DEVICE
from transformers_4 import checkpoint_options

with_trainer, with_transformers, with_torch, list_missing = blocks("frozen-input-checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")


def lora_vit(reentrant=None):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = ViTConfig(image_size=8, patch_size=4, num_hidden_layers=1, **sizes)
    lora = LoraConfig(target_modules=["v_proj"], modules_to_save=["classifier"])
    model = get_peft_model(ViTForImageClassification(config), lora)
    if reentrant:
        model.activation_checkpointing_enable({"use_reentrant": True})
    return model.to(DEVICE).train()


def adapter(model):
    (weight,) = [p for name, p in model.named_parameters() if "lora_B" in name]
    return weight


def adapter_gradient(model):
    torch.manual_seed(1)
    images, labels = torch.randn(2, 3, 8, 8, device=DEVICE), torch.arange(2, device=DEVICE)
    model.zero_grad()
    model(pixel_values=images, labels=labels).loss.backward()
    return adapter(model).grad


def test_trainer_moves_the_adapter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, args = lora_vit(reentrant=True), with_trainer.paste()["args"]
    args.max_steps, args.save_strategy, args.dataloader_pin_memory = 1, "no", False
    assert adapter_gradient(model) is None
    rows = [{"pixel_values": torch.randn(3, 8, 8), "labels": 1}] * 8
    Trainer(model, args, train_dataset=rows).train()
    assert model.is_activation_checkpointing
    assert adapter(model).abs().max() > 0


def test_a_transformers_model_gets_the_gradient_of_a_plain_run():
    model = lora_vit(reentrant=True)
    assert adapter_gradient(model) is None
    with_transformers.paste(model=model)
    assert model.is_activation_checkpointing
    exact = adapter_gradient(lora_vit())
    torch.testing.assert_close(adapter_gradient(model), exact, rtol=1e-3, atol=1e-8)


def test_the_blocks_ask_transformers_4_for_non_reentrant_checkpoints(monkeypatch):
    asked = checkpoint_options(monkeypatch, with_trainer, with_transformers)
    assert asked == [{"use_reentrant": False}] * 2


def test_a_block_gets_the_gradient_of_a_plain_run():
    block, x = nn.Linear(4, 4).to(DEVICE), torch.randn(3, 4, device=DEVICE)
    (exact,) = torch.autograd.grad(block(x).square().sum(), block.weight)
    with_torch.paste(block=block, x=x)["x"].square().sum().backward()
    torch.testing.assert_close(block.weight.grad, exact)


@pytest.mark.parametrize(("reentrant", "missing"), [(True, ["1.weight"]), (False, [])])
def test_the_check_lists_only_trainable_weights_without_a_gradient(reentrant, missing, capsys):
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3))).to(DEVICE)
    frozen, block, head = model
    x = frozen.requires_grad_(False)(torch.randn(3, 4, device=DEVICE))
    head(checkpoint(block, x, use_reentrant=reentrant)).sum().backward()
    list_missing.paste(model=model)
    assert capsys.readouterr().out == f"{missing}\n"
