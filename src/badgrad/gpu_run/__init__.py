"""`scripts/gpu`: take the chapters, the CUDA tests and the benchmarks through a card."""
