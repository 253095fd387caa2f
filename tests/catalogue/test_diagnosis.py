"""The diagnosis, on logs as people paste them."""

import io
import itertools
import json
import shutil
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from badgrad.catalogue import logs
from badgrad.catalogue.book import Book
from badgrad.catalogue.diagnosis import WORDS, Diagnosis, diagnose
from badgrad.catalogue.errors import read_catalogue
from badgrad.catalogue.numbers import evaluate, parse, read_numbers
from badgrad.catalogue.scan import scan
from badgrad.press.index import index_sections
from badgrad.records.errors import BookError
from sample_crashes import CRASH, HEADER, LAUNCHER, LINE, ODD, PEER, STEPS, THEIRS, prefixed
from sample_logs import (
    HANG,
    HEALTHY,
    IN_PLACE,
    LOGS,
    MEMORY,
    NO_CHECKS,
    NO_INPUT,
    UNSCALE,
    frame,
)
from support import ROOT

CATALOGUE = read_catalogue(Book(ROOT))
CHAPTERS = Book(ROOT).chapters()
PREFIXES = [
    "",
    "[rank3]: ",
    "7: ",
    "127: ",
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
    saved = io.BytesIO(log.encode() if isinstance(log, str) else log)
    return diagnose(catalogue, [("", saved)])


def candidates(log, catalogue=CATALOGUE):
    return [c for finding in answer(log, catalogue).findings for c in finding.candidates]


def slugs(log, catalogue=CATALOGUE):
    return [c.cause.chapter for c in candidates(log, catalogue) if c.cause.chapter]


@pytest.mark.parametrize("log", LOGS, ids=[cause for cause, _ in LOGS.values()])
def test_the_rest_of_the_log_ranks_the_causes(log):
    first, (start, certain) = candidates(log)[0], LOGS[log]
    assert first.cause.chapter == start or first.cause.says.startswith(start)
    assert first.certain == certain


def test_every_wording_finds_its_error_and_every_header_is_catalogued():
    for error in CATALOGUE.errors:
        assert error.name not in CATALOGUE.chapters, "add its messages to book/errors/"
        for wording in error.wordings:
            assert error.name in scan(CATALOGUE, [("", io.BytesIO(wording.encode()))]).hits


def test_no_signs_rule_out_every_cause_of_a_crash():
    for error in (error for error in CATALOGUE.errors if error.kind in ("error", "aftermath")):
        # More of the signs that a cause needs can only bring more causes.
        signs = {sign for cause in error.causes for sign in cause.unless} - {*error.yields_to}
        for choice in itertools.product(*([None, sign] for sign in signs)):
            seen = set(choice)
            assert any(
                not seen & set(c.unless) and (not c.needs or seen & set(c.needs))
                for c in error.causes
            ), (error.name, seen)


def test_every_sign_is_used_and_can_be_seen():
    used = {sign for e in CATALOGUE.errors for cause in e.causes for sign in cause.signs}
    for name, sign in CATALOGUE.signs.items():
        assert name in used or not (sign.log or sign.near or sign.when), name
        assert bool(sign.numbers) == bool(sign.formulas), name


@pytest.mark.parametrize(
    "denial",
    [
        "clipped-while-scaled: no GradScaler was used",
        "resume-lost-scheduler: no run with a scheduler was resumed",
        "Training without fp16.",
        "fp16 is not supported here",
        "FSDP and fp16 disabled",
        "badgrad watch, after 6 steps: 1 finding\n  1. Loss turns NaN in float16",
    ],
)
def test_what_a_log_denies_is_no_evidence(denial):
    assert answer(f"step 6 loss=nan\n{denial}") == answer("step 6 loss=nan")
    assert answer(f"step 6 loss=nan\nresumed, fp16; {denial}") != answer("step 6 loss=nan")


def test_a_barrier_is_no_sign_of_saving_and_different_lines_are_evidence():
    def waits(rank, line):
        frames = frame("train", "main").replace("7", str(line)) + "    dist.barrier()\n"
        timeout = "RuntimeError: Timed out waiting 9ms for recv operation to complete"
        return prefixed(f"[rank{rank}]: ", frames + timeout)

    together, apart = (
        candidates(waits(0, 8) + waits(1, 8)),
        candidates(waits(0, 8) + waits(1, 9)),
    )
    assert not any("saving" in sign for c in together + apart for sign in c.seen_for)
    different = "ranks that wait on different lines"
    assert not any(different in c.seen_for for c in together)
    assert (apart[0].cause.chapter, apart[0].seen_for[0]) == (
        "mismatched-collectives",
        different,
    )


def test_nothing_is_certain_unless_it_ended_the_run():
    assert candidates(UNSCALE)[0].certain
    for log, verdict in (f"{CRASH}{UNSCALE}", "unrelated"), (f"{UNSCALE}\n{STEPS}", "survived"):
        last = answer(log).findings[-1]
        assert (last.verdict, last.candidates[0].certain) == (WORDS[verdict], False)


@pytest.mark.parametrize(
    "printed",
    [
        "AttributeError: 'Factory' object has no attribute 'Get'",
        "ImportError: cannot import name 'x'",
    ],
)
def test_an_everyday_error_counts_only_if_it_ended_the_run(printed):
    assert answer(printed).findings[0].candidates
    assert answer(f"{printed}\n{STEPS}") == Diagnosis(WORDS["went_on"], [])
    assert answer(f"{printed}\n{CRASH}").findings[0] == answer(CRASH).findings[0]


def test_one_crash_is_one_finding_with_the_exact_entry_first():
    log = "AttributeError: 'DistributedDataParallel' object has no attribute 'generate'"
    (finding,) = answer(log).findings
    assert finding.name == "wrapper-attribute"
    general = candidates(log.replace("DistributedDataParallel", "Trainer"))
    assert general[0].cause in [candidate.cause for candidate in finding.candidates[1:]]


def test_an_error_in_the_clean_up_only_follows():
    handling = "During handling of the above exception, another exception occurred:"
    parts = HEADER + THEIRS + MEMORY, "OSError: closed", CRASH.replace(ODD, UNSCALE)
    log = f"\n{handling}\n".join(parts)
    first, last = answer(log).findings
    assert (first.name, last.verdict) == ("out-of-memory", WORDS["follows"])
    assert first.details[1].endswith(LINE)


@pytest.mark.parametrize("start", ["", "run.sh: line 4:  812 ", "9/99 [00:03<00:30, 3.1it/s]"])
def test_a_shells_word_for_signal_9(start):
    assert answer(f"{start}Killed\n").findings[0].name == "process-killed"


def test_gradients_that_stay_nan_are_reported():
    assert slugs("".join(f"loss 2.1, grad_norm: {n}\n" for n in ("nan", 3.2, "nan", "nan")))


def test_a_section_is_a_heading_of_its_page():
    for cause in (c for error in CATALOGUE.errors for c in error.causes if c.section):
        page = CATALOGUE.chapters[cause.chapter or cause.source].path.read_text()
        assert f"## {cause.section}\n" in page, cause


def test_another_ranks_nan_does_not_explain_the_crash_before_it():
    assert [f.name for f in answer(f"{CRASH}step 4 loss=nan").findings] == [None, "nan-loss"]


def test_a_launchers_exit_status_leads_only_if_the_log_has_nothing_else():
    status = "train.py exits with return code = 1"
    assert answer(status).findings[0].verdict == WORDS["launcher"]
    assert answer(f"loss=nan\n{status}") == answer("loss=nan")


def test_the_launchers_first_rank_is_named_if_it_is_another():
    details = answer(prefixed("[rank0]: ", PEER) + LAUNCHER).findings[0].details
    assert "rank 0" in details[0] and details[-1] == WORDS["blamed"] + "rank 5"


def test_a_wording_may_begin_before_the_quote():
    log = "ProcessGroupNCCL's watchdog got stuck for 9 seconds without making progress"
    (finding,) = answer(log).findings
    assert finding.name == "collective-timeout"


def test_a_time_out_is_not_put_down_to_a_printed_import():
    wrapped = HANG.replace("caught", "cau\nght")
    assert slugs(f"ImportError: no apex\n{wrapped}") == slugs(HANG) != []


def test_a_cause_is_listed_once():
    says = [c.cause.says for c in candidates("loss: 2.5, grad_norm: nan\nloss: nan")]
    assert len(says) == len(set(says)) > 3


@pytest.mark.parametrize("error", [MEMORY, "[rank2]: KeyError: 'lrr'"])
def test_a_time_out_after_an_error_is_not_diagnosed(error):
    found = answer(f"{error}\n{'waiting ' * 100}\n{HANG}")
    assert (found.findings[-1].verdict, found.findings[-1].candidates) == (WORDS["follows"], [])
    assert found.findings[0].name == ("out-of-memory" if error == MEMORY else None)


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
        assert slugs(saved(log)) == slugs(log), log


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_inside_a_wrapped_message(prefix):
    assert (
        slugs("".join(f"{prefix}{line}\n" for line in textwrap.wrap(IN_PLACE, 24)))
        == slugs(IN_PLACE)
        != []
    )


def test_a_row_of_a_table_is_not_taken_for_a_prefix():
    assert slugs("step | 40\nloss | nan\n") == slugs("step 40, loss: nan") != []


def test_stray_bytes_inside_a_word():
    assert (
        slugs(IN_PLACE.encode().replace(b"gradient", b"grad\xff\x00ient"))
        == slugs(IN_PLACE)
        != []
    )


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
        found = diagnose(CATALOGUE, [("", log)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [finding.name for finding in found.findings] == ["modified-in-place"]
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
        ("{says: s, test: t}", "its own fix"),
        ("{chapter: backward-twice, says: s, test: t}", "its own fix"),
        ("{chapter: backward-twice, says: s, test: t, fix: f}", "the section"),
        ("{source: autocast, says: s, test: t, fix: f}", "the section"),
        ("{chapter: autocast}", "test: Field required"),
        ("{chapter: backward-twice, test: t, for: [typo]}", "unknown sign, typo"),
    ],
)
def test_a_mistake_in_the_catalogue_is_named(copy, cause, complaint):
    entry = f"subject: Mine\nerrors: {{mine: {{wordings: [oops], causes: [{cause}]}}}}"
    (copy.root / "book/errors/mine.yml").write_text(entry)
    with pytest.raises(BookError, match=f"mine.*{complaint}"):
        read_catalogue(copy)


@pytest.mark.parametrize("condition", ["a > b", "a >", "1 < a < 3", "a / 2 > 1", "print(a)"])
def test_a_comparison_that_cannot_be_made_is_refused(condition):
    with pytest.raises(BookError):
        parse(condition, [r"size(?P<a>\d+)"])


def test_a_number_that_the_message_lacks_proves_nothing():
    patterns = [r"took(?P<a>[\d.]+[a-z])", r"of(?P<b>\d+)"]
    formula = parse("2 * a - 1 >= b + 0 and a > 1000 and b < 4000", patterns)
    assert evaluate(formula, read_numbers(patterns, "took1.5kibof3071"))
    assert not evaluate(formula, read_numbers(patterns, "took1.5kibof3072"))
    assert not evaluate(formula, read_numbers(patterns, "took1.5kib"))


def test_the_index_has_every_header():
    index = index_sections(Book(ROOT))
    for case in (chapter for chapter in CHAPTERS if chapter.kind == "case"):
        for text in case.title, *case.symptoms, case.affected, case.fixed:
            assert text in index
    for error in CATALOGUE.errors:
        assert all(text in index for text in [*error.wordings, *(c.test for c in error.causes)])
