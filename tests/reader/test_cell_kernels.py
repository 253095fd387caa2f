"""A kernel is compiled from its source, for the layout that each call really has."""

from functools import partial

import torch
import triton
import triton.language as tl

from badgrad.reader.cell_kernels import compile_calls


@triton.jit
def gather_kernel(x_ptr, stride, out_ptr, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out_ptr + index, tl.load(x_ptr + index * stride))


def gather(x, block):
    gather_kernel[(1,)](x, x.stride(0), torch.empty(block), BLOCK=block)


def test_strides_and_offsets_decide_the_width_of_a_load():
    memory = torch.zeros(1024)
    views = {"dense": memory[:512], "stepped": memory[::2], "misaligned": memory[1:513]}
    calls = {name: partial(gather, view, block=512) for name, view in views.items()}
    widths = {n: row["bits a load"] for n, row in compile_calls([gather_kernel], calls).items()}
    assert widths == {"dense": "128", "stepped": "32", "misaligned": "32"}
