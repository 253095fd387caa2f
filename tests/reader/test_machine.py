import pytest

from badgrad.reader.machine import Machine, set_up
from support import run_python


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="'auto', 'cpu' or 'cuda', got 'gpu'"):
        set_up("gpu")


def test_only_a_gpu_runs_a_gpu_cell():
    assert Machine("cuda").gpu_or_skip()
    assert not Machine("cpu").gpu_or_skip()


def test_set_up_refuses_what_it_cannot_deliver():
    printed = run_python(
        """
import triton
from badgrad.reader.machine import set_up
for device in "cpu", "cuda":
    try:
        set_up(device)
    except RuntimeError as error:
        print(error)
""",
        CUDA_VISIBLE_DEVICES="",
    )
    assert "Restart the kernel" in printed
    assert "finds no GPU" in printed
