"""The report's layer on torch 2.0 and xformers 0.0.22, less one ingredient at a time."""

import json
import logging
import multiprocessing
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch._dynamo.backends.registry import lookup_backend
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision

from badgrad.chapters.compile_fsdp_attention import python_kernel, stand_ins

Outcome = dict[str, Any]
GRAPHS: list[list[str]] = []  # What this process has compiled.
fmha: Any = import_module("xformers.ops.fmha")


def xformers_attention(x: Tensor) -> Any:
    return fmha.memory_efficient_attention(x, x, x, attn_bias=fmha.LowerTriangularMask())


def sdpa(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


def build_layer(attend: Callable[[Tensor], Tensor]) -> Any:
    # A closure, because under FSDP this Dynamo mistakes a function attribute for a method.
    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.out = nn.Linear(128, 128)

        def forward(self, x: Tensor) -> Any:
            return self.out(attend(x))

    return Layer()


def run_layer(
    *,
    fsdp: bool = True,
    dtype: torch.dtype = torch.bfloat16,
    attend: Callable[[Tensor], Tensor] = xformers_attention,
    compiled: bool = True,
) -> Outcome:
    """One forward and backward. The defaults are the report's."""
    torch.manual_seed(0)
    layer, x = build_layer(attend), torch.randn(8, 100, 128) / 2
    exact = F.linear(sdpa(x.double()), layer.out.weight.double(), layer.out.bias.double())
    model: Any = shard(layer, dtype) if fsdp else layer.to(dtype)
    inputs = x if fsdp else x.to(dtype)

    def step() -> Tensor:
        out: Tensor = (torch.compile(model, backend=recording_inductor) if compiled else model)(
            inputs
        )
        out.mean().backward()
        return out

    with torch.autograd.profiler.profile() as profile:
        outcome = attempt(step, exact)
    names = (event.name for event in profile.function_events)
    ops = (name.partition("::")[2] for name in names if name.startswith("xformers"))
    return {"op": next(ops, None)} | outcome


def shard(layer: nn.Module, dtype: torch.dtype) -> nn.Module:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    policy = MixedPrecision(param_dtype=dtype, reduce_dtype=dtype, buffer_dtype=dtype)
    return FullyShardedDataParallel(layer, use_orig_params=True, mixed_precision=policy)


def as_reported() -> Outcome:
    """Also keeps what Dynamo's log says about the flash op's caller."""
    messages = []

    def keep(entry: logging.LogRecord) -> bool:
        messages.append(entry.getMessage())
        return False

    config: Any = torch._dynamo.config
    config.log_level = logging.DEBUG
    logging.getLogger("torch._dynamo.convert_frame").addFilter(keep)
    outcome = run_layer()
    verdict = next(text for text in messages if " apply " in text and "flash.py" in text)
    outcome.setdefault("details", {})["verdict on the caller"] = verdict.partition(" apply ")[0]
    return outcome


def with_a_fake() -> Outcome:
    def fake(query: Tensor, *rest: object) -> tuple[Tensor, ...]:
        return torch.empty_like(query), query.new_empty(0), query.new_empty(0)

    fmha.flash._flash_lib.impl("flash_fwd", fake, "Meta")
    return run_layer()


def with_errors_suppressed() -> Outcome:
    torch._dynamo.config.suppress_errors = True
    return run_layer()


def run_sine(*, python: bool = True, traceable: bool = False) -> Outcome:
    """No FSDP, no xformers, float32: one op under torch.compile."""
    python_kernel.define_sine()
    op, x = (torch.ops.demo.sine if python else torch.ops.aten.sin), torch.arange(4.0)
    caller = (lambda op, x: op(x)) if traceable else python_kernel.untraceable_caller
    return attempt(
        lambda: torch.compile(caller, backend=recording_inductor)(op, x), x.double().sin()
    )


def recording_inductor(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
    calls = [node for node in graph.graph.nodes if node.op.startswith("call")]
    GRAPHS.append([str(getattr(node.target, "__name__", node.target)) for node in calls])
    return lookup_backend("inductor")(graph, inputs)


def attempt(step: Callable[[], Tensor], exact: Tensor) -> Outcome:
    try:
        out = step()
    except AssertionError as error:
        return describe(error)
    distance = float((out.double() - exact).norm() / exact.norm())
    return {"raised": None, "error": float(f"{distance:.2g}"), "graphs": GRAPHS}


def describe(error: AssertionError) -> Outcome:
    """Where it was raised, through which library frames, and what Dynamo was compiling."""
    *callers, last = traceback.extract_tb(error.__traceback__)
    landmarks = "/distributed/fsdp/", "/xformers/", "/torch/_ops.py"
    frames = [f for f in callers if any(part in f.filename for part in landmarks)] + [last]
    stack = {frame.f_code.co_name: frame for frame, _ in traceback.walk_tb(error.__traceback__)}
    return {
        "raised": type(error).__name__,
        "at": f"{Path(last.filename).name}:{last.lineno}",
        "compiling": stack["_compile"].f_locals["code"].co_name,
        "details": {"frames": [place_of(frame) for frame in frames], "line": last.line},
    }


def place_of(frame: traceback.FrameSummary) -> str:
    path = frame.filename.rpartition("site-packages/")[2].removeprefix("torch/distributed/")
    return f"{path}:{frame.lineno} in {frame.name}"


CASES: dict[str, Callable[[], Outcome]] = {
    "as reported": as_reported,
    "without FSDP": lambda: run_layer(fsdp=False),
    "without bf16": lambda: run_layer(dtype=torch.float32),
    "without xformers": lambda: run_layer(attend=sdpa),
    "without compile": lambda: run_layer(compiled=False),
    "a fake implementation": with_a_fake,
    "suppress_errors": with_errors_suppressed,
    "torch._dynamo.disable": lambda: run_layer(
        attend=torch._dynamo.disable(xformers_attention)
    ),
    "Python kernel": run_sine,
    "C++ kernel": lambda: run_sine(python=False),
    "traceable caller": lambda: run_sine(traceable=True),
}


def run_case(name: str) -> Outcome:
    return CASES[name]()


def main() -> None:
    stand_ins.replace_flash_extension()
    stand_ins.replace_cutlass_kernel()
    stand_ins.waive_hardware_checks()
    stand_ins.replace_fsdp_streams()
    stand_ins.replace_collectives()
    cases = {}
    for name in CASES:
        # A process each: registrations and Dynamo's verdicts on frames cannot be undone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            cases[name] = pool.submit(run_case, name).result()
    excluded = python_kernel.python_key_is_excluded()
    details = {name: case.pop("details", {}) for name, case in cases.items()}
    print(json.dumps(cases | details["as reported"] | {"python key excluded": excluded}))


if __name__ == "__main__":
    main()
