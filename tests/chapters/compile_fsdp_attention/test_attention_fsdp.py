"""The reported layer on one rank, where FSDP1 stops sharding. The chapter runs two on a CPU."""

import torch

from attention_reference import assert_matches, exact_layer, in_float64, needs_a_kernel
from badgrad.chapters.compile_fsdp_attention.ranks import Run, train_steps
from badgrad.reader.ranks import run_ranks
from support import DEVICE


@needs_a_kernel
def test_one_rank_compiles_one_graph_and_matches_float64():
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
