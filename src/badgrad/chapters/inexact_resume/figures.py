"""What a run logged at each step, with and without a restart."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.curves import LOOKS
from badgrad.reader.figures.style import MUTED, figure

Log = Sequence[Mapping[str, float]]


def draw_logs(logs: Mapping[str, Log], keys: Sequence[str], restart: int) -> None:
    """One panel for each key. The logs are the reference, then the faulty and fixed runs."""
    with figure(1.2 + 1.7 * len(keys)) as canvas:
        column = canvas.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
        for axes, key in zip(column, keys, strict=True):
            for (label, log), look in zip(logs.items(), LOOKS.values(), strict=False):
                colour, width, alpha, dashes = look
                steps, values = [row["step"] for row in log], [row[key] for row in log]
                axes.plot(
                    steps, values, label=label, color=colour, lw=width, alpha=alpha, ls=dashes
                )
            axes.axvline(restart, color=MUTED, lw=1, ls=":")
            axes.set_title(key.capitalize(), size=15)
            axes.tick_params(labelsize=13)
        column[-1].set_xlabel("step (the dotted line is the restart)", size=14)
        handles, labels = column[0].get_legend_handles_labels()
        canvas.legend(handles, labels, loc="outside upper left", ncols=len(logs), fontsize=13)
