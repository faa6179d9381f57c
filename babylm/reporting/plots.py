"""Small plots, as SVG. Titles and legends are left to the page, so that no user's text reaches matplotlib."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

_COLOURS = ("#4a5568", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a")
_MOST_POINTS = 400
_MOST_SLICES = 40
STYLE: dict[str, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ee",
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "babylm",
}


def colour(index: int) -> str:
    """The first is the baseline's alone."""
    return _COLOURS[index and 1 + (index - 1) % (len(_COLOURS) - 1)]


def _svg(draw: Callable[[Axes], None]) -> bytes:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4, 2.5))
        axes = figure.add_axes((0.18, 0.18, 0.78, 0.76))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.grid(axis="y")
        axes.set_axisbelow(True)
        draw(axes)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def curves(lines: Iterable[tuple[str, Mapping[float, float]]], x_label: str = "step") -> bytes:
    """Each line is a colour and its points."""

    def draw(axes: Axes) -> None:
        for line_colour, points in lines:
            xy = np.array(sorted(points.items()), dtype=float)
            if len(xy) > _MOST_POINTS:
                xy = np.array([part.mean(axis=0) for part in np.array_split(xy, _MOST_POINTS)])
            axes.plot(*xy.T, color=line_colour, linewidth=1.2, marker="." if len(xy) < 15 else "", alpha=0.85)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel(x_label)

    return _svg(draw)


def against_words(points: Mapping[int, float]) -> bytes:
    """Milestones are evenly spaced only on a logarithmic axis."""

    def draw(axes: Axes) -> None:
        axes.plot(*zip(*sorted(points.items()), strict=True), ".-", color=colour(2), linewidth=1.2)
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(points) <= 100 * min(points) else (1,)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel("words seen")

    return _svg(draw)


def stacked(shares: Sequence[Mapping[float, float]]) -> bytes:
    """Shares that sum to 1 at each step, in the colours of their places."""

    def draw(axes: Axes) -> None:
        steps = sorted(shares[0])
        values = np.array([steps, *([share.get(step, 0) for step in steps] for share in shares)])
        parts = np.array_split(values, min(len(steps), _MOST_SLICES), axis=1)
        x, *layers = np.array([part.mean(axis=1) for part in parts]).T
        axes.stackplot(x, *layers, colors=[colour(index) for index in range(len(shares))])
        axes.set(xlabel="step", xlim=(x[0], x[-1]), ylim=(0, 1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return _svg(draw)
