"""The largest value that each layer returns, against the limit of float16."""

import math
from collections.abc import Mapping

from badgrad.reader.figures.style import INK, MUTED, PALE, WRONG, figure


def draw_peaks(exact: Mapping[str, float], half: Mapping[str, float], limit: float) -> None:
    """Layers run from top to bottom. A peak that is not finite is written at the right."""
    with figure(1.3 + 0.3 * len(exact)) as canvas:
        axes = canvas.subplots()
        axes.barh(list(exact), list(exact.values()), color=PALE, label="float32")
        finite = {name: peak for name, peak in half.items() if math.isfinite(peak)}
        axes.plot(list(finite.values()), list(finite), "o", color=INK, label="float16 autocast")
        for y, (name, peak) in enumerate(half.items()):
            if name not in finite:
                word, weight = ("inf", "bold") if math.isinf(peak) else ("NaN", "normal")
                axes.text(limit * 5, y, word, va="center", color=WRONG, size=13, weight=weight)
        axes.axvline(limit, color=MUTED, ls="--", label="float16's limit")
        axes.set(xscale="log", xlim=(0.5, limit * 30), ylim=(len(exact) - 0.4, -0.6))
        axes.set_xlabel("largest absolute value in the output", size=13)
        axes.tick_params(labelsize=13)
        canvas.legend(loc="outside upper center", ncols=3, fontsize=13)
