"""Which weights an optimizer's step changes, by their size."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.style import INK, MUTED, RIGHT, WRONG, figure


def draw_changed(
    sizes: Sequence[float], shares: Mapping[str, Sequence[float]], predicted: float
) -> None:
    """`shares` has float32 and then bfloat16, with a percentage for each of `sizes`."""
    with figure(3.4) as canvas:
        axes = canvas.subplots()
        for (label, share), colour in zip(shares.items(), (RIGHT, WRONG), strict=True):
            axes.plot(sizes, share, "o-", color=colour, label=label, lw=2)
        axes.axvline(predicted, color=MUTED, ls="--")
        axes.text(predicted * 1.1, 50, "512 times the\nlearning rate", color=INK, size=13)
        axes.set(xscale="log", ylim=(-5, 105))
        axes.set_xlabel("size of the weight", size=13)
        axes.set_ylabel("entries changed, %", size=13)
        axes.tick_params(labelsize=13)
        axes.legend(fontsize=13, loc="lower left")
