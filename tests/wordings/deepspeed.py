"""Messages of DeepSpeed, and of the trainers that configure it."""

RAISED = {}
ELSEWHERE = {
    "it is a frame of DeepSpeed": ["deepspeed/runtime/zero/stage3.py"],
    "it needs DeepSpeed": [
        "still have inflight",
        "Cannot partition a param",
        "Cannot free a ZeRO-3",
        "tracing error at step",
        "Detected a disagreement",
        "has already been reduced",
        "AttributeError: 'DeepSpeedZeroOptimizer'",
        "no_sync context manager",
        "Check batch related",
        "Please correct the following DeepSpeed",
        "When using `deepspeed_config_file`",
        "validation error for DeepSpeed",
        "AttributeError: 'DeepSpeedZeRoOffload'",
        "flatten_dense_tensors",
        "must provide optimizer",
        "You are using ZeRO-Offload",
        "You are using an untested ZeRO",
        "You can't use same",
        "'dict' object has no attribute '_in_forward'",
    ],
}
LOGS = {
    'File "deepspeed/runtime/zero/stage3.py", line 9, in flatten\n'
    "RuntimeError: torch.cat(): expected a non-empty list of Tensors": "An optimizer group",
    "AssertionError: {'id': 1, 'status': 'NOT_AVAILABLE', 'numel': 0, 'ds_numel': 0, 'shape'": (
        "A weight has no elements"
    ),
    "AssertionError: {'id': 786, 'status': 'INFLIGHT', 'numel': 38603520": "ZeRO-3 fetches",
    "RuntimeError: disagreement between rank0 and rank7: rank0: [1, 2]": "Each rank's tokens",
    "Traceback (most recent call last):\n"
    '  File "stage_1_and_2.py", line 9, in reduce_ipg_grads\n'
    "    self.average_tensor(bucket.buffer[bucket.index].narrow(0, 0, bucket.elements))\n"
    "IndexError: list index out of range": "The code called",
    "ValueError: `--mixed_precision` arg cannot be set to `fp16`": "The same",
    "ValidationError: 2 validation errors for DeepSpeedZeroConfig": "A value of",
    'File "deepspeed/runtime/config.py", line 9, in _batch_assertion\n'
    "TypeError: '>' not supported between instances of 'str' and 'int'": "A value of",
    "AttributeError: 'Parameter' object has no attribute 'ds_status'": "A module or weight",
    "RuntimeError: Loss scaling is required, but backward() was called directly "
    "without scaling": "The code called",
    'File "partitioned_param_coordinator.py", line 9, in f\n'
    "    q.popleft()\n"
    "IndexError: pop from an empty deque": "ZeRO-3 fetches",
    'File "deepspeed/compile/init_z3.py", line 9, in f\n'
    "    parts[p.ds_id]\n"
    "KeyError: 0": "ZeRO expects every weight",
}
