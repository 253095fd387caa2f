"""Dropout masks as grids, with the entries that depart from forward's picked out."""

from collections.abc import Mapping

from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from torch import Tensor

from badgrad.reader.figures.style import MUTED, PALE, WRONG, figure

LOOKS = {"dropped": PALE, "kept": MUTED, "differs from the output's mask": WRONG}


def draw_masks(runs: Mapping[str, Mapping[str, Tensor]]) -> None:
    """One row for each run, of named boolean matrices. The first is the output's mask."""
    colours = ListedColormap(list(LOOKS.values()))
    with figure(0.75 + 0.55 * len(runs)) as canvas:
        grid = canvas.subplots(len(runs), max(map(len, runs.values())), squeeze=False)
        for row, (label, masks) in zip(grid, runs.items(), strict=True):
            first = next(iter(masks.values()))
            for axes, mask in zip(row, masks.values(), strict=True):
                cells = mask.int().masked_fill(mask != first, 2).cpu()
                axes.pcolormesh(cells, cmap=colours, vmin=0, vmax=2, edgecolor="white", lw=0.4)
                axes.set(xticks=[], yticks=[], frame_on=False)
            row[0].set_ylabel(label, rotation=0, ha="right", va="center", size=9.5)
        for axes, name in zip(grid[0], next(iter(runs.values())), strict=True):
            axes.set_title(name)
        key = [Patch(color=colour, label=meaning) for meaning, colour in LOOKS.items()]
        canvas.legend(handles=key, loc="outside lower center", ncols=len(key))
