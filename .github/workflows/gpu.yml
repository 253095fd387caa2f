name: GPU records

# Manual only: a self-hosted runner must not run code from pull requests.
on:
  workflow_dispatch:
    inputs:
      chapters:
        description: Slugs to record, separated by spaces. Empty for all that are not fresh.
        default: ""
      bench:
        description: Run the benchmarks first. They need a card with 80 GB.
        type: boolean
        default: true

permissions:
  contents: read

jobs:
  record:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Benchmark
        if: inputs.bench
        run: |
          source scripts/_setup
          badgrad bench
      - name: Record
        if: ${{ !cancelled() }}
        env:
          CHAPTERS: ${{ inputs.chapters }}
        run: |
          source scripts/_setup
          read -ra slugs <<<"$CHAPTERS"
          badgrad record --stale -- "${slugs[@]}"
      - name: Test on CUDA
        if: ${{ !cancelled() }}
        run: .venv/bin/pytest tests/fixes tests/checker tests/measure tests/reader tests/chapters
      - name: Keep the records, to be committed
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: records
          path: |
            book/evidence
            _build/executed
