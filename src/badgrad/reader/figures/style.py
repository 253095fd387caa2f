"""The look that all figures share. They are opaque, so they read in both themes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import PIL.Image
from IPython.display import Image, display
from matplotlib.figure import Figure

INK, MUTED, PALE = "#1f2933", "#66727f", "#dde2e8"
WRONG, WRONG_PALE, RIGHT = "#c2410c", "#fed7aa", "#1d6fb8"


@contextmanager
def figure(height: float) -> Iterator[Figure]:
    """A figure as wide as the page and `height` inches tall, shown when the block ends."""
    style: Any = {
        "font.size": 10.5,
        "text.color": INK,
        "axes.edgecolor": MUTED,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 11,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "legend.frameon": False,
    }
    with mpl.rc_context(style):
        canvas = Figure(figsize=(7.4, height), layout="constrained", facecolor="white")
        canvas.get_layout_engine().set(w_pad=0.1, h_pad=0.1)  # type: ignore[union-attr,call-arg]
        yield canvas
        png = io.BytesIO()
        canvas.savefig(png, format="png", dpi=200)
    display(Image(with_palette(png), width=740))


def with_palette(png: io.BytesIO) -> bytes:
    """In 256 colours, which takes a third of the bytes. Records keep every figure."""
    drawn, small = PIL.Image.open(png).convert("RGB"), io.BytesIO()
    drawn.quantize(method=PIL.Image.Quantize.MAXCOVERAGE).save(small, "png", optimize=True)
    return small.getvalue()
