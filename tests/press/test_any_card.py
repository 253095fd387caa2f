"""What the commands and the pages say when the card, its driver or a chapter falls short."""

import json

import pytest

from badgrad.press.evidence import read_record
from badgrad.press.fingerprint import fingerprint
from badgrad.press.notebooks import code_cells, generate
from badgrad.records.errors import BookError
from toybook import REPORT_MACHINE, cell

OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040). "
    "Please update your GPU driver. (Triggered internally at CUDAFunctions.cpp:119.)"
)
NEEDS_FP8 = 'needs: {FP8 products: "8.9"}'
# As `set_up` reports a card that lacks something.
SET_UP = """
def set_up(asked, needs=None, cpu_only=""):
    found = {"device": "cpu", "hardware": "CPU", "why_cpu": cpu_only or f"no {min(needs)}"}
    display({"text/plain": "machine"}, raw=True, metadata={"badgrad_machine": found})
set_up(device)
"""


@pytest.mark.parametrize(
    ("warning", "said"),
    [
        (OLD_DRIVER, "too old for torch 0: it supports CUDA up to 12.4. Update the driver"),
        ("CUDA initialization: Error 803: unsupported driver", "nvidia-smi. torch said: CUDA"),
        ("sm_60 is not compatible with the current PyTorch", "no kernels for Mock GPU"),
    ],
)
def test_a_card_that_torch_cannot_use_is_explained(toy, warning, said):
    toy.mock_gpu()
    toy.add("one", cell("assert device == 'cpu'"))
    printed = toy.badgrad("run", MOCK_WARNING=warning)
    assert "Running on the CPU" in printed and said in printed
    for command in ["run", "--device", "cuda"], ["record"]:
        assert said in toy.badgrad(*command, status=1, MOCK_WARNING=warning)


def test_a_machine_with_no_card_is_not_told_about_drivers(toy):
    toy.mock_gpu()
    toy.add("one")
    warning = "CUDA initialization: Found no NVIDIA driver on your system."
    assert "driver" not in toy.badgrad("run", MOCK_WARNING=warning)


def test_a_chapter_that_the_card_cannot_run_says_so_and_is_not_recorded(toy):
    toy.mock_gpu()
    toy.add("fp8", cell(SET_UP), header=NEEDS_FP8)
    toy.add("gloo", cell(SET_UP), header="cpu_only: it uses gloo")
    toy.add("plain", cell(REPORT_MACHINE))
    for _ in range(2):  # Also when the run is reused.
        printed = toy.badgrad("build")
        assert "on the CPU, because no FP8 products" in printed
    assert "on the CPU, because no FP8 products" in toy.page("fp8")
    assert "needs FP8 products (compute capability 8.9" in toy.page("fp8")
    assert "on the CPU, because it uses gloo" in toy.page("gloo")
    assert "fp8: skipped" in toy.badgrad("record")
    assert toy.gpu_states() == {"fp8": "never", "gloo": "never", "plain": "fresh"}
    assert "Nothing was recorded" in toy.badgrad("record", "fp8", status=1)


def test_the_header_reaches_the_set_up_call(toy):
    toy.add("one", cell('machine = set_up(device, "peft")'), header=NEEDS_FP8)
    source = code_cells(generate(toy.chapter("one")))[1].source
    assert (
        "".join(source.split()) == 'machine=set_up(device,"peft",needs={"FP8products":"8.9"},)'
    )
    toy.add("one", header="needs: {FP8: Hopper}")
    with pytest.raises(BookError, match="a capability, such as"):
        toy.chapter("one")


def test_work_on_the_cpu_is_not_credited_to_the_card(toy):
    toy.mock_gpu()
    mark = "display({'text/plain': ''}, raw=True, metadata={'badgrad_on_the_cpu': 'the ranks'})"
    toy.add("one", cell(REPORT_MACHINE), cell(mark))
    toy.badgrad("record")
    for device, source in ("cpu", "recorded on Mock cuda"), ("cuda", "this build (Mock cuda)"):
        toy.badgrad("build", "--device", device)
        status = toy.page("one").split('class="run-status">')[1].split("</p>")[0]
        assert source in status and "On the CPU, not the GPU: the ranks." in status


def test_a_first_build_that_fails_gives_a_site_that_says_so(toy):
    toy.add("good", cell("print(6 * 7)"))
    for edition in "first", "second":  # A site with a failed page is not worth keeping.
        error = f"raise ValueError('<b>{edition}</b> [x](no.md) ``' + '`')"
        toy.add("bad", cell("print(7 * 8)"), cell(error))
        assert "marks the pages that failed" in toy.badgrad("build", "--device=cpu", status=1)
        box = toy.page("bad").split("This chapter failed in this build")[1].split("</pre>")[0]
        assert f"ValueError: &lt;b&gt;{edition}&lt;/b&gt; [x](no.md) ```" in box
    assert "56" in toy.page("bad") and "chapter failed" not in toy.page("good")
    toy.add("bad", cell("print(7 * 8)"))
    toy.badgrad("build", "--device=cpu")
    toy.add("bad", cell("1 / 0"))
    assert "is unchanged" in toy.badgrad("build", "--device=cpu", status=1)
    assert "chapter failed" not in toy.page("bad")


def test_stale_takes_what_is_not_fresh_and_the_founding_cases_first(toy):
    def recorded(*options):
        lines = toy.badgrad("record", "--stale", *options).splitlines()
        return [line.split()[1] for line in lines if " passed in " in line]

    toy.mock_gpu()
    toy.add("later", cell(REPORT_MACHINE))
    toy.add("fresh", cell(REPORT_MACHINE))
    toy.add("first", cell(REPORT_MACHINE), header="founding: true")
    toy.badgrad("record", "fresh", "later")
    toy.add("later", cell(REPORT_MACHINE + "changed = 1"))
    assert recorded("--out", "elsewhere") == ["first", "later"]
    assert recorded("--out", "elsewhere") == []
    assert recorded("later") == ["later"]


@pytest.mark.parametrize(
    "change",
    [
        {"versions": None},
        {"versions": {"torch": 2}},
        {"date": 2026},
        {"format": "1"},
        {"slug": "another"},
        {"outputs": None},
        {"outputs": [None]},
        {"outputs": [[{"output_type": "stream"}], []]},
        {"outputs": [[]]},
        {"extra": 1},
    ],
    ids=str,
)
def test_a_damaged_record_is_named(toy, change):
    toy.add("one", cell("print(1)"))
    whole = {"format": 1, "slug": "one", "date": "", "hardware": "", "versions": {}}
    whole |= {"fingerprint": fingerprint(generate(toy.chapter("one"))), "outputs": [[], []]}
    toy.write("book/evidence/gpu/one.json", json.dumps(whole))
    assert read_record(toy.book.evidence, toy.chapter("one"))
    toy.write("book/evidence/gpu/one.json", json.dumps(whole | change))
    with pytest.raises(BookError, match=r"one\.json is not a record"):
        read_record(toy.book.evidence, toy.chapter("one"))
