"""The package's attention, compiled under FSDP. The chapter runs its own small op there."""

from itertools import product

import torch
from attention_ranks import Run, train_steps

from attention_reference import assert_matches, exact_layer, in_float64, needs_a_kernel
from badgrad.reader.ranks import run_ranks
from support import DEVICE


@needs_a_kernel
def test_one_rank_compiles_one_graph_and_matches_float64():
    """On one rank, FSDP1 stops sharding."""
    runs = [Run("custom op", sharding, torch.bfloat16) for sharding in ("FSDP1", "FSDP2")]
    x, upstream = torch.randn(1, 2, 20, 32) / 2, torch.randn(1, 2, 20, 32)
    [steps] = run_ranks(train_steps, runs, x, upstream, world_size=1, device=DEVICE)
    for step in steps:
        assert step.graphs == [["unsqueeze", "causal_attention", "squeeze", "linear"]]
        leaves = {name: in_float64(t) for name, t in ({"x": x[0]} | step.weights).items()}
        exact = exact_layer(leaves["x"], leaves, num_heads=1)
        exact.backward(upstream[0].double())
        assert_matches(
            [step.out, *(step.grads[name] for name in leaves)],
            [exact, *(leaf.grad for leaf in leaves.values())],
            torch.bfloat16,
        )


def test_two_ranks_compile_one_graph_and_match_float64():
    layers, dtypes = (
        ("custom op", "SDPA", "CausalSelfAttention"),
        (torch.float32, torch.bfloat16),
    )
    runs = [Run(*choice) for choice in product(layers, ("FSDP1", "FSDP2"), dtypes)]
    # At full scale, a token of the report's layer would attend to little but itself.
    x, upstream = torch.randn(2, 2, 20, 32) / 2, torch.randn(2, 2, 20, 32)
    ranks = run_ranks(train_steps, runs, x, upstream)
    for run, *steps in zip(runs, *ranks, strict=True):
        weights = {name: in_float64(weight) for name, weight in steps[0].weights.items()}
        exact_x, heads = in_float64(x), 4 if run.layer == "CausalSelfAttention" else 1
        exact = exact_layer(exact_x.flatten(0, 1), weights, heads).view_as(x)
        exact.backward(upstream.double())
        for rank, step in enumerate(steps):
            [ops] = step.graphs
            assert "attention" in " ".join(ops) and ops[-1] == "linear", run
            assert step.out.dtype == run.dtype
            assert_matches(
                [step.out, step.grads["x"], *(step.grads[name] for name in weights)],
                [exact[rank], exact_x.grad[rank], *(w.grad / 2 for w in weights.values())],
                run.dtype,
            )
