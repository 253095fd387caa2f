"""The gradients of a backward as bars, from the node that sends each to when it is read."""

from collections.abc import Mapping
from string import ascii_uppercase

from matplotlib.axes import Axes

from badgrad.measure.backward import BackwardTrace
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, figure


def draw_handoffs(traces: Mapping[str, BackwardTrace], labels: Mapping[str, str]) -> None:
    """One panel for each title. `labels` gives a short name for each kind of node."""
    heights = [len(trace.handoffs) for trace in traces.values()]
    with figure(sum(0.27 * rows + 0.85 for rows in heights)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, trace) in zip(column, traces.items(), strict=True):
            axes.set_title(title)
            _draw_trace(axes, trace, labels)
        column[-1].set_xlabel("nodes, in the order that backward ran them")


def _draw_trace(axes: Axes, trace: BackwardTrace, labels: Mapping[str, str]) -> None:
    for row, handoff in enumerate(trace.handoffs):
        end = len(trace.nodes) - 1 if handoff.read is None else handoff.read
        colour = RIGHT if handoff.buffer == 0 else MUTED
        axes.plot([handoff.sent, end], [row, row], c=colour, lw=7, solid_capstyle="butt")
        if (written := handoff.overwritten) is not None:
            colour = WRONG
            axes.plot([written, end], [row, row], c=WRONG, lw=7, solid_capstyle="butt")
            axes.plot(written, row, "X", c=INK, ms=11, mec="white")
            axes.text(end + 0.08, row, "overwritten", c=WRONG, va="center", weight="bold")
    names = [f"{ascii_uppercase[h.buffer]}, for {labels[h.receiver]}" for h in trace.handoffs]
    axes.set_yticks(range(len(names)), [f"buffer {name}" for name in names])
    axes.set_xticks(range(len(trace.nodes)), [labels[node] for node in trace.nodes])
    axes.set(xlim=(-0.15, len(trace.nodes) - 0.55), ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color=PALE, lw=1.5)
