"""Which metrics of two runs measure the same thing, and what else a reader should know."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from babylm.reporting.runs import Run, counted, is_finite, is_metric
from babylm.reporting.settings import Setting

_FREE_OF_TOKENS = ("bits_per_byte", "wer", "cer", "bleu", "chrf")
_HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf")
_LOWER_IS_BETTER = ("loss", "bits_per_byte", "wer", "cer", "perplexity", "bound")
# The keys that decide what the training loss is a loss of, under the words for a change in them.
_TRAINING_TASK = {
    "objectives": ("objective.", "choices.objective"),
    "maskings": ("masking.", "choices.masking"),
    "word orders": ("shuffle.", "choices.shuffle", "transform.", "choices.transform"),
    "filters": ("filter.", "choices.filter"),
    "losses": ("distill.", "label_smoothing", "guide_", "text_input_cost_ratio", "spec_augment."),
    "mixes of data": (
        "packing.",
        "curriculum.",
        "data.source_weights",
        "data.languages",
        "data.sampling_alpha",
        "data.speech_sample_ratio",
        "data.text_sample_ratio",
        "data.mask_text_",
        "data.load_speech_only",
    ),
}
# Seeds draw other rows, and so see slightly different numbers of words.
_BUDGET_TOLERANCE = 0.02


def _measure(metric: str) -> str:
    return metric.rpartition("/")[2]


def direction(metric: str) -> int:
    """1 if higher is better, -1 if lower is, 0 if that is not known."""
    if metric.startswith("eval/") or _measure(metric).endswith(_HIGHER_IS_BETTER):
        return 1
    return -1 if _measure(metric).endswith(_LOWER_IS_BETTER) else 0


def _tokenizer(run: Run) -> Any:
    return run.summary.get("tokenizer_fingerprint") or run.summary.get("data_fingerprint")


def _text(run: Run) -> Any:
    return run.summary.get("text_fingerprint") or run.summary.get("data_fingerprint")


def _same_validation_text(one: Run, other: Run) -> bool:
    if "valid_fingerprint" in one.summary and "valid_fingerprint" in other.summary:
        return bool(one.summary["valid_fingerprint"] == other.summary["valid_fingerprint"])
    # Without it, the path has to do. The fingerprint of a text run covers its validation text; a speech run's does not.
    named = one.config.get("data.valid")
    same_text = one.summary.get("task") != "speech" and _text(one) == _text(other)
    return same_text or (named is not None and named == other.config.get("data.valid"))


def _rows(run: Run) -> list[Any]:
    """What decides how the validation tokens are laid out."""
    return [run.config.get(key) for key in ("data.max_seq_len", "packing._target_", "packing.bos")]


def _same_validation_sample(one: Run, other: Run) -> bool:
    """Of runs with one validation text. Earlier releases drew the sample in rows of tokens."""

    def layout(run: Run) -> list[Any]:
        return [_tokenizer(run), _rows(run), run.config.get("validation.max_tokens")]

    def sample(run: Run) -> Any:
        if "valid_sample_fingerprint" in run.summary:
            # Without a start token, each row's first token goes unscored.
            return [run.summary["valid_sample_fingerprint"], run.config.get("packing.bos") is False and layout(run)]
        is_whole = run.summary.get("valid_is_sampled") is False and "packing.min_tokens" not in run.config
        return [run.summary.get("valid_fingerprint"), False] if is_whole else layout(run)

    if one.summary.get("task") == "speech":
        return True
    # The first release does not tell whether it sampled.
    if not all("valid_is_sampled" in run.summary for run in (one, other)):
        return layout(one) == layout(other)
    return bool(sample(one) == sample(other))


def _has_generator(run: Run) -> bool:
    return run.config.get("choices.objective") == "rtd"


def obstacle(metric: str, one: Run, other: Run) -> str | None:
    """Why this metric of the two runs must not be compared, or None."""

    def differ(aspect: Callable[[Run], object]) -> bool:
        return aspect(one) != aspect(other)

    def differ_in(prefixes: tuple[str, ...]) -> bool:
        keys = {key for run in (one, other) for key in run.config if key.startswith(prefixes)}
        return any(one.config.get(key) != other.config.get(key) for key in keys)

    if differ(lambda run: run.summary.get("task", "text")):
        return "one is speech, the other text"
    if metric.startswith("eval/"):
        if differ(lambda run: run.scored_on(metric).fingerprint):
            return "different evaluation sets"
        if differ(lambda run: run.scored_on(metric).settings):
            return "different ways of scoring"
        # Objectives are compared as the challenge does it, each under its own scorer.
        is_meant = differ_in(("objective._target_", "choices.objective", "evaluation.backend"))
        return "different scorers" if differ(lambda run: run.scored_on(metric).backend) and not is_meant else None
    if not _measure(metric).endswith(_FREE_OF_TOKENS) and differ(_tokenizer):
        return "different tokenizers"
    if metric.startswith("train/"):
        changed = [words for words, prefixes in _TRAINING_TASK.items() if differ_in(prefixes)]
        changed += ["training text"] if differ(_text) else []
        return f"different {changed[0]}" if changed else None
    if not _same_validation_text(one, other):
        return "different validation text"
    if not _same_validation_sample(one, other):
        return "different samples of the validation text"
    if not _measure(metric).endswith(_FREE_OF_TOKENS) and differ(_rows):
        return "different rows, and so different masks"
    if differ(lambda run: bool(run.config.get("packing.line_starts"))):
        return "only one is told where lines end"
    if _measure(metric).startswith("masked") and differ(_has_generator):
        return "rtd's metric is its generator's"
    return None


def caveats(settings: Sequence[Setting]) -> Iterator[str]:
    """What else differs between the runs, and may explain a difference. Every table carries these."""
    runs = [run for setting in settings for run in setting.runs]

    def listing(aspect: Callable[[Run], object]) -> str:
        labels: dict[object, dict[str, None]] = defaultdict(dict)
        for setting in settings:
            for run in setting.runs:
                labels[aspect(run)][setting.label] = None
        return "; ".join(f"fingerprint {value} for {', '.join(names)}" for value, names in labels.items())

    def varies(aspect: Callable[[Run], object]) -> bool:
        return len({aspect(run) for run in runs} - {None}) > 1

    if varies(_text):
        yield f"The runs differ in their data, which may explain any difference: {listing(_text)}."
    if len({run.config.get("transform._target_") for run in runs}) > 1:
        yield "Each model is validated and tested in its own language."
    if varies(lambda run: run.summary.get("tokenizer_fingerprint")):
        yield "The runs differ in their tokenizer. Losses per token are compared only where it is the same."
    for key, unit, tolerance in (("steps", "steps", 0), ("words_seen", "words seen", _BUDGET_TOLERANCE)):
        amounts = [run.summary[key] for run in runs if is_finite(run.summary.get(key))]
        if amounts and max(amounts) > min(amounts) * (1 + tolerance):
            yield f"The runs differ in their budget: from {min(amounts):,} to {max(amounts):,} {unit}."
    if len(others := {run.summary.get("ancillary_words", 0) for run in runs}) > 1:
        yield f"The runs differ in their budget: teachers and scorers saw {min(others):,} to {max(others):,} words."
    for key in ("data.max_seq_len", "choices.packing", "packing.isolate"):
        if len({str(run.config[key]) for run in runs if key in run.config}) > 1:
            yield f"The runs differ in {key.removeprefix('choices.')}, so valid/* gives a token other context."
    backends = {scored.backend for run in runs for scored in run.tasks.values()} - {""}
    if len(backends) > 1:
        yield f"The eval/* scores come from different scorers: {', '.join(sorted(map(str, backends)))}."
    if varies(lambda run: run.summary.get("git_commit")):
        commits = sorted({run.summary.get("git_commit") or "unknown" for run in runs})
        yield f"The runs come from different code: {', '.join(c[:10] + c[40:] for c in commits)}."
    for run in runs:
        if run.summary.get("stopped_early"):
            yield f"{run.name}: a callback ended it early, at step {run.summary.get('steps')}."


def warnings(settings: Sequence[Setting]) -> Iterator[str]:
    """Those of single runs."""
    runs = [run for setting in settings for run in setting.runs]
    for run in runs:
        for name, value in run.summary.items():
            if is_metric(name) and not is_finite(value):
                yield f"{run.name}: {name} is {value}, not a finite number, and is left out."
    own: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        for message in run.warnings:
            own[message].append(run)
    for message, warned in own.items():
        yield f"{warned[0].name if len(warned) == 1 else counted(len(warned), 'run')}: {message}"
