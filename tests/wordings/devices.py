"""What raises the messages of book/errors/devices.yml, and short logs for its signs."""

from tempfile import TemporaryDirectory

from torch import nn, ones

meta = ones(2, device="meta")
APART = "Expected all tensors to be on the same device, but found at least two devices, {}!"
ON_THE_CPU, TWO_GPUS = APART.format("cuda:0 and cpu"), APART.format("cuda:1 and cuda:0")


def move_offloaded_model():
    from accelerate import dispatch_model

    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    with TemporaryDirectory() as folder:
        dispatch_model(model, {"0": "cpu", "1": "disk"}, offload_dir=folder).to("cpu")


RAISED = {
    "You can't move a model": move_offloaded_model,
    "Tensor.item() cannot": lambda: meta.sum().item(),
    "device type tensor to numpy": meta.numpy,
}
ELSEWHERE = {
    "it takes a GPU": ["indices should be either", "Calculated loss must"],
    "many libraries word their own check so": ["RuntimeError: Device mismatch"],
}
LOGS = {
    ON_THE_CPU: "A tensor was made without",
    f'File "accelerate/hooks.py"\n{TWO_GPUS}': "The model's layers",
    f"Caught RuntimeError in replica 1 on device 1\n{TWO_GPUS}": "Code names one GPU",
    f"fsdp_offload_params: true\n{ON_THE_CPU}": "Weights are offloaded",
    f'File "torch/distributed/fsdp/_runtime_utils.py"\n{ON_THE_CPU}': "Weights are offloaded",
    "Expected object of device type cuda but got device type cpu": "A tensor was made without",
    "Unhandled FakeTensor Device Propagation for aten.mm.default": "A tensor was made without",
    "Input and hidden tensors are not at the same device": "A tensor was made without",
    "weight is on the meta device, we need a `value` to put in on 0.": "The model did not fit",
    "ValueError: the mask is on cpu, and the scores on cuda:0": "A tensor was made without",
    "ValueError: wanted cuda:0, got cpu": "A tensor was made without",
    "AssertionError: cuda:0 vs cuda:3": "The model's layers",
    "ValueError: q and k must be on the same device": "A tensor was made without",
    'Traceback (most recent call last):\n  File "a.py", line 3, in f\n'
    "    assert q.device == k.device\nAssertionError": "A tensor was made without",
}
