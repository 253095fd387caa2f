"""`badgrad bench`: run the parts, and store each one's record as it finishes."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from badgrad.bench.parts import select
from badgrad.bench.records import Record, record_path
from badgrad.bench.results import OURS
from badgrad.bench.targets import TARGETS
from badgrad.records.errors import BookError
from badgrad.records.hardware import choose_device, refuse_interpreter
from badgrad.records.home import Home
from badgrad.records.storage import store_record


def bench(book: Home, args: Namespace) -> None:
    names = select(args.names)
    if args.rehearse:
        print("Rehearsal: toy sizes on the CPU. No time is shown, and no record is kept.")
        with tempfile.TemporaryDirectory() as folder:
            records = _run(names, Path(folder), "CPU", args)
    else:
        refuse_interpreter()
        try:
            _, hardware = choose_device("cuda")
        except BookError as error:
            raise BookError(f"{error} To try the command on a CPU, add --rehearse.") from None
        evidence = book.destination(args.out)
        records = _run(names, evidence, hardware, args)
        print(f"Records: {evidence / 'bench'}")
    # A peer's failure on a GPU is a finding. In a rehearsal, it is what we came to catch.
    if faults := [
        f"FAILED {record.name}, {result.case}, {result.contender}: {result.detail}"
        for record in records
        for result in record.results
        if result.status != "ok"
        and (result.contender == OURS or (args.rehearse and result.status != "missing"))
    ]:
        raise BookError("\n".join([f"{len(faults)} measurements failed.", *faults]))


def _run(names: Sequence[str], evidence: Path, hardware: str, args: Namespace) -> list[Record]:
    from badgrad.bench.run import run_part  # These load torch, so a refusal comes first.
    from badgrad.bench.worker import Worker

    (evidence / "bench").mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=evidence / "bench").close()  # Fail now, not after minutes.
    records, worker = [], Worker(args.rehearse, args.timeout)
    try:
        for number, name in enumerate(names, start=1):
            print(f"[{number}/{len(names)}] {name}", flush=True)
            records.append(run_part(name, worker, hardware))
            store_record(record_path(evidence, name), records[-1])
            _summarise(records[-1], args.rehearse)
    finally:
        worker.stop()
    return records


def _summarise(record: Record, rehearse: bool) -> None:
    problems = (r for r in record.results if r.status != "ok")
    lines = list(dict.fromkeys(f"{r.contender}: {r.status}. {r.detail}" for r in problems))
    for target in [] if rehearse else TARGETS[record.name]:
        figure, verdict = target.judge(record)
        shown = "" if figure is None else f"{figure:.3f}, "
        lines.append(f"{verdict}: {target.claim} ({shown}{target.goal})")
    print(*(f"  {line}" for line in [*lines, f"took {record.seconds} s"]), sep="\n", flush=True)
