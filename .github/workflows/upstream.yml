name: Newest upstream

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read
  issues: write

defaults:
  run:
    shell: bash # Sets pipefail.

jobs:
  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the book, then the newest libraries over it
        run: |
          python -m pip install ".[book]" pytest hypothesis
          python -m pip install --upgrade torch triton liger-kernel transformers peft accelerate torchao
          python -m pip freeze | grep -iE '^(torch|triton|liger.kernel|transformers|peft|accelerate|torchao)==' | tee versions.txt
      - name: Run every chapter
        id: chapters
        run: badgrad run --device cpu 2>&1 | tee run.log
      - name: Test the fixes
        if: ${{ !cancelled() && steps.chapters.outcome != 'skipped' }}
        run: pytest tests/fixes tests/estimator tests/measure tests/reader tests/chapters
      - name: Report a bug that no longer reproduces
        if: ${{ failure() && steps.chapters.outcome == 'failure' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          grep -q '^BugNotReproduced' run.log || exit 0
          title="A live bug no longer reproduces on the newest libraries"
          {
            echo "Upstream may have fixed it. Find the change, credit it, and update the chapter."
            echo '```'
            cat versions.txt
            grep -E '^(FAILED|BugNotReproduced)' run.log
            echo '```'
          } | tee report.md >>"$GITHUB_STEP_SUMMARY"
          number=$(gh issue list --search "\"$title\" in:title" --json number --jq '.[0].number // empty')
          if [ -n "$number" ]; then
            gh issue edit "$number" --body-file report.md
          else
            gh issue create --title "$title" --body-file report.md
          fi
