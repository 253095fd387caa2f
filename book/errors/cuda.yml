# CUDA, cuBLAS and cuDNN errors, and processes that die of a signal

subject: CUDA, kernels and binaries

signs:
  flash-varlen:
    says: FlashAttention on packed sequences
    near: ['flash_attn_varlen', '_gpu\.varlen_(fwd|bwd)', '_cuda\.varlen_(fwd|bwd)']
  several-gpus-in-process:
    says: an automatic device map, or DataParallel
    log: ['device_map[:=]auto', 'nn/parallel/data_parallel\.py']
  cublas-bad-value:
    says: a call that cuBLAS refused, rather than one that crashed
    near: ['cublas_status_(invalid_value|not_supported|arch_mismatch)']
  cublas-in-bfloat16:
    says: a bfloat16 product that cuBLAS does not support
    near: ['cublas_status_not_supported.{0,120}?cuda_r_16bf']
  cudnn-library-clash:
    says: a cuDNN library that did not load
    near: ['couldnotloadlibrarylibcudnn', 'cudnn_status_(sublibrary|version_mismatch)',
      'cudnnversionincompatibility', 'unabletoloadanyof\{libcudnn']
  cudnn-refused:
    says: an input that cuDNN does not support
    near: ['error:cudnn_status_(not_supported|bad_param)']
  hardware-error:
    says: an error that the GPU's hardware reports
    near: ['uncorrectable(ecc|nvlink)', 'fallenoffthebus']
  display-watchdog:
    says: a kernel that was stopped for taking too long
    near: ['thelaunchtimedoutandwasterminated']
  heap-corrupted:
    says: a corrupted heap
    near: ['doublefreeorcorruption', 'free\(\):invalid', 'malloc\(\):', 'corruptedsizevs']
  nvml-query:
    says: a failed query to the driver's management library
    near: ['nvml_success==']
  under-watchdog:
    says: NCCL's watchdog in the native stack
    near: ['processgroupnccl::(watchdog::run|ncclcommwatchdog|watchdoghandler)']
  at-exit:
    says: a process that was already exiting
    near: ['destroy_process_group\(\)was not called before program exit', 'py_finalize',
      'python runtime state:finalizing']

