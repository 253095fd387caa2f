"""Each block of the quick fix takes the step that the whole batch would."""

from types import SimpleNamespace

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
    block.paste(model=model, microbatches=microbatches, optimizer=optimizer)
    return parameters_to_vector(model.parameters()).detach()


def test_a_plain_loop():
    weights = after_pasting(in_a_loop, bigram(DEVICE), *uneven_batch(DEVICE))
    torch.testing.assert_close(weights, after_a_whole_batch(DEVICE))


def on_a_rank(device):
    share = [tensor.chunk(2)[dist.get_rank()] for tensor in uneven_batch()]
    return after_pasting(under_ddp, DistributedDataParallel(bigram()), *share)


def test_two_ranks_with_different_counts():
    for weights in run_ranks(on_a_rank):
        torch.testing.assert_close(weights, after_a_whole_batch())


def test_trainer(tmp_path):
    # Imported here, so that the ranks above start without transformers.
    from transformers import TrainingArguments

    from badgrad.chapters.accumulation_mean_of_means.trainer import tiny

    model, (inputs, labels) = tiny("LlamaForCausalLM"), uneven_batch()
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
    names["trainer"].train()
    assert relative_error(before - parameters_to_vector(model.parameters()), exact) < 1e-4

    without_a_count = names["loss_func"](SimpleNamespace(logits=outputs.logits), labels)
    torch.testing.assert_close(without_a_count, outputs.loss)
