"""A checkpoint's events from left to right, above the thread's state at each."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from badgrad.chapters.swiglu_checkpoint_amp.checkpoint_trace import Event
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

HOOKS = {"pack": "save", "unpack": "read"}
INSIDE = "INSIDE: ops skip autograd"


def draw_timelines(traces: Mapping[str, Sequence[Event]]) -> None:
    """One panel for each title."""
    length = max(map(len, traces.values()))
    with figure(2.0 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, events) in zip(column, traces.items(), strict=True):
            axes.set(title=title, xlim=(-0.19 * length, length), ylim=(0, 4.5))
            axes.set_axis_off()
            _draw_events(axes, events)
            _draw_strip(axes, events, 3.65, "phase", lambda event: event["phase"])
            _draw_strip(axes, events, 0.9, "grad mode", _grad_mode)
            _draw_strip(axes, events, 0.05, "guard", _guard)


def _grad_mode(event: Event) -> str:
    return "on" if event["grad_mode"] else "off"


def _guard(event: Event) -> str:
    return INSIDE if event["excluded"] else "outside"


def _draw_events(axes: Axes, events: Sequence[Event]) -> None:
    line = {"arrowstyle": "-|>", "color": MUTED, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (len(events), 2.62), (0, 2.62), arrowprops=line, zorder=1)
    axes.text(-0.08, 2.62, "event", ha="right", va="center", color=MUTED, size=9.5)
    for index, event in enumerate(events):
        text = event["what"].replace(" need", "\nneed")
        if text in HOOKS:
            text = f"{HOOKS[text]}\n\N{MULTIPLICATION SIGN} {event['count']}"
        colour = WRONG if text == "error" else RIGHT if text.startswith("op") else INK
        outline = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour}
        axes.text(
            index + 0.5,
            2.62,
            text,
            ha="center",
            va="center",
            bbox=outline,
            color=colour,
            size=9,
        )


def _draw_strip(
    axes: Axes, events: Sequence[Event], y: float, name: str, state: Callable[[Event], str]
) -> None:
    axes.text(-0.08, y + 0.35, name, ha="right", va="center", color=MUTED, size=9.5)
    start = 0
    for text, run in groupby(map(state, events)):
        width = len(list(run))
        face, ink = (WRONG_PALE, WRONG) if text == INSIDE else (PALE, INK)
        axes.add_patch(Rectangle((start + 0.02, y), width - 0.04, 0.7, facecolor=face))
        axes.text(
            start + width / 2, y + 0.35, text, ha="center", va="center", color=ink, size=9
        )
        start += width
