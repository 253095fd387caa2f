"""How much each token of a batch counts in the loss."""

from collections.abc import Mapping

from matplotlib.colors import LinearSegmentedColormap, LogNorm
from torch import Tensor

from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, figure


def draw_token_weights(panels: Mapping[str, Tensor]) -> None:
    """Each panel is (rows, tokens), with 1 for an equal share and 0 for an ignored token."""
    colours = LinearSegmentedColormap.from_list("", [RIGHT, "#8793a0", WRONG])
    with figure(3.0) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, weights) in zip(row, panels.items(), strict=True):
            count, length = weights.shape
            cells = axes.pcolormesh(
                weights.numpy(),
                cmap=colours.with_extremes(bad=PALE),
                norm=LogNorm(1 / 10, 10),
                edgecolors="white",
                linewidth=0.6,
            )
            for index, weight in enumerate(weights.amax(1).tolist()):
                axes.text(length + 0.6, index + 0.5, f"{weight:.2f}", color=INK, va="center")
            axes.set(title=title, xlabel="position", xlim=(0, length + 6), ylim=(count, 0))
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_visible(False)
        row[0].set_ylabel("row of the batch")
        bar = canvas.colorbar(cells, ax=row, label="weight of a token", ticks=[0.1, 1, 10])
        bar.set_ticklabels(["0.1", "1", "10"])
        bar.ax.tick_params(color=MUTED)
