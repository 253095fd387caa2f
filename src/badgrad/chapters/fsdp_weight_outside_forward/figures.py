"""Which weights were whole at each read."""

from collections.abc import Mapping, Sequence

from badgrad.chapters.fsdp_weight_outside_forward.reads import Read
from badgrad.reader.figures.style import MUTED, PALE, RIGHT, WRONG, figure


def draw_reads(traces: Mapping[str, Sequence[Read]]) -> None:
    """One panel for each title, with a row for each weight and a column for each read."""
    length = max(map(len, traces.values()))
    with figure(1.9 * len(traces)) as canvas:
        column = canvas.subplots(len(traces), squeeze=False)[:, 0]
        for axes, (title, reads) in zip(column, traces.items(), strict=True):
            layers = list(reads[0].whole)
            axes.set_title(title, size=14)
            axes.set(xlim=(-1.4, length - 0.5), ylim=(len(layers) - 0.5, -0.5))
            axes.set_axis_off()
            for y, layer in enumerate(layers):
                axes.text(-0.55, y, layer, ha="right", va="center", size=14, color=MUTED)
                for x, read in enumerate(reads):
                    whole, in_use = read.whole[layer], read.layer == layer
                    face = RIGHT if whole else WRONG if in_use else PALE
                    axes.barh(y, 0.97, 0.85, x - 0.485, color=face)
                    if in_use:
                        text = "reads it" if whole else "reads a shard"
                        axes.text(x, y, text, ha="center", va="center", size=13, color="white")
