"""The layers that a checkpoint runs in forward, beside those that it runs again."""

from collections.abc import Collection, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

Calls = Sequence[tuple[str, bool]]  # Each layer that was entered, and the grad mode then.


def draw_repeated_layers(
    traces: Mapping[str, tuple[Calls, Calls]], writers: Collection[str]
) -> None:
    """One row for each title: its forward and its recomputation. `writers` change state."""
    with figure(1.35 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, (forward, again)) in zip(column, traces.items(), strict=True):
            names = [name for name, _ in forward]
            axes.set(title=title, xlim=(0, 2 * len(names) + 0.4), ylim=(-0.05, 1.7))
            axes.set_axis_off()
            _draw_pass(axes, 0, "forward", names, forward, writers, (RIGHT, "white"))
            left = len(names) + 0.4
            _draw_pass(axes, left, "recomputation", names, again, writers, (WRONG, WRONG_PALE))


def _draw_pass(
    axes: Axes,
    left: float,
    phase: str,
    names: Sequence[str],
    calls: Calls,
    writers: Collection[str],
    writer_colours: tuple[str, str],
) -> None:
    modes = " and ".join(dict.fromkeys("on" if enabled else "off" for _, enabled in calls))
    axes.add_patch(Rectangle((left + 0.04, 1.15), len(names) - 0.08, 0.5, facecolor=PALE))
    heading = f"{phase}, grad mode {modes}"
    axes.text(left + len(names) / 2, 1.4, heading, ha="center", va="center", size=9.5)
    for index, name in enumerate(names):
        if name not in dict(calls):
            text, ink, face, dashes = f"{name}\nnot run", MUTED, "white", ":"
        elif name in writers:
            text, (ink, face), dashes = f"{name}\nwrites", writer_colours, "-"
        else:
            text, ink, face, dashes = name, INK, "white", "-"
        corner = left + index + 0.04, 0
        axes.add_patch(Rectangle(corner, 0.92, 1, facecolor=face, edgecolor=ink, ls=dashes))
        axes.text(left + index + 0.5, 0.5, text, ha="center", va="center", color=ink, size=9)
