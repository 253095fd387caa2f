# The limits of kernels: cards, sizes, alignment, FP8 and grouped matrix products

subject: CUDA, kernels and binaries

signs:
  limit-of-card:
    says: a message that names a GPU generation or a CUDA version
    near: ['error:.{0,140}?(ampere|hopper|blackwell|(?<!cap)turing|(?<![ct])[ah]100(?!\d)
        |computecapabilit|(?<!li)sm_?\d\d|cuda>=)']
  limit-of-head:
    says: a message about the head size
    near: ['error:.{0,100}?head_?(dim|size)']
  limit-of-size:
    says: a check that a size is a multiple of some number, or below it
    near: ['error:.{0,100}?(divisibleby|multiples?of|powerof|atmost|atleast|exceeds|toolarge)',
      'assert.{0,80}?(%\w{1,20}==0|<=\d)']
  limit-of-feature:
    says: a message that something is not supported
    near: ['error:.{0,100}?(doesnotsupport|doesntsupport|notsupported(with|for|when))']
  needs-newer-cuda:
    says: a message that asks for a version of CUDA or cuBLAS
    near: ['error:.{0,80}?(cuda>=\d|cublas(lt)?version)']
  unaligned-stride:
    says: a message about a stride or a size, not an address
    near: ['multipleof16bytes', 'dynamicdimensionbytesize']
  copy-or-save:
    says: a failure while saving or sending an object
    near: [',in_object_to_tensor', ',insave_(checkpoint|model)']
  pinning-memory:
    says: host memory being pinned on the failing line
    near: ['pin_memory(\(\)|=true)(?:(?!,line\d).){0,120}error:']
  ptx-feature:
    says: a kernel that was being compiled for a GPU
    near: ['requires\.targetsm_', 'unsupportedconversionfrom']
  sharing-gpu-memory:
    says: a GPU tensor being shared with another process
    near: ['\._(share_cuda_|new_shared_cuda)\(']

