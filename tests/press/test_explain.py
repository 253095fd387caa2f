"""`badgrad explain`, on logs as people paste them."""

import io
import json
import subprocess
import sys
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from badgrad.press import logs
from badgrad.press.book import Book
from badgrad.press.explain import rank_chapters
from badgrad.press.index import index_sections
from support import ROOT, environment

CHAPTERS = Book(ROOT).chapters()
IN_PLACE = (
    "RuntimeError: one of the variables needed for gradient computation has been modified by "
    "an inplace operation: [torch.cuda.HalfTensor [4096, 32000]], which is output 0 of Tanh"
)
# One message, several causes: the commonest comes first.
SHARED = {
    "inplace-on-saved-tensor": ["inplace-on-saved-tensor", "inplace-cross-entropy"],
    "fp16-overflow": ["fp16-overflow", "fp8-pipeline-nan"],
}
WRITTEN = SHARED["inplace-on-saved-tensor"]
LOGS = {
    "inplace-on-saved-tensor": IN_PLACE,
    "swiglu-checkpoint-amp": "torch.utils.checkpoint.CheckpointError: torch.utils.checkpoint: "
    "A different number of tensors was saved during the original forward and recomputation.",
    "fp16-overflow": "step 1 | train/Loss: NaN | lr 3.0e-4",
    "selective-checkpoint-oom": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate "
    "112.00 MiB. GPU 3 has a total capacity of 23.68 GiB of which 9.81 MiB is free.",
    "compile-fsdp-attention": 'File "/opt/env/torch/_subclasses/meta_utils.py", line 175, in '
    "meta_tensor    assert not torch._C._dispatch_tls_local_exclude_set().has(",
    "frozen-input-checkpoint": "checkpoint.py:85: UserWarning: None of the inputs have "
    "requires_grad=True. Gradients will be None",
    "ddp-marked-ready-twice": "Parameter at index 127 with name base_model.model.layers.31."
    "self_attn.v_proj.lora_B.default.weight has been marked as ready twice.",
    "autocast-custom-function": "RuntimeError: expected mat1 and mat2 to have the same dtype, "
    "but got: c10::BFloat16 != float",
}
PREFIXES = [
    "",
    "[rank3]: ",
    "7: ",
    "E   ",
    "2026-01-02T03:04:05.678Z ",
    "(Worker pid=12) ",
    "│ ",
]


def slugs(data):
    return [chapter.slug for chapter, _ in rank_chapters(CHAPTERS, io.BytesIO(data))]


def explain(*args, log=b""):
    command = [sys.executable, "-X", "importtime", "-m", "badgrad", "explain", *args]
    done = subprocess.run(command, input=log, capture_output=True, env=environment())
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda chapter: chapter.slug)
def test_each_error_leads_to_its_chapter_and_those_that_share_it(chapter):
    for error in chapter.errors:
        found = slugs(error.encode())
        assert chapter.slug in found and found == SHARED.get(found[0], [chapter.slug])


@given(
    slug=st.sampled_from(sorted(LOGS)),
    prefix=st.sampled_from(PREFIXES),
    width=st.integers(40, 130),
    wrap_at_words=st.booleans(),
    colour=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    stray=st.binary(max_size=20),
)
def test_decoration_changes_nothing(
    slug, prefix, width, wrap_at_words, colour, newline, encoding, stray
):
    text = LOGS[slug]
    cut = [text[start : start + width] for start in range(0, len(text), width)]
    lines = textwrap.wrap(text, width) if wrap_at_words else cut
    if colour:
        lines = [line.replace(" ", "\x1b[0m \x1b[1;31m") for line in lines]
    log = newline + newline.join(prefix + line for line in lines) + newline
    assert slugs(stray + log.encode(encoding) + stray) == SHARED.get(slug, [slug])


def test_stray_bytes_inside_a_word():
    assert slugs(IN_PLACE.encode().replace(b"gradient", b"grad\xff\x00ient")) == WRITTEN


@pytest.mark.parametrize(
    "log",
    [
        "",
        "step 3 loss 2.51 nan_count 0",
        "loss: nanoGPT baseline",
        "computing the loss\nchecking for nan",
        "Trying to read through the graph a second time",
        "one of the variables needed for gradient computation has been deleted",
    ],
)
def test_no_false_match(log):
    assert slugs(log.encode()) == []


def test_numbers_and_dots_are_wildcards():
    message = "Expected 5 tensors of shape ... but the recomputation saved 0 tensors"
    log = b"Expected 128 tensors of shape Size([2]) but the recomputation saved 7 tensors"
    assert [found.text for found in logs.find_messages(io.BytesIO(log), [message])] == [message]


def test_a_short_message_may_hold_a_number():
    assert logs.find_messages(io.BytesIO(b"'weight' must be 2-D"), ["'weight' must be 2-D"])


def test_the_more_specific_match_comes_first():
    log = f"{LOGS['fp16-overflow']}\n{LOGS['swiglu-checkpoint-amp']}"
    assert slugs(log.encode()) == ["swiglu-checkpoint-amp", *SHARED["fp16-overflow"]]


def test_a_message_across_two_chunks():
    assert slugs(b"." * (logs.CHUNK - 50) + IN_PLACE.encode()) == WRITTEN


def test_a_long_log_without_line_breaks_takes_constant_memory(tmp_path):
    path = tmp_path / "run.log"
    path.write_bytes(b"iteration 12 took 0.31 s " * 2_000_000 + IN_PLACE.encode())
    tracemalloc.start()
    with path.open("rb") as log:
        ranked = rank_chapters(CHAPTERS, log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [chapter.slug for chapter, _ in ranked] == WRITTEN
    assert peak < 10 * logs.CHUNK < path.stat().st_size


def test_the_command(tmp_path):
    status, printed, imports = explain(log=f"<b>$(secret)</b> {IN_PLACE}".encode())
    assert status == 0
    assert printed.startswith("This log fits several chapters")
    chapters = Book(ROOT).select(WRITTEN)
    assert all(" ".join(c.quick_fix.split()) in " ".join(printed.split()) for c in chapters)
    assert "secret" not in printed
    assert "torch" not in imports
    assert "papermill" not in imports

    (tmp_path / "run.log").write_text(IN_PLACE)
    listed = json.loads(explain(tmp_path / "run.log", "--json")[1])
    assert listed == [{"slug": c.slug, "title": c.title} for c in chapters]
    assert explain(log=b"all is well")[1].startswith("No chapter matches")
    assert json.loads(explain("--json")[1]) == []

    status, _, complaint = explain(tmp_path / "absent.log")
    assert status == 1
    assert "No such file or directory" in complaint
    assert "Traceback" not in complaint


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "badgrad", "explain"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        process.stdout.close()
        assert process.communicate(IN_PLACE.encode())[1] == b""
    assert process.returncode == 141


def test_the_index_has_every_header():
    index = index_sections(Book(ROOT))
    for case in (chapter for chapter in CHAPTERS if chapter.kind == "case"):
        for text in case.title, *case.errors, *case.symptoms, case.affected, case.fixed:
            assert text in index
