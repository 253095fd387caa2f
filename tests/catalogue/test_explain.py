"""`badgrad explain`, on logs as people paste them."""

import io
import itertools
import json
import shutil
import subprocess
import sys
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from badgrad.catalogue import logs
from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import WORDS, diagnose
from badgrad.catalogue.errors import read_catalogue
from badgrad.press.index import index_sections
from badgrad.records.errors import BookError
from sample_logs import HANG, HEALTHY, IN_PLACE, LOGS, MEMORY, NO_CHECKS, NO_INPUT
from support import ROOT, environment

CATALOGUE = read_catalogue(Book(ROOT))
CHAPTERS = Book(ROOT).chapters()
WRITTEN = ["inplace-on-saved-tensor", "inplace-cross-entropy", "backward-twice"]
PREFIXES = [
    "",
    "[rank3]: ",
    "7: ",
    "E   ",
    "2026-01-02T03:04:05.678Z ",
    "(Worker pid=12) ",
    "│ ",
    "[pod/trainer-worker/main] ",
    "[1,mpirank:0,algo-1]<stderr>:",
    "Jan  2 03:04:05 workstation python[812]: ",
    "localhost: ",
    "trainer  | ",
]


def answer(log, catalogue=CATALOGUE):
    return diagnose(catalogue, io.BytesIO(log.encode() if isinstance(log, str) else log))


def slugs(log, catalogue=CATALOGUE):
    return [candidate.cause.chapter for candidate in answer(log, catalogue).chapters()]


def explain(*args, log=b""):
    command = [sys.executable, "-X", "importtime", "-m", "badgrad", "explain", *args]
    done = subprocess.run(command, input=log, capture_output=True, env=environment())
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("log", LOGS, ids=[cause for cause, _ in LOGS.values()])
def test_the_rest_of_the_log_ranks_the_causes(log):
    first, (start, certain) = answer(log).findings[0].candidates[0], LOGS[log]
    assert (first.cause.chapter or first.cause.says).startswith(start)
    assert first.certain == certain


def test_every_wording_finds_its_error_and_every_header_is_catalogued():
    for error in CATALOGUE.errors:
        assert error.name not in CATALOGUE.chapters, "add its messages to book/errors.yml"
        for wording in error.wordings:
            assert any(f.message in error.messages for f in answer(wording).findings), wording


def test_no_signs_rule_out_every_cause():
    for error in CATALOGUE.errors:
        signs = {sign for cause in error.causes for sign in (*cause.needs, *cause.unless)}
        for choice in itertools.product(*([None, sign] for sign in signs)):
            seen = set(choice)
            assert any(
                not seen & set(c.unless) and (not c.needs or seen & set(c.needs))
                for c in error.causes
            ), (error.name, seen)


@pytest.mark.parametrize("error", [MEMORY, "[rank2]: KeyError: 'labels'"])
def test_a_time_out_after_an_error_is_not_diagnosed(error):
    found = answer(f"{error}\n{'waiting ' * 100}\n{HANG}")
    assert (found.findings[-1].verdict, found.findings[-1].candidates) == (WORDS["follows"], [])
    assert found.note == ("" if error == MEMORY else WORDS["unknown"])


@given(
    log=st.sampled_from([log for log in LOGS if "nan" not in log.lower()]),
    prefix=st.sampled_from(PREFIXES),
    width=st.integers(40, 130),
    wrap_at_words=st.booleans(),
    colour=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    stray=st.binary(max_size=20),
)
def test_decoration_changes_nothing(
    log, prefix, width, wrap_at_words, colour, newline, encoding, stray
):
    def cut(line):
        return [line[start : start + width] for start in range(0, len(line), width)]

    wrap = (lambda line: textwrap.wrap(line, width)) if wrap_at_words else cut
    lines = [piece for line in log.splitlines() for piece in wrap(line)]
    if colour:
        lines = [line.replace(" ", "\x1b[0m \x1b[1;31m") for line in lines]
    saved = newline + newline.join(prefix + line for line in lines) + newline
    assert slugs(stray + saved.encode(encoding) + stray) == slugs(log)