errors:
  kernel-refuses:
    called: a kernel that refuses this card, size or option
    wordings:
      - FlashAttention only supports Ampere GPUs or newer
      - FlashAttention forward only supports head dimension at most 256
      - FlashAttention backward for head dim > 192 requires A100/A800 or H100/H800
      - Expected is_sm80 to be true, but got false
      - This flash attention build does not support
      - Softcapping does not support dropout for now
      - causal_conv1d only supports channel dimension divisible by 8
      - exceeds the recommended Triton blocksize
      - DeepEP is supported for Ampere, Hopper, and Blackwell
    patterns:
      # The last frame is in a kernel library, and the message states a limit. Dtypes, layouts and
      # FP8 have their own entries.
      - '/(flash_attn\w{0,12}|fla|mamba_ssm|causal_conv1d|liger_kernel|xformers|transformer_engine|natten
        |cutlass|quack|tilelang|deep_gemm|deep_ep|grouped_gemm|sageattention|cut_cross_entropy|kernels)
        (?=[/.])[\w/]{0,90}\.py(,line|:)\d+(?:(?!\.py[,:]|error:).){0,400}
        (assertion|(?<!dsl)runtime|value|implemented)error:
        (?!.{0,90}(p16|f16|float\d|dtype|contiguous|fp8|nooperator|operatormemory|argumenttypes
        |cuda:?error|cublas|cudnn|strides|conversion|grouped_mm|backendisavailable))
        (?:(?!traceback|\.py).){0,120}?
        (not(yet|currently)?support|nt(yet)?support|unsupported|onlysupport|supports?only|onlybeusedwith
        |divisibleby\d|multiples?of\d|powerof(2|two)|atmost\d|head_?(dim|size)\w{0,10}(must|should)
        |assertionfailed:.{0,60}?%\w{1,20}==0|requires?(sm|hopper|ampere|blackwell|compute))'
      - '/(flash_attn|fla|mamba_ssm|causal_conv1d|liger_kernel
        |kernels)/[\w/]{0,90}\.py,line\d+,in\w{1,60}?
        assert(?:(?!\.py|error:).){0,80}?(%\w{1,20}==0|<=\d{2,6}|in[\[(]\d)[^:]{0,60}?assertionerror(?!:)'
      - 'error:expectedis_sm\d\d'
      - 'error:flashattention.{0,30}?(head_?dim|(turing|hopper|ampere)gpus)'
      - 'error:head_?(size|dim)\w{0,5}(should|must)be(amultipleof|divisibleby)\d'
    causes:
      - says: The kernel has no version for this head size, or has one only for other cards or only for
          forward.
        source: https://github.com/Dao-AILab/flash-attention/issues/138
        needs: [limit-of-head]
        test: Print the last dimension of the query in every kind of layer. Some models use a larger
          head in a few layers only.
        fix: Use PyTorch's attention for those layers (`attn_implementation="sdpa"` in transformers), or
          a release of the kernel that has this size. With packing, check that it keeps the sequences
          apart.
      - says: The run combines options that this variant of the kernel does not implement. The library
          picks the variant by card, size and direction, so the same options can work elsewhere.
        source: https://github.com/Dao-AILab/flash-attention/issues/2635
        for: [limit-of-feature]
        test: Turn off the option that the message names, such as a mask, a window, sparsity, dropout
          or deterministic mode, and run again.
        fix: Upgrade the library, since such gaps are filled often. Until then, use another backend for
          that layer. Dropping a mask or a window changes what the model computes.
      - says: The kernel was written for another generation of GPU, or needs a newer CUDA.
        source: https://github.com/microsoft/MInference/issues/51
        for: [limit-of-card]
        test: Compare `torch.cuda.get_device_capability()` and `torch.version.cuda` with what the library
          requires. A V100 is 7.0, a T4 7.5, an A100 8.0 and an H100 9.0.
        fix: Choose a backend that runs on this card, such as `attn_implementation="sdpa"` in
          transformers, or move to a card that the kernel supports.
      - says: A size of the model or the batch is outside what the kernel's tiles can cover. It is too
          large, or not the multiple that the kernel needs.
        for: [limit-of-size]
        test: Print the shapes that go into the call. With tensor parallelism, what counts is the size
          on one rank.
        fix: Pad or change that size, or use the plain PyTorch version of this layer.
  no-bfloat16:
    called: bfloat16 or TF32 on a card that lacks it
    wordings:
      - Your setup doesn't support bf16/gpu
      - Feature '.bf16' requires .target sm_80 or higher
      - --tf32 requires Ampere or a newer GPU arch
      - bfloat16 is only supported on Ampere GPUs or newer
    patterns: ['error:currentcudadevicedoesnotsupportbfloat16', 'error:bf16mixedprecisionrequires',
      'unsupportedconversionfromb?f16tob?f16', 'feature.{0,30}bf16.{0,10}requires\.targetsm_']
    causes:
      - says: The run asks for bfloat16 or TF32 on a card older than Ampere, such as a T4 or a V100.
        test: Print `torch.cuda.get_device_capability()`. Both need 8.0 or more.
        fix: Train in float32, or in float16 with a loss scaler. Set the dtype when you load the model
          too, since its config may ask for bfloat16.
      - says: PyTorch sees no GPU at all, so the check for bfloat16 fails.
        unless: [ptx-feature]
        test: Print `torch.cuda.is_available()` inside the job.
        fix: Install a CUDA build of torch that the driver supports, and give the job a GPU.
  fp8-size:
    called: a size that an FP8 or FP4 product cannot take
    wordings:
      - FP8 execution requires 2D input matrices with height divisible by 8 and width divisible by 16
      - Expected trailing dimension of mat1 to be divisible by 16
      - Expected self.size(1) to be divisible by 16
    patterns: ['error:fp8executionrequires', 'mat2shape.{0,30}mustbedivisibleby16',
      'expectedbothdimensionsofmat2tobedivisibleby16',
      'error:.{0,200}?(mxfp8|nvfp4|fp8).{0,100}?(divisibleby|multipleof)(16|32|128)']
    causes:
      - says: The number of tokens in this batch, or sent to one expert, is not a multiple of 16.
          Backward multiplies along that dimension, so forward may pass.
        source: https://github.com/pytorch/ao/issues/3111
        test: See whether the odd number in the message is a count of tokens, and changes with the batch.
        fix: Pad each batch to a multiple of 16 tokens on every rank, or of 32 or 128 with block
          scaling, and leave the padding out of the loss. In torchao,
          `Float8LinearConfig(pad_inner_dim=True)` pads for you.
      - says: A layer whose width is not a multiple of 16 was converted to FP8. Often it is the output
          head, a router or an adapter.
        test: See whether the odd number in the message is a layer's width, or that width divided by
          the tensor-parallel size.
        fix: Leave that layer in bfloat16 (`module_filter_fn` in torchao), or pad its width.
  fp8-card:
    called: an FP8 or FP4 format that this card or CUDA lacks
    wordings:
      - torch._scaled_mm is only supported on CUDA devices with compute capability
      - FP8 block scaled GEMM requires Hopper and CUDA >= 12.9
      - type fp8e4nv not supported in this architecture
    patterns: ['error:devicecomputecapability.{0,30}requiredfor(mx|nv)?fp[48]',
      'error:(mx|nv)fp[48].{0,40}(notsupportedon|requires?(blackwell|sm|cuda))',
      'error:cublas(lt)?version.{0,40}requiredforfp8', 'fp8e4nvdatatypeisnotsupportedoncudaarch',
      'error:.{0,80}?(float8|fp8)isonlysupportedon']
    causes:
      - says: The card has no hardware for this format. FP8 needs compute capability 8.9 (an L40 or an
          H100, but not an A100), and MXFP8 and NVFP4 need Blackwell.
        test: Print `torch.cuda.get_device_capability()`.
        fix: Train in bfloat16, from a bfloat16 checkpoint, or choose a recipe that the card supports.
      - says: The card would do, but this recipe needs a newer CUDA or cuBLAS than the one in use.
        source: https://github.com/NVIDIA-NeMo/RL/pull/971
        for: [needs-newer-cuda]
        test: Compare `torch.version.cuda` with the version in the message.
        fix: Install torch and the FP8 library built for that CUDA, or use per-tensor scaling.
  fp8-layout:
    called: an FP8 product whose operands have the wrong memory layout
    wordings:
      - Only multiplication of row-major and column-major matrices is supported by cuBLASLt
      - self must be row_major, got stride
    patterns: ['mat2mustbecol_major']
    causes:
      - says: An FP8 product needs its first operand stored by rows, and its second by columns. A copy,
          a `.contiguous()` or a transpose changed that, often in backward, which uses the transposes.
        test: Print `stride()` of both operands. The first must end in 1, and the second must begin with
          1.
        fix: Pass `a.contiguous()` and `b.t().contiguous().t()`. For a weight of shape (out, in), pass
          `weight.t()`, and do not make that contiguous.
  grouped-mm-card:
    called: a grouped matrix product that this card lacks
    wordings: [torch._grouped_mm is only supported on CUDA devices with compute capability]
    patterns: ['error:groupedgemmisnotsupportedon', 'error:torch\._scaled_grouped_mmisonlysupported']
    causes:
      - says: The experts use `grouped_mm`, which this torch has only for some cards. In torch 2.8 it
          needs compute capability 9.0.
        test: Print `torch.__version__` and `torch.cuda.get_device_capability()`.
        fix: Upgrade to torch 2.9 or later for compute capability 8.0 and up, or loop over the experts
          (`experts_implementation="eager"` in transformers).
  unaligned:
    called: a tensor that is not aligned as the kernel needs
    wordings:
      - expected data_ptr to be aligned to 16 bytes
      - strides should be multiple of 16 bytes
      - 'CUDA error: misaligned address'
    patterns: ['error(\[cuda\])?:misalignedaddress', 'cudafailuremisalignedaddress',
      'dimtobemultipleof16bytes', 'error:.{0,80}?mustbe(16|32|128)-?bytes?-?aligned',
      'dynamicdimensionbytesizetobe.{0,15}multipleof16']
    causes:
      - says: A weight is a view into one flat buffer, as under DeepSpeed or FSDP, and an odd-sized
          parameter before it pushed it off a 16-byte boundary. A slice can do the same.
        source: https://github.com/NVIDIA/TransformerEngine/pull/490
        against: [unaligned-stride]
        test: Print `x.data_ptr() % 16` for each input of the kernel. It must be 0.
        fix: Pass `x.clone()`, since `.contiguous()` does not move such a view. Or give every parameter
          a multiple of 8 elements.
      - says: A row is not a multiple of 16 bytes long. A hidden size, an adapter's rank or an expert's
          count of tokens is not a multiple of 8 (16 in FP8).
        for: [unaligned-stride]
        test: Print the shape and `stride()` of each input of the kernel.
        fix: Pad that dimension to a multiple of 8, or of 16 in FP8.
      - says: The kernel has a bug on this card or with this compiler, and computes a wrong address.
        unless: [unaligned-stride]
        test: Set `CUDA_LAUNCH_BLOCKING=1` to find the kernel, and run with its plain PyTorch version.
        fix: Upgrade the kernel's library, and torch and Triton with it.
  too-many-elements:
    called: a tensor too large for an op with 32-bit indices
    wordings:
      - Expected canUse32BitIndexMath(input) && canUse32BitIndexMath(output) to be true
      - input tensor must fit into 32-bit index math
    patterns: ['error:.{0,100}?(lessthan|morethan|<=?)int_maxelements',
      'error:expectedcanuse32bitindexmath',
      'error:expected\w{1,30}\.numel\(\)<=?std::numeric_limits<int(32_t)?>',
      'error:integeroutofrange(?!for)']
    causes:
      - says: An input or output of this op has more than 2**31 elements, and its kernel counts in 32
          bits. Free memory does not help.
        test: Print `numel()` of the input, work out the output's, and compare both with 2,147,483,647.
        fix: Split the batch for this op and `torch.cat` the results, or use a smaller batch. A newer
          torch has lifted the limit for some ops.
  bad-launch:
    called: a kernel launch that the GPU refused
    wordings:
      - 'CUDA error: invalid configuration argument'
      - 'Triton Error [CUDA]: invalid argument'
      - 'CUDA error: invalid argument'
    patterns: ['(failed|failure|error=9|\)|:\d{1,5}):invalidconfigurationargument',
      'errorinvalidconfigurationargumentatline', 'cudaerror\([^()]{1,160}\):invalidargument',
      'tritonerror\[hip\]:code:1,mess{1,3}age:invalidargument', 'hiperror:invalidconfigurationargument',
      'error:toomanyresourcesrequestedforlaunch']
    causes:
      - says: A tensor was sent to another process, such as an inference engine, but its memory comes from
          an allocator that cannot share it, such as `torch_memory_saver` or expandable segments.
        source: https://github.com/THUDM/slime/issues/2188
        needs: [sharing-gpu-memory]
        test: Turn off offloading and `expandable_segments`, and run again.
        fix: Copy the tensor into memory that was allocated with those off, or send the weights through
          the disk.
      - says: The host could not pin more memory. Offloaded weights and optimizer state are pinned, and a
          resume may hold two copies.
        source: https://github.com/verl-project/verl/issues/6690
        needs: [pinning-memory]
        test: Watch `free -g` up to the failure, and run once with pinning off.
        fix: Turn pinning off, which makes copies slower, or offload less.
      - says: The kernel's grid is too large. Its second and third dimensions end at 65,535, and many
          kernels put the batch, or sequences times heads, there.
        source: https://github.com/hiyouga/LlamaFactory/issues/10452
        test: Set `CUDA_LAUNCH_BLOCKING=1` to find the kernel, and print its inputs' shapes. With
          packing, count the sequences, since each padding token can become one.
        fix: Call the op on parts of the batch, or use a smaller one. Remove padding before you build
          `cu_seqlens`.
      - says: The kernel got an empty tensor, so its grid has size 0. An expert with no tokens or an
          image with no boxes can do this.
        test: Print the shapes of the kernel's inputs at the failing step, and look for a 0.
        fix: Skip the kernel when its input is empty, and return an empty result. On several GPUs, keep
          that result joined to the weights, or the ranks' backward passes will differ.
      - says: The call was given GPU memory that is no longer there. A trainer that shares the GPUs with
          an inference engine had put the model to sleep, or offloaded it.
        source: https://github.com/THUDM/slime/issues/1886
        needs: [copy-or-save]
        test: Turn offloading off, or see whether the failing call comes between a sleep and a wake-up.
        fix: Wake the model before you save or copy it.
      - says: The kernel asks for more threads or shared memory than this card has, because it was tuned
          or built for another card.
        test: Run the same batch on another kind of GPU, or with the plain PyTorch version of the op.
        fix: Upgrade the library or rebuild it for this card. In your own kernel, lower the block size
          or `num_warps`.
  not-deterministic:
    called: an op with no deterministic kernel
    wordings:
      - 'RuntimeError: ... does not have a deterministic implementation, but you set
        ''torch.use_deterministic_algorithms(True)'
    patterns: ['runtimeerror:deterministicbehaviorwasenabledwitheither']
    causes:
      - says: The run demands deterministic kernels, and this op has none, or has one only with a fixed
          cuBLAS workspace.
        test: Look for `torch.use_deterministic_algorithms(True)`, or a trainer's `deterministic` or
          `full_determinism` option.
        fix: Replace the op, or pass `warn_only=True` and accept runs that do not repeat exactly. If the
          message names cuBLAS, set `CUBLAS_WORKSPACE_CONFIG=:4096:8` before Python starts.
  kernel-language:
    called: a CuTe or TileLang kernel that does not compile
    wordings: ['DSLRuntimeError: None to Float conversion is not supported']
    patterns: ['dslruntimeerror:(?!.{0,40}max_seqlen)', 'operror:expectsthe',
      'tvm\.error\.internalerror:']
    causes:
      - says: This kernel is compiled on first use, and its code for this card, head size or option is
          unfinished.
        test: Run with another backend, or with a head size of 128 and no options.
        fix: Upgrade the kernel's library, or keep the other backend.
      - says: The kernel was written for another version of its compiler, `nvidia-cutlass-dsl` or
          `tilelang`.
        test: Compare the installed version with the one that the kernel's library pins.
        fix: Install the pinned version.
  subclass-lacks-op:
    called: an op that a tensor subclass does not implement
    wordings: ['dispatch: attempting to run unimplemented operator/function']
    patterns: ['multiple dispatch failed for', 'dispatch:attempting to run.{0,120}?this is not supported']
    causes:
      - says: A quantized weight or optimizer state is a tensor subclass that has only some ops. Sharding,
          offloading, saving or an adapter called another.
        source: https://github.com/axolotl-ai-cloud/axolotl/issues/2744
        test: The message names the op and the class. See which library's frame calls it, and run once
          without that feature, or without quantization.
        fix: Upgrade the library that defines the class, since ops are added often. Until then, use plain
          tensors with that feature, or convert them before the call.
  inside-kernel-library:
    broad: true
    called: an error inside a library of kernels
    yields_to: [kernel-refuses]
    wordings: ['flash_attn_interface.py ... torch_call_dispatcher( ... API call failed']
    patterns:
      - '(flash_attn\w{0,12}|/fla/ops|/mamba_ssm/ops|causal_conv1d\w{0,12}|/deep_gemm|/grouped_gemm)
        [\w/]{0,90}\.py(,line|:)\d+(?:(?!\.py|error).){0,300}(/_ops\.py(?:(?!\.py|error).){0,120})?
        (assertion|runtime)error(?!\(|:(cuda|triton))'
    causes:
      - says: This release or build of the kernel has a bug with your model's shapes or options, such as
          grouped key-value heads, a window, or an unusual head size.
        source: https://github.com/huggingface/kernels-community/issues/1085
        test: Run one step with the plain PyTorch version of that layer, and then with the kernel's
          previous release.
        fix: Pin the release that works, or keep the plain version for that layer.
      - says: The kernel got an input that it does not take, in its shape, dtype, layout or lengths.
        test: Print the shape, dtype and stride of each argument, and compare them with its docstring.
        fix: Convert that input before the call.
