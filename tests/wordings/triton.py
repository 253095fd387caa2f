"""The wordings and signs of book/errors/triton.yml."""

RAISED = {}
ELSEWHERE = {
    "it is a frame of Triton, which a CPU install lacks": ["triton/runtime/jit.py"],
    "it takes a GPU, or a kernel library that is not installed": [
        "triton.runtime.errors.OutOfResources: out of resource:",
        "RuntimeError: No valid triton configs. OutOfMemoryError:",
        "triton.compiler.errors.CompilationError: at 114:14",
        "RuntimeError: PassManager::run failed",
        "LLVM ERROR: Cannot select",
        "Triton >= 3.4.0",
        "Value 'sm_121a' is not defined for option 'gpu-name'",
        "nvrtc: error: invalid value for --gpu-architecture",
        "Unknown CUDA arch (12.0) or GPU not supported",
        "Pointer argument (at 0) cannot be accessed from Triton (cpu",
        "self.nargs ... TypeError: 'NoneType' object is not a mapping",
        "__triton_launcher...so: cannot stat shared object: Stale",
        "libcuda.so cannot found",
        "/usr/bin/ld: cannot find -lcuda collect2",
        "Cannot find a working triton installation",
        "which is too old to be supported by the triton GPU compiler",
        "0 active drivers ([]). There should only be one",
    ],
}
LOGS = {
    "OutOfResources: out of resource: shared memory, Required: 9, Hardware limit: 8": (
        "The kernel's tiles"
    ),
    (
        "RuntimeError: No valid triton configs. "
        "OutOfMemoryError: out of resource: "
        "flex_attention"
    ): "Flex attention's",
    (
        "triton.compiler.errors.CompilationError: at "
        "4:31:\n"
        "AttributeError(\"'tensor' object has no attribute "
        "'cast'\")"
    ): "The kernel was written for another version",
    (
        "triton.compiler.errors.CompilationError: at "
        "4:31:\n"
        "Both operands must be same dtype. Got fp32 and "
        "bf16"
    ): "The kernel got float32",
    (
        "triton.compiler.errors.CompilationError: at 4:31:\narange's range must be a power of 2"
    ): "A size of the model became",
    "UNREACHABLE executed at /project/lib/Dialect/TritonGPU/Hoist.cpp:418!": (
        "This version of Triton"
    ),
    (
        "File "
        '"/site-packages/triton/backends/nvidia/compiler.'
        'py", line 9, in forward\n'
        "IndexError: map::at"
    ): "This version of Triton",
    "nvcc fatal   : Unsupported gpu architecture 'compute_120'": "The card is newer",
    (
        "File "
        '"/site-packages/triton/runtime/autotuner.py", '
        "line 9, in forward\n"
        "TypeError: 'NoneType' object is not a mapping"
    ): "Several threads",
    (
        "FileNotFoundError: [Errno 2] No such file or directory: '/u/.triton/cache/a.ttir'"
    ): "Several ranks or jobs",
    (
        'File "/site-packages/triton/runtime/cache.py", '
        "line 9, in forward\n"
        "OSError: [Errno 116] Stale file handle"
    ): "Several ranks or jobs",
    (
        "main.c:5: fatal error: Python.h: No such file or "
        "directory\n"
        "subprocess.CalledProcessError: Command '['gcc', "
        "'-o', '/tmp/cuda_utils.so']' failed"
    ): "Triton and `torch.compile` build",
    (
        "/usr/bin/ld: cannot find -lcuda\n"
        "subprocess.CalledProcessError: Command '['gcc', "
        "'-o', '/tmp/cuda_utils.so']' failed"
    ): "The linker cannot",
    "RuntimeError: 0 active drivers ([]). There should only be one.": (
        "This process sees no GPU"
    ),
    "OutOfResources: out of resource: threads, Required: 2048, Hardware limit: 1024": (
        "The kernel asks for more threads than"
    ),
    "RuntimeError: Triton >= 3.4.0 and < 3.7.1 on Hopper GPUs produces incorrect results": (
        "The library stops"
    ),
    'File "triton/runtime/jit.py", line 9, in f\n'
    "    g()\n"
    "KeyError: torch.complex64": "The kernel got an argument",
    'File "triton/runtime/autotuner.py", line 9, in f\n'
    "    g()\n"
    "AttributeError: 'NoneType' object has no attribute 'clone'": "The kernel got an argument",
    'File "triton/compiler/compiler.py", line 9, in f\n'
    "    g()\n"
    "KeyError: 'cubin'": "This Triton is not",
}
