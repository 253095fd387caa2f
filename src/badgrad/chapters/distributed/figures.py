"""A step under DDP and under FSDP. Time runs down, so the labels stay legible on a phone."""

from collections.abc import Sequence
from itertools import groupby

from badgrad.chapters.distributed.timeline import COLLECTIVES, Event
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, figure

SIZE = 14


def _label(event: Event) -> str:
    if event.kind == "gradient":
        return f"{event.part} is ready"
    return f"{event.kind}: {event.part}" if event.part else event.kind


def draw_two_ranks(ranks: Sequence[Sequence[Event]]) -> None:
    """Each rank's work in a column, and the collectives between the columns."""
    columns = [
        [next(same) for _, same in groupby((e for e in events if e.kind != "backward"), _label)]
        for events in ranks
    ]
    with figure(0.42 * len(columns[0]) + 0.6) as canvas:
        axes = canvas.subplots()
        axes.set(xlim=(-0.4, 1.4), ylim=(len(columns[0]) - 0.4, -1.4))
        axes.set_axis_off()
        for x, events in enumerate(columns):
            axes.text(x, -1.1, f"rank {x}", ha="center", va="center", size=SIZE, weight="bold")
            axes.plot([x, x], [-0.6, len(events) - 0.5], color=PALE, lw=3, zorder=0)
            for y, event in enumerate(events):
                if event.kind not in COLLECTIVES.values():
                    face = PALE if event.kind == "gradient" else "white"
                    edge = MUTED if event.part else "white"
                    box = {"boxstyle": "round,pad=0.2", "facecolor": face, "edgecolor": edge}
                    axes.text(
                        x, y, _label(event), ha="center", va="center", size=SIZE, bbox=box
                    )
        for y, event in enumerate(columns[0]):
            if event.kind in COLLECTIVES.values():
                heads = "-|>" if event.kind == "broadcast" else "<|-|>"
                arrow = {"arrowstyle": heads, "color": RIGHT, "lw": 2, "mutation_scale": 18}
                axes.annotate("", (1, y), (0, y), arrowprops=arrow)
                text = f"{event.kind}, {event.size / 1024:.0f} KiB"
                box = {"facecolor": "white", "edgecolor": "white"}
                axes.text(0.5, y, text, ha="center", va="center", size=SIZE, c=RIGHT, bbox=box)


def draw_whole_weights(events: Sequence[Event]) -> None:
    """A row for each event, and a column for each part: wide while its weight is whole."""
    parts = list(events[0].held)
    with figure(0.31 * len(events) + 0.7) as canvas:
        axes = canvas.subplots()
        axes.set(xlim=(-2.5, len(parts) - 0.5), ylim=(len(events) - 0.5, -1.6))
        axes.set_axis_off()
        for x, part in enumerate(parts):
            axes.text(x, -1.2, part, ha="center", va="center", size=SIZE - 1, weight="bold")
        for y, event in enumerate(events):
            colour = RIGHT if event.kind in COLLECTIVES.values() else INK
            weight = "normal" if event.part or event.size else "bold"
            axes.text(-2.5, y, _label(event), va="center", size=SIZE, c=colour, weight=weight)
            axes.plot([-2.5, len(parts) - 0.5], [y + 0.5] * 2, color=PALE, lw=0.5, zorder=0)
            for x, part in enumerate(parts):
                width, face = (0.8, RIGHT) if event.held[part] == "whole" else (0.4, PALE)
                axes.bar(x - 0.4, 1, width, y - 0.5, align="edge", color=face, lw=0)
                if part == event.part:
                    axes.text(x, y, "in use", ha="center", va="center", size=12, c="white")
