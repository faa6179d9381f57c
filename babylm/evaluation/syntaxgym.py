"""SyntaxGym's suites: sentences in regions, and formulas over the regions' surprisals."""

import json
import math
import operator
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError, require
from babylm.evaluation.formats import Item
from babylm.evaluation.words import Word, joined

# Hu et al. (2020) leave these out of their means, and group the others by how their names begin.
OUTSIDE_THE_MEAN = ("fgd-embed3", "fgd-embed4", "nn-nv-rpl")
_CIRCUITS = {
    "agreement": ("number_",),
    "center embedding": ("center_embed",),
    "garden paths": ("mvrr", "npz_"),
    "gross syntactic state": ("subordination",),
    "licensing": ("npi_", "reflexive_"),
    "long-distance dependencies": ("fgd_", "cleft"),
}
METRICS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,
    "mean": statistics.fmean,
    "median": statistics.median,
    "range": lambda values: max(values) - min(values),
    "max": max,
    "min": min,
}
# Equal contexts may differ by so many bits through rounding, and are a tie.
_TIE = 1e-4
# From the loosest to the tightest.
_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"&": operator.and_, "|": operator.or_},
    {
        "<": lambda a, b: a < b - _TIE,
        ">": lambda a, b: a > b + _TIE,
        "=": lambda a, b: abs(a - b) <= 1e-3 + 1e-5 * abs(b),
    },
    {"+": operator.add, "-": operator.sub},
]
_TOKEN = re.compile(r"\(\s*(\d+|\*)\s*;\s*%([^%]+)%\s*\)|(\d+\.?\d*|\.\d+)|(\S)")
_LONGEST_FORMULA = 400
# A number, a region as (condition, number or None for all), or (level, operator, left, right).
Formula = float | tuple[Any, ...]


@dataclass(frozen=True)
class SuiteItem(Item):
    """Its sentences are those of its conditions."""

    # By condition and number.
    regions: Mapping[tuple[str, int], Word] = field(default_factory=dict, compare=False)
    region_names: Mapping[str, str] = field(default_factory=dict, compare=False)
    formulas: tuple[Formula, ...] = ()
    metric: str = "sum"

    def outcomes(self, nats: Sequence[float]) -> list[bool]:
        """Whether each prediction holds, given the values of the regions."""
        bits = {key: value / math.log(2) for key, value in zip(self.regions, nats, strict=True)}
        return [bool(_value(formula, bits)) for formula in self.formulas]


def parse(text: str) -> Formula:
    """Raises ValueError unless it is a comparison, or several joined. Round and square brackets both group."""
    tokens = [match.groups() for match in _TOKEN.finditer(text)][::-1]
    if len(tokens) > _LONGEST_FORMULA:
        raise ValueError("it is too long")

    def is_truth(formula: Formula) -> bool:
        return isinstance(formula, tuple) and len(formula) == 4 and formula[0] < 2

    def operand(depth: int) -> Formula:
        if not tokens or depth > 50:
            raise ValueError("it is nested too deeply" if tokens else "it ends too early")
        region, condition, number, sign = tokens.pop()
        if condition or number:
            return float(number) if number else (condition, None if region == "*" else int(region))
        if sign == "-" and tokens and tokens[-1][2]:
            return -float(tokens.pop()[2])
        if sign not in "([":
            raise ValueError(f"{sign!r} is out of place")
        inner = expression(0, depth + 1)
        if not tokens or tokens.pop()[3] != {"(": ")", "[": "]"}[sign]:
            raise ValueError(f"a {sign!r} is not closed")
        return inner

    def expression(level: int, depth: int) -> Formula:
        if level == len(_LEVELS):
            return operand(depth)
        left = expression(level + 1, depth)
        while tokens and tokens[-1][3] in _LEVELS[level]:
            sign, right = tokens.pop()[3], expression(level + 1, depth)
            if {is_truth(left), is_truth(right)} != {level == 0}:
                raise ValueError(f"{sign!r} needs {'a comparison' if level == 0 else 'a number'} on each side")
            left = (level, sign, left, right)
        return left

    formula = expression(0, 0)
    if tokens or not is_truth(formula):
        raise ValueError("something follows its end" if tokens else "it compares nothing")
    return formula


def _value(formula: Formula, bits: Mapping[tuple[str, int], float]) -> Any:
    if isinstance(formula, float):
        return formula
    if len(formula) == 2:
        return math.fsum(value for (name, n), value in bits.items() if name == formula[0] and formula[1] in (n, None))
    level, sign, left, right = formula
    return _LEVELS[level][sign](_value(left, bits), _value(right, bits))


def _regions_in(formula: Formula) -> Iterator[tuple[Any, ...]]:
    if isinstance(formula, tuple):
        yield from [formula] if len(formula) == 2 else (*_regions_in(formula[2]), *_regions_in(formula[3]))


def is_suite(path: Path, options: ReadOptions) -> bool:
    if path.suffix.lower() != ".json":
        return False
    try:
        return any('"region_meta"' in line or '"condition_name"' in line for line in read_lines(path, options))
    except UserError:
        return False


def read_suite(path: Path, options: ReadOptions) -> list[Item]:
    try:
        return list(_items(path, json.loads("\n".join(read_lines(path, options)))))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno} is not valid JSON ({error.msg}).") from None
    except UserError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        lacks = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{path} is not a suite of SyntaxGym: {lacks}.") from None


def _items(path: Path, suite: dict[str, Any]) -> Iterator[SuiteItem]:
    name, metric = path.stem, suite["meta"].get("metric", "sum")
    require(isinstance(metric, str) and metric in METRICS, f"{path}: the metric is one of {', '.join(METRICS)}.")
    require(suite["predictions"] and suite["items"], f"{path} needs a prediction and an item.")
    formulas = []
    for number, prediction in enumerate(suite["predictions"], 1):
        try:
            formulas.append(parse(prediction["formula"]))
        except ValueError as error:
            raise UserError(f"{path}: prediction {number} is no formula, since {error}.") from None
    circuit = next((circuit for circuit, starts in _CIRCUITS.items() if name.startswith(starts)), name)
    for place, item in enumerate(suite["items"]):
        regions: dict[tuple[str, int], Word] = {}
        sentences, where = {}, f"{path}, item {item['item_number']}"
        for condition in item["conditions"]:
            label = str(condition["condition_name"])
            parts = dict(sorted((int(r["region_number"]), r["content"].strip()) for r in condition["regions"]))
            require(label not in sentences and len(parts) == len(condition["regions"]), f"{where} repeats in {label}.")
            require(any(parts.values()), f"{where} has no text in the condition {label}.")
            words = joined(list(parts.values()))
            regions |= {(label, number): word for number, word in zip(parts, words, strict=True)}
            sentences[label] = words[0].text
        for label, number in (region for formula in formulas for region in _regions_in(formula)):
            require(label in sentences, f"{where} lacks the condition {label}, which a prediction names.")
            require(number is None or (label, number) in regions, f"{where} lacks region {number} in {label}.")
        texts = tuple(sentences.values())
        own: Any = {"regions": regions, "region_names": suite.get("region_meta") or {}, "metric": metric}
        columns = {"item_number": item["item_number"]}
        yield SuiteItem(path, place, texts, texts, name, circuit, None, columns, formulas=tuple(formulas), **own)
