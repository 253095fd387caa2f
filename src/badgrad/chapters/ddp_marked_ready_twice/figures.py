"""What DistributedDataParallel hears during one backward, from left to right."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from matplotlib.axes import Axes

from badgrad.chapters.ddp_marked_ready_twice.gradient_hooks import Event
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

LANES = {"outer backward": 2, "inner backwards": 1, "DDP": 0}


def draw_hook_timelines(traces: Mapping[str, Sequence[Event]]) -> None:
    """One panel for each title."""
    merged = {title: [event for event, _ in groupby(trace)] for title, trace in traces.items()}
    length = max(map(len, merged.values())) - 1  # The start is not drawn.
    with figure(1.65 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, events) in zip(column, merged.items(), strict=True):
            axes.set(title=title, xlim=(-1.55, length - 0.5), ylim=(-0.5, 2.5))
            axes.set_axis_off()
            for lane, y in LANES.items():
                axes.text(-0.55, y, lane, ha="right", va="center", color=MUTED, size=9.5)
                axes.plot([-0.5, length - 0.5], [y, y], color=PALE, lw=2)
            _draw_events(axes, events)


def _draw_events(axes: Axes, events: Sequence[Event]) -> None:
    arrived: set[str] = set()
    marked: set[str] = set()
    (start,) = [event for event in events if event.kind == "start"]
    for x, event in enumerate(event for event in events if event != start):
        y, text, face, colour = LANES["DDP"], event.kind, "white", INK
        if event.kind == "gradient":
            y = LANES[
                "outer backward" if event.backward == start.backward else "inner backwards"
            ]
            text = event.owner + " again" * (event.owner in arrived)
            arrived.add(event.owner)
        elif event.kind == "unreached":
            text, face = f"{event.owner} unused", PALE
        elif event.kind == "all-reduce":
            colour = RIGHT
        if event.kind == "error" or (event.owner and event.owner in marked):
            face, colour = WRONG_PALE, WRONG
        marked.add(event.owner)
        outline = {"boxstyle": "round,pad=0.3", "facecolor": face, "edgecolor": colour}
        axes.text(x, y, text, ha="center", va="center", bbox=outline, color=colour, size=9.5)
