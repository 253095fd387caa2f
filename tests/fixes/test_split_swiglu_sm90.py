"""What the kernels of a patched MLP compile to for an H100."""

import json

from support import run_python

COMPILE = """
import json, torch
from badgrad.measure import machine_code
from badgrad.fixes import split_swiglu

gate = torch.zeros(3, 8192, dtype=torch.bfloat16, requires_grad=True)
with machine_code.compiled_launches(split_swiglu) as launches:
    split_swiglu.project_gated(gate, gate, torch.nn.Linear(8192, 2).bfloat16()).sum().backward()
print(json.dumps(launches))
"""


def test_no_spills_and_128_bit_accesses():
    kernels = json.loads(run_python(COMPILE))
    assert [k["name"] for k in kernels] == ["product_kernel", "product_gradient_kernel"]
    for kernel in kernels:
        accesses = {name for name in kernel["instructions"] if name.startswith(("LDG", "STG"))}
        assert kernel["spilled_bytes"] == 0 and accesses == {"LDG.E.128", "STG.E.128"}
