"""Pipeline schedules: a row for each rank, and a box for each traced event."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from badgrad.chapters.fp8_pipeline_nan.replay import Slot
from badgrad.reader.figures.style import INK, MUTED, RIGHT, WRONG, figure

# Meaning, fill and text colour.
LOOKS = {
    "F": ("F: forward", "#a9cdf0", INK),
    "R": ("R: recomputation", RIGHT, "white"),
    "B": ("B: backward", MUTED, "white"),
    "unfilled": ("reads the unfilled cache", WRONG, "white"),
}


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
    axes.set(xlim=(0, length), ylim=(len(ranks) - 0.5, -0.5), xticks=[])
    axes.set_yticks(ranks, [f"rank {rank}" for rank in ranks])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
