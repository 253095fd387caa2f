format: jb-book
root: book/intro
parts:
  - caption: Start here
    chapters:
      - file: book/symptoms
      - file: book/manual/find-the-line
      - file: book/manual/watch-your-run
      - file: book/manual/watch-rules
  - caption: Backward raises an error
    chapters:
      - file: book/cases/inplace-on-saved-tensor
      - file: book/cases/backward-twice
      - file: book/cases/autocast-custom-function
      - file: book/cases/swiglu-checkpoint-amp
  - caption: It fails under DDP or FSDP
    chapters:
      - file: book/cases/ddp-unused-parameters
      - file: book/cases/ddp-marked-ready-twice
      - file: book/cases/ddp-bypassed
      - file: book/cases/fsdp-weight-outside-forward
      - file: book/cases/compile-fsdp-attention
  - caption: NaN, or out of memory
    chapters:
      - file: book/cases/fp16-overflow
      - file: book/cases/nan-through-masks
      - file: book/cases/fp8-pipeline-nan
      - file: book/cases/selective-checkpoint-oom
  - caption: Some weights do not learn
    chapters:
      - file: book/cases/stale-optimizer-parameters
      - file: book/cases/bf16-lost-updates
      - file: book/cases/fp16-loss-scaling
      - file: book/cases/frozen-input-checkpoint
      - file: book/cases/stale-weight-cache
  - caption: A setting changes the result
    chapters:
      - file: book/cases/inexact-resume
      - file: book/cases/accumulation-mean-of-means
      - file: book/cases/packed-sequence-leak
      - file: book/cases/recompute-dropout-mask
      - file: book/cases/recompute-side-effects
      - file: book/cases/rope-in-bf16
  - caption: A fused kernel trains worse
    chapters:
      - file: book/cases/inplace-cross-entropy
      - file: book/cases/shared-grad-output
      - file: book/cases/strided-kernel-input
  - caption: Mechanisms
    chapters:
      - file: book/mechanisms/saved-tensors
      - file: book/mechanisms/checkpointing
      - file: book/mechanisms/autocast
      - file: book/mechanisms/dispatcher
      - file: book/mechanisms/distributed
  - caption: Your own fine-tune
    chapters:
      - file: book/manual/fine-tune
  - caption: Your own kernel
    chapters:
      - file: book/manual/check-your-kernel
      - file: book/manual/tune-a-kernel
      - file: book/manual/fused-head
      - file: book/checklist
  - caption: Manual
    chapters:
      - file: book/manual/running
      - file: book/manual/api
        sections:
          - file: book/manual/api/patch
          - file: book/manual/api/cross-entropy
          - file: book/manual/api/swiglu
          - file: book/manual/api/fp8-linear
          - file: book/manual/api/memory
          - file: book/manual/api/attention
          - file: book/manual/api/check
          - file: book/manual/api/watch
      - file: book/manual/benchmarks
      - file: book/manual/records
      - file: book/manual/contributing
      - file: book/manual/adding-a-chapter
      - file: book/manual/adding-an-error
