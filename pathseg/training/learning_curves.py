"""The learning curves of a training, as CSV and as SVG."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

CURVES_CSV_FILE = "curves.csv"
CURVES_SVG_FILE = "curves.svg"
_PLOT_WIDTH = 300
_PLOT_HEIGHT = 160
_MARGIN = 45
_PANEL_WIDTH = _PLOT_WIDTH + 2 * _MARGIN


class CurvePoint(NamedTuple):
    """One row of `curves.csv`. The field names are its header."""

    step: int
    seconds: float
    training_loss: float
    validation_dice: float  # of the network alone, on fixed crops


def write_learning_curves(history: Sequence[CurvePoint], directory: Path) -> None:
    """Write `curves.csv` and `curves.svg` into a bundle's `directory`."""
    lines = [",".join(CurvePoint._fields)]
    lines += ["{},{:.1f},{:.4f},{:.4f}".format(*point) for point in history]
    (directory / CURVES_CSV_FILE).write_text("\n".join(lines) + "\n", "utf-8")

    steps, _, losses, dice_scores = zip(*history, strict=True)
    panels = _render_panel("training loss", steps, losses, panel_index=0)
    panels += _render_panel("validation Dice", steps, dice_scores, panel_index=1)
    size = f'width="{2 * _PANEL_WIDTH}" height="{_PLOT_HEIGHT + 2 * _MARGIN}"'
    (directory / CURVES_SVG_FILE).write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        f'<rect {size} fill="white"/>\n{panels}</svg>\n',
        "utf-8",
    )


def _render_panel(
    title: str, steps: Sequence[int], values: Sequence[float], *, panel_index: int
) -> str:
    """Return an SVG group that plots `values` against `steps`."""
    low = min(values)
    high = max(values) + 1e-6
    points = " ".join(
        f"{_PLOT_WIDTH * step / steps[-1]:.1f},{_PLOT_HEIGHT * (high - value) / (high - low):.1f}"
        for step, value in zip(steps, values, strict=True)
    )
    return f"""\
<g transform="translate({_MARGIN + panel_index * _PANEL_WIDTH} {_MARGIN})">
<path d="M0 0V{_PLOT_HEIGHT}H{_PLOT_WIDTH}" fill="none" stroke="grey"/>
<polyline points="{points}" fill="none" stroke="#4a90d9" stroke-width="2"/>
<text y="-14">{title}</text>
<text x="-4" y="4" text-anchor="end">{high:.3f}</text>
<text x="-4" y="{_PLOT_HEIGHT}" text-anchor="end">{low:.3f}</text>
<text x="{_PLOT_WIDTH}" y="{_PLOT_HEIGHT + 16}" text-anchor="end">{steps[-1]:,} steps</text>
</g>
"""
