name: GPU records

# Manual only: a self-hosted runner must not run code from pull requests.
on:
  workflow_dispatch:
    inputs:
      chapters:
        description: Slugs to record, separated by spaces. Empty for all.
        default: ""

permissions:
  contents: read

jobs:
  record:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Record
        env:
          CHAPTERS: ${{ inputs.chapters }}
        run: |
          source scripts/_setup
          read -ra slugs <<<"$CHAPTERS"
          badgrad record --out _build/evidence -- "${slugs[@]}"
      - name: Test on CUDA
        run: .venv/bin/pytest tests/fixes tests/reader
      - name: Keep the records, to be committed under book/evidence
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: records
          path: |
            _build/evidence
            _build/executed
