"""Where a NaN lies in an attention layer, how one arises in backward, and when a run ends."""

import math
from collections.abc import Mapping

from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from torch import Tensor

from badgrad.reader.figures.curves import LOOKS
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure


def draw_nans(panels: Mapping[str, Tensor]) -> None:
    """One matrix for each title, with its elements coloured as zero, nonzero or NaN."""
    colours = {"zero": PALE, "nonzero": RIGHT, "NaN": WRONG}
    palette = ListedColormap(list(colours.values()))
    with figure(3.3) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, matrix) in zip(row, panels.items(), strict=True):
            kinds = (matrix != 0).int() + matrix.isnan().int()
            axes.pcolormesh(kinds.cpu(), cmap=palette, vmin=0, vmax=2, edgecolors="white", lw=1)
            axes.invert_yaxis()
            axes.set_title(title, size=14)
            axes.set_axis_off()
        patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
        canvas.legend(handles=patches, loc="outside lower center", ncols=3, fontsize=14)


def draw_chains(chains: Mapping[str, Mapping[str, tuple[float, float]]]) -> None:
    """One panel for each title. A chain gives each tensor's value and its gradient."""
    with figure(2.1 * len(chains)) as canvas:
        column = canvas.subplots(len(chains), squeeze=False)[:, 0]
        for axes, (title, chain) in zip(column, chains.items(), strict=True):
            axes.set(xlim=(-1.1, len(chain) - 0.55), ylim=(-0.5, 2.4))
            axes.set_title(title, size=14)
            axes.set_axis_off()
            for y, label in (1, "value"), (0, "gradient"):
                axes.text(-1.1, y, label, va="center", color=MUTED, size=14)
            for x, (name, pair) in enumerate(chain.items()):
                axes.text(x, 1.85, name, ha="center", va="center", size=14)
                for y, number, style in zip((1, 0), pair, ("<|-", "-|>"), strict=True):
                    face, edge = (WRONG_PALE, WRONG) if math.isnan(number) else ("white", RIGHT)
                    box = {"boxstyle": "round,pad=0.35", "facecolor": face, "edgecolor": edge}
                    text = "NaN" if math.isnan(number) else f"{number:g}"
                    axes.text(x, y, text, ha="center", va="center", bbox=box, size=14)
                    if x + 1 < len(chain):
                        arrow = {"arrowstyle": style, "color": INK, "lw": 1.5}
                        axes.annotate("", (x + 0.28, y), (x + 0.72, y), arrowprops=arrow)


def draw_losses(panels: Mapping[str, Mapping[str, Tensor]]) -> None:
    """Each panel has a control, a faulty run and perhaps a fixed one. A cross marks a NaN."""
    with figure(3.4) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False, sharey=True)[0]
        for axes, (title, curves) in zip(row, panels.items(), strict=True):
            for (label, losses), look in zip(curves.items(), LOOKS.values(), strict=False):
                colour, width, alpha, dashes = look
                axes.plot(losses, label=label, color=colour, lw=width, alpha=alpha, ls=dashes)
                if losses.isnan().any():
                    step = int(losses.isnan().nonzero()[0])
                    end = step - 1, float(losses[step - 1])
                    axes.plot(*end, "X", color=colour, ms=11)
                    note = f"NaN from step {step}"
                    axes.annotate(note, end, (10, 2), textcoords="offset points", size=13)
            axes.set_title(title, size=14)
            axes.set_xlabel("step", size=13)
            axes.tick_params(labelsize=13)
            axes.legend(fontsize=13, loc="upper right", borderaxespad=0, labelspacing=0.2)
        row[0].set_ylabel("loss", size=13)
