"""A model's stages from left to right, and how far back the gradient travels through them."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

# Each stage's "weights" is a key of LOOKS. Its "output" is a node's name, or None.
Stages = Mapping[str, Mapping[str, Any]]
LOOKS = {
    "frozen": (PALE, MUTED),
    "gradient": ("white", RIGHT),
    "no gradient": (WRONG_PALE, WRONG),
}


def draw_gradient_paths(traces: Mapping[str, Stages]) -> None:
    """One panel for each title."""
    with figure(1.6 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, stages) in zip(column, traces.items(), strict=True):
            axes.set(title=title, xlim=(-0.9, len(stages) - 0.6), ylim=(0, 1))
            axes.set_axis_off()
            _draw_stages(axes, stages)


def _draw_stages(axes: Axes, stages: Stages) -> None:
    axes.text(-0.9, 0.66, "stage and\nits weights", va="center", color=MUTED, size=9)
    axes.text(-0.9, 0.16, "its output's\nnode", va="center", color=MUTED, size=9)
    for x, (name, stage) in enumerate(stages.items()):
        face, edge = LOOKS[stage["weights"]]
        outline = {"boxstyle": "round,pad=0.45", "facecolor": face, "edgecolor": edge}
        axes.text(
            x, 0.66, f"{name}\n{stage['weights']}", ha="center", va="center", bbox=outline
        )
        node = (stage["output"] or "none").replace("Backward", "\nBackward")
        colour = INK if stage["output"] else MUTED
        axes.text(x, 0.16, node, ha="center", va="center", color=colour, size=9)
        if stage["output"] and x + 1 < len(stages):
            arrow = {"arrowstyle": "-|>", "color": RIGHT, "lw": 1.5}
            axes.annotate("", (x + 0.33, 0.66), (x + 0.67, 0.66), arrowprops=arrow)
