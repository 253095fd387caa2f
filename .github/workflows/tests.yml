name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The one job that executes the book. What is published is what it tested.
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2 # For scripts/test-old-torch.
      - run: .ci/run
      - uses: actions/upload-pages-artifact@v3
        with:
          path: _build/html
      - name: Keep the executed notebooks of a failed run
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: executed
          path: _build/executed

  newer-python:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
          cache: pip
      - run: .ci/run --quick

  # The fixes need Triton, which macOS lacks. The tools do not.
  tools-on-macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/test-old-torch 2.6

  publish:
    needs: test
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
