"""Memory over a run, a block's kept tensors, and memory against recomputation."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from badgrad.estimator.simulation import Moment
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure
from badgrad.reader.recomputation import Output

GIB = 2**30
COLOURS = {
    "parameters": INK,
    "optimizer": "#e0a526",
    "gradients": "#4c9a6a",
    "gathered": MUTED,
    "activations": "#8fbbe3",
    "temporaries": "#7b4fa3",
}


def draw_timeline(
    timeline: Sequence[Moment], usable: float, capacity: float, refused: Moment
) -> None:
    """Allocated memory after each op, stacked by category. The limits are in GiB."""
    with figure(3.9) as canvas:
        axes = canvas.subplots()
        layers = [[moment.allocated[name] / GIB for moment in timeline] for name in COLOURS]
        axes.stackplot(
            range(len(timeline)), layers, labels=COLOURS, colors=COLOURS.values(), lw=0
        )
        # The loss is a few ops among thousands, and its spike would vanish without an outline.
        axes.plot([moment.total / GIB for moment in timeline], color=INK, lw=0.6)
        _draw_limit(axes, usable, capacity)
        steps = [moment.step for moment in timeline]
        second = steps.index(2)
        axes.vlines(second, 0, usable, color=MUTED, lw=0.8, ls=":")
        axes.set_xticks([second / 2, (second + len(steps)) / 2], ["step 1", "step 2"])
        axes.tick_params(axis="x", length=0)
        for step, start in (1, 0), (2, second):
            top = max(range(start, start + steps.count(step)), key=lambda i: timeline[i].total)
            height = timeline[top].total / GIB
            failed = refused.step == step
            axes.plot(top, height, "X" if failed else "o", color=WRONG if failed else INK, ms=7)
            axes.annotate(
                f"{height:.1f}" + (": refused" if failed else ""),
                (top, height),
                xytext=(9, -13 if failed else -4),
                textcoords="offset points",
                color=WRONG if failed else INK,
            )
        axes.set(xlim=(0, len(steps)), xlabel="ops, in order", ylabel="GiB a rank")
        canvas.legend(
            loc="outside lower center", ncols=6, handlelength=0.9, columnspacing=1, fontsize=9.5
        )


def _draw_limit(axes: Axes, usable: float, capacity: float) -> None:
    axes.axhspan(usable, capacity, color=WRONG_PALE, zorder=0)
    axes.axhline(capacity, color=WRONG, lw=1.2)
    axes.axhline(usable, color=WRONG, lw=0.8, ls="--")
    label = f"the card: {capacity:.2f} GiB, with {usable:.2f} (dashed) left for tensors"
    axes.text(0.01, capacity * 1.02, label, color=WRONG, transform=axes.get_yaxis_transform())
    axes.set_ylim(0, capacity * 1.1)


def draw_block(traces: Mapping[str, Sequence[Output]]) -> None:
    """One row of bars for each policy, and one bar for each tensor that forward allocates."""
    fates = {"kept for backward": WRONG, "computed again": RIGHT, "freed": "#8d98a5"}
    kept, rerun, freed = fates.values()
    with figure(5.4) as canvas:
        rows = canvas.subplots(len(traces), sharex=True, sharey=True)
        for axes, (mode, outputs) in zip(rows, traces.items(), strict=True):
            colours = [kept if o.kept else rerun if o.rerun else freed for o in outputs]
            axes.bar(range(len(outputs)), [o.size for o in outputs], color=colours)
            axes.set(title=mode, xlim=(-0.7, len(outputs) - 0.3))
            axes.tick_params(axis="x", length=0)
            for position, output in enumerate(outputs):
                if output.layer.endswith("norm"):
                    axes.axvspan(position - 0.5, position + 0.5, color=PALE, lw=0, zorder=0)
        names = [_op_name(output) for output in outputs]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=9)
        for label, output in zip(axes.get_xticklabels(), outputs, strict=True):
            if output.op == "mm" or "attention" in output.op:
                label.set_fontweight("bold")
        canvas.supylabel("size, in block inputs", fontsize=10.5)
        patches = [Patch(color=colour, label=fate) for fate, colour in fates.items()]
        canvas.legend(handles=patches, loc="outside upper right", ncols=3)


def _op_name(output: Output) -> str:
    if "attention" in output.op:
        return "attention"
    return output.layer if output.op == "mm" else output.op.replace("_to_copy", "cast")


def draw_tradeoff(
    points: Mapping[str, tuple[float, float]], usable: float, capacity: float
) -> None:
    """Each policy at (per cent more FLOPs, peak GiB)."""
    with figure(3.2) as canvas:
        axes = canvas.subplots()
        _draw_limit(axes, usable, capacity)
        for name, (extra, peak) in points.items():
            colour = WRONG if peak > usable else RIGHT
            axes.plot(extra, peak, "o", color=colour, ms=8)
            axes.annotate(name, (extra, peak), xytext=(8, -13), textcoords="offset points")
        axes.margins(x=0.08)
        axes.set(xlabel="more FLOPs a step (%)", ylabel="peak GiB a rank")
