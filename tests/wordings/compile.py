"""The wordings and signs of book/errors/compile.yml."""

import torch


def compiled(function, *inputs, backend="eager"):
    torch.compiler.reset()
    function = torch.compile(function, fullgraph=True, backend=backend)
    for x in inputs or [torch.ones(2)]:
        function(x)


def recompiled():
    with torch._dynamo.config.patch(recompile_limit=1):
        compiled(lambda x: x + 1, torch.ones(2), torch.ones(2).double())


def with_full_name(action):
    """A traceback gives the exception's module too."""
    try:
        action()
    except Exception as error:
        raise RuntimeError(f"{type(error).__module__}.{type(error).__name__}:") from None


def traced_twice():
    torch.fx.symbolic_trace(torch.compile(lambda x: x + 1, backend="eager"))


def other_strides():
    torch._C._dynamo.guards.assert_size_stride(torch.ones(2), (2,), (2,))


def differentiated(**options):
    torch.compiler.reset()
    function = torch.compile(lambda x: (x @ x).sin().sum(), backend="aot_eager")
    x = torch.ones(2, 2, requires_grad=True)
    with torch._functorch.config.patch(donated_buffer=True):
        function(x).backward()
        return torch.autograd.grad(function(x), x, **options)


def twice_differentiated():
    torch.compiler.reset()
    x = torch.ones(2, requires_grad=True)
    loss = torch.compile(lambda x: x.sin().sum(), backend="aot_eager")(x)
    torch.autograd.grad(loss, x, create_graph=True)[0].sum().backward()


RAISED = {
    "Hard failure": recompiled,
    "torch._dynamo.exc.Backend": lambda: with_full_name(
        lambda: compiled(lambda x: x + 1, backend=lambda *_: 1 / 0)
    ),
    "torch._dynamo.exc.Unsupported": lambda: with_full_name(
        lambda: compiled(lambda x: print(x))
    ),
    "Dynamo failed to run": lambda: compiled(lambda x: x + torch.ones(3)),
    "Detected that you are using FX": traced_twice,
    "AssertionError: expected size": other_strides,
    "This backward function": lambda: differentiated(retain_graph=True),
    "torch.compile with aot": twice_differentiated,
}
ELSEWHERE = {
    "it takes CUDA graphs, or a bug in the compiler": [
        "torch._inductor.exc.InductorError",
        "accessing tensor output of CUDAGraphs that has been",
        "operation not permitted when stream is capturing",
        "operation failed due to a previous error during capture",
        "capturing stream has unjoined work",
    ],
}
LOGS = {
    "torch._dynamo.exc.Unsupported: Dynamic shape operator": "The compiled code branches",
    "torch._dynamo.exc.Unsupported: call_method foo": "The compiled code does something",
    "RuntimeError: Compiler: cl is not found.": "`torch.compile` and Triton",
    "torch._dynamo.exc.FailOnRecompileLimitHit: recompile_limit reached": (
        "A shape or a Python"
    ),
    "torch._inductor.exc.InductorError: KeyError: 'op566'": "This version of the compiler",
    (
        "File "
        '"/site-packages/torch/_inductor/scheduler.py", '
        "line 9, in forward\n"
        "KeyError: 'op566'"
    ): "This version of the compiler",
    "torch._inductor.exc.InductorError: CppCompileError: C++ compile error": (
        "The C++ compiler is too old for the"
    ),
    "torch._dynamo.exc.TorchRuntimeError: Failed running call_function": "An op failed while",
    "torch._dynamo.exc.BackendCompilerFailed: backend='compile_fn' raised:": (
        "Under DDP, Dynamo"
    ),
    "torch._dynamo.exc.BackendCompilerFailed: 'SymInt' object has no attribute 'x'": (
        "A size changed"
    ),
    (
        "RuntimeError: Detected that you are using FX to "
        "symbolically trace a dynamo-optimized function"
    ): "A function that is already",
    "AssertionError: wrong number of dimensions": "An op's fake",
    "RuntimeError: Error: accessing gradient tensor output of CUDAGraphs": (
        "With gradient accumulation, the next"
    ),
    "RuntimeError: Cannot call current_seed during CUDA graph capture": "While a CUDA graph",
    "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
    "RuntimeError: Cannot find a working triton installation.": "Triton is not installed",
    "torch._inductor.exc.InductorError: AttributeError: 'Op' object has no attribute 'x'": (
        "This version of the compiler"
    ),
    "Unsupported: Attempted to call function marked as skipped": "The compiled code does",
    "torch._dynamo.exc.Unsupported: Dynamo recompile limit exceeded": (
        "A shape or a Python value"
    ),
    'File "torch/_inductor/ir.py", line 9, in f\n'
    "    g()\n"
    "TypeError: bad operand": "This version of the compiler",
}
