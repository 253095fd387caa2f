from wordings.versions import crash

RAISED: dict[str, object] = {}
ELSEWHERE = {
    "vLLM or verl raises it, and is not installed": [
        "No available memory for",
        "on startup is less",
        "Expandable segments are",
        "weight_transfer.py",
        "AssertionError: Attempted to load",
        "RuntimeError: start_weight_update",
        "AssertionError: only support equal",
        "AssertionError: Two tensor dict",
        "EngineDeadError",
        "RuntimeError: Engine core",
    ]
}
LOGS = {
    crash(
        "ValueError: 9 GiB is needed, which is larger than the available KV cache memory"
    ): "The engine's share",
    crash(
        "ValueError: Free memory on startup is less than desired GPU memory utilization"
    ): "The trainer, a reference",
    crash(
        "RuntimeError: CUDA error: invalid argument", file="verl/a.py", function="send_weights"
    ): "The weights were read",
    crash("AssertionError", file="vllm/a.py", function="weight_loader"): "The trainer sends",
    crash("AssertionError", file="vllm/model_executor/model_loader/a.py"): "The trainer sends",
    crash(
        "AssertionError", file="sglang/a.py", function="process_weights_after_loading"
    ): "After its first load",
    crash(
        "RuntimeError: start_weight_update must be called before update_weights"
    ): "The steps of the update",
    crash(
        "AssertionError: only support equal chunk. Got size of DataProto 2"
    ): "The number of samples",
    crash(
        "AssertionError", file="verl/protocol.py", function="check_consistency"
    ): "Each prompt has",
}
