"""Training with a stale optimizer, and which tensors the model and the optimizer point to."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from badgrad.reader.figures.curves import LOOKS
from badgrad.reader.figures.style import MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

# Each has a "name", and the flags "in model", "in optimizer", "gradient" and "moved".
Tensors = Sequence[Mapping[str, Any]]


def draw_training(panels: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """One panel for each title, under one legend. The healthy run comes first."""
    with figure(3.6) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, curves) in zip(row, panels.items(), strict=True):
            for label, role in zip(curves, ("fixed", "faulty", "other"), strict=True):
                colour, width, _, dashes = LOOKS[role]
                axes.plot(curves[label], label=label, color=colour, lw=width, ls=dashes)
            axes.set_title(title, size=15)
            axes.set_xlabel("step", size=14)
            axes.tick_params(labelsize=13)
        handles, labels = row[0].get_legend_handles_labels()
        canvas.legend(handles, labels, loc="outside upper left", ncols=3, fontsize=13)


def draw_references(traces: Mapping[str, Tensors]) -> None:
    """One panel for each title, with a row for each tensor."""
    heights = [0.5 + 0.75 * len(tensors) for tensors in traces.values()]
    with figure(sum(heights)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, tensors) in zip(column, traces.items(), strict=True):
            axes.set(xlim=(0, 1), ylim=(len(tensors) - 0.5, -0.5))
            axes.set_title(title, size=15)
            axes.set_axis_off()
            _draw_tensors(axes, tensors)


def _draw_tensors(axes: Axes, tensors: Tensors) -> None:
    middle = (len(tensors) - 1) / 2
    centred: dict[str, Any] = {"ha": "center", "va": "center", "size": 14}
    holders = {"model": (0.08, 0.14, 0.29), "optimizer": (0.91, 0.82, 0.71)}
    for holder, (x, tail, tip) in holders.items():
        box = {"boxstyle": "round,pad=0.4", "facecolor": PALE, "edgecolor": MUTED}
        axes.text(x, middle, holder, bbox=box, **centred)
        for y, tensor in enumerate(tensors):
            if tensor[f"in {holder}"]:
                arrow = {"arrowstyle": "-|>", "color": MUTED, "lw": 1.8}
                axes.annotate("", (tip, y), (tail, middle), arrowprops=arrow)
    for y, tensor in enumerate(tensors):
        gradient = "has a gradient" if tensor["gradient"] else "no gradient"
        moved = "moved" if tensor["moved"] else "did not move"
        face, edge = ("white", RIGHT) if tensor["moved"] else (WRONG_PALE, WRONG)
        axes.barh(y, 0.42, height=0.85, left=0.29, facecolor=face, edgecolor=edge)
        axes.text(0.5, y, f"{tensor['name']}\n{gradient}, {moved}", **centred)
