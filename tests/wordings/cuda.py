"""The wordings and signs of book/errors/cuda.yml."""

RAISED = {}
ELSEWHERE = {
    "it is printed for a process that a bus error has killed": [
        "Bus error (core dumped)",
        "Signal 7 (SIGBUS)",
    ],
    "a shell or a launcher prints it, after the process has died": [
        "Segmentation fault (core dumped)",
        "Signal 11 (SIGSEGV)",
        "Aborted (core dumped)",
        "Floating point exception (core dumped)",
        "Signal 8 (SIGFPE)",
        "Illegal instruction (core dumped)",
    ],
    "it takes a GPU, or a kernel library that is not installed": [
        "uncorrectable ECC error encountered",
        "CUDA error: unspecified launch failure",
        "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling",
        "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling",
        "cublas runtime error : the GPU program failed to execute",
        "cublasLt ran into an error",
        "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "GET was unable to find an engine to execute this computation",
        "Could not load library libcudnn_cnn_train.so",
        "cuDNN version incompatibility",
        "cuFFT error: CUFFT_INTERNAL_ERROR",
        "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
    ],
}
LOGS = {
    "RuntimeError: CUDA error: an illegal memory access was encountered": (
        "int32-offset-overflow"
    ),
    (
        "flash_attn_gpu.varlen_fwd(\n"
        "RuntimeError: CUDA error: an illegal memory "
        "access was encountered"
    ): "The sequence boundaries given",
    (
        "device_map=auto\nRuntimeError: CUDA error: an illegal memory access was encountered"
    ): "A custom kernel ran",
    "Memory access fault by GPU node-2": "int32-offset-overflow",
    "RuntimeError: CUDA error: uncorrectable NVLink error detected": "The GPU or its driver",
    "RuntimeError: CUDA error: the launch timed out and was terminated": (
        "The GPU also drives"
    ),
    "RuntimeError: CUDA error: CUBLAS_STATUS_INTERNAL_ERROR": (
        "An earlier kernel failed, and cuBLAS"
    ),
    "RuntimeError: CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling": (
        "The process loaded a cuBLAS"
    ),
    (
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling (a, CUDA_R_16BF)"
    ): "The card has no bfloat16",
    "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR": "The GPU is so full that cuDNN",
    "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED.": "The input is larger",
    (
        "Could not load library libcudnn_cnn_train.so.8\n"
        "RuntimeError: FIND was unable to find an engine"
    ): "The process loaded a cuDNN",
    "Fatal Python error: Segmentation fault": "Two compiled packages",
    "Fatal Python error: Aborted": "Compiled code stopped",
    "double free or corruption (out)": "Compiled code in the data",
    "Caught signal 8 (Floating point exception: integer divide by zero)": "An old cuBLAS",
    "Fatal Python error: Illegal instruction": "A package, or a cached",
    "RuntimeError: cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR": "Torch's CUDA is too old",
    "RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED": (
        "The GPU ran out of memory, and the"
    ),
    "RuntimeError: CUDA driver error: invalid argument": "The allocator's `expandable",
    "bash: line 1:  8275 Segmentation fault      python train.py": "Two compiled packages",
    "run.sh: line 9:  8275 Segmentation fault      $COMMAND": "Two compiled packages",
    "srun: error: node3: task 2: Segmentation fault\nsrun: Terminating": (
        "Two compiled packages"
    ),
    "Loading the data\nSegmentation fault\n": "Two compiled packages",
    "run.sh: line 9:  8275 Aborted      python train.py": "Compiled code stopped",
    "run.sh: line 9:  8275 Illegal instruction      python train.py": "A package, or a cached",
    "run.sh: line 9:  8275 Floating point exception python": "An old cuBLAS",
    "@ 0x7f1a c10d::ProcessGroupNCCL::Watchdog::run()\n"
    "Fatal Python error: Aborted": "NCCL's watchdog gave up on a collective, because",
    "destroy_process_group() was not called before program exit\n"
    "failed (exitcode: -6)": "The crash came as Python",
    "Fatal Python error: Bus error": "Shared memory is full",
}
