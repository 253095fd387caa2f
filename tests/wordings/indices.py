"""What raises the messages of book/errors/indices.yml, and short logs for its signs."""

import torch
import torch.nn.functional as F
from torch import ones

ASSERT = "thread: [1,0,0] Assertion `{}` failed.\nCUDA error: device-side assert triggered"

RAISED = {
    "Class values must be smaller": lambda: F.one_hot(torch.tensor([1]), 1),
    "Class values must be non": lambda: F.one_hot(torch.tensor([-1])),
    "Number of elements of source": lambda: ones(2).masked_scatter(ones(2).bool(), ones(1)),
    "index 2 is out": lambda: ones(2)[2],
    "selected index k": lambda: ones(2).topk(3),
    "start (1) + length": lambda: ones(2).narrow(0, 1, 3),
    "Padding_idx must": lambda: torch.nn.Embedding(2, 2, padding_idx=3),
}
ELSEWHERE = {"only CUDA raises it": ["Assertion `t >= 0"]}
LOGS = {
    ASSERT.format("srcIndex < srcSelectDimSize"): "A token id",
    ASSERT.format("t >= 0 && t < n_classes"): "A label is negative",
    ASSERT.format("idx_dim >= 0 && idx_dim < index_size"): "Labels are used as indices",
    ASSERT.format("-sizes[i] <= index && index < sizes[i] && 1"): "Indices were computed",
    ASSERT.format("totalElements <= srcSize"): "The text has more",
    "Assertion `cur_target >= 0 && cur_target < n_classes' failed.": "A label is negative",
    "IndexError: Target 5 is out of bounds.": "A label is negative",
    "index -100 is out of bounds for dimension 1 with size 3": "Labels are used as indices",
    "IndexError: index 0 is out of bounds for dimension 0 with size 0": "The tensor is empty",
    "grid_thw[i]\nIndexError: index 7 is out of bounds for dimension 0 with size 7": "A sample",
}
