"""Messages of FSDP1 and FSDP2."""

from copy import deepcopy

import torch
from accelerate import FullyShardedDataParallelPlugin
from peft.utils.other import fsdp_auto_wrap_policy
from torch import nn, ones
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard

from wordings.ddp import first_of_two_ranks

CPU = torch.device("cpu")


def shard(module, **options):
    return fully_shard(module, mesh=init_device_mesh("cpu", (2,)), **options)


def holding(weight):
    module = nn.Linear(2, 2, bias=False)
    module.weight = nn.Parameter(weight, requires_grad=weight.is_floating_point())
    return module


@first_of_two_ranks()
def run_sharded(module):
    shard(module)(ones(2))


@first_of_two_ranks()
def flatten(module):
    FullyShardedDataParallel(module, device_id=CPU)


@first_of_two_ranks()
def tied_apart():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    shard(model[0])
    shard(model)(ones(2))


@first_of_two_ranks()
def inner_first(wrap):
    inner = wrap(nn.Linear(2, 2))
    model = wrap(nn.Sequential(inner, nn.Linear(2, 2)))
    inner(ones(2))
    model(ones(2))


@first_of_two_ranks()
def weight_replaced():
    model = FullyShardedDataParallel(nn.Linear(2, 2), device_id=CPU, use_orig_params=True)
    model.module.weight.data = ones(3, 3)
    model(ones(2))


@first_of_two_ranks()
def nested_summons():
    model = FullyShardedDataParallel(nn.Linear(2, 2), device_id=CPU)
    with model.summon_full_params(model):
        model.apply(lambda module: None)


@first_of_two_ranks()
def late_gradient(own_unit):
    """The second layer runs only in the last microbatch."""
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model.forward = lambda x, both: model[1](model[0](x)) if both else model[0](x)
    if own_unit:
        shard(model[1], mp_policy=policy)
    shard(model, mp_policy=policy)
    for last in False, True:
        model.set_requires_gradient_sync(last)
        model(ones(2), both=last).sum().backward()


@first_of_two_ranks()
def copied():
    deepcopy(shard(nn.Linear(2, 2)))


@first_of_two_ranks()
def inferred_first():
    model = FullyShardedDataParallel(nn.Linear(2, 2), device_id=CPU)
    with torch.inference_mode():
        model(ones(2))
    model(ones(2))


def absent_class(find):
    model = nn.Linear(2, 2)
    model._no_split_modules = ["LlamaDecoderLayer"]
    find(model)


def accelerates_policy(model):
    plugin = FullyShardedDataParallelPlugin(
        auto_wrap_policy="transformer_based_wrap", transformer_cls_names_to_wrap=["Block"]
    )
    plugin.set_auto_wrap_policy(model)


RAISED = {
    "FSDP does not support deepcopy": copied,
    "The `grad_fn` is needed": inferred_first,
    "Could not find the transformer layer class to": lambda: absent_class(
        fsdp_auto_wrap_policy
    ),
    "Could not find the transformer layer class ...": lambda: absent_class(accelerates_policy),
    "Cannot flatten integer": lambda: flatten(holding(ones(2, 2, dtype=torch.uint8))),
    "FSDP reduce-scatter": lambda: late_gradient(own_unit=False),
    "AttributeError: 'FSDPParam'": lambda: late_gradient(own_unit=True),
    "is shared with a parameter": tied_apart,
    "Non-root FSDP": lambda: inner_first(lambda m: FullyShardedDataParallel(m, device_id=CPU)),
    "FSDP state has already": lambda: inner_first(shard),
    "Cannot writeback": weight_replaced,
    "expected to be in states": nested_summons,
    "FSDP parameters should be materialized from": lambda: run_sharded(
        nn.Linear(2, 2, device="meta")
    ),
    "doesn't support scalar": lambda: run_sharded(holding(ones(()))),
    "FSDP does not support non-contiguous": lambda: run_sharded(holding(ones(2, 4).T)),
    "does not support containers": lambda: run_sharded(nn.ModuleList()),
}
ELSEWHERE = {
    "it needs a second kind of device": [
        "FSDP parameters should be materialized on",
        "An FSDP-managed module",
        "Attempted to set the storage",
    ],
    "it needs several GPUs": ["Parameters missing after FSDP2", "FSDP assumes"],
}
FLAT = "RuntimeError: 'weight' must be 2-D"
LOGS = {
    "loss.backward()\nRuntimeError: setStorage: sizes [8, 8] are out of bounds for storage of "
    "size 0": "FSDP freed a weight",
    f'File "deepspeed/runtime/engine.py", line 9, in forward\n{FLAT}': "ZeRO-3 has emptied",
    f'File "torch/distributed/fsdp/_runtime_utils.py", line 9, in f\n{FLAT}': (
        "fsdp-weight-outside-forward"
    ),
    "ValueError: Cannot flatten integer dtype tensors": "The model is quantized",
    "ValueError: `FlatParameter` requires uniform `requires_grad`": "One FSDP1 unit",
    "ValueError: Must flatten tensors with uniform dtype but got torch.bfloat16 and "
    "torch.float32": "One FSDP unit holds weights of several",
    "ValueError: Parameter 'embed.weight' is shared with a parameter already managed by "
    "another FSDP group.": "Two modules share",
    "AssertionError: Expects tensor to be on the compute device cuda:0": "The model was moved",
    "AssertionError: Expects `BACKWARD_PRE` state but got HandleTrainingState.FORWARD": (
        "An earlier forward or backward"
    ),
    'File "torch/distributed/fsdp/_flat_param.py", line 9, in f\n'
    "    assert x\n"
    "AssertionError": "FSDP's hooks expect",
    'File "torch/distributed/utils.py", line 9, in _p_assert\n'
    "    raise AssertionError(s)\n"
    "AssertionError: no": "FSDP's hooks expect",
}
