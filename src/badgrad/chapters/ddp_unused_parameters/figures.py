"""What each rank did in one step, from top to bottom."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure


def draw_ranks(traces: Mapping[str, Sequence[Sequence[str]]]) -> None:
    """One panel for each title, with a column of events for each rank."""
    length = max(len(events) for ranks in traces.values() for events in ranks)
    with figure(0.5 * length + 1) as canvas:
        row = canvas.subplots(1, len(traces), squeeze=False)[0]
        for axes, (title, ranks) in zip(row, traces.items(), strict=True):
            axes.set(xlim=(-0.5, len(ranks) - 0.5), ylim=(length - 0.5, -1.4))
            axes.set_title(title, size=14, loc="center")
            axes.set_axis_off()
            for x, events in enumerate(ranks):
                axes.text(x, -0.9, f"rank {x}", ha="center", va="center", color=MUTED, size=14)
                axes.plot([x, x], [0, len(events) - 1], color=PALE, lw=3)
                for y, event in enumerate(events):
                    face, ink = "white", RIGHT if event == "all-reduce" else INK
                    if event in ("hangs", "raises"):
                        face, ink = WRONG_PALE, WRONG
                    box = {"boxstyle": "round,pad=0.3", "facecolor": face, "edgecolor": ink}
                    axes.text(x, y, event, ha="center", va="center", bbox=box, c=ink, size=13)
