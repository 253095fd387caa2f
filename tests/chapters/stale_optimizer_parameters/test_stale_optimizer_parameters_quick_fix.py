"""The quick fixes reconnect the optimizer and the tie, and the check tells causes apart."""

import pytest
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from quick_fixes import blocks
from support import DEVICE

build_last, check, tie_again = blocks("stale-optimizer-parameters")


def backward(model):
    model(torch.ones(2, 4, device=DEVICE)).sum().backward()


def step_moves(model, optimizer):
    before = model.weight.detach().clone()
    backward(model)
    optimizer.step()
    return not torch.equal(model.weight, before)


def test_an_optimizer_built_last_moves_the_loaded_weights():
    model, weights = nn.Linear(4, 4).to(DEVICE), nn.Linear(4, 4).to(DEVICE).state_dict()
    stale = torch.optim.AdamW(model.parameters())
    model.load_state_dict(weights, assign=True)
    names = build_last.paste(model=model, optimizer=stale)
    assert not step_moves(model, stale)
    assert step_moves(model, names["optimizer"])


@pytest.mark.parametrize(
    ("fault", "left_out", "no_gradient"),
    [("none", [], []), ("replaced", ["1.weight"], []), ("cleared", [], ["1.weight"])],
)
def test_the_check_tells_the_causes_apart(fault, left_out, no_gradient, capsys):
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(2))).to(DEVICE)
    model[0].requires_grad_(False)
    optimizer = torch.optim.AdamW(model[1].parameters())
    if fault == "replaced":
        model[1] = nn.Linear(4, 4, bias=False).to(DEVICE)
    backward(model)
    if fault == "cleared":
        optimizer.zero_grad()
    check.paste(model=model, optimizer=optimizer)
    expected = f"Not in the optimizer: {left_out}\nNo gradient: {no_gradient}\n"
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("call", ["to_empty", "assign"])
def test_the_tie_is_restored(call):
    with torch.device("meta"):
        model = nn.ModuleDict({"embed": nn.Embedding(8, 4), "head": nn.Linear(4, 8, False)})
    model.head.weight = model.embed.weight
    if call == "to_empty":
        model.to_empty(device=DEVICE)
    else:
        weight = torch.ones(8, 4, device=DEVICE)
        model.load_state_dict(dict.fromkeys(model.state_dict(), weight), assign=True)
    assert len(list(model.parameters())) == 2
    tie_again.paste(model=model)
    assert len(list(model.parameters())) == 1


def test_tie_weights_restores_the_tie_in_transformers():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=8, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    model.to_empty(device=DEVICE)
    assert model.lm_head.weight is not model.model.embed_tokens.weight
    model.tie_weights()
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_a_tie_after_the_optimizer_trains_but_keeps_the_discarded_matrix():
    model = nn.ModuleDict({"embed": nn.Embedding(8, 4), "head": nn.Linear(4, 8, False)})
    optimizer, discarded = torch.optim.AdamW(model.to(DEVICE).parameters()), model.head.weight
    tie_again.paste(model=model)
    assert step_moves(model.head, optimizer)
    assert any(p is discarded for p in optimizer.param_groups[0]["params"])
