"""Where a tensor's elements are in memory, above where a kernel looked for them."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from torch import Tensor

from badgrad.reader.figures.style import INK, MUTED, PALE, WRONG, WRONG_PALE, figure


def draw_addresses(layouts: Mapping[str, tuple[Tensor, Tensor]]) -> None:
    """One column for each title: the true addresses, and those that were read."""
    with figure(3.3) as canvas:
        panels = canvas.subplots(2, len(layouts), squeeze=False)
        for (top, bottom), (title, (true, read)) in zip(panels.T, layouts.items(), strict=True):
            top.set_title(f"{title}\nstrides {true.stride()}", loc="center")
            _draw_matrix(top, true, true)
            _draw_matrix(bottom, read, true)
        panels[0, 0].set_ylabel("the elements\nare at")
        panels[1, 0].set_ylabel("the kernel\nreads")


def _draw_matrix(axes: Axes, addresses: Tensor, true: Tensor) -> None:
    rows, columns = addresses.shape
    axes.set(xlim=(-0.05, columns + 0.05), ylim=(rows + 0.05, -0.05), xticks=[], yticks=[])
    axes.set_frame_on(False)
    for row in range(rows):
        for column in range(columns):
            address = int(addresses[row, column])
            wrong = address != true[row, column]
            face, ink, weight = (WRONG_PALE, WRONG, "bold") if wrong else (PALE, INK, "normal")
            axes.add_patch(Rectangle((column, row), 1, 1, fc=face, ec=MUTED, lw=0.6))
            centre = column + 0.5, row + 0.5
            axes.text(*centre, str(address), ha="center", va="center", c=ink, weight=weight)
