"""One step of the real transformers Trainer on the CPU, alone or on each of several ranks."""

import gc
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from transformers import PrinterCallback, Trainer, TrainingArguments

Rows = list[dict[str, Tensor]]


def tiny(name: str) -> nn.Module:
    """A stock model of one layer, with no dropout and the same weights every time."""
    kind = getattr(transformers, name)
    config = kind.config_class(
        vocab_size=128,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    torch.manual_seed(0)
    model: nn.Module = kind(config)
    return model


@contextmanager
def cheap_collections() -> Iterator[None]:
    """Trainer collects garbage as it starts, which takes far longer than a tiny step."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def trainer_step(
    model: nn.Module,
    rows: Rows,
    microbatches: int,
    trainer: type[Trainer] = Trainer,
    loss_func: Any = None,
    **arguments: Any,
) -> tuple[float, Tensor]:
    """The logged loss and the gradient of one step on `rows`, which the ranks share out."""
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    before = parameters_to_vector(model.parameters()).detach()
    with tempfile.TemporaryDirectory() as folder, cheap_collections():
        options = TrainingArguments(
            folder,
            per_device_train_batch_size=len(rows) // (microbatches * ranks),
            gradient_accumulation_steps=microbatches,
            max_steps=1,
            # With these four, the change in the weights is the gradient.
            optim="sgd",
            learning_rate=1.0,
            lr_scheduler_type="constant",
            max_grad_norm=0.0,
            use_cpu=True,
            ddp_find_unused_parameters=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **arguments,
        )
        run = trainer(model, options, train_dataset=rows, compute_loss_func=loss_func)
        run.remove_callback(PrinterCallback)
        loss = run.train().training_loss
    return loss, before - parameters_to_vector(model.parameters()).detach()


def token_loss(outputs: Any, labels: Tensor, num_items_in_batch: Tensor | int) -> Tensor:
    logits = outputs.logits.flatten(0, 1).float()
    total = F.cross_entropy(logits, labels.ravel(), reduction="sum")
    return total / torch.as_tensor(num_items_in_batch).clamp(min=1)


def next_token_loss(outputs: Any, labels: Tensor, num_items_in_batch: Tensor | int) -> Tensor:
    """For a causal model, whose position i predicts label i + 1."""
    return token_loss(outputs, F.pad(labels[:, 1:], (0, 1), value=-100), num_items_in_batch)
