format: jb-book
root: book/intro
parts:
  - caption: Start here
    chapters:
      - file: book/symptoms
  - caption: It raises an error
    chapters:
      - file: book/cases/autocast-custom-function
      - file: book/cases/swiglu-checkpoint-amp
      - file: book/cases/ddp-marked-ready-twice
      - file: book/cases/compile-fsdp-attention
  - caption: NaN, or out of memory
    chapters:
      - file: book/cases/fp8-pipeline-nan
      - file: book/cases/selective-checkpoint-oom
  - caption: A fused kernel trains worse
    chapters:
      - file: book/cases/inplace-cross-entropy
      - file: book/cases/shared-grad-output
      - file: book/cases/strided-kernel-input
  - caption: Some weights do not learn
    chapters:
      - file: book/cases/frozen-input-checkpoint
      - file: book/cases/stale-weight-cache
  - caption: A setting changes the result
    chapters:
      - file: book/cases/accumulation-mean-of-means
      - file: book/cases/recompute-dropout-mask
      - file: book/cases/recompute-side-effects
      - file: book/cases/rope-in-bf16
  - caption: Mechanisms
    chapters:
      - file: book/mechanisms/saved-tensors
      - file: book/mechanisms/checkpointing
      - file: book/mechanisms/autocast
      - file: book/mechanisms/dispatcher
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
