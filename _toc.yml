format: jb-book
root: book/intro
parts:
  - caption: Cases
    chapters:
      - file: book/symptoms
      - file: book/cases/inplace-cross-entropy
      - file: book/cases/swiglu-checkpoint-amp
      - file: book/cases/fp8-pipeline-nan
      - file: book/cases/selective-checkpoint-oom
      - file: book/cases/compile-fsdp-attention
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
      - file: book/manual/check-your-kernel
      - file: book/manual/benchmarks
      - file: book/manual/records
      - file: book/manual/adding-a-chapter
