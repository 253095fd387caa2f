"""Compile kernels for an H100 without a GPU. The benchmarks page uses the same code."""

from badgrad.bench.sm90 import H100, compile_launch, compiled_launches, describe

__all__ = ["H100", "compile_launch", "compiled_launches", "describe"]
