"""One weight through a few steps: the value that is stored, and the value that is used."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.style import INK, MUTED, RIGHT, WRONG, figure

Step = tuple[float, float, int]  # Stored value, value used by forward, casts made.


def draw_stale_weight(traces: Mapping[str, Sequence[Step]], best: float) -> None:
    """A faulty trace, then a fixed one. `best` is the value that minimises the loss."""
    with figure(3.3) as canvas:
        row = canvas.subplots(1, 2, sharey=True)
        for axes, colour, (title, trace) in zip(
            row, (WRONG, RIGHT), traces.items(), strict=True
        ):
            stored, used, casts = zip(*trace, strict=True)
            misses = [step for step, count in enumerate(casts) if count]
            axes.axhline(best, color=MUTED, lw=0.8, ls=":")
            axes.text(0, best, "best value", color=MUTED, size=9.5, va="bottom")
            axes.plot(stored, color=MUTED, lw=6, alpha=0.35, label="stored in the parameter")
            axes.plot(used, color=colour, lw=1.8, marker=".", label="used by forward")
            rings = misses, [used[step] for step in misses]
            axes.plot(*rings, "o", ms=10, mfc="none", mec=INK, label="a new cast")
            axes.set(title=title, xlabel="step")
            axes.legend(loc="upper left", fontsize=9.5)
        row[0].set_ylabel("weight")
