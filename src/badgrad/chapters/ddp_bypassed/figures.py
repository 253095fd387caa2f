"""What one rank did in one step, from top to bottom."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.style import INK, PALE, RIGHT, figure


def draw_steps(traces: Mapping[str, Sequence[str]]) -> None:
    """One column for each title. Events keep their row in the longest trace, so gaps show."""
    rows = max(traces.values(), key=len)
    with figure(0.5 * len(rows) + 0.7) as canvas:
        columns = canvas.subplots(1, len(traces), squeeze=False)[0]
        for axes, (title, events) in zip(columns, traces.items(), strict=True):
            axes.set(xlim=(-1, 1), ylim=(len(rows) - 0.5, -0.7))
            axes.set_title(title, size=14, loc="center")
            axes.set_axis_off()
            axes.plot([0, 0], [0, len(rows) - 1], color=PALE, lw=3)
            for event in events:
                ink = RIGHT if event.startswith(("DDP", "all-reduce")) else INK
                box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": ink}
                y = rows.index(event)
                axes.text(0, y, event, ha="center", va="center", bbox=box, c=ink, size=14)
