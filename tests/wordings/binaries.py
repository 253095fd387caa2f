"""The wordings and signs of book/errors/binaries.yml."""

import torch

RAISED = {
    "incompatible function arguments": lambda: torch._C._jit_set_profiling_mode("a", "b"),
}
ELSEWHERE = {
    "it depends on how torch or an extension was built, or on the machine's tools": [
        "no kernel image is available for execution on the device",
        "device kernel image is invalid",
        "Arch conditional MMA instruction used without targeting",
        "ImportError: ... .so: undefined symbol",
        "'NoneType' object has no attribute 'causal_conv1d_fwd'",
        "Error building extension 'fused_adam'",
        "'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'",
        "unable to compile cuda/cpp extensions without a matching",
        "CUDA_HOME environment variable is not set",
        "Ninja is required to load C++ extensions",
        "AssertionError: Torch not compiled with CUDA enabled",
        "CUDA error: invalid device ordinal",
        "Could not run 'torchvision::nms' with arguments from the",
    ],
}
LOGS = {
    "FATAL: kernel `fmha` is for sm80-sm100, but was built for sm121": "Torch, or an extension",
    "RuntimeError: CUDA error: invalid device function": "Torch, or an extension",
    (
        "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain"
    ): "The kernel was compiled with a newer",
    "RuntimeError: operator torchvision::nms does not exist": "A compiled package was built",
    "RuntimeError: Not compiled with GPU support": "A CUDA extension is not",
    "RuntimeError: Error building extension 'scan'": "The run compiles",
    "OSError: CUDA_HOME environment variable is not set.": "The run compiles",
    "RuntimeError: No CUDA GPUs are available": "The process was given no GPU",
    "AssertionError: Torch not compiled with CUDA enabled": "This torch was built",
    "RuntimeError: The NVIDIA driver on your system is too old": "The driver is older",
    "AssertionError: Invalid device id": "The launcher started more",
    "RuntimeError: Expected x.is_cuda() to be true": "The op has a kernel only",
    (
        "RuntimeError: Could not run 'torchvision::nms' with arguments from the 'CUDA' backend"
    ): "The package that provides",
    "RuntimeError: Triton Error [CUDA]: device kernel image is invalid": (
        "The kernel was compiled with a newer"
    ),
}
