"""One summary and one JSON file for the whole run, even if each rank has its own launcher."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from badgrad.watcher.launcher.files import ReportFile
from badgrad.watcher.launcher.tally import Tally, say
from badgrad.watcher.outcome import Outcome
from badgrad.watcher.settings import COMMAND, has_torchruns_store, place_in_job

NO_TORCH = (
    "No process of the command was seen to import torch. If torch is in another environment, "
    "name its Python: badgrad watch /path/to/python train.py. That Python must keep "
    "PYTHONPATH, and run without -I, -E and -S."
)


def conclude(
    tally: Tally, status: int, unwatched: list[str], limit: int | None, file: ReportFile | None
) -> None:
    outcome = tally.outcome(has_succeeded=status == 0)
    outcome.shortfalls += unwatched or ([] if tally.processes else [NO_TORCH])
    if has_torchruns_store():
        outcome, writes, prints = with_other_launchers(outcome, has_failed=status != 0)
    else:  # If the command is one rank of many, rank 0 has the findings of all.
        own = (process.rank for process in tally.trainers if process.pid == tally.command_pid)
        writes = not next(own, 0 if tally.trainers else place_in_job()[0])
        prints = writes or status != 0
    local = [*remarks_on_processes(tally)]
    if file and writes:
        try:
            file.write(as_json(outcome, tally, status))
        except OSError as error:
            local.append(f"{file.given} could not be written: {error}.")
    if prints:
        remarks = [*remarks_on(outcome, status, limit), *local]
        say(outcome.report(tally.expect, remarks).summary() + "\n")
    else:
        say("".join(f"badgrad: {remark}\n" for remark in local))


def with_other_launchers(own: Outcome, has_failed: bool) -> tuple[Outcome, bool, bool]:
    """The last rank to end reports, or else the first to fail, since torchrun ends the rest."""
    from badgrad.watcher.ranks import Ranks  # It imports torch, which torchrun has.

    ranks = Ranks(COMMAND)
    ranks.leave(own)
    if (ended := ranks.count("ended")) is None:  # The store has gone with another node.
        return own, ranks.rank == 0, ranks.rank == 0
    reports = (has_failed or ended == ranks.place[1]) and ranks.count("report") == 1
    return ranks.together(own) if reports else own, reports, reports


def remarks_on(outcome: Outcome, status: int, limit: int | None) -> Iterator[str]:
    if outcome.was_stopped:
        yield f"--steps {limit} ended the run. Leave it out to train to the end."
    if status:
        end = f"with status {status}" if status > 0 else f"by signal {-status}"
        yield f"The command ended {end}."
    if outcome.trainers > 1:
        yield f"Training was watched in {outcome.trainers} processes."


def remarks_on_processes(tally: Tally) -> Iterator[str]:
    if running := [str(process.pid) for process in tally.trainers if process.is_alive]:
        yield f"Still running, and no longer watched: process {', '.join(running)}."
    if (saved := tally.saved_run) and saved.failure:
        yield saved.failure
    elif saved and not saved.steps and not place_in_job()[0]:
        yield f"There was no step to save, so {saved.given} is as it was."
    elif saved and len(tally.savers) > 1:
        yield f"{saved.given} holds only the first of {len(tally.savers)} trainings."


def as_json(outcome: Outcome, tally: Tally, status: int) -> dict[str, Any]:
    report = outcome.report(tally.expect)
    return {
        "findings": [asdict(finding) for finding in report.findings],
        "not_checked": report.not_checked,
        "passed": report.passed,
        "steps": outcome.steps,
        "status": status,
    }
