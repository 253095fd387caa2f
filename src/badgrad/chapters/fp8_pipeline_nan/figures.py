"""Timelines of a step, with a box for each traced pass."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from badgrad.chapters.fp8_pipeline_nan.replay import Slot
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

# Meaning, fill and text colour.
LOOKS = {
    "F": ("F: forward", "#a9cdf0", INK),
    "R": ("R: recomputation", RIGHT, "white"),
    "B": ("B: backward", MUTED, "white"),
    "unfilled": ("reads the unfilled cache", WRONG, "white"),
}


def draw_cache(logs: Mapping[str, Mapping[str, Mapping[str, bool]]]) -> None:
    """A panel for each title: the passes in order, and under them the state of the cache."""
    length = max(map(len, logs.values()))
    with figure(0.4 + 1.1 * len(logs)) as canvas:
        column = canvas.subplots(len(logs), squeeze=False)[:, 0]
        for axes, (title, log) in zip(column, logs.items(), strict=True):
            for time, (name, seen) in enumerate(log.items()):
                _, fill, ink = LOOKS["unfilled" if seen["NaN"] else name[0]]
                _draw_box(axes, f"{name}: NaN" if seen["NaN"] else name, time, 1, 0, fill, ink)
            start = 0
            for filled, passes in groupby(seen["filled"] for seen in log.values()):
                width = len(list(passes))
                label, fill = ("filled", PALE) if filled else ("unfilled", WRONG_PALE)
                _draw_box(axes, label, start, width, 1, fill, INK)
                start += width
            axes.set_title(title)
            _label_rows(axes, ["pass", "cache"], length)
        keys = [Patch(facecolor=LOOKS[kind][1], label=LOOKS[kind][0]) for kind in "FRB"]
        canvas.legend(handles=keys, loc="outside lower center", ncols=len(keys))


def _draw_box(
    axes: Axes, label: str, start: int, width: int, row: int, fill: str, ink: str
) -> None:
    axes.add_patch(Rectangle((start, row - 0.46), width - 0.04, 0.92, facecolor=fill))
    axes.text(start + width / 2, row, label, color=ink, size=12, ha="center", va="center")


def draw_schedules(timelines: Mapping[str, Sequence[Slot]]) -> None:
    """One panel for each title, all on the same time axis."""
    length = 1 + max(slot.time for slots in timelines.values() for slot in slots)
    with figure(0.4 + 1.05 * len(timelines)) as canvas:
        column = canvas.subplots(len(timelines), squeeze=False)[:, 0]
        for axes, (title, slots) in zip(column, timelines.items(), strict=True):
            _draw_timeline(axes, slots, length)
            axes.set_title(title)
        keys = [Patch(facecolor=fill, label=meaning) for meaning, fill, _ in LOOKS.values()]
        canvas.legend(handles=keys, loc="outside lower center", ncols=len(keys), fontsize=9.5)


def _draw_timeline(axes: Axes, slots: Sequence[Slot], length: int) -> None:
    ranks = sorted({slot.rank for slot in slots})
    shares_a_rank = len({(slot.rank, slot.event.stage) for slot in slots}) > len(ranks)
    for time, rank, event in slots:
        _, fill, ink = LOOKS["unfilled" if event.read_unfilled else event.kind]
        axes.add_patch(Rectangle((time, rank - 0.46), 0.94, 0.92, facecolor=fill))
        label = f"{event.kind}{event.microbatch}" + f"\ns{event.stage}" * shares_a_rank
        size = min(9, 215 / length)
        axes.text(time + 0.47, rank, label, color=ink, size=size, ha="center", va="center")
    _label_rows(axes, [f"rank {rank}" for rank in ranks], length)


def _label_rows(axes: Axes, labels: Sequence[str], length: int) -> None:
    axes.set(xlim=(0, length), ylim=(len(labels) - 0.5, -0.5), xticks=[])
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
