"""`estimate_memory` and `largest_batch`: a training step, run on tensors with no data."""