@pytest.mark.parametrize(
    "saved", [json.dumps, lambda log: log.replace("/env/", "C:/env/").replace("/", "\\")]
)
def test_json_and_windows_paths_change_nothing(saved):
    for log in LOGS:
        assert answer(saved(log)) == answer(log), log


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_inside_a_wrapped_message(prefix):
    assert (
        slugs("".join(f"{prefix}{line}\n" for line in textwrap.wrap(IN_PLACE, 24))) == WRITTEN
    )


def test_a_row_of_a_table_is_not_taken_for_a_prefix():
    assert slugs("step | 40\nloss | nan\n") == slugs("step 40, loss: nan") != []


def test_stray_bytes_inside_a_word():
    assert slugs(IN_PLACE.encode().replace(b"gradient", b"grad\xff\x00ient")) == WRITTEN


@pytest.mark.parametrize("log", HEALTHY)
def test_no_false_match(log):
    assert answer(log).note == WORDS["nothing"]


@pytest.mark.parametrize("padding", range(0, 8000, 350))
def test_the_size_of_a_chunk_changes_nothing(monkeypatch, padding):
    log = NO_INPUT + "a step\n" * (padding // 7) + f"{NO_CHECKS}\n" + "\n".join(LOGS)
    whole = answer(log)
    monkeypatch.setattr(logs, "CHUNK", 2048)
    assert answer(log) == whole


def test_a_long_log_without_line_breaks_takes_constant_memory(tmp_path):
    path = tmp_path / "run.log"
    path.write_bytes(b"iteration 12 took 0.31 s " * 800_000 + IN_PLACE.encode())
    tracemalloc.start()
    with path.open("rb") as log:
        found = diagnose(CATALOGUE, log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [candidate.cause.chapter for candidate in found.chapters()] == WRITTEN
    assert peak < 12 * logs.CHUNK < path.stat().st_size


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(ROOT / "book", tmp_path / "book")
    shutil.copy(ROOT / "_toc.yml", tmp_path)
    return Book(tmp_path)


def test_a_message_that_only_a_header_has_is_found(copy):
    page = copy.root / "book/cases/rope-in-bf16.md"
    page.write_text(page.read_text().replace("title:", "errors: [bad angle 3]\ntitle:", 1))
    assert slugs("ValueError: bad angle 17", read_catalogue(copy)) == ["rope-in-bf16"]


@pytest.mark.parametrize(
    ("cause", "complaint"),
    [
        ("{chapter: absent, test: t}", "no chapter is named 'absent'"),
        ("{says: s, test: t}", "both says and source"),
        ("{chapter: autocast}", "test: Field required"),
        ("{chapter: autocast, test: t, for: [typo]}", "unknown sign, typo"),
    ],
)
def test_a_mistake_in_the_catalogue_is_named(copy, cause, complaint):
    entry = f"errors: {{mine: {{wordings: [oops], causes: [{cause}]}}}}"
    (copy.root / "book/errors.yml").write_text(entry)
    with pytest.raises(BookError, match=f"mine.*{complaint}"):
        read_catalogue(copy)


def test_the_command(tmp_path):
    status, printed, imports = explain(log=f"<b>$(secret)</b> {IN_PLACE}".encode())
    assert status == 0
    assert "Possible causes" in printed
    chapters = Book(ROOT).select(WRITTEN)
    assert all(" ".join(c.quick_fix.split()) in " ".join(printed.split()) for c in chapters)
    assert "secret" not in printed
    assert "torch" not in imports
    assert "papermill" not in imports

    (tmp_path / "run.log").write_text(IN_PLACE)
    listed = json.loads(explain(tmp_path / "run.log", "--json")[1])
    assert all(row.pop("test") for row in listed)
    assert listed == [{"slug": c.slug, "title": c.title, "certain": False} for c in chapters]
    nothing = " ".join(explain(log=b"all is well")[1].split())
    assert "badgrad watch" in nothing and "badgrad.check" in nothing
    assert explain(log=b" \r\n")[1].startswith("The log is empty")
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
        for text in case.title, *case.symptoms, case.affected, case.fixed:
            assert text in index
    for error in CATALOGUE.errors:
        assert all(text in index for text in [*error.wordings, *(c.test for c in error.causes)])
