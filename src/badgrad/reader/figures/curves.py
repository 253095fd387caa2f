"""Training curves, side by side."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.style import MUTED, RIGHT, WRONG, figure


def draw_curves(
    panels: Mapping[str, Mapping[str, Sequence[float]]], ylabel: str = "loss"
) -> None:
    """One panel for each title. Its curves are the reference, the faulty and the fixed run."""
    # The reference is a wide band, so that a curve which matches it is still visible.
    looks = [(MUTED, 6.0, 0.35, "-"), (WRONG, 1.8, 1.0, "-"), (RIGHT, 1.8, 1.0, "--")]
    with figure(3.0) as canvas:
        row = canvas.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, curves) in zip(row, panels.items(), strict=True):
            for (label, values), look in zip(curves.items(), looks[: len(curves)], strict=True):
                colour, width, alpha, dashes = look
                axes.plot(values, label=label, color=colour, lw=width, alpha=alpha, ls=dashes)
            axes.set(title=title, xlabel="step")
            axes.legend()
        row[0].set_ylabel(ylabel)
