"""An attention op with no fake implementation silently splits a compiled layer in two.

This is the bug as today's torch shows it. It needs neither FSDP nor bfloat16. The op is
registered as xformers 0.0.22 registered its own: with a schema and a Python kernel.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

device = "cuda" if torch.cuda.is_available() else "cpu"


def vendor_kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))  # From (batch, tokens, heads, head_dim).
    scores = q @ k.mT / q.shape[-1] ** 0.5
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return (scores.masked_fill(future, -torch.inf).softmax(-1) @ v).transpose(1, 2)


# `disable` hides the kernel from the compiler, as if it were a CUDA extension.
library = torch.library.Library("vendor", "DEF")
library.define("attention(Tensor q, Tensor k, Tensor v) -> Tensor")  # BUG: it gets no fake.
library.impl("attention", torch.compiler.disable(vendor_kernel), device.upper())


def pytorch_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:  # REMEDY: PyTorch's own op.
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def compile_and_run(attend: Callable[..., Tensor]) -> tuple[Tensor, int]:
    """Return a compiled attention layer's output, and how many graphs the compiler made."""
    torch.manual_seed(0)
    qkv, out = nn.Linear(32, 3 * 32, device=device), nn.Linear(32, 32, device=device)
    x = torch.randn(2, 10, 32, device=device)
    graphs = []

    def layer(x: Tensor) -> Tensor:
        q, k, v = qkv(x).unflatten(2, (3, 4, -1)).unbind(2)  # Four heads.
        return out(attend(q, k, v).flatten(2))

    def note_graph(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Callable:
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    return torch.compile(layer, backend=note_graph)(x), len(graphs)


if __name__ == "__main__":
    print("device:", device)
    vendor_output, vendor_graphs = compile_and_run(torch.ops.vendor.attention)
    fixed_output, fixed_graphs = compile_and_run(pytorch_attention)
    difference = (fixed_output - vendor_output).abs().max().item()

    print(f"graphs with the vendor's op:     {vendor_graphs}")
    print(f"graphs with PyTorch's attention: {fixed_graphs}")
    print(f"largest difference in output:    {difference:.1e}")

    assert vendor_graphs == 2, f"the vendor's op gave {vendor_graphs} graphs, not 2"
    assert fixed_graphs == 1, f"PyTorch's attention gave {fixed_graphs} graphs, not 1"
    assert difference < 1e-5, f"the two outputs differ by {difference}"