errors:
  illegal-access:
    called: a kernel that read or wrote outside its memory
    wordings: [an illegal memory access was encountered]
    patterns: ['error:cuda_error_illegal_address', 'memoryaccessfaultbygpunode',
      'error:illegalmemoryaccess']
    causes:
      - says: The sequence boundaries given to FlashAttention run past the end of the batch. They were
          built from 3-D or padded `position_ids`, or before the batch was split.
        source: https://github.com/huggingface/transformers/issues/44643
        needs: [flash-varlen]
        test: Before the call, check that `cu_seqlens` starts at 0, never falls, and ends at
          `q.shape[0]`.
        fix: Build the boundaries from the 2-D text positions of the tokens that this rank holds.
          If transformers builds them, upgrade it.
      - &wrapped
        chapter: int32-offset-overflow
        section: Quick fix
        says: A kernel computes its offsets in 32 bits, and a tensor with more than 2**31 elements makes
          them wrap around.
        test: Set `CUDA_LAUNCH_BLOCKING=1` to find the kernel. See whether any of its tensors spans
          more than 2**31 elements, and halve the batch.
        fix: Use a smaller microbatch, or upgrade the kernel's library. In your own kernel, cast each
          index to `tl.int64` before you multiply it by a stride.
      - &other-gpu
        says: A custom kernel ran on the current GPU, while its tensors are on another device.
        source: https://github.com/DeepWave-KAUST/sweep/pull/6
        needs: [several-gpus-in-process]
        test: Make one GPU visible with `CUDA_VISIBLE_DEVICES`, and run on `cuda:0`.
        fix: Call `torch.cuda.set_device` at the start of each process, or wrap the call in
          `with torch.cuda.device(x.device)`.
      - says: A custom kernel got an index, a length or a device that it does not check. Think of a label
          past the vocabulary, an expert of -1, an empty input, or a tensor on another GPU.
        test: Set `CUDA_LAUNCH_BLOCKING=1` to find the kernel. Print the shape and device of its inputs,
          and the least and greatest of each index.
        fix: Correct the index, and skip the kernel when its input is empty. On any GPU but the first,
          call `torch.cuda.set_device` before the kernel.
      - &kernel-bug
        says: A fused or compiled kernel has a bug with this card, shape or version of CUDA.
        test: Set `CUDA_LAUNCH_BLOCKING=1` to find the kernel. Or turn off `torch.compile`, flash
          attention and each fused kernel in turn.
        fix: Upgrade or roll back that library, and rebuild extensions for your torch and card. Until
          then, leave the kernel off.
      - chapter: strided-kernel-input
        section: Quick fix
        says: A custom kernel assumes contiguous memory, and got a transposed, sliced or expanded tensor.
        test: Print `is_contiguous()` for the kernel's inputs, and for the gradient that it receives.
        fix: Call `.contiguous()` on each of them.
  int32-overflow:
    wordings: [int32 overflow detected for operation]
    causes: [*wrapped]
  gpu-fault:
    called: a fault on the GPU
    wordings:
      - uncorrectable ECC error encountered
      - 'CUDA error: unspecified launch failure'
    patterns: ['error(\[cuda\])?:(anillegalinstructionwasencountered|unspecifiedlaunchfailure)',
      'cudaerror:(unknownerror|thelaunchtimedout|uncorrectablenvlink|invalidaccessofpeergpumemory)',
      'runtimeerror\(\d+\):unspecifiedlaunchfailure', 'gpuhasfallenoffthebus']
    causes:
      - says: The GPU or its driver failed. Bad memory, heat, a weak power supply or a faulty link can
          each do this.
        for: [hardware-error]
        test: Run `dmesg | grep Xid` and `nvidia-smi -q -d ECC` on that node. See whether the failure
          stays with one GPU, and comes at a different step each time.
        fix: Resume on another GPU or node, and report this one. A reboot may clear it.
      - says: The GPU also drives a display, and the system stopped a kernel that ran for seconds.
        needs: [display-watchdog]
        test: See whether `nvidia-smi` lists a desktop process on this GPU.
        fix: Train on a GPU with no display, or use a smaller batch.
      - <<: *kernel-bug
        unless: [hardware-error]
  cublas-failed:
    called: a failed call to cuBLAS
    wordings:
      - 'CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling'
      - 'CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling'
      - 'CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling'
      - 'cublas runtime error : the GPU program failed to execute'
    patterns: ['error:cublas_status_(?!alloc|success)', 'cublasruntimeerror:', 'error:hipblas_status_',
      'cublaserror:(therequested|anunsupported|aninternal|thefunctionfailed)',
      'unabletofind(any)?suitable(cublasgemm)?algorithm']
    causes:
      - says: The card has no bfloat16. It is older than Ampere, such as a T4 or a V100.
        needs: [cublas-in-bfloat16]
        test: Print `torch.cuda.get_device_capability()`. bfloat16 needs 8.0 or more.
        fix: Train in float32, or in float16 with a loss scaler.
      - says: An earlier kernel failed, and cuBLAS was only the next to notice. Most often a token, a
          position or a label is past the end of its table.
        for: [bad-index]
        test: Run the same batch on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`, to see the real error.
        fix: Mend that error. After adding tokens, resize the embedding, and cut sequences to the
          model's length.
      - says: The GPU is so full that cuBLAS could not get its own working memory.
        against: [cublas-bad-value]
        test: Watch `nvidia-smi` as it fails, and halve the batch.
        fix: Use a smaller batch, or stop the other processes on that GPU.
      - says: The process loaded a cuBLAS that does not match torch, or torch's CUDA is too old for the
          card.
        source: https://github.com/pytorch/pytorch/pull/174320
        for: [cublas-bad-value]
        test: Multiply two small matrices of the same dtype on the GPU, in a new process. If that fails,
          try again with `LD_LIBRARY_PATH` unset.
        fix: Take the system's CUDA folders out of `LD_LIBRARY_PATH`, or reinstall torch with a CUDA
          that supports the card.
      - says: The matrices have a size or dtype that this routine does not take. A dimension is 0 or
          past 2**31, or in FP8 is not a multiple of 16.
        needs: [cublas-bad-value]
        test: Print the shape and dtype of both operands.
        fix: Pad or split the product, skip empty inputs, or leave this layer out of FP8.
  int8-matmul:
    wordings: [cublasLt ran into an error]
    causes:
      - says: This release of bitsandbytes has no 8-bit matrix product for this card. Older ones lack
          the H100.
        test: Load the model in 4 bits or in bfloat16, and run again.
        fix: Upgrade bitsandbytes, or stop using `load_in_8bit`.
      - <<: *other-gpu
        needs: []
  cudnn-failed:
    called: a failed call to cuDNN
    wordings:
      - 'RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED'
      - 'RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED'
      - Unable to find a valid cuDNN algorithm to run convolution
      - GET was unable to find an engine to execute this computation
      - Could not load library libcudnn_cnn_train.so
      - cuDNN version incompatibility
    patterns: ['runtimeerror:(cudnnerror:)?cudnn_status_', 'findwasunabletofindanengine',
      'runtimeerror:cudnn_backend.{0,200}?cudnn_status_', 'unabletoloadanyof\{libcudnn',
      'runtimeerror:miopenstatus']
    causes:
      - says: The GPU is so full that cuDNN could not get its own working memory.
        against: [cudnn-library-clash]
        test: Watch `nvidia-smi` as it fails, and halve the batch.
        fix: Use a smaller batch, set `torch.backends.cudnn.benchmark = False`, or stop the other
          processes on that GPU.
      - says: The process loaded a cuDNN that does not match torch, or torch's CUDA is too old for the
          card.
        source: https://github.com/andimarafioti/florence2-finetuning/issues/2
        for: [cudnn-library-clash]
        test: Run a small convolution and its backward on the GPU, in a new process. If that fails, try
          again with `LD_LIBRARY_PATH` unset.
        fix: Take the system's CUDA folders out of `LD_LIBRARY_PATH`, or reinstall torch with a CUDA
          that supports the card.
      - says: The input is larger than cuDNN allows, with a huge batch or more than 2**31 elements, or
          has a layout or dtype that it lacks.
        needs: [cudnn-refused]
        test: Print the input's shape and dtype. Halve the batch, and pass `x.contiguous()`.
        fix: Split the batch for this op, or run it under `torch.backends.cudnn.flags(enabled=False)`.
      - says: An earlier kernel failed, and cuDNN was only the next to notice. Often an index or a
          label is out of range.
        for: [bad-index]
        test: Run the same batch on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`, to see the real error.
        fix: Mend the error that this shows. Check the labels against the number of classes.
  segfault:
    kind: aftermath
    called: a segmentation fault
    wordings: [Segmentation fault (core dumped), Signal 11 (SIGSEGV)]
    patterns: ['fatalpythonerror:segmentationfault', 'exitcode:-11(?!\d)', 'signal:?segmentationfault',
      '<died>segmentationfault', 'segmentationfault:11', 'task\d{1,6}:segmentationfault',
      'caughtsignal11', '(withsignal|signals\.)sigsegv', 'returncode=-11(?!\d)',
      'windowsfatalexception:accessviolation', '(exitcode|exitstatus)(3221225477|-1073741819)']
    causes:
      - &crash-at-exit
        says: The crash came as Python exited, while a process group, a profiler or a loader still had a
          thread running.
        needs: [at-exit]
        test: See whether the last step and the last save had finished.
        fix: Stop those first, and end with `barrier()` and `destroy_process_group()` on every rank.
      - &binary-clash
        says: Two compiled packages do not fit together. One was built for another torch or CUDA, or
          brings its own copy of a library that torch also loads.
        source: https://github.com/notmahi/dobb-e/issues/4
        test: Run with `python -X faulthandler` to see the Python line. Try importing torch first, and
          try a new environment.
        fix: Reinstall or rebuild the package on that line for your torch. If the order of imports
          matters, keep the one that works.
      - says: This version of torch, NCCL, Triton or the driver has a bug that the run sets off.
        source: https://github.com/pytorch/pytorch/issues/147568
        test: Run with `python -X faulthandler`. See whether it dies on the same line each time, and
          whether the previous or the next release does.
        fix: Keep the version that works, or turn off the feature on that line.
      - &native-loader
        says: Compiled code in the data pipeline crashed, on a damaged file or because it was not safe
          to use after a fork.
        test: Run with `num_workers=0`, and log each sample's name before it is read.
        fix: Remove the file, or open files and decoders inside each worker.
  aborted:
    kind: aftermath
    called: an abort in compiled code
    wordings: [Aborted (core dumped)]
    patterns: ['fatalpythonerror:aborted', 'doublefreeorcorruption\(',
      'free\(\):invalid(pointer|nextsize)',
      'corruptedsizevs\.prev_size', '<died>aborted',
      'signal6\(sigabrt\)', 'exitcode:-6(?!\d)', '(withsignal|signals\.)sigabrt']
    causes:
      - chapter: mismatched-collectives
        section: A longer timeout only waits longer
        says: NCCL's watchdog gave up on a collective, because one rank was slow. A first step that
          compiles kernels, or a long save, can outlast the time-out.
        needs: [under-watchdog, collective-timeout]
        test: Compare the silence before the abort with the group's time-out, 10 minutes by default.
        fix: Raise `timeout` in `init_process_group`, and in any group that your trainer makes.
      - chapter: mismatched-collectives
        section: Mechanism
        says: NCCL's watchdog gave up on a collective that one rank never joined, because it failed or
          took another branch.
        needs: [under-watchdog, collective-timeout]
        test: Run it under `badgrad watch --stall 60`, and compare where the ranks wait.
        fix: Mend that rank's error, and make every rank call the same collectives in the same order.
      - *crash-at-exit
      - says: Compiled code stopped the process after an error of its own, which it printed just before.
        against: [heap-corrupted]
        test: Look above for `what():`, `Assertion` or `terminate called`. Run with
          `python -X faulthandler` to see the Python line.
        fix: Act on that message. With several ranks, read the one that failed first.
      - *binary-clash
      - <<: *native-loader
        needs: [heap-corrupted]
  bus-signal:
    kind: aftermath
    called: a bus error
    wordings: [Bus error (core dumped), Signal 7 (SIGBUS)]
    patterns: ['<died>buserror', 'fatalpythonerror:buserror', 'exitcode:-7(?!\d)', 'caughtsignal7\(',
      '(withsignal|signals\.)sigbus', 'returncode=-7(?!\d)']
    causes:
      - says: Shared memory is full. The loader's workers and NCCL both use it, and a container has little
          by default.
        source: https://github.com/pytorch/pytorch/issues/108861
        test: Look at `df -h /dev/shm` while it runs.
        fix: Start the container with `--shm-size=16g` or `--ipc=host`, or use fewer workers.
      - says: A file that is mapped into memory was overwritten, cut short or lost. Saving over a
          checkpoint that was loaded with `mmap=True` does this, and so does rebuilding a dataset's cache.
        test: See whether this run or another writes to a file that it loaded, or whether that file is on
          a network disk or a full one.
        fix: Save under a new name, and rename afterwards. Keep mapped files on a local disk.
  float-exception:
    called: a division by zero in compiled code
    wordings: [Floating point exception (core dumped), Signal 8 (SIGFPE)]
    patterns: ['caughtsignal8\(', 'exitcode:-8(?!\d)', 'fatalpythonerror:floating-?pointexception',
      '(withsignal|signals\.)sigfpe', '<died>floatingpointexception']
    causes:
      - says: An old cuBLAS divides by zero on some cards, above all the H20. This is not a NaN in your
          model.
        source: https://github.com/huggingface/diffusers/issues/11241
        test: Run `pip list | grep cublas`. The 12.1 release has the bug.
        fix: Install a torch built for CUDA 12.4 or later, or `nvidia-cublas-cu12==12.4.5.8`.
      - says: Compiled code divided an integer by a size of 0, such as that of an empty tensor.
        test: Run with `python -X faulthandler` to see the Python line, and print the shapes there.
        fix: Skip the call when its input is empty.
  illegal-cpu-instruction:
    called: an instruction that this CPU lacks
    wordings: [Illegal instruction (core dumped)]
    patterns: ['signal4\(sigill\)', 'exitcode:-4(?!\d)', 'fatalpythonerror:illegalinstruction',
      '<died>illegalinstruction']
    causes:
      - says: A package, or a cached extension, was compiled for a CPU with instructions that this one
          lacks, such as AVX-512.
        test: Run with `python -X faulthandler` to see the package. Compare `lscpu` here and where it
          was built.
        fix: Rebuild it on this machine, and clear `~/.cache/torch_extensions`.
  math-library:
    called: a failed call to cuFFT, cuSOLVER or cuSPARSE
    wordings: ['cuFFT error: CUFFT_INTERNAL_ERROR']
    patterns: ['error:cufft_(exec|alloc|invalid)', 'cusolvererror:cusolver_status', 'whencallingcusparse']
    causes:
      - says: Torch's CUDA is too old for the card, as 11.7 is for an RTX 4090, or the process loaded
          another version of this library.
        test: Run the same op on a small tensor in a new process, with `LD_LIBRARY_PATH` unset.
        fix: Install a torch built for a newer CUDA.
      - says: The GPU is so full that the library could not get its own working memory.
        test: Watch `nvidia-smi` as it fails, and halve the batch.
        fix: Use a smaller batch, or run this op on the CPU.
      - says: The input is empty, or holds NaN or inf.
        test: Print its shape and `torch.isfinite(x).all()` before the op.
        fix: Skip empty inputs, and trace a NaN to where it first appears.
  allocator-assert:
    called: a failure inside the CUDA allocator
    wordings: [NVML_SUCCESS == r INTERNAL ASSERT FAILED]
    patterns: ['internalassertfailedat[\w/.-]{0,120}cudacachingallocator\.cpp',
      'runtimeerror:cudadrivererror:(invalidargument|operationnotsupported|devicenotready)']
    causes:
      - says: The allocator's `expandable_segments` option does not work with this driver, or with
          memory that is shared between processes or held by a CUDA graph.
        test: Look for `expandable_segments:True` in `PYTORCH_CUDA_ALLOC_CONF` and `PYTORCH_ALLOC_CONF`.
        fix: Set it to False, or upgrade torch.
      - says: The GPU ran out of memory, and the allocator failed while it asked the driver for details.
          The driver refuses that question on a MIG slice (a partition of a GPU) and in some containers.
        source: https://github.com/pytorch/pytorch/issues/112377
        for: [nvml-query]
        test: Halve the batch. See whether `nvidia-smi -L` lists a MIG device.
        fix: Treat it as out of memory. Use a smaller batch, activation checkpointing or a larger slice.
