# Triton: compiling and launching its kernels

subject: CUDA, kernels and binaries

signs:
  flex-kernel:
    says: flex attention
    near: [flex_attention]
  too-many-threads:
    says: a limit on threads
    near: ['outofresource:threads']
  dot-of-two-dtypes:
    says: two dtypes in one operation of the kernel
    near: ['operandsmustbesamedtype', 'musthavethesamedtype!', 'firstinput\(\w{1,8}\)andsecondinput',
      'mismatchedtypefor', 'hasinitialtype.{0,80}?butisre-assignedto']
  triton-block-size:
    says: a block size that Triton refuses
    near: ['mustbeapowerof2', 'exceedstritonmaximumtensornumel', 'inputshapesshouldhavem>=',
      'mustbe>=16']
  no-triton-driver:
    says: a Triton that found no GPU that it can use
    near: ['0activedrivers', 'toooldtobesupportedbythetriton']
  no-python-header:
    says: a missing Python.h
    near: ['python\.h:nosuchfile']
  no-libcuda:
    says: a missing libcuda
    near: ['cannotfind-lcuda(?!rt)', 'libcuda\.socannotfound']
  complex-dtype:
    says: a complex dtype
    near: ['error:(torch\.)?complex(32|64|128)']
  none-in-triton:
    says: a None inside Triton
    near: ['error:nonetype object']

