"""The messages and signs of book/errors/nan.yml."""

import math

import torch

NANS = torch.full((2, 2), torch.nan)
RAISED = {
    "OverflowError: math": lambda: math.exp(710),
    "cannot convert float NaN": lambda: int(torch.nan),
    "to satisfy the constraint": lambda: torch.distributions.Normal(
        NANS, 1, validate_args=True
    ),
    "all elements of input": lambda: torch.nn.BCELoss()(NANS, torch.ones(2, 2)),
    "all elements of target": lambda: torch.nn.BCELoss()(
        torch.ones(1), torch.full((1,), 255.0)
    ),
    "normal expects all": lambda: torch.normal(0, -torch.ones(2)),
    "The algorithm failed to converge": lambda: torch.linalg.svd(NANS),
    "The factorization could not": lambda: torch.linalg.cholesky(torch.ones(2, 2)),
}
ELSEWHERE = {
    "a logger, a trainer or a library that is not installed prints it": [
        "NaN or Inf found in input",
        "Predicted boxes or scores",
        "ValueError: matrix contains",
        "NaN detected in latents",
    ],
    "it is how people describe a line of metrics": ["loss and grad_norm are"],
}

ANOMALY = "RuntimeError: Function '{}Backward0' returned nan values in its 0th output."
LOGS = {
    "step 70 loss: 2.51\nstep 80 loss: nan": "Training diverged",
    "fp16=True\nloss: 3.1\nloss: 81234.5\nloss: nan": "Training diverged",
    "bf16=True\n2%| | 1/50 [00:01]\n{'loss': 0.0, 'grad_norm': nan}": "A batch has no label",
    "{'loss': '0', 'grad_norm': 'nan'}": "A batch has no label",
    "2%| | 1/50 [00:01<00:49]\n{'loss': 1.9, 'grad_norm': 14.3}\n"
    "4%| | 2/50 [00:02<00:48]\n{'loss': 1.8, 'grad_norm': nan}": "A kernel leaves some rows",
    "dtype=float16\nstep 1 loss 2.3\nstep 2 loss nan": "The trained weights are float16",
    "bf16=True\nThese weights are newly initialized\nstep 1 loss: nan": "A weight or a buffer",
    "{'loss': 0.02, 'grad_norm': nan, 'reward_std': 0.2}": "In a policy loss",
    ANOMALY.format("ScaledDotProductCudnnAttention"): "A fused kernel",
    ANOMALY.format("GroupedMm"): "A kernel leaves some rows",
    ANOMALY.format("MseLoss"): "fp16-overflow",
    ANOMALY.format("Sqrt"): "A logarithm",
    "lm loss: nan | loss scale: 1.0 | grad norm: 0.0": "Training diverged",
    "epoch 3 ctc_loss: inf": "A transcript is longer",
    "caching latents.\nsteps: 1% avr_loss=nan": "The autoencoder overflows",
    "WARN: grad_norm is not finite: nan": "A logarithm",
    "Unexpected result inf (message='found Inf in local grad norm')": "A logarithm",
    "NaN values detected in the logits": "fp16-overflow",
    "{'loss': '0', 'grad_norm': '0', 'epoch': '0.1'}": "No label counts",
    "invalid multinomial distribution (sum of probabilities <= 0)": "An earlier step",
    "ValueError: The parameter logits has invalid values": "An earlier step",
    # Settings that are printed in a run without float16.
    "fp16_opt_level=O1 loss_scale=None clamp=True\nloss: 2.5\nloss: nan": "Training diverged",
    "ValueError: cost matrix is infeasible": "An earlier step",
    "ValueError: Input contains NaN.": "An earlier step",
    'Traceback (most recent call last):\n  File "box_ops.py", line 51, in generalized_box_iou\n'
    "    assert (boxes1[:, 2:] >= boxes1[:, :2]).all()\nAssertionError": "An earlier step",
    "linalg.solve: The solver failed because the input matrix is singular.": "The matrix is",
    "ValueError: NaN in sampled next states!": "Training diverged",
    "FloatingPointError: the rewards are not finite": "Training diverged",
    'Traceback (most recent call last):\n  File "a.py", line 3, in f\n'
    "    assert not torch.isnan(x).any()\nAssertionError": "Training diverged",
    "WARNING Skipping checkpoint save: EMA contains NaN/Inf": "A moving average",
    "Epoch GPU_mem box_loss cls_loss Size\n1/100 2.11G  nan  nan  640: 100%": "fp16-overflow",
    "Step\tTraining Loss\n10\t2.310000\n20\tnan": "Training diverged",
    "epoch train_loss valid_loss time\n0 nan nan 00:12": "fp16-overflow",
    "Epoch Training Loss Validation Loss Accuracy\n1 No log nan 0.5": "fp16-overflow",
    "torch_compile=True\nstep 10 loss=nan": "`torch.compile` generated",
    "torch_compile=False\nstep 10 loss=nan": "fp16-overflow",
}
