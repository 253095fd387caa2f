"""What raises the messages of book/errors/layouts.yml, and short logs for its signs."""

import numpy as np
import torch
from torch import ones

RAISED = {
    "Tensor must have a last": lambda: torch.view_as_complex(ones(2, 2).T),
    "more than one element of": lambda: ones(1).expand(2).add_(1),
    "some elements of the input": lambda: (x := ones(4))[1:].copy_(x[:-1]),
    "At least one stride": lambda: torch.from_numpy(np.ones(3)[::-1]),
}
ELSEWHERE = {}
LOGS = {}
