"""Plots for pages and papers: as wide as a column, and told apart by marker and line as well as by colour."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from babylm.console import one_line
from babylm.reporting.statistics import Estimate

# 7.7 cm, as in the ACL's template.
_COLUMN_INCHES = 3.03
_MARKERS = "os^Dv<>PX"
_LINES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (1, 3)))
_COLOURS = ("#4a5568", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a")
_MOST_POINTS = 400
_MOST_SLICES = 40
_STYLE: dict[str, Any] = {
    "font.size": 8,
    "legend.fontsize": 7,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a user's $ is no formula
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ee",
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "babylm",
}
_LABEL_CHARS = 22
_MOST_TICKS = 7


def colour(index: int) -> str:
    """The first is the baseline's alone."""
    return _COLOURS[index and 1 + (index - 1) % (len(_COLOURS) - 1)]


class Line(NamedTuple):
    """`style` chooses the colour, the marker and the dashes."""

    style: int
    label: str
    points: Mapping[float, Estimate]


class Plot:
    """It is drawn when a format is first asked for."""

    def __init__(self, draw: Callable[[Axes], None], height: float, legend: Sequence[str] = ()) -> None:
        self._draw, self._height, self._legend = draw, height, legend

    @cached_property
    def svg(self) -> bytes:
        return self._saved("svg", Date=None, Creator=None)

    @cached_property
    def pdf(self) -> bytes:
        return self._saved("pdf", CreationDate=None)

    def _saved(self, kind: str, **metadata: None) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG leaves fonts to its viewer
            self._figure.savefig(file := io.BytesIO(), format=kind, metadata=metadata)
            self._figure.set_layout_engine("none")
        return file.getvalue()

    @cached_property
    def _figure(self) -> Figure:
        columns = max(1, min(len(self._legend), 48 // (8 + max(map(len, self._legend), default=0))))
        labels = [_wrapped(label, 2 * _LABEL_CHARS) for label in self._legend]
        below = 0.15 * -(-sum(label.count("\n") + 1 for label in labels) // columns)
        figure = Figure(figsize=(_COLUMN_INCHES, self._height + below), layout="constrained")
        axes = figure.add_subplot()
        axes.set_axisbelow(True)
        self._draw(axes)
        if labels:
            handles = axes.get_legend_handles_labels()[0]
            figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=3)
        elif axes.get_xlabel() in ("step", "words seen") and not axes.get_ylabel():
            # The many curves of a run's page have only numbers to fit, and a layout takes as long as drawing.
            figure.set_layout_engine("none")
            axes.set_position((0.18, 0.2, 0.78, 0.75))
        return figure


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(one_line(text), width, max_lines=3, placeholder="…")


def _look(index: int, **changes: Any) -> dict[str, Any]:
    marks = {"marker": _MARKERS[index % len(_MARKERS)], "linestyle": _LINES[index % len(_LINES)]}
    return {"color": colour(index), "markersize": 3.5, "linewidth": 1.1} | marks | changes


def _bounds(estimates: Sequence[Estimate]) -> tuple[list[float], list[float]]:
    lows = [each.value if each.low is None else each.low for each in estimates]
    return lows, [each.value if each.high is None else each.high for each in estimates]


def intervals(rows: Mapping[int, tuple[str, Estimate, Sequence[float]]], axis: str, zero_line: bool = False) -> Plot:
    """For each setting, by its index: its name, an estimate with its interval, and single seeds below it."""
    names = [_wrapped(name, _LABEL_CHARS) for name, _, _ in rows.values()]

    def draw(axes: Axes) -> None:
        for place, (index, (_, estimate, seeds)) in enumerate(rows.items()):
            axes.hlines(place, *_bounds([estimate]), color=colour(index), linewidth=1.2)
            axes.plot(estimate.value, place, **_look(index, markersize=5))
            axes.plot(seeds, [place + 0.25] * len(seeds), "|", color=colour(index), markersize=4)
        if zero_line:
            axes.axvline(0, color=colour(0), linewidth=0.8, linestyle="--")
        axes.set_yticks(range(len(rows)), names)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        axes.grid(axis="x")
        axes.set_xlabel(_wrapped(axis, 28))

    return Plot(draw, 0.7 + len(rows) * (0.13 + 0.13 * max(name.count("\n") + 1 for name in names)))


def bands(lines: Sequence[Line], x_label: str, y_label: str, is_log: bool = False) -> Plot:
    """Curves with their intervals."""

    def draw(axes: Axes) -> None:
        for index, _, points in lines:
            estimates = list(points.values())
            if any(each.low is not None for each in estimates):
                axes.fill_between(list(points), *_bounds(estimates), color=colour(index), alpha=0.15, linewidth=0)
            look = _look(
                index,
                markevery=1 + len(points) // 8 * (not is_log) if len(lines) > 1 or len(points) < 15 or is_log else [],
            )
            axes.plot(list(points), [each.value for each in estimates], label="line", **look)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if is_log:
            xs = sorted({x for line in lines for x in line.points})
            first = next((x for x in xs if x > 0), 1)
            ticks = LogLocator(subs=(1, 2, 5) if xs[-1] <= 100 * first else (1,)).tick_values(
                first, max(xs[-1], 2 * first)
            )
            # The untrained model, at 0, stands a little to the left of the logarithmic part.
            axes.set_xscale("symlog", linthresh=first, linscale=0.4) if xs[0] <= 0 else axes.set_xscale("log")
            axes.set_xticks(
                [0] * bool(xs[0] <= 0) + [tick for tick in ticks if first <= tick <= 1.1 * xs[-1]] or xs[:1]
            )
            axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _label(axes, x_label, y_label)

    return Plot(draw, 2.0, [line.label for line in lines if line.label])


def against_number(lines: Sequence[Line], best: tuple[float, float] | None, x_label: str, y_label: str) -> Plot:
    """`best` is the point to mark."""
    xs = sorted({x for line in lines for x in line.points})

    def draw(axes: Axes) -> None:
        for index, label, points in lines:
            look = _look(index, label="line" if label else None)
            axes.plot(list(points), [each.value for each in points.values()], **look)
            axes.vlines(list(points), *_bounds(list(points.values())), color=colour(index), linewidth=0.8)
        if best:
            axes.plot(*best, "o", markersize=11, markerfacecolor="none", color="black", label="line")
        if xs[0] > 0 and xs[-1] >= 8 * xs[0]:
            axes.set_xscale("log")
        ticks = [xs[place] for place in np.unique(np.linspace(0, len(xs) - 1, _MOST_TICKS).round().astype(int))]
        axes.set_xticks(ticks, [f"{x:.3g}" if x < 1000 else f"{x:.0f}" for x in ticks], rotation=30 * (len(ticks) > 4))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.margins(0.08)
        _label(axes, x_label, y_label)

    legend = [line.label for line in lines if line.label]
    return Plot(draw, 2.0, [*legend, *([f"best mean, at {best[0]:g}"] if best else [])])


def by_category(lines: Sequence[Line], names: Sequence[str], x_label: str, y_label: str) -> Plot:
    """The points of a line are at the indices of `names`. Lines are shifted a little, so that intervals show."""

    def draw(axes: Axes) -> None:
        for place, (index, _, points) in enumerate(lines):
            xs = np.array(list(points)) + 0.3 * (place - (len(lines) - 1) / 2) / len(lines)
            axes.plot(xs, [each.value for each in points.values()], label="line", **_look(index))
            axes.vlines(xs, *_bounds(list(points.values())), color=colour(index), linewidth=0.8)
        slanted: Any = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 30 else {}
        axes.set_xticks(range(len(names)), [_wrapped(name, _LABEL_CHARS) for name in names], **slanted)
        _label(axes, x_label, y_label)

    return Plot(draw, 2.2, [line.label for line in lines])


def stacked(shares: Sequence[Mapping[float, float]]) -> Plot:
    """Shares that sum to 1 at each step, in the colours of their places."""

    def draw(axes: Axes) -> None:
        steps = sorted(shares[0])
        values = np.array([steps, *([share.get(step, 0) for step in steps] for share in shares)])
        parts = np.array_split(values, min(len(steps), _MOST_SLICES), axis=1)
        x, *layers = np.array([part.mean(axis=1) for part in parts]).T
        axes.stackplot(x, *layers, colors=[colour(index) for index in range(len(shares))])
        axes.set(xlabel="step", xlim=(x[0], x[-1]), ylim=(0, 1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return Plot(draw, 2.0)


def thinned(points: Mapping[float, float]) -> dict[float, float]:
    """In order, and with neighbours averaged if there are more than a plot can show."""
    xy = np.array(sorted(points.items()), dtype=float)
    return dict(part.mean(axis=0) for part in np.array_split(xy, min(len(xy), _MOST_POINTS)))


def _label(axes: Axes, x_label: str, y_label: str) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    axes.set_xlabel(_wrapped(x_label, 44))
    axes.set_ylabel(_wrapped(y_label, 28))
