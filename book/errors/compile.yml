# torch.compile and CUDA graphs

subject: Compilation

signs:
  symbolic-sizes:
    says: sizes that the compiler treats as variables
    near: ['size=\([\d,]{0,20}s\d{1,3}[,)]', symbolic_shapes, 'sympy/', symint, constraintviolation]
  ddp-splits-graph:
    says: the compiler's splitting of the graph for DDP
    near: ['_dynamo/backends/distributed\.py', ddpoptimizer, 'backend=compile_fnraised']
  traced-op-failed:
    says: an op that failed while it was traced
    near: ['failedrunningcall_(function|method|module)', 'failedtorunfxnodewithfaketensors']
  nested-trace:
    says: a compiled function inside another trace
    near: ['traceadynamo-optimizedfunction']
  skipped-function:
    says: a function that Dynamo does not trace
    near: ['functionmarkedasskipped']
  compiled-in-cpp:
    says: generated C++ that did not compile
    near: ['cppcompileerror:']

errors:
  fake-tensor:
    called: an op that the compiler cannot trace
    # A healthy run logs its graph breaks in the same words.
    recovery: &stepped-on ['loss[:=]?\d{1,9}\.\d']
    wordings:
      - assert not torch._C._dispatch_tls_local_exclude_set().has(
      - Operator does not support running with fake tensors
      - Cannot access data pointer of Tensor (e.g. FakeTensor, FunctionalTensor)
      - There was no fake impl registered for
      - Attempted to call function marked as skipped
    patterns: ['unsupported operator:[a-z_]{2,30}\.', unsupportedoperatorexception]
    causes:
      - chapter: compile-fsdp-attention
        says: The compiled code calls a kernel, such as xformers' attention, that has no fake
          implementation. The compiler needs one to learn the output's shape.
        section: Mechanism
        for: [xformers, kernel]
        test: Compile the op in the traceback by itself, with `fullgraph=True`.
        fix: Use PyTorch's own op, or wrap the kernel in `torch.library.custom_op` with a
          `register_fake`. Or keep it out of the graph with `torch.compiler.disable`, and drop
          `fullgraph=True`.
      - &graph-break
        says: The compiled code does something that Dynamo cannot put in a graph, and `fullgraph=True`
          makes that an error.
        source: dispatcher
        section: Graph breaks
        for: [skipped-function]
        test: Run with `TORCH_LOGS=graph_breaks` and without `fullgraph=True` to see the line.
        fix: Move that line out of the compiled function, or drop `fullgraph=True`. If a library set
          it, upgrade the library, or set `TORCH_COMPILE_DISABLE=1`.
  data-dependent:
    called: compiled code that depends on a tensor's values
    recovery: *stepped-on
    wordings:
      - Data-dependent branching
      - Dynamic control flow is not supported
      - Could not guard on data-dependent expression
    patterns: ['couldnotextractspecializedintegerfromdata-dependent', 'pendingunbackedsymbolnotfound:',
      'unsupported:(dynamicshapeoperator|datadependentoperator|(unsupported)?tensor\.item)']
    causes:
      - says: The compiled code branches on a tensor's value, or takes a size from one, as `.item()` and
          a boolean index do. The compiler has no values while it traces.
        source: dispatcher
        section: Graph breaks
        test: Read the line after `from user code`, or run with `TORCH_LOGS=graph_breaks`.
        fix: Replace the branch with `torch.where`, which computes both sides, so neither may give a
          NaN. Or compute the value outside the compiled function, or drop `fullgraph=True` to allow a
          graph break.
  no-compiler:
    called: no C or C++ compiler
    wordings: [Failed to find C compiler, No working C++ compiler found]
    patterns: ['error:compiler:clisnotfound']
    causes:
      - says: '`torch.compile` and Triton need a C or C++ compiler, and found none that works.'
        proof: []
        test: Run `g++ --version` where the job runs.
        fix: Install a compiler, or point `CC` and `CXX` at one. Or turn compilation off with
          `TORCH_COMPILE_DISABLE=1`, if nothing else uses Triton.
  recompiling:
    kind: warning
    wordings: [torch._dynamo hit config.recompile_limit, torch._dynamo hit config.cache_size_limit]
    causes:
      - &recompiles
        says: A shape or a Python value changes from call to call, or many layers share one compiled
          function, so Dynamo reached its limit of recompilations.
        source: dispatcher
        section: Guards and recompilation
        test: Run with `TORCH_LOGS=recompiles` to see which value changes.
        fix: Pad to a few fixed shapes, compile with `dynamic=True`, or pass a changing number as a
          tensor. If the variants are few, raise `torch._dynamo.config.recompile_limit`.
  recompile-limit:
    called: too many recompilations, under fullgraph=True
    wordings: [Hard failure due to fullgraph=True]
    patterns: ['(failonrecompilelimithit|recompilelimitexceeded|cachelimitexceeded):',
      'unsupported:dynamo(recompile|cache(size)?)limitexceeded',
      'unsupported:(recompile|cache_size)_limitreached']
    causes:
      - *recompiles
      - says: You raised the limit, but only the main thread sees that. Since torch 2.12, a
          recomputation in backward, which runs in another thread, gets the default limit.
        source: https://github.com/unslothai/unsloth/issues/6825
        test: Raise `recompile_limit` further. If the run fails at the same place, the setting is not
          seen.
        fix: Upgrade the library that compiles the function, or drop `fullgraph=True`.
  compiler-failed:
    broad: true
    called: a failure inside torch.compile
    wordings:
      - torch._dynamo.exc.BackendCompilerFailed
      - torch._inductor.exc.InductorError
      - Dynamo failed to run FX node with fake tensors
      - Detected that you are using FX to symbolically trace a dynamo-optimized function
    patterns:
      - '(internaltorchdynamoerror|torchruntimeerror|loweringexception|cppcompileerror
        |constraintviolationerror):'
      - 'backendcompilerfailed:'
      - 'torch/(_inductor|_dynamo|_functorch/partitioners|_subclasses/fake_tensor)(?!/eval_frame
        |/external_utils)
        [\w/]{0,50}\.py(,line|:)\d+(?:(?!\.py|error).){0,250}
        (assertion|key|index|attribute|implemented|type|value|runtime|system|recursion|division)error
        (?!\(|:(cuda|tritonerror))'
    causes:
      - says: An op failed while Dynamo traced it. This is usually an ordinary mistake of shape, dtype or
          device, which the compiler only reports.
        needs: [traced-op-failed]
        test: Run with `TORCH_COMPILE_DISABLE=1`. If it still fails, you get the plain error and its
          line.
        fix: Mend that error. If the uncompiled run works, keep the op out of the graph with
          `torch.compiler.disable`.
      - says: Under DDP, Dynamo splits the graph at each bucket, and the split fails on checkpoints, flex
          attention or changing shapes.
        source: https://github.com/pytorch/pytorch/issues/137481
        needs: [ddp-splits-graph]
        test: Run on one GPU without DDP.
        fix: Set `torch._dynamo.config.optimize_ddp = False`, which overlaps less communication, or
          upgrade torch.
      - says: A function that is already compiled was called while another tool traced the model.
        needs: [nested-trace]
        test: Look for two layers of compilation, such as a library's own and your `torch.compile`.
        fix: Compile in one place only, and give tracing tools the uncompiled model.
      - says: The C++ compiler is too old for the code that Inductor writes, or lacks a header.
        needs: [compiled-in-cpp]
        test: Read the compiler's output in the message, and run `g++ --version`.
        fix: Install a newer compiler, and point `CXX` at it.
      - says: This version of the compiler has a bug, or lacks support, for an op, a dtype, a hook or a
          tensor subclass in the model.
        test: Run with `TORCH_COMPILE_DISABLE=1`, and then with `backend="aot_eager"`. If only the
          default backend fails, the fault is Inductor's.
        fix: Try the next or the previous torch. Or keep the failing module out of the graph with
          `torch.compiler.disable`.
      - says: A size changed between calls, so the compiler made it a variable, and failed on that.
        for: [symbolic-sizes]
        test: See whether it fails at the first batch of a new shape, and compile with `dynamic=False`.
        fix: Keep `dynamic=False`, and pad to a few fixed shapes.
      - *graph-break
  not-traceable:
    broad: true
    yields_to: [recompile-limit]  # Dynamo raises the one from the other.
    wordings: ['torch._dynamo.exc.Unsupported:']
    causes: [*graph-break]
  compiled-strides:
    called: a tensor with other sizes or strides than the compiler expected
    wordings: ['AssertionError: expected size 64==64, stride 1==49 at dim=1']
    patterns: ['assertionerror:wrongnumberofdimensions']
    causes:
      - says: An op's fake implementation gives other sizes or strides than its real kernel.
        source: https://github.com/KellerJordan/modded-nanogpt/pull/83
        test: Run `torch.library.opcheck` on each custom op, and on its backward.
        fix: Make the two agree, for example by returning contiguous tensors from both. If the op is
          PyTorch's own, upgrade torch.
      - says: The cache of compiled code holds a graph from before the op or the library changed.
        test: Run with a new, empty `TORCHINDUCTOR_CACHE_DIR`.
        fix: Delete the old cache.
  cudagraph-overwritten:
    called: a tensor that a later CUDA graph overwrote
    wordings: [accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run]
    patterns: ['error:accessinggradienttensoroutputofcudagraphs']
    causes:
      - says: With gradient accumulation, the next microbatch's CUDA graph reuses the memory that holds
          the last one's gradients.
        source: https://github.com/pytorch/pytorch/issues/169545
        for: [in-backward]
        test: Run with one microbatch per step.
        fix: Compile without CUDA graphs, in the default mode or with
          `mode="max-autotune-no-cudagraphs"`.
      - says: An output of the compiled function was kept, in a cache or a log, past the next call, which
          writes to the same memory.
        test: The message's stack trace shows the line that made the tensor. Find where it is kept.
        fix: Call `.clone()` on it outside the compiled function. Call
          `torch.compiler.cudagraph_mark_step_begin()` at the start of each step.
  cudagraph-capture:
    called: an operation that a CUDA graph cannot record
    wordings:
      - operation not permitted when stream is capturing
      - operation failed due to a previous error during capture
      - capturing stream has unjoined work
    patterns: ['error:.{0,100}?duringcudagraphcapture', 'legacystreamdependonacapturing',
      'cudastreamcapturestatusinvalidated', 'error:attemptingcudagraphcaptureofstep']
    causes:
      - says: While a CUDA graph was being recorded, the code waited for the GPU or copied from the CPU.
          `.item()`, a print, a boolean index and `torch.tensor(...)` all do so.
        test: Run without graphs, after `torch.cuda.set_sync_debug_mode("error")`, to find the line.
        fix: Move that line out of the recorded part, or record less of the model. If you record the
          optimizer's step, build it with `capturable=True`.
      - says: Work that happens once or elsewhere fell inside the recording, such as autotuning, another
          stream, or the data loader's thread that pins memory.
        test: Run a few steps before recording, and try `pin_memory=False`.
        fix: Warm up first, and make the recording stream wait for any other. For other threads, pass
          `capture_error_mode="thread_local"` to `torch.cuda.graph`.
  compiled-backward-twice:
    wordings:
      - This backward function was compiled with non-empty donated buffers
      - torch.compile with aot_autograd does not currently support double backward
    causes:
      - says: The run goes through a compiled backward twice, or differentiates it, as a gradient penalty
          does. A compiled backward reuses its saved tensors, and has no gradient of its own.
        test: Search for `retain_graph=True` and `create_graph=True`.
        fix: For `retain_graph`, set `torch._functorch.config.donated_buffer = False`. For
          `create_graph`, do not compile that part of the model.
