"""How far back each backward goes, and the memory that this keeps alive."""

from collections.abc import Mapping

from badgrad.chapters.backward_twice.reach import Reach
from badgrad.reader.figures.style import RIGHT, WRONG, figure


def draw_reach(traces: Mapping[str, Reach]) -> None:
    """One column for each title: the faulty run, and then the fixed one."""
    with figure(5.6) as canvas:
        grid = canvas.subplots(2, 2, sharex=True, sharey="row", height_ratios=[3, 2])
        for (top, bottom), (title, reach), colour in zip(
            grid.T, traces.items(), (WRONG, RIGHT), strict=True
        ):
            steps = range(1, len(reach.read) + 1)
            for step, read in zip(steps, reach.read, strict=True):
                top.bar(step, 0.8, bottom=[made - 0.4 for made in read], color=colour)
            top.set_title(title, size=14)
            bottom.bar(steps, [held / 1024 for held in reach.held], color=colour)
            top.set_yticks(steps)
            bottom.set_xticks(steps)
            bottom.set_xlabel("step", size=13)
            for axes in top, bottom:
                axes.tick_params(labelsize=13)
        grid[0, 0].set_ylabel("steps that its\nbackward enters", size=13)
        grid[1, 0].set_ylabel("KiB held\nafter the step", size=13)
