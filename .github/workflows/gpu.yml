name: GPU records

# Manual only: a self-hosted runner must not run code from pull requests.
on:
  workflow_dispatch:
    inputs:
      minutes:
        description: The deadline. Keep it below the job's 90.
        default: "80"
      only:
        description: Starts of the names to run, such as "bench tests/fixes". Empty for all.
        default: ""

permissions:
  contents: read

jobs:
  record:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Chapters, CUDA tests and benchmarks
        env:
          MINUTES: ${{ inputs.minutes }}
          ONLY: ${{ inputs.only }}
        run: |
          read -ra names <<<"$ONLY"
          scripts/gpu --minutes "$MINUTES" --out _build/gpu ${names[0]:+--only "${names[@]}"}
      - name: Keep the archive, for scripts/gpu take
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-archive
          path: _build/gpu/records.zip
