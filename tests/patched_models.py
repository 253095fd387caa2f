"""Small transformers models for the tests of `patch`, and the worker for its two ranks."""

import copy

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import badgrad
from support import DEVICE

# With 32 tokens or more, these sizes take the chunked loss.
SIZES = {
    "vocab_size": 100, "hidden_size": 16, "intermediate_size": 44, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "use_cache": False,
    "initializer_range": 0.2, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip


def stock_model(family="llama", device=DEVICE, **changes):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | changes)
    return transformers.AutoModelForCausalLM.from_config(config).to(device)


def pair(family="llama", **changes):
    stock = stock_model(family, **changes)
    return stock, badgrad.patch(copy.deepcopy(stock))


def make_batch(rows=2, length=16, device=DEVICE, seed=1):
    ids = torch.randint(100, (rows, length), generator=torch.Generator().manual_seed(seed))
    labels = ids.clone()
    labels[0, : length // 3] = -100
    return {"input_ids": ids.to(device), "labels": labels.to(device)}


def node_names(loss):
    seen, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return {node.name().removesuffix("Backward") for node in seen}


def wrap(model, layout, mesh):
    if layout == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    groups = {
        "root": [],
        "head apart": [model.model.embed_tokens, model.lm_head],
        "head with norm": [[model.model.norm, model.lm_head]],
        "tied": [[model.model.embed_tokens, model.lm_head]],
    }
    for group in *model.model.layers, *groups[layout], model:
        fully_shard(group, mesh=mesh, reshard_after_forward=True)
    return model


def train_on_ranks(device, layouts):
    """For each layout and way of patching: the losses, the last weights, the graph's nodes."""
    mesh, results = init_device_mesh(torch.device(device).type, (2,)), {}
    for layout in layouts:
        for when in "never", "before", "after":
            if when == "after" and layout not in ("ddp", "head apart"):
                continue
            model = stock_model(device=device, tie_word_embeddings=layout in ("ddp", "tied"))
            model = wrap(badgrad.patch(model) if when == "before" else model, layout, mesh)
            model = badgrad.patch(model) if when == "after" else model
            optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
            for step in range(2):
                loss = model(**make_batch(device=device, seed=2 * step + dist.get_rank())).loss
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                losses.append(loss.detach())
            weights = [p.detach() for p in model.parameters()]
            weights = [p if layout == "ddp" else p.full_tensor() for p in weights]
            results[layout, when] = losses, weights, sorted(node_names(loss))
    return results
