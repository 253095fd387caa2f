"""The one verdict that `check` and `watch` share."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from badgrad.report import Report, RuleFinding, Verdict

FINDING = RuleFinding("rule", "here", 1, None, "A message.")
EVENTS = {
    "passes": lambda verdict: verdict.passes(),
    "gives up": lambda verdict: verdict.give_up("an obstacle"),
    "finds": lambda verdict: verdict.findings.append(FINDING),
    "notes": lambda verdict: verdict.note("A note."),
}


@given(st.lists(st.sampled_from(list(EVENTS))), st.integers(0, 9))
def test_no_order_of_events_and_no_other_rank_takes_a_doubt_back(events, split):
    verdict, elsewhere = Verdict("nothing yet"), Verdict("nothing yet")
    for index, event in enumerate(events):
        EVENTS[event](verdict if index < split or event == "finds" else elsewhere)
    verdict.merge(elsewhere)
    report = Report("A tool", {"rule": verdict})
    if "finds" in events:
        assert (verdict.outcome, report.not_checked, report.passed) == ("found", {}, [])
    elif "gives up" in events or "passes" not in events:
        reason = "an obstacle" if "gives up" in events else "nothing yet"
        assert (report.not_checked, report.passed) == ({"rule": reason}, [])
    else:
        assert (report.not_checked, report.passed) == ({}, ["rule"])


@pytest.mark.parametrize("label", ["rule", "rule: here"])
def test_an_accepted_finding_is_no_pass_and_hides_no_part_that_was_given_up(label):
    verdict = Verdict("nothing yet", findings=[FINDING])
    report = Report("A tool", {"rule": verdict}, expect=[label], strict=True)
    assert report.ok and not report.passed and "Expected, and accepted" in str(report)
    verdict.give_up("an obstacle")
    assert not Report("A tool", {"rule": verdict}, expect=[label], strict=True).ok
