"""Cross entropy on logits that are a temporary. Sizes: rows, vocabulary."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

import badgrad
from badgrad.bench.benchmark import Benchmark, Build, Step, Trial, compiled
from badgrad.bench.results import OURS, Case

Loss = Callable[[Tensor, Tensor], Tensor]
# The report's six, then GPT-2's and the aligned size to which it is often padded.
VOCABULARIES = sorted([*(2**power for power in range(12, 18)), 50257, 50304])
SHAPES = [*((16384, classes) for classes in VOCABULARIES), (2048, 50257)]


def make_inputs(case: Case) -> list[Tensor]:
    rows, classes = case.sizes
    # Peaked, or the gradient would be little but the target's, and the softmax unchecked.
    return [torch.randn(rows, classes).mul_(3), torch.randint(classes, (rows,))]


def handing_over(load: Callable[[], Loss]) -> Build:
    """Each step gets a copy of the logits that nothing else holds, as a model's would be."""

    def build(case: Case, inputs: Sequence[Tensor]) -> Trial:
        loss_fn, (logits, target) = load(), inputs

        def prepare() -> Step:
            copy = [logits.detach().requires_grad_().clone()]
            edge = get_gradient_edge(copy[0])

            def step() -> Sequence[Tensor]:
                loss = loss_fn(copy.pop(), target) * case.scale
                return loss.detach(), *torch.autograd.grad(loss, [edge])

            return step

        return Trial(prepare)

    return build


def eager(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits, target)


def in_pieces(logits: Tensor, target: Tensor) -> Tensor:
    """The reference. No kernel of it sees 2**31 elements, where indexing bugs live."""
    pieces = zip(logits.chunk(4), target.chunk(4), strict=True)
    return torch.cat([F.cross_entropy(*piece, reduction="none") for piece in pieces]).mean()


def liger() -> Loss:
    from liger_kernel.transformers.functional import liger_cross_entropy

    return liger_cross_entropy  # type: ignore[no-any-return]


LOSSES: dict[str, Callable[[], Loss]] = {
    OURS: lambda: badgrad.cross_entropy,
    "Liger": liger,
    "eager": lambda: eager,
    "compiled": lambda: compiled(eager),
}


def sweep(dtype: str, toy_dtype: str, tolerance: float) -> Benchmark:
    return Benchmark(
        cases=[Case(sizes, dtype, scale) for sizes in SHAPES for scale in (1.0, 0.5)],
        toy_cases=[Case((4, 203), toy_dtype, scale) for scale in (1.0, 0.5)],
        make_inputs=make_inputs,
        reference=handing_over(lambda: in_pieces),
        contenders={name: handing_over(load) for name, load in LOSSES.items()},
        tolerance=tolerance,
        limit="copy",
        # A read for the loss, then a read and a write for the gradient.
        work=lambda case: 3 * case.sizes[0] * case.sizes[1] * getattr(torch, dtype).itemsize,
        steps=12,
    )


# Triton's interpreter cannot do arithmetic in bfloat16, which Liger's kernels need.
BFLOAT16 = sweep("bfloat16", toy_dtype="float16", tolerance=3e-2)
FLOAT32 = sweep("float32", toy_dtype="float32", tolerance=1e-4)
