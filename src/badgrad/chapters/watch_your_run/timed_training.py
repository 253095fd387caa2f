"""Train a small Llama on one thread, and print each step's processor time as JSON."""

import json
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}
STEPS = 40


def step_times() -> list[float]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = AutoConfig.for_model("llama", num_hidden_layers=4, vocab_size=1000, **SIZES)
    model = AutoModelForCausalLM.from_config(config)
    optimizer, times = torch.optim.AdamW(model.parameters()), []
    for tokens in torch.randint(1000, (STEPS, 4, 64)):
        start = time.process_time()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.process_time() - start)
    return times


if __name__ == "__main__":
    print(json.dumps(step_times()))
