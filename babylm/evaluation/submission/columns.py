"""The leaderboard's nine columns and three averages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from babylm.cache import fingerprint
from babylm.evaluation.finetuning.data import GLUE
from babylm.evaluation.record import Figure
from babylm.evaluation.submission.official import AVERAGES

PIQA = ("global_piqa_parallel", "global_piqa_nonparallel")


def with_means(figures: Mapping[str, Figure]) -> dict[str, Figure]:
    """`figures` and the means that they allow. As on the leaderboard, a missing part counts as 0; a caveat says so."""
    found = dict(figures)
    means: dict[str, Sequence[str]] = {"global_piqa": PIQA, "glue": tuple(GLUE), **AVERAGES}
    for name, wanted in means.items():
        if not (parts := [found[part] for part in wanted if part in found]):
            continue
        missing = [part for part in wanted if part not in found]
        remarks = [f"lacks {', '.join(missing)}, which the leaderboard counts as 0"] if missing else []
        if doubtful := [part.name for part in parts if part.caveat]:
            remarks.append(f"is not official in {', '.join(doubtful)}")
        tuned = next((part for part in parts if part.seed is not None), parts[0])
        found[name] = replace(
            tuned,
            name=name,
            score=sum(part.score for part in parts) / len(wanted),
            fingerprint=fingerprint(sorted(part.fingerprint for part in parts)),
            folder=tuned.folder if name == "glue" else f"{len(parts)} of {len(wanted)} parts",
            backend=max(part.backend for part in parts),
            caveat=f"{name} {', and '.join(remarks)}." if remarks else "",
            items=None,
        )
    return found
