"""`scripts/gpu`: take the chapters, the CUDA tests and the benchmarks through a card.

It needs the tests, so it works only in a checkout, and the wheel leaves it out.
"""
