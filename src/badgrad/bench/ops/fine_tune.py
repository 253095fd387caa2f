"""A whole training step of a Hugging Face Llama. Sizes: sequences, and tokens in each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, Trial, compiled
from badgrad.bench.results import OURS, Case

LLAMA_3_2_1B = {
    "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192,
    "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8,
}  # fmt: skip
TOY = dict(zip(LLAMA_3_2_1B, (64, 8, 16, 1, 2, 1), strict=True))
TOY_CASE = Case((2, 8), "float32")
# A rate of zero does all of the optimizer's work, and leaves every step the same weights.
OPTIMIZER = partial(torch.optim.AdamW, lr=0.0, fused=True)


def empty_llama(case: Case) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: Any = TOY if case.sizes == TOY_CASE.sizes else LLAMA_3_2_1B
    with torch.device("meta"):
        return LlamaForCausalLM(LlamaConfig(**sizes, tie_word_embeddings=True, use_cache=False))


def make_inputs(case: Case) -> list[Tensor]:
    """Random weights, of which the embedding is the first, and then the tokens."""
    model = empty_llama(case)
    weights = [
        torch.ones(p.shape) if p.dim() == 1 else torch.randn(p.shape).mul_(0.02)
        for p in model.parameters()
    ]
    return [*weights, torch.randint(model.config.vocab_size, case.sizes)]


def load_llama(case: Case, weights: Sequence[Tensor]) -> Any:
    """The contenders share these weights, which no step changes."""
    model = empty_llama(case)
    names = [name for name, _ in model.named_parameters()]
    model.load_state_dict(dict(zip(names, weights, strict=True)), strict=False, assign=True)
    model.lm_head.weight = model.model.embed_tokens.weight
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(weights[0].device)
    return model.train()


def training(change: Callable[[Any], Any], optimize: bool = True) -> Build:
    def build(case: Case, inputs: Sequence[Tensor]) -> Trial:
        *weights, tokens = inputs
        model = load_llama(case, weights)
        parameters, forward = list(model.parameters()), change(model)
        optimizer = OPTIMIZER(parameters) if optimize else None

        def step() -> Sequence[Tensor]:
            loss = forward(input_ids=tokens, labels=tokens).loss
            loss.backward()
            gradients = [parameter.grad for parameter in parameters]
            if optimizer:
                optimizer.step()
            model.zero_grad()
            return loss.detach(), *gradients

        return Trial(lambda: step)

    return build


def liger(model: nn.Module) -> Callable[..., Any]:
    """Liger's whole patch. What it changes in transformers is in force only for this model."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama
    from transformers.models.llama import modeling_llama

    stock = dict(vars(modeling_llama))
    try:
        apply_liger_kernel_to_llama(model=model)
        changes = {k: v for k, v in vars(modeling_llama).items() if stock.get(k) is not v}
    finally:
        vars(modeling_llama).update(stock)

    def forward(**batch: Tensor) -> Any:
        with patch.multiple(modeling_llama, **changes):
            return model(**batch)

    return forward


def work(case: Case) -> int:
    """A product forward and two backward for each matrix, and causal attention likewise."""
    model, (sequences, length) = empty_llama(case), case.sizes
    matrices: int = sum(p.numel() for p in model.parameters() if p.dim() == 2)
    attention: int = length * model.config.hidden_size * model.config.num_hidden_layers
    return 6 * sequences * length * (matrices + attention)


BENCHMARK = Benchmark(
    cases=[Case((2, 2048))],
    toy_cases=[TOY_CASE],
    make_inputs=make_inputs,
    reference=training(lambda model: model, optimize=False),
    contenders={
        OURS: training(lambda model: badgrad.patch(model)),
        "Liger": training(liger),
        "stock": training(lambda model: model),
        "compiled": training(compiled),
    },
    tolerance=0.1,  # Rounding to bfloat16 adds up over sixteen layers.
    limit="bfloat16 matmul",
    work=work,
    steps=12,
)
