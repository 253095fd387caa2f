"""A traced step: its memory over time, and its ops above autograd's state at each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from badgrad.chapters.checkpointing.step_trace import Op
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

COLOURS = {"forward": "#8fbbe3", "recomputation": WRONG, "backward": "#9aa5b1"}
CALLS = {0: "", 1: "yours", 2: "a nested one"}


def draw_memory(traces: Mapping[str, Sequence[Op]]) -> None:
    """One panel for each title, with a bar for each op."""
    with figure(0.8 + 1.25 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, (title, ops) in zip(column, traces.items(), strict=True):
            heights = [op.live_bytes / 2**20 for op in ops]
            colours = [COLOURS[op.phase] for op in ops]
            axes.bar(range(len(ops)), heights, 1, align="edge", color=colours, lw=0)
            axes.set(title=title)
            axes.margins(x=0)
        axes.set(xlabel="ops, in order")
        canvas.supylabel("MiB alive", fontsize=10.5)
        patches = [Patch(color=colour, label=phase) for phase, colour in COLOURS.items()]
        canvas.legend(handles=patches, loc="outside upper right", ncols=3)


def draw_steps(traces: Mapping[str, Sequence[Op]]) -> None:
    """One panel for each title. In backward, a node's ops are drawn as that node."""
    events = {title: list(_one_for_each_node(ops)) for title, ops in traces.items()}
    length = max(map(len, events.values()))
    with figure(1.9 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, ops) in zip(column, events.items(), strict=True):
            axes.set(title=title, xlim=(-0.17 * length, length), ylim=(0, 4.4))
            axes.set_axis_off()
            _draw_strip(axes, 3.55, "phase", (op.phase for op in ops))
            _draw_events(axes, 2.6, ops)
            _draw_strip(axes, 0.9, "grad mode", ("on" if op.grad_mode else "off" for op in ops))
            _draw_strip(axes, 0.05, "backward call", (CALLS[op.backward_call] for op in ops))


def _one_for_each_node(ops: Sequence[Op]) -> Iterator[Op]:
    for (phase, _), run in groupby(ops, lambda op: (op.phase, op.node)):
        yield from islice(run, 1 if phase == "backward" else None)


def _label(op: Op) -> str:
    return op.node.replace("Backward", "\nBackward") if op.phase == "backward" else op.name


def _draw_events(axes: Axes, y: float, ops: Sequence[Op]) -> None:
    line = {"arrowstyle": "-", "color": MUTED, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (len(ops) - 0.5, y), (0.5, y), arrowprops=line, zorder=1)
    axes.text(-0.08, y, "op or node", ha="right", va="center", color=MUTED, size=9.5)
    for index, op in enumerate(ops):
        ink = {"forward": RIGHT, "recomputation": WRONG, "backward": INK}[op.phase]
        outline = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": ink}
        look = {"color": ink, "size": 7.5 if op.phase == "backward" else 9.5, "bbox": outline}
        axes.text(index + 0.5, y, _label(op), look, ha="center", va="center")


def _draw_strip(axes: Axes, y: float, name: str, states: Iterable[str]) -> None:
    axes.text(-0.08, y + 0.35, name, ha="right", va="center", color=MUTED, size=9.5)
    start = 0
    for text, run in groupby(states):
        width = len(list(run))
        if text:
            face = WRONG_PALE if text == "recomputation" else PALE
            axes.add_patch(Rectangle((start + 0.02, y), width - 0.04, 0.7, facecolor=face))
            axes.text(start + width / 2, y + 0.35, text, ha="center", va="center", size=9)
        start += width
