"""A compiled forward above its backward, and the tensors that pass between them."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.text import Text

from badgrad.chapters.dispatcher.aot_graphs import Split
from badgrad.chapters.dispatcher.dispatch_keys import Visit
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

# Face, edge and ink.
LOOKS = {
    "": (PALE, MUTED, INK),
    "saved": (RIGHT, RIGHT, "white"),
    "recomputed": (WRONG_PALE, WRONG, WRONG),
}


def draw_splits(splits: Mapping[str, Split]) -> None:
    """One panel for each title. Arrows lead from a saved tensor to the steps that read it."""
    longest = max(len(row) for s in splits.values() for row in (s.forward, s.backward))
    with figure(2.2 * len(splits)) as canvas:
        column = canvas.subplots(len(splits), squeeze=False)[:, 0]
        for axes, (title, split) in zip(column, splits.items(), strict=True):
            axes.set(title=title, xlim=(-0.6, longest - 0.5), ylim=(-0.45, 1.45), xticks=[])
            axes.set_yticks([0, 1], ["backward", "forward"], color=MUTED)
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0)
            _draw_split(axes, split)


def _draw_split(axes: Axes, split: Split) -> None:
    def box(x: int, y: int, label: str, role: str) -> Text:
        face, edge, ink = LOOKS[role]
        outline = {"boxstyle": "round,pad=0.45", "facecolor": face, "edgecolor": edge}
        axes.text(x, y + (0.3 if y else -0.33), role, ha="center", va="center", c=edge, size=9)
        return axes.text(x, y, label, ha="center", va="center", color=ink, bbox=outline)

    boxes = {
        step.name: box(x, 1, step.label, "saved" if step in split.saved else "")
        for x, step in enumerate(split.forward)
    }
    saved = {step.name for step in split.saved}
    for x, step in enumerate(split.backward):
        box(x, 0, step.label, "recomputed" if step in split.recomputed else "")
        for name in saved & set(step.reads):
            look = {"arrowstyle": "-|>", "color": RIGHT, "lw": 1.3}
            axes.annotate("", (x, 0.16), (boxes[name].get_position()[0], 0.84), arrowprops=look)


def draw_routes(routes: Mapping[str, Sequence[Visit]], keys: Sequence[str]) -> None:
    """A row for each call and a column for each key. A box holds the dtype that the key saw."""
    with figure(0.6 + 0.46 * len(routes)) as canvas:
        axes = canvas.subplots()
        for x in range(len(keys)):
            axes.axvspan(x - 0.46, x + 0.46, color=PALE, lw=0)
        for y, visits in enumerate(routes.values()):
            columns = [keys.index(visit.key) for visit in visits]
            axes.plot([-0.6, *columns], [y] * (len(visits) + 1), color=MUTED, lw=1.2)
            for x, visit in zip(columns, visits, strict=True):
                dtype = str(visit.dtype).removeprefix("torch.")
                colour = RIGHT if dtype == "float32" else INK
                box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": colour}
                axes.text(
                    x, y, dtype, ha="center", va="center", color="white", size=9, bbox=box
                )
        labels = [key.replace("OrView", "\nOrView") for key in keys]
        axes.set_xticks(range(len(keys)), labels, weight="bold", size=9.5)
        axes.set_yticks(range(len(routes)), list(routes), size=10)
        axes.set(xlim=(-0.6, len(keys) - 0.5), ylim=(len(routes) - 0.5, -0.5))
        axes.xaxis.tick_top()
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
