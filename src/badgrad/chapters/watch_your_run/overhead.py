"""What watching costs a small Llama on one CPU core."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from statistics import median
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from badgrad.watcher.block import watch
from badgrad.watcher.rule import FIRST_STEPS

SIZES = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}
STEPS = 2 * FIRST_STEPS


def step_times(context: Callable[[], AbstractContextManager[Any]]) -> list[float]:
    """Processor time, which other jobs on the machine disturb less than the clock's."""
    torch.manual_seed(0)
    config = AutoConfig.for_model("llama", num_hidden_layers=4, vocab_size=1000, **SIZES)
    model = AutoModelForCausalLM.from_config(config)
    optimizer, times = torch.optim.AdamW(model.parameters()), []
    with context():
        for tokens in torch.randint(1000, (STEPS, 4, 64)):
            start = time.process_time()
            model(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            times.append(1e3 * (time.process_time() - start))
    return times


def overhead(rounds: int = 3) -> dict[str, dict[str, float | str]]:
    """Plain and watched runs take turns. Each figure is the median over those rounds."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        pairs = [(step_times(nullcontext), step_times(watch)) for _ in range(rounds)]
    finally:
        torch.set_num_threads(threads)
    rows: dict[str, dict[str, float | str]] = {}
    for name, part in (
        (f"steps 1 to {FIRST_STEPS}, read closely", slice(FIRST_STEPS)),
        ("later steps", slice(FIRST_STEPS, None)),
    ):
        times = [(median(plain[part]), median(watched[part])) for plain, watched in pairs]
        extra = sorted(watched / plain - 1 for plain, watched in times)
        rows[name] = {
            "plain step, ms": median(plain for plain, _ in times),
            "extra time": f"{median(extra):.1%}",
            "range over rounds": f"{extra[0]:.1%} to {extra[-1]:.1%}",
        }
    return rows
