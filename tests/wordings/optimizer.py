import torch
from torch import nn, ones
from torch.optim import SGD, Adam, Muon, lr_scheduler

from wordings.versions import crash


def weight():
    made = nn.Parameter(ones(2))
    made.grad = ones(2)
    return made


def foreign_state():
    optimizer = Adam([only := weight()])
    optimizer.state[only] = {"momentum_buffer": ones(2)}
    optimizer.step()


def sparse_step():
    layer = nn.Embedding(2, 2, sparse=True)
    layer(torch.tensor([0])).sum().backward()
    Adam(layer.parameters()).step()


def fused_step():
    optimizer = Adam([only := nn.Parameter(ones(2, dtype=torch.complex64))], fused=True)
    only.grad = torch.ones_like(only)
    optimizer.step()


def past_the_end():
    optimizer = SGD([weight()])
    scheduler = lr_scheduler.OneCycleLR(optimizer, 1, total_steps=10)
    for _ in range(11):
        optimizer.step()
        scheduler.step()


RAISED = {
    "KeyError: Parameter": lambda: {}[weight()],
    "'<' not supported between instances of 'complex'": lambda: min(0.0, (-0.1) ** 0.9),
    "RuntimeError: Tensor list must": lambda: torch._foreach_norm([]),
    "KeyError: 'exp_avg'": foreign_state,
    "optimizer got an empty": lambda: SGD([]),
    "can't optimize": lambda: SGD([weight() * 2]),
    "optimizer can only": lambda: SGD([nn.ReLU()]),
    "params argument given": lambda: SGD(weight()),
    "some parameters appear": lambda: SGD([{"params": p} for p in [weight()] * 2]),
    "`fused=True` requires": fused_step,
    "does not support sparse": sparse_step,
    "Muon only": lambda: Muon([weight()]),
    "'<=' not supported": lambda: Adam([weight()], lr="1e-4"),
    "Tried to step": past_the_end,
}
ELSEWHERE = {
    "it is a line of Megatron's source": ["assert self.lr_warmup"],
    "only CUDA raises it": ["params, grads", "If capturable"],
    "Lightning raises it, and is not installed": ["The optimizer does not seem"],
    "Megatron raises it, and is not installed": ["class input value"],
    "it is known by its traceback, and is in LOGS": ["optimizer.param_groups ..."],
}

ZIP = "ValueError: zip() argument 2 is longer than argument 1"
LOGS = {
    crash("TypeError: '<' not supported between instances of 'str' and 'float'"): "A setting",
    crash("KeyError: 'optimizer'"): "The checkpoint lacks",
    crash(
        "ValueError: loaded state dict has a different number of parameter groups"
    ): "The optimizer holds other",
    crash("KeyError: 'momentum_buffer'"): "The loaded state was",
    crash(
        "AssertionError: If capturable=False, state_steps should not be CUDA"
    ): "The optimizer's",
    crash(
        ZIP, "for group, lr in zip(self.optimizer.param_groups, lrs):"
    ): "The optimizer's groups",
    crash(ZIP, file="deepspeed/runtime/lr_schedules.py"): "The optimizer's groups",
    crash("KeyError: tensor([0.1, 0.2])"): "The weight was replaced",
    crash("KeyError: 140230948213", "index = indices[id(p)]"): "The weight was replaced",
    crash(
        "RuntimeError: value cannot be converted to type float without overflow: (-9.9,-1.8)"
    ): "A polynomial",
    crash("AssertionError", "assert self.lr_decay_steps > 0"): "The number of steps",
    crash(
        "ZeroDivisionError: division by zero", file="optim/lr_scheduler.py"
    ): "The number of steps",
    crash("IndexError: list index out of range", file="zero/stage3.py"): "A group, or one",
}
