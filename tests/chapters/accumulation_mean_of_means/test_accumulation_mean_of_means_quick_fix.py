"""Each block of the quick fix takes the step that the whole batch would."""

import math
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

from badgrad.reader.expect import relative_error
from badgrad.reader.ranks import run_ranks
from quick_fixes import blocks
from support import DEVICE

in_a_loop, with_trainer, under_ddp = blocks("accumulation-mean-of-means")


def uneven_batch(device="cpu"):
    inputs, labels = torch.randint(7, (2, 4, 6), generator=torch.Generator().manual_seed(0))
    labels[torch.arange(6) >= torch.tensor([0, 2, 5, 6])[:, None]] = -100
    return inputs.to(device), labels.to(device)


def bigram(device="cpu"):
    torch.manual_seed(0)
    return nn.Embedding(7, 7).to(device)


def after_a_whole_batch(device="cpu"):
    model, (inputs, labels) = bigram(device), uneven_batch(device)
    F.cross_entropy(model(inputs).flatten(0, 1), labels.ravel()).backward()
    return (model.weight - model.weight.grad).detach().ravel()


def after_pasting(block, model, inputs, labels):
    microbatches = list(zip(inputs.split(1), labels.split(1), strict=True))
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)  # Left over from the step before.
    names = block.paste(model=model, microbatches=microbatches, optimizer=optimizer)
    last_loss = names["loss"] / names.get("divisor", names["tokens"])
    assert last_loss.isfinite(), f"the loss to log is {last_loss}"
    return parameters_to_vector(model.parameters()).detach()


def test_a_plain_loop():
    weights = after_pasting(in_a_loop, bigram(DEVICE), *uneven_batch(DEVICE))
    torch.testing.assert_close(weights, after_a_whole_batch(DEVICE))


def empty_batch():
    inputs, labels = uneven_batch()
    return inputs, torch.full_like(labels, -100)


def test_a_step_with_no_counted_tokens():
    assert after_pasting(in_a_loop, bigram(), *empty_batch()).equal(bigram().weight.ravel())


def on_a_rank(device):
    after_pasting(under_ddp, DistributedDataParallel(bigram()), *empty_batch())
    share = [tensor.chunk(2)[dist.get_rank()] for tensor in uneven_batch()]
    return after_pasting(under_ddp, DistributedDataParallel(bigram()), *share)


def test_two_ranks_with_different_counts():
    for weights in run_ranks(on_a_rank):
        torch.testing.assert_close(weights, after_a_whole_batch())


def drop_the_count(model, args, kwargs):
    return args, {name: value for name, value in kwargs.items() if name != "num_items_in_batch"}


@pytest.mark.parametrize("fixed", [True, False], ids=["the block", "control"])
def test_trainer_with_a_model_that_ignores_the_count(fixed, tmp_path):
    # Imported here, so that the ranks above start without transformers.
    from transformers import Trainer, TrainingArguments

    from badgrad.chapters.accumulation_mean_of_means.trainer import tiny

    model, (inputs, labels) = tiny("LlamaForCausalLM"), uneven_batch()
    model.register_forward_pre_hook(drop_the_count, with_kwargs=True)
    outputs = model(input_ids=inputs, labels=labels)
    exact = parameters_to_vector(torch.autograd.grad(outputs.loss, list(model.parameters())))
    before = parameters_to_vector(model.parameters()).detach()
    args = TrainingArguments(
        tmp_path,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=4,
        max_steps=1,
        optim="sgd",
        learning_rate=1.0,
        max_grad_norm=0.0,
        save_strategy="no",
        use_cpu=True,
    )
    rows = [{"input_ids": x, "labels": y} for x, y in zip(inputs, labels, strict=True)]
    names = with_trainer.paste(model=model, args=args, train_dataset=rows)
    (names["trainer"] if fixed else Trainer(model, args, train_dataset=rows)).train()
    error = relative_error(before - parameters_to_vector(model.parameters()), exact)
    assert error < 1e-4 if fixed else error > 0.1

    without_a_count = names["loss_func"](SimpleNamespace(logits=outputs.logits), labels)
    torch.testing.assert_close(without_a_count, outputs.loss)


@pytest.fixture
def loss_func(monkeypatch):
    monkeypatch.setattr("transformers.Trainer", lambda *args, **kwargs: None)
    return with_trainer.paste(model=None, args=None, train_dataset=None)["loss_func"]


@pytest.mark.parametrize("kind", [torch.tensor, int], ids=["a tensor", "an int, as in 4.49"])
def test_the_loss_for_trainer_survives_an_empty_step_and_float16(loss_func, kind):
    tokens = 16_384  # Their losses add up to more than float16 holds.
    outputs = SimpleNamespace(logits=torch.zeros(1, tokens + 1, 128, dtype=torch.float16))
    labels = torch.zeros(1, tokens + 1, dtype=torch.long)
    assert loss_func(outputs, labels, kind(tokens)) == pytest.approx(math.log(128), rel=1e-3)
    assert loss_func(outputs, torch.full_like(labels, -100), kind(0)) == 0
