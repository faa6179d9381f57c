"""How figures are written, wherever they are shown."""

from babylm.reporting.statistics import Estimate

BETTER = {1: "higher is better", -1: "lower is better", 0: ""}


def number(metric: str, value: float, signed: bool = False) -> str:
    in_percent = metric.startswith("eval/") or metric.endswith(("wer", "bleu", "chrf"))
    return f"{value:{'+' if signed else ''}.{2 if in_percent else 4}f}"


def with_interval(metric: str, estimate: Estimate | None, signed: bool = False) -> str:
    if estimate is None:
        return ""
    value = number(metric, estimate.value, signed)
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value} [{number(metric, estimate.low, signed)}, {number(metric, estimate.high, signed)}]"
