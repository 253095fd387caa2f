"""What `import badgrad` does, and does not do."""

import badgrad
from support import run_python


def test_every_public_name_resolves():
    assert [getattr(badgrad, name).__name__ for name in badgrad.__all__] == badgrad.__all__
    assert not hasattr(badgrad, "crossentropy")


def test_importing_loads_nothing_and_changes_nothing():
    run_python("""
import os, sys
before = dict(os.environ)
import badgrad
assert not {"torch", "triton"} & set(sys.modules)
import torch
before |= os.environ
[getattr(badgrad, name) for name in badgrad.__all__]
assert dict(os.environ) == before
tools = ("badgrad.press", "badgrad.reader", "badgrad.chapters", "papermill", "matplotlib")
assert not [name for name in sys.modules if name.startswith(tools)]
""")


def test_cpu_tensors_without_the_interpreter_name_the_variable():
    printed = run_python("""
import torch, badgrad
try:
    badgrad.cross_entropy(torch.zeros(2, 3), torch.zeros(2).long())
except RuntimeError as error:
    print(error)
""")
    assert "TRITON_INTERPRET=1" in printed


def test_first_use_inside_a_compiled_function():
    run_python(
        """
import torch, badgrad
step = torch.compile(lambda x, y: badgrad.cross_entropy(x, y), fullgraph=True, backend="eager")
logits, target = torch.randn(2, 3), torch.zeros(2).long()
expected = torch.nn.functional.cross_entropy(logits, target)
torch.testing.assert_close(step(logits, target), expected)
""",
        TRITON_INTERPRET="1",
    )


def test_a_kernel_loops_in_an_interpreter_that_calls_int_on_an_array():
    """As Triton 3.6's does, which NumPy refuses from 2.4 on."""
    run_python(
        """
import torch, badgrad
from triton.runtime import interpreter

def as_in_triton_3_6(tensor, scope, patch=interpreter._patch_lang_tensor):
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data))

interpreter._patch_lang_tensor = as_in_triton_3_6
logits, target = torch.randn(2, 40), torch.zeros(2).long()
expected = torch.nn.functional.cross_entropy(logits, target)
torch.testing.assert_close(badgrad.cross_entropy(logits, target), expected)
""",
        TRITON_INTERPRET="1",
    )