errors:
  shared-memory:
    called: a kernel that needs more on-chip memory or threads than the card has
    wordings:
      - 'triton.runtime.errors.OutOfResources: out of resource: shared memory'
      - 'RuntimeError: No valid triton configs. OutOfMemoryError: out of resource'
    # A healthy autotuner prints the same words for each choice that it skips.
    patterns: ['outofresource:.{0,200}?hardwarelimit(?!.{0,250}(ignoringthischoice|forbenchmarkchoice))',
      'error:.{0,40}?failedtosettheallowed(dynamic)?sharedmemory', 'usestoomuchshareddata',
      'novalidchoiceserror:(?=nochoices)']
    recovery: ['loss[:=]?\d{1,9}\.\d']
    causes:
      - says: The kernel's tiles do not fit in the card's on-chip shared memory, which is not GPU memory.
          The head or state size is too large, or the tiles were chosen for a bigger card.
        source: https://github.com/pytorch/pytorch/issues/180278
        unless: [too-many-threads]
        test: Compare `Required` with `Hardware limit`. Many cards have 99 KB, an A100 163 KB and an H100
          227 KB. A smaller batch does not help.
        fix: Use a smaller head, state or chunk size, or bfloat16 instead of float32. Or lower the
          kernel's block sizes and `num_stages`, which a newer release may do for you.
      - says: The kernel asks for more threads than a block may have. On many AMD cards a warp has 64
          threads, so a `num_warps` that was chosen for NVIDIA's 32 can be too large.
        source: https://github.com/unslothai/unsloth/issues/4051
        needs: [too-many-threads]
        test: Divide `Required` by the kernel's `num_warps`, to see the size of a warp.
        fix: Halve `num_warps`, or upgrade the kernel's library to one that knows this card.
      - says: Flex attention's default tiles are too large for this card at this head size.
        source: https://github.com/pytorch/pytorch/issues/133254
        needs: [flex-kernel]
        test: Run with a head size of 64, or with another attention backend.
        fix: Pass `kernel_options` to `flex_attention`, with `BLOCK_M` and `BLOCK_N` at 64 or 32. For
          backward, set `BLOCK_M1`, `BLOCK_N1`, `BLOCK_M2` and `BLOCK_N2` too.
  triton-source:
    called: a Triton kernel whose source does not compile
    wordings: ['triton.compiler.errors.CompilationError: at 114:14']
    patterns: ['compilationerror:at\d+:\d+', 'compiletimeassertionfailure:at\d',
      'unsupportedlanguageconstruct:at\d', 'exceedstritonmaximumtensornumel',
      'error:arangesrangemustbeapowerof2']
    causes:
      - says: The kernel was written for another version of Triton, whose language differs.
        source: https://github.com/hiyouga/LlamaFactory/issues/5784
        test: Read the line under the quoted source. An unknown attribute, keyword or global points here.
          Compare `pip show triton` with what the kernel's library requires.
        fix: Install the torch, and with it the Triton, that the library was written for, or upgrade
          the library. Or turn its kernels off.
      - says: The kernel got float32 and 16-bit tensors together. Autocast does not cast a kernel's
          inputs, so a float32 weight, adapter or gradient arrives as it is.
        source: https://github.com/state-spaces/mamba/pull/869
        for: [dot-of-two-dtypes]
        test: Print the dtype of each tensor that goes into the kernel.
        fix: Cast them to one dtype before the call, or cast one operand of `tl.dot` with `.to(a.dtype)`.
      - says: A size of the model became a block size that Triton refuses. Blocks must be powers of 2,
          at least 16 wide for `tl.dot`, and at most 2**20 elements.
        for: [triton-block-size]
        test: Look for a head size, rank or number of experts that is tiny, huge or not a power of 2.
        fix: Pad that size. In your own kernel, use `triton.next_power_of_2` and mask the rest.
  triton-crash:
    called: a crash inside the Triton compiler
    wordings: ['RuntimeError: PassManager::run failed', 'LLVM ERROR: Cannot select']
    patterns: ['/lib/(dialect|tools|conversion|analysis|target)/[\w/]{1,90}\.cpp:\d+(!
        |:.{0,700}?assertion)',
      'llvmerror:', 'error:operand#\d+doesnotdominatethisuse',
      'triton/[\w/]{1,50}\.py,line\d+(?:(?!\.py,).){0,200}indexerror:map::at']
    causes:
      - says: This version of Triton has a bug that this kernel sets off on this card.
        source: https://github.com/fla-org/flash-linear-attention/issues/196
        test: Run with the previous or the next release of torch and its Triton.
        fix: Keep the version that works, or upgrade the kernel's library, which may avoid the bug.
      - says: The card is older than this Triton supports, such as a V100, a T4 or a GTX card.
        test: Print `torch.cuda.get_device_capability()`. Recent releases of Triton are made for 8.0
          and up.
        fix: Turn off `torch.compile` and the Triton kernels, or use an older torch or a newer card.
  triton-miscompiles:
    wordings: [Triton >= 3.4.0 ... on Hopper GPUs produces incorrect results]
    causes:
      - says: The library stops on purpose, because this version of Triton compiles its backward kernel
          wrongly on Hopper cards.
        source: https://github.com/fla-org/flash-linear-attention/pull/983
        test: Run `pip show triton`. Versions from 3.4.0 to 3.7.0 have the bug.
        fix: Upgrade to Triton 3.7.1 or later, and upgrade the library. Or install `tilelang`, which it
          then uses instead. Do not remove the check, or the gradients will be wrong.
  ptxas-version:
    called: a GPU compiler that does not know this card
    wordings:
      - Value 'sm_121a' is not defined for option 'gpu-name'
      - 'nvrtc: error: invalid value for --gpu-architecture'
      - Unknown CUDA arch (12.0) or GPU not supported
    patterns: ['valuesm_\d+[af]?isnotdefinedforoption', 'nvccfatal:unsupportedgpuarchitecture']
    causes:
      - says: The card is newer than the CUDA compiler that torch or Triton uses.
        source: https://github.com/triton-lang/triton/issues/8539
        test: Compare `torch.version.cuda` with the card. An RTX 40 or an H100 needs 11.8, and a B200
          or an RTX 50 needs 12.8. Later cards need 12.9 or 13.
        fix: Install a torch built for that CUDA. For Triton alone, point `TRITON_PTXAS_PATH` at a newer
          toolkit's `ptxas`. For a Blackwell card, recent releases read `TRITON_PTXAS_BLACKWELL_PATH`
          instead.
  triton-cpu-tensor:
    wordings: ['Pointer argument (at 0) cannot be accessed from Triton (cpu tensor?)']
    causes:
      - says: The tensor is on another GPU than the current one, and Triton launches on the current one.
          This happens with `device_map="auto"`, or with `cuda:1` and no `set_device`.
        source: https://github.com/triton-lang/triton/issues/2441
        test: Compare each input's `device` with `torch.cuda.current_device()`.
        fix: Use one GPU per process and call `torch.cuda.set_device`, or wrap the call in
          `with torch.cuda.device(x.device)`.
      - says: One input is on the CPU. It is an offloaded weight that the kernel reads directly, or a
          tensor that was never moved.
        test: Print the `device` of the argument whose position the message gives.
        fix: Move it to the GPU before the call, or turn off offloading or the fused kernel for that
          layer.
  triton-threads:
    called: Triton's autotuner, used by two threads
    wordings: ['self.nargs ... TypeError: ''NoneType'' object is not a mapping']
    patterns: ['autotuner\.py(?:(?!\.py).){0,300}typeerror:nonetypeobjectisnotamapping']
    causes:
      - says: Several threads ran one autotuned kernel at once, as `DataParallel` does, and one cleared
          the arguments of another.
        test: Run with one GPU visible. Trainer uses `DataParallel` when it sees several GPUs and
          has no launcher.
        fix: Start one process per GPU, with `torchrun` and DDP.
  compile-cache:
    called: a missing or damaged file in the cache of compiled kernels
    wordings: ['__triton_launcher...so: cannot stat shared object: Stale file handle']
    patterns:
      - 'error:(\[errno\d+\][a-z]{1,30}:|(?<=importerror:))[\w/.-]{0,120}?(\.triton/|triton_?cache
        |torchinductor_)
        (?![\w/.-]{0,160}:undefinedsymbol)'
      - 'triton/(runtime/cache|compiler/compiler)\.py(?:(?!error:).){0,900}
        (oserror:\[errno(116|16|39|122)\]|jsondecodeerror:|filenotfounderror:)'
      - '_inductor/codecache\.py(?:(?!error:).){0,600}(oserror:\[errno(116|16|39)\]|jsondecodeerror:)'
    causes:
      - says: Several ranks or jobs share one cache of compiled kernels, often in a home folder on a
          network disk. One read a file while another replaced it.
        source: https://github.com/PrimeIntellect-ai/prime-rl/pull/2305
        test: See whether the path is on a shared disk, and whether a different rank fails each time.
        fix: Set `TRITON_CACHE_DIR` and `TORCHINDUCTOR_CACHE_DIR` to a folder on each node's own disk,
          one for each job.
      - says: The cache holds files from a killed run or another environment, or its disk is full or
          read-only.
        test: Run `df` on the folder, and run once with a new, empty cache folder.
        fix: Delete the cache, or move it to a disk that you can write to.
  triton-launcher:
    called: Triton's launcher, which the C compiler could not build
    wordings: [libcuda.so cannot found, '/usr/bin/ld: cannot find -lcuda collect2']
    patterns: ['calledprocesserror:command\[.{0,300}?(cuda_utils|__triton_launcher|/triton_\.)',
      'fatalerror:python\.h:nosuchfile']
    causes:
      - says: Triton and `torch.compile` build small C modules on first use, and Python's header files
          are not installed.
        for: [no-python-header]
        test: Look for `Python.h` in the compiler's output, above the traceback.
        fix: Install the headers for your Python, such as the `python3-dev` package.
      - says: The linker cannot find the driver's `libcuda.so`, which is common in containers.
        for: [no-libcuda]
        test: Run `ldconfig -p | grep libcuda` where the job runs.
        fix: Set `TRITON_LIBCUDA_PATH` to a folder that holds `libcuda.so`. If only `libcuda.so.1`
          exists, make a link to it with that name.
  no-triton:
    called: a Triton that is missing, or cannot use this machine
    wordings:
      - Cannot find a working triton installation
      - which is too old to be supported by the triton GPU compiler
      - 0 active drivers ([]). There should only be one
    patterns: ['importerror:cannotimportname\w{1,40}fromtriton\.']
    causes:
      - says: Triton is not installed, as on Windows, or is not the version that this torch was built
          with.
        test: Run `pip check`, and `pip list | grep triton` to find a second copy.
        fix: Uninstall every Triton package, and reinstall torch so that it brings its own. Or turn off
          `torch.compile`.
      - says: This process sees no GPU that Triton supports. The card is too old, or the kernel was
          imported in a process without a GPU.
        for: [no-triton-driver]
        test: Print `torch.cuda.is_available()` and `torch.cuda.get_device_capability()` in that process.
        fix: Import the kernel only in processes that have a GPU. On an old card, set
          `TORCH_COMPILE_DISABLE=1`.
  inside-triton:
    broad: true
    called: an error inside Triton's own code
    wordings: ['triton/runtime/jit.py ... in _type_of ... KeyError']
    patterns:
      - 'triton/(runtime|compiler|backends|language)/[\w/]{1,50}\.py(,line|:)\d+(?:(?!\.py|error).){0,300}
        (assertion|key|index|attribute|implemented|type|value|runtime|system)error
        (?!\(|:(cuda|tritonerror))'
    causes:
      - says: This Triton is not the one that torch or the kernel's library was written for.
        test: Run `pip check`, and compare `pip show triton` with what both require.
        fix: Install the Triton that came with your torch, and a release of the library that supports it.
      - says: The kernel got an argument that Triton cannot take, such as a complex or subclassed tensor,
          a NumPy number, or None for a tensor that the autotuner copies.
        source: https://github.com/fla-org/flash-linear-attention/pull/893
        for: [complex-dtype, none-in-triton]
        test: Print the type and dtype of each argument of the kernel, or of the compiled function.
        fix: Pass plain, real tensors and Python numbers. Keep complex arithmetic out of compiled code,
          or write it with `torch.view_as_real`.
      - says: The cache of compiled kernels is from another version, or several ranks write to it at once.
        test: Run with a new, empty `TRITON_CACHE_DIR` for each rank.
        fix: Delete the old cache, and keep the new one on each node's own disk.
