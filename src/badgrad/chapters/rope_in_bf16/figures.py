"""What rounding does to rotary angles, and to the attention scores made from them."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.curves import LOOKS
from badgrad.reader.figures.style import figure

Curves = Mapping[str, Sequence[float]]


def draw_against(
    panels: Mapping[str, tuple[str, Sequence[int], Curves]],
    ylabel: str,
    roles: Sequence[str],
    *,
    logarithmic: bool = False,
) -> None:
    """Each title maps to the name of its x axis, the values on it, and the curves."""
    with figure(3.3) as canvas:
        row = canvas.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, (xlabel, xs, curves)) in zip(row, panels.items(), strict=True):
            for (label, values), role in zip(curves.items(), roles, strict=True):
                colour, width, alpha, dashes = LOOKS[role]
                axes.plot(
                    xs, values, label=label, color=colour, lw=width, alpha=alpha, ls=dashes
                )
            axes.set(title=title, xlabel=xlabel)
            if logarithmic:
                axes.set(xscale="log", yscale="log")
        row[0].set_ylabel(ylabel)
        handles, labels = row[0].get_legend_handles_labels()
        canvas.legend(handles, labels, loc="outside lower center", ncols=len(labels))
