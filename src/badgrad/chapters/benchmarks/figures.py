"""A benchmark record as a figure. A contender that failed, or was wrong, is left out."""

import math

from matplotlib.ticker import PercentFormatter

from badgrad.bench.records import Record
from badgrad.bench.results import OURS
from badgrad.reader.figures.style import INK, MUTED, RIGHT, WRONG, figure

# Colour, marker and dashes, in the order of the contenders.
LOOKS = [
    (RIGHT, "o", "-"),
    (WRONG, "s", "-"),
    (MUTED, "x", "-"),
    (INK, "D", "--"),
]


def draw_sweep(record: Record) -> None:
    """Rate against vocabulary, at the most rows, with one panel for each scale of the loss."""
    rows = max(case.sizes[0] for case in record.cases)
    limit = record.limits.get(record.limit)
    scales = list(dict.fromkeys(case.scale for case in record.cases))
    with figure(3.9) as canvas:
        row = canvas.subplots(1, len(scales), sharey=True, squeeze=False)[0]
        for axes, scale in zip(row, scales, strict=True):
            cases = [
                case for case in record.cases if (case.sizes[0], case.scale) == (rows, scale)
            ]
            labels = [str(case.sizes[1]) for case in cases]
            for name, (colour, marker, dashes) in zip(record.contenders, LOOKS, strict=False):
                results = [record.passed(case, name) for case in cases]
                rates = [r.rate / (limit or 1e12) if r else math.nan for r in results]
                if any(results):
                    axes.plot(labels, rates, color=colour, marker=marker, ms=4, ls=dashes,
                              label=name)  # fmt: skip
            axes.set(
                title="Unscaled loss" if scale == 1 else "Scaled loss", xlabel="vocabulary"
            )
            axes.tick_params(axis="x", labelrotation=60)
            if limit:
                axes.axhline(1, color=MUTED, lw=0.6)
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        row[0].set_ylim(bottom=0)
        row[0].set_ylabel("share of copy bandwidth" if limit else "TB/s")
        canvas.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def draw_bars(record: Record) -> None:
    """Time, with its spread, beside peak memory, for the first case that has any."""
    results = [result for result in record.results if result.status == "ok"]
    results = [result for result in results if result.case == results[0].case]
    names = [result.contender for result in results]
    colours = [RIGHT if name.startswith(OURS) else MUTED for name in names]
    spreads = [[abs(r.spread[side] - r.ms) for r in results] for side in (0, 1)]
    with figure(1.5 + 0.3 * len(results)) as canvas:
        time, memory = canvas.subplots(1, 2, sharey=True)
        time.barh(names, [result.ms for result in results], xerr=spreads, color=colours)
        memory.barh(names, [result.peak_bytes / 2**30 for result in results], color=colours)
        time.set(title="Time", xlabel="ms")
        memory.set(title="Peak memory", xlabel="GiB")
        time.invert_yaxis()
        canvas.suptitle(str(results[0].case))
