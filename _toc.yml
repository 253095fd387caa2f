format: jb-book
root: book/intro
parts:
  - caption: Start here
    chapters:
      - file: book/symptoms
  - caption: It raises an error
    chapters:
      - file: book/cases/autocast-custom-function
        title: Dtype mismatch in backward
      - file: book/cases/swiglu-checkpoint-amp
        title: CheckpointError under autocast
      - file: book/cases/ddp-marked-ready-twice
        title: "DDP: marked ready twice"
      - file: book/cases/compile-fsdp-attention
        title: Attention will not compile
  - caption: NaN, or out of memory
    chapters:
      - file: book/cases/fp8-pipeline-nan
        title: NaN with FP8 and a pipeline
      - file: book/cases/selective-checkpoint-oom
        title: Out of memory on step 2
  - caption: A fused kernel trains worse
    chapters:
      - file: book/cases/inplace-cross-entropy
        title: With a fused cross entropy
      - file: book/cases/shared-grad-output
        title: With a fused norm in a residual
      - file: book/cases/strided-kernel-input
        title: Next to a transpose or a slice
  - caption: Some weights do not learn
    chapters:
      - file: book/cases/frozen-input-checkpoint
        title: Adapters get no gradient
      - file: book/cases/stale-weight-cache
        title: A flat loss under autocast
  - caption: A setting changes the result
    chapters:
      - file: book/cases/accumulation-mean-of-means
        title: Gradient accumulation
      - file: book/cases/recompute-dropout-mask
        title: Checkpointing with dropout
      - file: book/cases/recompute-side-effects
        title: Checkpointing with state
      - file: book/cases/rope-in-bf16
        title: RoPE in bfloat16
  - caption: Mechanisms
    chapters:
      - file: book/mechanisms/saved-tensors
        title: Autograd and saved tensors
      - file: book/mechanisms/checkpointing
        title: Checkpointing
      - file: book/mechanisms/autocast
        title: Autocast and number formats
      - file: book/mechanisms/dispatcher
        title: The dispatcher and compile
  - caption: Your own kernel
    chapters:
      - file: book/manual/check-your-kernel
      - file: book/checklist
  - caption: Manual
    chapters:
      - file: book/manual/running
      - file: book/manual/api
        sections:
          - file: book/manual/api/cross-entropy
          - file: book/manual/api/swiglu
          - file: book/manual/api/fp8-linear
          - file: book/manual/api/memory
          - file: book/manual/api/attention
          - file: book/manual/api/check
      - file: book/manual/benchmarks
      - file: book/manual/records
      - file: book/manual/contributing
      - file: book/manual/adding-a-chapter
