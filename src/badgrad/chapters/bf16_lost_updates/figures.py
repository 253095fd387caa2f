"""Held-out loss by step, and which weights an optimizer's step changes, by their size."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.curves import LOOKS
from badgrad.reader.figures.style import INK, PALE, RIGHT, WRONG, figure


def draw_losses(panels: Mapping[str, Mapping[str, Mapping[int, float]]]) -> None:
    """One panel for each title, with the faulty and then the fixed run's loss at some steps."""
    with figure(3.4) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, curves) in zip(row, panels.items(), strict=True):
            for (label, curve), role in zip(curves.items(), ("faulty", "fixed"), strict=True):
                colour, width, _, dashes = LOOKS[role]
                steps, losses = list(curve), list(curve.values())
                axes.plot(steps, losses, label=label, color=colour, lw=width, ls=dashes)
            axes.set_title(title, size=14)
            axes.set_xlabel("step", size=13)
            axes.tick_params(labelsize=13)
        row[0].set_ylabel("held-out loss", size=13)
        handles, labels = row[0].get_legend_handles_labels()
        canvas.legend(handles, labels, loc="outside upper center", ncols=2, fontsize=13)


def draw_changed(
    sizes: Sequence[float], shares: Mapping[str, Sequence[float]], lr: float
) -> None:
    """`shares` has float32 and then bfloat16, with a percentage for each of `sizes`."""
    with figure(3.4) as canvas:
        axes = canvas.subplots()
        for (label, share), colour in zip(shares.items(), (RIGHT, WRONG), strict=True):
            axes.plot(sizes, share, "o-", color=colour, label=label, lw=2)
        axes.axvspan(256 * lr, 512 * lr, color=PALE, zorder=0)
        axes.text(560 * lr, 45, "256 to 512 times\nthe learning rate", color=INK, size=13)
        axes.set(xscale="log", ylim=(-5, 105))
        axes.set_xlabel("size of the weight", size=13)
        axes.set_ylabel("entries changed, %", size=13)
        axes.tick_params(labelsize=13)
        axes.legend(fontsize=13, loc="lower left")
