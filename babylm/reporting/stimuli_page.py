"""The page of a table of stimuli: the mean surprisal of each region by condition."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from babylm.evaluation.word_tables import WordTable
from babylm.reporting import page, plots, statistics
from babylm.reporting.statistics import Estimate, with_interval
from babylm.reporting.tables import Table

Surprisals = Sequence[float | None]
_MOST_CONDITIONS, _MOST_REGIONS = 16, 40


def region_means(table: WordTable, seeds: Sequence[Surprisals]) -> dict[str, dict[str, Estimate]]:
    """By condition and region. An item's value is the sum over the region's rows, and the mean over `seeds`."""
    name = table.region or table.position
    conditions, items = table.keys(table.conditions), table.keys(table.item)
    # Where each region tends to stand, and the rows of each sentence's regions.
    places, rows = defaultdict[str, list[float]](list), defaultdict(list)
    for row, (region, word) in enumerate(
        zip(table.cells(name) if name else [""] * len(items), table.words, strict=True)
    ):
        rows[conditions[row], region, items[row] or word.text, word.text].append(row)
        places[region] += [word.start / len(word.text)] * (word.end > word.start)
    values: dict[tuple[object, str], dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (condition, region, item, _), own in rows.items():
        # Several readers' rows may stand for one word.
        found = [[seed[row] for row in {table.words[row]: row for row in own}.values()] for seed in seeds]
        if not any(None in each for each in found):
            values[condition, region][item].append(fmean(sum(filter(None, each)) for each in found))
    # A region that the first sentence lacks comes where it tends to stand in the others.
    order = sorted(places, key=lambda region: fmean(places[region])) if all(places.values()) else list(places)
    order = sorted(places, key=float) if name and name == table.position else order
    return {
        ", ".join(condition): {
            region: statistics.mean([fmean(each) for each in values[condition, region].values()])
            for region in order
            if (condition, region) in values
        }
        for condition in dict.fromkeys(conditions)
    }


def write_stimuli_page(folder: Path, table: WordTable, by_setting: Mapping[str, Sequence[Surprisals]]) -> bool:
    """`by_setting` has the final models' surprisals. Without a few conditions, nothing is written."""
    region = table.region or table.position
    if not 1 < len(set(table.keys(table.conditions))) <= _MOST_CONDITIONS or (
        region and len(set(table.cells(region))) > _MOST_REGIONS
    ):
        return False
    if not region and len({word.text for word in table.words}) < len(table.words) / 2:
        return False
    crossed = " × ".join(table.conditions)
    parts = [page.paragraph(f"Mean surprisal in nats by {crossed}, with 95% intervals over items by Student's t.")]
    (folder / "figures").mkdir()
    for number, (setting, seeds) in enumerate(by_setting.items(), 1):
        means = region_means(table, seeds)
        regions = [*max(means.values(), key=len)]
        regions += [name for own in means.values() for name in own if name not in regions]
        if region:
            places = {label: {float(regions.index(name)): x for name, x in own.items()} for label, own in means.items()}
            lines = [plots.Line(index, label, own) for index, (label, own) in enumerate(places.items())]
            plot = plots.by_category(lines, regions, region, "Surprisal (nats)")
        else:
            rows = {index: (label, own[""], ()) for index, (label, own) in enumerate(means.items()) if own}
            plot = plots.intervals(rows, "Surprisal (nats)")
        for kind in ("svg", "pdf"):
            name = "stimuli" + f"-{number}" * (len(by_setting) > 1)
            (folder / "figures" / f"{name}.{kind}").write_bytes(getattr(plot, kind))
        cells = [[label, *(with_interval("eval/", own.get(name)) for name in regions)] for label, own in means.items()]
        title = setting + f" (mean of {len(seeds)} seeds)" * (len(seeds) > 1)
        parts += [page.heading(title), page.plots({f"Surprisal by {crossed}": plot.svg})]
        parts.append(
            page.table(Table([crossed, *(n or "Surprisal" for n in regions)], cells, right=range(1, len(regions) + 1)))
        )
    (folder / "report.html").write_text(page.document(table.path.name, parts), "utf-8", newline="")
    return True
