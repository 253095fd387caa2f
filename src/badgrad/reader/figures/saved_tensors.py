"""Autograd nodes above the memory that they saved."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.text import Text

from badgrad.measure.graph import GraphTrace
from badgrad.reader.figures.style import INK, MUTED, PALE, WRONG, WRONG_PALE, figure


def draw_saved_tensors(traces: Mapping[str, GraphTrace]) -> None:
    """One panel for each title."""
    with figure(2.55 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, trace) in zip(column, traces.items(), strict=True):
            axes.set(title=title, xlim=(0, 1), ylim=(0, 1))
            axes.set_axis_off()
            _draw_trace(axes, trace)


def _draw_trace(axes: Axes, trace: GraphTrace) -> None:
    def box(x: float, y: float, text: str, face: str, edge: str, shape: str) -> Text:
        outline = {"boxstyle": f"{shape},pad=0.55", "facecolor": face, "edgecolor": edge}
        return axes.text(x, y, text, ha="center", va="center", bbox=outline, linespacing=1.35)

    def arrow(start: Text, end: Text, colour: str) -> None:
        look = {"arrowstyle": "-|>", "color": colour, "lw": 1.5}
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
        axes.annotate("", end.get_position(), start.get_position(), arrowprops=look | ends)

    blocks = {}
    for index, block in enumerate(trace.memory):
        fate = "OVERWRITTEN" if block.overwritten else "unchanged"
        text = (
            f"{block.name}: {fate}\n{block.address:#x}\n"
            f"version {block.version_before} → {block.version_after}"
        )
        colours = (WRONG_PALE, WRONG) if block.overwritten else (PALE, MUTED)
        x = (index + 0.5) / len(trace.memory)
        blocks[block.address] = box(x, 0.17, text, *colours, "square"), colours[1]

    earlier = None
    for index, (name, saved) in enumerate(trace.nodes):
        label = name.replace("FunctionBackward", "\nFunctionBackward")
        node = box((index + 0.5) / len(trace.nodes), 0.84, label, "white", INK, "round")
        if earlier is not None:
            arrow(node, earlier, INK)
            axes.text(index / len(trace.nodes), 0.88, "gradient", ha="center", color=MUTED)
        for address in blocks.keys() & set(saved):
            arrow(node, blocks[address][0], blocks[address][1])
        earlier = node
    axes.text(0.02, 0.55, "saved for\nbackward", va="center", color=MUTED)
