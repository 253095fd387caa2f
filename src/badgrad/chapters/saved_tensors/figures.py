"""Autograd nodes in a row, and the gradient buffers that pass between them."""

import re
from collections import Counter

from badgrad.measure.backward import BackwardTrace
from badgrad.reader.figures.style import INK, MUTED, RIGHT, WRONG, figure


def draw_gradient_flow(flow: BackwardTrace) -> None:
    """Backward runs from right to left. An edge that skips a node goes underneath."""
    uses = Counter(edge.buffer for edge in flow.handoffs)
    last = len(flow.nodes) - 1
    with figure(2.2) as canvas:
        axes = canvas.subplots()
        axes.set(xlim=(last + 0.4, -0.4), ylim=(-1.25, 0.85))
        axes.set_axis_off()
        outline = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": INK}
        boxes = []
        for index, name in enumerate(flow.nodes):
            label = re.sub("(?=Backward|Grad)", "\n", name.split("::")[-1])
            boxes.append(
                axes.text(index, 0, label, ha="center", va="center", size=9.5, bbox=outline)
            )
        for edge in flow.handoffs:
            colour = WRONG if uses[edge.buffer] > 1 else RIGHT if 0 in edge.strides else MUTED
            skips = edge.received - edge.sent > 1
            arrow = {
                "arrowstyle": "-|>",
                "color": colour,
                "lw": 1.6,
                "connectionstyle": f"arc3,rad={-0.42 if skips else 0}",
                "patchA": boxes[edge.sent].get_bbox_patch(),
                "patchB": boxes[edge.received].get_bbox_patch(),
            }
            axes.annotate("", (edge.received, 0), (edge.sent, 0), arrowprops=arrow)
            axes.text(
                (edge.sent + edge.received) / 2,
                -1.0 if skips else 0.52,
                f"buffer {edge.buffer + 1}\nstrides {edge.strides}",
                ha="center",
                va="center",
                color=colour,
                size=9.5,
            )
