"""The simulation of Liger's step, against the allocator's count of a real one."""

import pytest

from badgrad.bench.ops import fine_tune
from badgrad.bench.stand_ins import cpu_stand_ins
from badgrad.chapters.benchmarks.step_memory import simulate
from badgrad.measure.memory import peak_allocated
from support import DEVICE


@pytest.mark.skipif(DEVICE != "cpu", reason="the simulation assumes the CPU's kernels")
def test_skipping_ligers_kernels_leaves_its_memory_the_same(monkeypatch):
    for name, size in ("vocab_size", 512), ("hidden_size", 256), ("intermediate_size", 512):
        monkeypatch.setitem(fine_tune.TOY, name, size)
    case = fine_tune.TOY_CASE

    def run():
        *weights, tokens = fine_tune.make_inputs(case)
        model = fine_tune.load_llama(case, weights)
        optimizer, forward = fine_tune.OPTIMIZER(model.parameters()), fine_tune.liger(model)
        for _ in range(2):
            forward(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with cpu_stand_ins():
        real = peak_allocated(run, "cpu")
    assert simulate(case, "Liger").peak == pytest.approx(real, rel=0.05)
