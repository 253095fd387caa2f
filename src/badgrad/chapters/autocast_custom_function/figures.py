"""Traced casts, saves and matrix products, a row of boxes for each function."""

from collections.abc import Mapping, Sequence

import torch

from badgrad.chapters.autocast_custom_function.casts import Step
from badgrad.reader.figures.style import INK, MUTED, PALE, RIGHT, WRONG, WRONG_PALE, figure

NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
GAP = 0.4  # Between forward and backward.


def label(step: Step) -> str:
    names = [NAMES[dtype] for dtype in step.dtypes]
    if step.kind == "product":
        return "\n× ".join(names)  # noqa: RUF001
    return f"cast to\n{names[-1]}" if step.kind == "cast" else f"save\n{names[0]}"


def draw_casts(traces: Mapping[str, Sequence[Step]]) -> None:
    split = max(sum(step.phase == "forward" for step in steps) for steps in traces.values())
    starts = {"forward": 0.0, "backward": split + GAP}
    with figure(0.5 + 0.95 * len(traces)) as canvas:
        axes = canvas.subplots()
        axes.axvspan(-0.1, split, color=PALE, lw=0)
        axes.text(0, -0.75, "Forward, inside autocast", color=MUTED)
        axes.text(starts["backward"], -0.75, "Backward, called outside it", color=MUTED)
        right = 0.0
        for row, (name, steps) in enumerate(traces.items()):
            axes.text(0, row - 0.38, name, weight="bold")
            for phase, start in starts.items():
                for column, step in enumerate(s for s in steps if s.phase == phase):
                    left = start + column
                    right = max(right, left + 1)
                    edge = WRONG if step.failed else RIGHT if step.kind == "product" else MUTED
                    fill = WRONG_PALE if step.failed else "white"
                    line = ":" if step.kind == "save" else "-"
                    axes.barh(row, 0.9, 0.56, left, color=fill, edgecolor=edge, ls=line)
                    axes.text(
                        left + 0.45,
                        row,
                        label(step),
                        ha="center",
                        va="center",
                        color=INK,
                        size=9,
                    )
                    if step.failed:
                        axes.text(left + 1.05, row, "raises", va="center", color=WRONG)
        axes.set(xlim=(-0.1, right), ylim=(len(traces) - 0.6, -1))
        axes.set_axis_off()
