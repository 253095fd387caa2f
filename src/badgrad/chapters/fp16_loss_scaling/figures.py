"""The gradient's norm through one step, and the loss scale through a run."""

from collections.abc import Mapping, Sequence

from badgrad.reader.figures.style import INK, MUTED, RIGHT, WRONG, figure


def draw_norms(panels: Mapping[str, Mapping[str, float]], limit: float) -> None:
    """The faulty order, then the right one. Each maps a call to the norm after it."""
    with figure(3.6) as canvas:
        row = canvas.subplots(1, 2, sharey=True)
        for axes, (title, norms), colour in zip(
            row, panels.items(), (WRONG, RIGHT), strict=True
        ):
            axes.axhline(limit, color=MUTED, ls=":")
            axes.annotate("max_norm", (-0.35, limit / 1.5), va="top", color=MUTED, size=13)
            axes.plot(list(norms), list(norms.values()), "o-", color=colour, lw=2)
            for x, norm in enumerate(norms.values()):
                label = f"{norm:,.0f}" if norm > 100 else f"{norm:.2g}"
                axes.annotate(label, (x, norm), (4, 7), textcoords="offset points", size=13)
            axes.set(yscale="log", xlim=(-0.4, 2.8))
            axes.set_title(title, size=14)
            axes.margins(y=0.15)
            axes.tick_params(labelsize=13)
        row[0].set_ylabel("norm after the call", size=13)


def draw_scales(runs: Mapping[str, Sequence[float]], floor: float) -> None:
    """A run that recovers, then one that does not."""
    with figure(3.4) as canvas:
        axes = canvas.subplots()
        for (label, scales), colour in zip(runs.items(), (RIGHT, WRONG), strict=True):
            axes.plot(scales, "o-", color=colour, label=label, ms=4)
        axes.axhline(floor, color=MUTED, ls=":")
        label = "DeepSpeed stops here"
        axes.annotate(label, (0, floor), (0, 9), textcoords="offset points", color=INK, size=13)
        axes.set_yscale("log")
        axes.set_xlabel("step", size=13)
        axes.set_ylabel("loss scale", size=13)
        axes.tick_params(labelsize=13)
        canvas.legend(fontsize=13, loc="outside upper center", ncols=2)
