"""Which input tokens each output depends on, in a packed row."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from torch import Tensor

from badgrad.reader.figures.style import PALE, RIGHT, WRONG, figure


def draw_reach(panels: Mapping[str, Tensor], same: Tensor, lengths: Sequence[int]) -> None:
    """Each mask is (output, input). `same` is true where both are in one document."""
    colours = {"no effect": PALE, "own document": RIGHT, "another document": WRONG}
    palette = ListedColormap(list(colours.values()))
    middles = [end - n / 2 for end, n in zip(accumulate(lengths), lengths, strict=True)]
    names = [chr(ord("A") + i) for i in range(len(lengths))]
    with figure(3.7) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False, sharey=True)[0]
        for axes, (title, reach) in zip(row, panels.items(), strict=True):
            kinds = reach.int() + (reach & ~same).int()
            axes.pcolormesh(
                kinds.cpu(), cmap=palette, vmin=0, vmax=2, edgecolors="white", lw=0.5
            )
            axes.set_title(title, size=14)
            axes.set_xticks(middles, names)
            axes.set_yticks(middles, names)
            axes.set_xlabel("input", size=14)
            axes.tick_params(length=0, labelsize=14)
            axes.spines[:].set_visible(False)
        row[0].invert_yaxis()
        row[0].set_ylabel("output", size=14)
        patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
        canvas.legend(handles=patches, loc="outside lower center", ncols=3, fontsize=13)
