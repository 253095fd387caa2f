"""What raises the messages of book/errors/shapes.yml, and short logs for its signs."""

import numpy as np
import torch
from torch import ones


def jagged():
    return torch.nested.nested_tensor([ones(2, 2), ones(3, 2)], layout=torch.jagged)


RAISED = {
    "Attempting to broadcast": lambda: torch.broadcast_shapes((2,), (3,)),
    "output with shape": lambda: ones(1).add_(ones(2)),
    "The shape of the mask": lambda: ones(2)[ones(3).bool()],
    "value tensor of shape": lambda: ones(3, 2).index_put_((torch.arange(2),), ones(3, 2)),
    "does not broadcast with": lambda: torch.einsum("ij,jk", ones(2, 3), ones(2, 3)),
    "Size does not match at": lambda: ones(2, 2).gather(1, ones(3, 1).long()),
    "Expected size for first two": lambda: torch.bmm(ones(1, 2, 3), ones(1, 2, 3)),
    "don't multiply up": lambda: ones(4).unflatten(0, (3, 2)),
    "Sizes of tensors must": lambda: torch.cat([ones(2, 2), ones(2, 3)]),
    "split_with_sizes expects": lambda: ones(4).split([1, 2]),
    "cannot call binary": lambda: jagged() + jagged(),
    "operands could not be": lambda: np.ones(2) + np.ones(3),
    "could not broadcast input": lambda: np.copyto(np.ones(2), np.ones(3)),
}
ELSEWHERE = {
    "a trainer for reinforcement learning prints it": ["data batch size must be"],
    "scikit-learn or torchmetrics prints it, and neither is installed": [
        "Found input variables",
        "Predictions and targets",
    ],
}
UNPAIRED = "Things that go together for each sample"
LOGS = {
    "AssertionError: the rows (1032) should be a multiple of 512": "The number of samples",
    "ValueError: Prompt mismatch at 44. Prompt length: 2, full length: 2": "Things that go",
    "ValueError: The number of rewards (16) does not match the completions (128)": UNPAIRED,
    "AssertionError: preds and labels must have the same length": UNPAIRED,
    "ValueError: Expected scores of shape (8,), got (7,)": UNPAIRED,
    "ValueError: one for each row: got rewards=(16,) and ids=(128, 1024).": UNPAIRED,
    'Traceback (most recent call last):\n  File "a.py", line 3, in f\n'
    "    assert mask.shape[0] == x.shape[0]\nAssertionError": UNPAIRED,
    "packing=True\nAssertionError: Length mismatch: 517 vs 502": "The batch is packed",
    "RuntimeError: The size of tensor a (91) must match the": "Logits, labels and masks",
    "einsum(): operands do not broadcast with remapped shapes": "Logits, labels and masks",
    "ValueError: Attention weights should be of size (1, 2)": "Logits, labels and masks",
    "indexing tensors could not be broadcast together with shapes": "Logits, labels and masks",
    "linear(): input and weight.T shapes cannot be multiplied": "The layer was built",
    "RuntimeError: size mismatch, m1: [4 x 400], m2: [256 x 10]": "The layer was built",
    "RuntimeError: mat1 dim 1 must match mat2 dim 0": "The layer was built",
    "RuntimeError: a and b must have same reduction dim": "The layer was built",
    "Shape mismatch, can't divide axis of length 30 in chunks of 4": "The reshape uses",
    "einops.EinopsError: Shape mismatch, 30 != 32": "The reshape uses",
    "Internal error: NestedTensorImpl doesn't support sizes.": "One path returns",
    'File "padding.py", line 131, in no_padding_2_padding\nAssertionError': "One path returns",
    "Input tensor at index 2 has invalid shape [2, 2], but expected [2, 3]": "Batches or",
    "Sizes of tensors must match except in dimension 1. Expected size 272 but got size 0 for "
    "tensor number 1 in the list.": "One tensor is empty",
}
