"""A model's ops in order, and the graphs that Dynamo made of them."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from badgrad.measure.dynamo_graphs import Fragments
from badgrad.reader.figures.style import MUTED, RIGHT, WRONG, WRONG_PALE, figure


def draw_fragments(rows: Mapping[str, Fragments]) -> None:
    """One row for each title. The rows run the same ops, which are named below the last."""
    with figure(0.95 + 0.85 * len(rows)) as canvas:
        column = canvas.subplots(len(rows), squeeze=False, sharex=True)[:, 0]
        for axes, (title, fragments) in zip(column, rows.items(), strict=True):
            axes.set(
                title=title, xlim=(-0.5, len(fragments.calls) - 0.5), ylim=(0, 1), yticks=[]
            )
            breaks = f"graph breaks reported: {len(fragments.breaks)}"
            axes.set_title(breaks, loc="right", color=MUTED, weight="normal", size=10)
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0)
            _draw_row(axes, fragments)
        calls = fragments.calls
        axes.set_xticks(
            range(len(calls)), calls, rotation=35, ha="right", rotation_mode="anchor"
        )


def _draw_row(axes: Axes, fragments: Fragments) -> None:
    def box(span: range, label: str, face: str, edge: str, ink: str) -> None:
        left, width = span.start - 0.45, len(span) - 0.1
        axes.add_patch(Rectangle((left, 0.05), width, 0.9, facecolor=face, edgecolor=edge))
        axes.text(left + width / 2, 0.5, label, ha="center", va="center", color=ink, size=9.5)

    for number, span in enumerate(fragments.graphs, start=1):
        box(span, f"graph {number}", RIGHT, RIGHT, "white")
    for index in range(len(fragments.calls)):
        if not any(index in span for span in fragments.graphs):
            box(range(index, index + 1), "eager", WRONG_PALE, WRONG, WRONG)
