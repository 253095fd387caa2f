import pytest
import torch

from badgrad.reader import machine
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


@pytest.fixture
def card(monkeypatch):
    """Describes a card to torch, and returns what the notebook then displays."""

    def describe(capability=(9, 0), free_gib=80, count=1):
        answers = {"is_available": True, "get_device_name": "A card", "empty_cache": None}
        answers |= {"get_device_capability": capability, "device_count": count}
        for name, answer in (answers | {"mem_get_info": (free_gib * 2**30, 2**40)}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        shown = []
        monkeypatch.setattr(
            machine, "display", lambda *_, metadata, **__: shown.append(metadata)
        )
        return shown

    return describe


@pytest.mark.parametrize(
    ("free_gib", "blocks"), [(80, 8), (15, 8), (11, 4), (7.5, 4), (0.1, 2)]
)
def test_sizes_follow_the_free_memory(card, free_gib, blocks):
    card(free_gib=free_gib)
    assert Machine("cuda").fit(8, gib=8.3, least=2) == blocks
    assert Machine("cpu").fit(8, gib=8.3, least=2) == 8


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [((7, 5), torch.float16), ((8, 0), torch.bfloat16), ((12, 0), torch.bfloat16)],
)
def test_the_half_dtype_is_one_that_the_card_has(card, capability, dtype):
    card(capability)
    assert (Machine("cuda").half, Machine("cpu").half) == (dtype, torch.bfloat16)


@pytest.mark.parametrize(("count", "device"), [(1, "cpu"), (2, "cuda")])
def test_two_ranks_need_two_cards_and_say_when_they_lack_them(card, count, device):
    shown = card(count=count)
    assert Machine("cuda").rank_device("the ranks") == device
    assert shown == ([{"badgrad_on_the_cpu": "the ranks"}] if device == "cpu" else [])


@pytest.mark.parametrize(
    ("capability", "device"), [((8, 6), "cpu"), ((8, 9), "cuda"), ((10, 0), "cuda")]
)
def test_a_card_that_lacks_what_is_needed_is_passed_over(card, monkeypatch, capability, device):
    for changes_the_process in "_choose_triton_mode", "_keep_noise_off_the_page":
        monkeypatch.setattr(machine, changes_the_process, lambda **_: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    shown = card(capability)
    assert set_up("cuda", needs={"FP8": "8.9"}).device == device
    found = shown[0]["badgrad_machine"]
    assert found["device"] == device
    assert ("needs FP8 (compute capability 8.9)" in found.get("why_cpu", "")) == (
        device == "cpu"
    )
