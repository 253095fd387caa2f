"""The messages and signs of book/errors/loss-scaling.yml."""

import torch


def step_without_scaling():
    optimizer = torch.optim.SGD([torch.ones(2, requires_grad=True)], lr=1)
    torch.amp.GradScaler("cpu").step(optimizer)


RAISED = {
    "but _scale is None": step_without_scaling,
    "value cannot be converted to type c10::BFloat16": lambda: (
        torch.ones(2).bfloat16().fill_(torch.finfo(torch.float32).min)
    ),
}
ELSEWHERE = {}

NARROW = "The model's values pass"
LOGS = {
    "OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 2, reducing to 1": NARROW,
    "Gradient overflow. Skipping step, loss scaler 0 reducing loss scale to 0.5": NARROW,
    "gradient overflow detected, ignoring gradient, setting loss scale to: 0.0078125": NARROW,
    "RuntimeError: value cannot be converted to type at::BFloat16 without overflow": "A mask",
}
