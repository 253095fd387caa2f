"""The messages and signs of book/errors/checkpointing.yml."""

import traceback

import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


def train(function, *args, **options):
    x = torch.ones(2, 2, requires_grad=True)
    checkpoint(function, x, *args, **{"use_reentrant": False} | options).sum().backward()


def keep_products():
    return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])


def other_op():
    paths = [torch.cos, torch.sin]
    train(lambda x: paths.pop()(x * 2).exp(), context_fn=keep_products)


class ReadsTwice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0] + ctx.saved_tensors[0])


def emptied_list():
    """This wording begins in the traceback, so raise the frames' names with it."""
    try:
        train(lambda x, scales: (x * scales.pop()).sin(), [2])
    except IndexError as error:
        names = [f"in {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
        raise RuntimeError("\n".join([*names, f"IndexError: {error}"])) from None


RAISED = {
    "encountered during backward": other_op,
    "Tensor cached during selective": lambda: train(
        lambda x: (x @ x).add_(1).sin(), context_fn=keep_products
    ),
    "Unpack is being triggered": lambda: train(ReadsTwice.apply),
    "in recompute_fn": emptied_list,
    "Passing `context_fn`": lambda: train(torch.sin, use_reentrant=True, debug=True),
}
ELSEWHERE = {
    "it is a line of source with the error below it": ["shared_kv_states"],
}

COUNTS = (
    "CheckpointError: A different number of tensors was saved during the original forward and "
    "recomputation.\nNumber of tensors saved during forward: {}\n"
    "Number of tensors saved during recomputation: {}."
)
SHAPES = (
    "CheckpointError: Recomputed values for the following tensors have different metadata than "
    "during the forward pass.\n"
    "saved metadata: {{'shape': torch.Size({0}), 'dtype': torch.{2}}}\n"
    "recomputed metadata: {{'shape': torch.Size({1}), 'dtype': torch.{2}}}"
)
LOGS = {
    "A different number of tensors was saved during the original forward and recomputation.\n"
    "Number of tensors saved during forward: 900\n"
    "Number of tensors saved during recomputation: 700": "router-recompute-flip",
    COUNTS.format(40, 80): "recompute-side-effects",
    COUNTS.format(412, 404): "router-recompute-flip",
    COUNTS.format(27, 8): "The recomputation took",
    SHAPES.format([1, 12, 171, 128], [1, 12, 342, 128], "bfloat16"): "recompute-side-effects",
    SHAPES.format([965, 5120], [964, 5120], "bfloat16"): "router-recompute-flip",
    SHAPES.format([2, 2048], [3, 2048], "bfloat16"): "router-recompute-flip",
    SHAPES.format([], [2], "uint64"): "Attention ran on one kernel",
    'File "checkpoint.py", line 1, in recompute_fn\nFile "model.py", line 2, in forward\n'
    "KeyError: 'mask'": "Something that the checkpointed code reads",
    'File "checkpoint.py", line 1, in checkpoint\n'
    "ValueError: Unexpected keyword arguments: mask": "A reentrant checkpoint was given",
    'Traceback (most recent call last):\n  File "a.py", line 3, in f\n'
    "    k, v = cache.shared_layers[index]\nKeyError: 18": "Layers pass",
    'Traceback (most recent call last):\n  File "a.py", line 3, in f\n'
    "    k, v = shared_kv_states[self.index]\nKeyError: 18": "Layers pass",
}
