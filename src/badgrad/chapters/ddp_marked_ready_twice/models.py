"""Checkpointed models, and the ways of calling them that DistributedDataParallel minds."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from badgrad.reader.language_model import CHARACTERS, LanguageModel


@dataclass(frozen=True)
class Run:
    reentrant: bool | None = True  # None turns checkpointing off.
    routes: tuple[str, ...] = ("01", "01", "01")  # For each step, the blocks that it calls.
    forwards: int = 1  # Before each backward, on equal parts of the batch.
    microbatches: tuple[int, ...] = (1, 1, 1)  # For each step. Only the last one all-reduces.
    trained: tuple[str, ...] = ("",)  # How the names of the trained parameters begin.
    lora: bool = False  # Use a Llama with LoRA adapters instead.
    find_unused_parameters: bool = False
    static_graph: bool = False
    by_hand: bool = False  # Average the gradients after backward, without DDP.
    bucket_cap_mb: float | None = None


class Routed(LanguageModel):
    def __init__(self, reentrant: bool | None) -> None:
        super().__init__()
        self.reentrant = reentrant

    def forward(self, characters: Tensor, route: str = "01") -> Tensor:
        x = self.embed(characters) + self.positions
        x.requires_grad_()  # Or a frozen embedding would cut off the checkpointed blocks.
        for block in (self.blocks[int(index)] for index in route):
            if self.reentrant is None:
                x = block(x)
            else:
                x = checkpoint(block, x, use_reentrant=self.reentrant)  # True is the bug.
        logits: Tensor = self.head(self.norm(x))
        return logits


def lora_llama(reentrant: bool | None) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    llama: Any = LlamaForCausalLM(LlamaConfig(vocab_size=CHARACTERS, use_cache=False, **sizes))
    if reentrant is not None:
        llama.activation_checkpointing_enable({"use_reentrant": reentrant})
    # With the usual start, half of the adapters' first gradients would be zero.
    return get_peft_model(llama, LoraConfig(init_lora_weights=False)).train()


def build(run: Run) -> nn.Module:
    if run.lora:
        adapted: nn.Module = lora_llama(run.reentrant)
        return adapted
    model = Routed(run.reentrant)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.startswith(run.trained))
    return model


def loss_of(model: nn.Module, windows: Tensor, run: Run, route: str = "01") -> Tensor:
    parts = windows[:, :-1].chunk(run.forwards)
    logits = [model(x).logits if run.lora else model(x, route) for x in parts]
    return F.cross_entropy(torch.cat(logits).flatten(0, 1), windows[:, 1:].ravel())


def flat_gradient(model: nn.Module) -> Tensor:
    """Every trained parameter's gradient in one vector, with zeros where there is none."""
    trained = [p for p in model.parameters() if p.requires_grad]
    grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
    return torch.cat([grad.ravel() for grad in grads])


def average_gradients(model: nn.Module) -> None:
    trained = [p for p in model.parameters() if p.requires_grad]
    flat = flat_gradient(model) / dist.get_world_size()
    dist.all_reduce(flat)
    for parameter, grad in zip(trained, flat.split([p.numel() for p in trained]), strict=True):
        parameter.grad = grad.view_as(parameter)
