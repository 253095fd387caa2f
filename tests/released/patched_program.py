"""A program written against release 610fa95. Add to it, but never change what is here.

python patched_program.py store FOLDER   with that release on the path: how stored/ was made
python patched_program.py open FOLDER    with today's code
"""

import sys
from pathlib import Path

import torch

import badgrad
from badgrad.reader.machine import set_up


def results(model):
    """The loss and every gradient, as one vector."""
    ids = torch.arange(32).view(2, 16) * 7 % 64
    output = model(input_ids=ids, labels=ids)
    assert output.logits is None
    grads = torch.autograd.grad(output.loss, list(model.parameters()))
    return torch.cat([tensor.detach().ravel() for tensor in (output.loss, *grads)])


def store(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=64, hidden_size=8, intermediate_size=12, num_hidden_layers=1,
        num_attention_heads=2, use_cache=False, initializer_range=0.2,
    )  # fmt: skip
    model = badgrad.checkpoint_blocks(badgrad.patch(LlamaForCausalLM(config)).train(), "full")
    torch.save(model, folder / "patched.pt")
    torch.save(results(model), folder / "patched-results.pt")


def open_stored(folder):
    model = torch.load(folder / "patched.pt", weights_only=False)
    torch.testing.assert_close(results(model), torch.load(folder / "patched-results.pt"))


if __name__ == "__main__":
    set_up("cpu")
    {"store": store, "open": open_stored}[sys.argv[1]](Path(sys.argv[2]))
