"""Each span in which autograd holds a tensor, and the writes that fall inside one."""

from collections.abc import Mapping, Sequence

from badgrad.chapters.inplace_on_saved_tensor.lifetimes import Lifetimes
from badgrad.reader.figures.style import INK, RIGHT, WRONG, figure


def draw_lifetimes(traces: Mapping[str, Lifetimes], holders: Sequence[str], write: str) -> None:
    """One panel for each title. `holders` names the spans, in the order of their saves."""
    with figure(2.3 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False, sharex=True)[:, 0]
        for axes, (title, trace) in zip(column, traces.items(), strict=True):
            for y, span in enumerate(trace.spans):
                colour = WRONG if span in trace.spoiled() else RIGHT
                axes.plot(span, [y, y], color=colour, lw=12, solid_capstyle="butt")
                axes.text(span[0] - 0.05, y, "saved", ha="right", va="center", size=13)
                axes.text(span[1] + 0.05, y, "read", va="center", size=13)
            for time in trace.writes:
                axes.plot([time, time], [-0.5, len(holders) - 0.5], color=INK, ls="--")
                axes.text(time, -0.6, write, ha="center", va="bottom", size=13)
            axes.set_title(title, size=14)
            axes.set_yticks(range(len(holders)), holders, size=13)
            axes.set(xticks=[], ylim=(len(holders) - 0.4, -1.3))
            axes.margins(x=0.2)
            axes.tick_params(left=False)
            axes.spines["left"].set_visible(False)
        column[-1].set_xlabel("order of events →", size=13)
