"""How figures are written, wherever they are shown."""

import math

from babylm.reporting.statistics import Estimate

BETTER = {1: "higher is better", -1: "lower is better", 0: ""}
_MOST_DECIMALS = 8


def _decimals(metric: str) -> int:
    in_percent = metric.startswith("eval/") or metric.endswith(("wer", "bleu", "chrf"))
    return 2 if in_percent else 4


def number(metric: str, value: float, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}.{_decimals(metric)}f}"


def with_interval(metric: str, estimate: Estimate | None, signed: bool = False) -> str:
    """A signed figure is a difference, and keeps two digits however small it is."""
    if estimate is None:
        return ""
    figures = [figure for figure in (estimate.value, estimate.low, estimate.high) if figure is not None]
    decimals = _decimals(metric)
    if signed and (largest := max(map(abs, figures))):
        decimals = max(decimals, min(_MOST_DECIMALS, 1 - math.floor(math.log10(largest))))
    value, *bounds = (f"{figure:{'+' if signed else ''}.{decimals}f}" for figure in figures)
    return f"{value} [{', '.join(bounds)}]" if bounds else value
