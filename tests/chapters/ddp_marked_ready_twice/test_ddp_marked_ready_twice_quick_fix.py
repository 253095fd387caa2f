"""Each block of the quick fix cures a model that DDP refuses. One rank is enough for that."""

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer

from badgrad.chapters.ddp_marked_ready_twice.models import flat_gradient, lora_llama
from process_groups import one_rank
from quick_fixes import blocks
from support import DEVICE
from transformers_4 import checkpoint_options

with_trainer, with_transformers, with_torch, print_sum = blocks("ddp-marked-ready-twice")
IDS = torch.arange(16).view(2, 8)


def gradient(model):
    model.zero_grad()
    model(IDS, labels=IDS).loss.backward()
    return flat_gradient(model)


def gradient_under_ddp(model):
    with one_rank():
        return gradient(DistributedDataParallel(model, find_unused_parameters=True))


def test_without_a_remedy_ddp_raises():
    with pytest.raises(RuntimeError, match="ready only once"):
        gradient_under_ddp(lora_llama(reentrant=True))


def test_trainer_replaces_the_reentrant_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, args = lora_llama(reentrant=True), with_trainer.paste()["args"]
    args.max_steps, args.learning_rate = 1, 0.0
    args.save_strategy, args.dataloader_pin_memory = "no", False
    Trainer(model, args, train_dataset=[{"input_ids": IDS[0], "labels": IDS[0]}] * 8).train()
    assert model.is_activation_checkpointing
    torch.testing.assert_close(gradient_under_ddp(model.cpu()), gradient(lora_llama(None)))


def test_a_transformers_model_gets_the_gradient_of_a_plain_run():
    model = lora_llama(reentrant=True)
    with_transformers.paste(model=model)
    assert model.is_activation_checkpointing
    torch.testing.assert_close(gradient_under_ddp(model), gradient(lora_llama(None)))


def test_the_blocks_ask_transformers_4_for_non_reentrant_checkpoints(monkeypatch):
    asked = checkpoint_options(monkeypatch, with_trainer, with_transformers)
    assert asked == [{"use_reentrant": False}] * 2


def test_a_block_called_twice_gets_the_gradient_of_a_plain_run():
    class Twice(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            for _ in range(2):
                x = with_torch.paste(block=self[1], x=x)["x"]
            return x

    first, block, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(3, 4)
    (exact,) = torch.autograd.grad(block(block(first(x))).sum(), block.weight)
    with one_rank():
        model = DistributedDataParallel(Twice(first, block))
        model(x).sum().backward()
    torch.testing.assert_close(block.weight.grad, exact)


def test_the_printed_sum_differs_once_a_trained_weight_does(capsys):
    model = nn.Linear(4, 4).to(DEVICE)
    nn.init.constant_(model.weight[1:], 1e4)  # A float32 sum would round the drift away.
    model.bias.requires_grad_(False)
    print_sum.paste(model=model)
    model.bias += 1  # A frozen weight is left out.
    print_sum.paste(model=model)
    with torch.no_grad():
        model.weight[0, 0] += 1e-6
    print_sum.paste(model=model)
    first, same, drifted = capsys.readouterr().out.split()
    assert first == same != drifted
