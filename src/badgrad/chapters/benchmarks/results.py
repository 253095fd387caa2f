"""Show benchmark records. Only a fresh one is judged or drawn."""

import math
from collections.abc import Callable, Mapping

from IPython.display import Markdown, display

from badgrad.bench.records import Record, state
from badgrad.bench.results import Case, Result
from badgrad.bench.targets import TARGETS
from badgrad.chapters.benchmarks.figures import draw_bars, draw_sweep
from badgrad.reader.tables import show_table

Records = Mapping[str, Record | None]


def show_summary(records: Records) -> None:
    """Which parts have been measured, and how many of their targets are met."""
    if not any(records.values()):
        _say("**No time has been measured.** No benchmark has been run on a GPU yet.")
        return
    if not any(map(_if_fresh, records.values())):
        _say("**No time has been measured for this code.** Every record is of earlier code.")
    rows = {}
    for name, record in records.items():
        verdicts = [target.judge(_if_fresh(record))[1] for target in TARGETS[name]]
        rows[name] = {
            "record": state(record),
            "on": f"{record.hardware}, {record.date}" if record else "",
            "took": f"{record.seconds} s" if record else "",
            **{
                kind: verdicts.count(kind)
                for kind in ("met", "level", "missed", "not measured")
            },
        }
    show_table(rows, corner="part")


def show_part(records: Records, name: str) -> None:
    """A part's targets, and its figure and numbers if there are any."""
    record, fresh = records[name], _if_fresh(records[name])
    rows = {}
    for target in TARGETS[name]:
        figure, verdict = target.judge(fresh)
        measured = {"measured": "" if figure is None else f"{figure:.4g}"} if fresh else {}
        shown = "**missed**" if verdict == "missed" else verdict
        rows[target.claim] = {"target": target.goal, **measured, "verdict": shown}
    show_table(rows, corner=name)
    if record is None:
        return
    versions = ", ".join(f"{package} {version}" for package, version in record.versions.items())
    opening = "Measured" if fresh else "**Recorded from earlier code**"
    _say(f"{opening} on {record.hardware}, {record.date} ({versions}). {_limits(record)}")
    sweep, note = name.startswith("cross-entropy"), "" if fresh else "earlier code: "
    if fresh and any(result.status == "ok" for result in record.results):
        (draw_sweep if sweep else draw_bars)(record)
    if sweep:
        _show_sweep(record, note)
    for case in [] if sweep else record.cases:
        _show_case(record, case, note)
    problems = {(r.contender, r.status): r.detail for r in record.results if r.status != "ok"}
    if lines := [f"- {who}: {what}. `` {why} ``" for (who, what), why in problems.items()]:
        _say("\n".join(lines))


def _if_fresh(record: Record | None) -> Record | None:
    return record if state(record) == "fresh" else None


def _limits(record: Record) -> str:
    rates = [
        f"{name} {rate / 1e12:.4g} {'TB/s' if name == 'copy' else 'TFLOP/s'}"
        for name, rate in record.limits.items()
    ]
    return f"The card reached: {', '.join(rates)}." if rates else ""


def _show_case(record: Record, case: Case, note: str) -> None:
    rows: dict[str, dict[str, object]] = {}
    for result in (result for result in record.results if result.case == case):
        rows[result.contender] = {"ms": result.status}
        if result.status == "ok":
            rows[result.contender] = {
                "ms": _time(result),
                f"of {record.limit}": _share(record, result),
                "peak MiB": _mebibytes(result.peak_bytes),
                "error": f"{result.error:.2%}",
            } | ({"saved MiB": _mebibytes(result.saved_bytes)} if result.saved_bytes else {})
            if record.name in ("fine-tune", "watch"):
                speed = math.prod(case.sizes) / result.ms * 1e3
                rows[result.contender]["tokens a second"] = f"{speed:,.0f}"
    show_table(rows, corner=f"{note}{case}")


def _show_sweep(record: Record, note: str) -> None:
    def table(corner: str, results: list[Result], text: Callable[[Result], str]) -> None:
        rows: dict[str, dict[str, str]] = {}
        for result in results:
            row = rows.setdefault(
                "\N{MULTIPLICATION SIGN}".join(map(str, result.case.sizes)), {}
            )
            row[result.contender] = text(result) if result.status == "ok" else result.status
        show_table(rows, corner=note + corner)

    scaled = [result for result in record.results if result.case.scale != 1]
    table(
        "ms, unscaled", [result for result in record.results if result.case.scale == 1], _time
    )
    table("ms, scaled", scaled, _time)
    table("peak MiB, scaled", scaled, lambda result: _mebibytes(result.peak_bytes))


def _time(result: Result) -> str:
    low, high = result.spread
    return f"{result.ms:.2f}\N{NO-BREAK SPACE}±{(high - low) / 2:.2f}"


def _share(record: Record, result: Result) -> str:
    share = record.share(result)
    return "" if share is None else f"{share:.0%}"


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.{0 if size >= 2**24 else 1}f}"


def _say(text: str) -> None:
    display(Markdown(text))
