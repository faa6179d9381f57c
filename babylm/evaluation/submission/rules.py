"""What the challenge asks for and has published, and what would get an entry disqualified."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from babylm.console import note
from babylm.corpus.unspaced import BYTES_PER_CHARACTER, BYTES_PER_WORD, are_miscounted
from babylm.errors import require
from babylm.evaluation.milestones import words_of
from babylm.hf import stages
from babylm.hf.stages import Stage

# What the challenge asks for, and what it has published.

_SCORER = "github.com/babylm-org/babylm-eval"
DATA_SET = "eval_data=babylm downloads it from huggingface.co/datasets/BabyLM-community/BabyLM-2026-Strict-Evals"
LEADERBOARD = "https://huggingface.co/spaces/BabyLM-community/BabyLM-Leaderboard-2026"
_IN_CLONE, _THEN = f"in strict/ of a clone of {_SCORER}", "Then add strict/evaluation_data to eval_data=[...]"
_PIQA = f"{_IN_CLONE}, run `python evaluation_pipeline/global_piqa/dl.py`. {_THEN}"
_EWOK = (
    f"accept the terms at huggingface.co/datasets/ewok-core/ewok-core-1.0, and {_IN_CLONE}, run `python -m "
    "scripts.download_evals`, `python -m nltk.downloader punkt_tab` and `python -m "
    f"evaluation_pipeline.ewok.dl_and_filter`. {_THEN}"
)
_FAST_EWOK = (
    f"{_IN_CLONE}, run `python -m scripts.download_evals`, and unpack evaluation_data/fast_eval/ewok_fast.zip with the "
    f"password in the README there. {_THEN}"
)


class Track(NamedTuple):
    corpus_words: int
    words_seen: int

    @property
    def milestones(self) -> list[str]:
        millions = (*range(1, 10), *range(10, 100, 10), *range(100, 1001, 100))
        return [f"chck_{count}M" for count in millions if count * 1_000_000 <= self.words_seen]


TRACKS = {"strict_small": Track(10_000_000, 100_000_000), "strict": Track(100_000_000, 1_000_000_000)}
TRACKS["multilingual"] = TRACKS["strict"]
MOST_EPOCHS = 10


class OfficialSet(NamedTuple):
    # In the file to upload.
    key: str
    column: str
    subtasks: int
    rows: int
    where: str = DATA_SET


# By the name of their folder. The final model is scored on the first, and each milestone on the second.
_WHOLE = {
    "global_piqa_parallel": OfficialSet("global_piqa_parallel", "global_piqa", 103, 103, _PIQA),
    "global_piqa_nonparallel": OfficialSet("global_piqa_nonparallel", "global_piqa", 100, 100, _PIQA),
    "reading": OfficialSet("reading", "reading", 1, 1726),
}
FULL_SETS = {
    "blimp_filtered": OfficialSet("blimp", "blimp", 67, 59875),
    "supplement_filtered": OfficialSet("blimp_supplement", "supplement", 5, 5218),
    "ewok_filtered": OfficialSet("ewok", "ewok", 11, 7618, _EWOK),
    "entity_tracking": OfficialSet("entity_tracking_filtered", "entity_tracking", 18, 6780),
    "comps": OfficialSet("comps", "comps", 4, 91028),
} | _WHOLE
FAST_SETS = {
    "blimp_fast": OfficialSet("blimp", "blimp", 67, 13400),
    "supplement_fast": OfficialSet("blimp_supplement", "supplement", 5, 250),
    "ewok_fast": OfficialSet("ewok", "ewok", 11, 1100, _FAST_EWOK),
    "entity_tracking_fast": OfficialSet("entity_tracking_filtered", "entity_tracking", 6, 2238),
} | _WHOLE
SETS = FULL_SETS | FAST_SETS | {"aoa": OfficialSet("aoa", "aoa", 504, 8005)}

NLP = ("blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa", "glue")
HUMAN = ("reading", "aoa")
AVERAGES = {"nlp_average": NLP, "human_average": HUMAN, "overall": NLP + HUMAN}

# GPT-2 is from the scorer's README at commit 3d57ddc. Its entity tracking there is left out: that was measured with
# the items that have "nothing" in an option, which the challenge has since dropped. The entry is from the leaderboard.
BASELINES = {
    "strict_small": {
        "GPT-2 baseline": {"blimp": 65.08, "supplement": 57.25, "comps": 51.81}
        | {"boolq": 65.87, "multirc": 64.52, "rte": 60.43, "mrpc": 83.49, "qqp": 60.86, "mnli": 49.80},
        "An entry of July 2026": dict(zip(NLP, (67.20, 56.01, 56.07, 28.45, 53.57, 39.67, 69.79), strict=True))
        | {"reading": 5.42, "aoa": 0.0, "nlp_average": 52.97, "human_average": 2.71, "overall": 41.80},
    },
    "strict": {
        "GPT-2 baseline": {"blimp": 74.53, "supplement": 65.00, "comps": 55.85}
        | {"boolq": 67.46, "multirc": 63.90, "rte": 56.83, "mrpc": 84.35, "qqp": 70.73, "mnli": 59.94},
    },
}


# What would get an entry disqualified: its corpus, its exposure, and its milestones.

# The share of a corpus that a run holds out by default belongs to it too. More than that is other text.
_WITH_HELD_OUT = 1.021


def track_of(config: dict[str, Any]) -> str:
    """Strict only for a run that set out for it. One that is merely too large breaks the rules of Strict-Small."""
    choices, languages = config.get("choices", {}), config.get("data", {}).get("languages") or {}
    if choices.get("experiment") == "multilingual" or sum(map(bool, languages.values())) > 1:
        return "multilingual"
    budget = config.get("budget", {}).get("max_corpus_words") or 0
    is_strict = choices.get("data") == "strict" or budget > TRACKS["strict_small"].corpus_words
    return "strict" if is_strict else "strict_small"


def choose_track(
    asked: str | None, config: dict[str, Any], milestones: Sequence[str], history: Sequence[Stage] = ()
) -> str:
    if asked is not None:
        track = asked.lower().replace("-", "_")
        require(track in TRACKS, f"track={asked} does not exist. Choose from: {', '.join(TRACKS)}.")
        return track
    if config:
        return track_of(config)
    if recorded := [stage.track for stage in history if stage.track and stage.role == "weights"]:
        return recorded[-1]
    return "strict" if any(words_of(n) > TRACKS["strict_small"].words_seen for n in milestones) else "strict_small"


def breaches(
    name: str, config: dict[str, Any], summary: dict[str, Any], milestones: Sequence[str], history: Sequence[Stage] = ()
) -> Iterator[str]:
    """`config` and `summary` are those of a finished run, and empty for another model. `history` is its card's."""
    track, history = TRACKS[name], stages.from_facts(summary) or history
    own = [stage for stage in history if stage.role == "weights"]
    facts = stages.as_facts(history) | summary
    seen, ancillary = facts["words_seen"], facts.get("ancillary_words", 0)
    corpus = facts.get("corpus_words") or max((stage.corpus_words or 0 for stage in own), default=0)
    # Earlier releases counted all text by its spaces.
    if (data := config.get("data", {})).get("rules", 1) < 3 and not data.get("languages"):
        characters = summary.get("unspaced_characters", 0)
        if corpus and are_miscounted(characters, corpus):
            factor = 1 + characters * BYTES_PER_CHARACTER / BYTES_PER_WORD / corpus
            yield f"its text without spaces was counted by whitespace. By bytes it has {factor:.1f} times the words."

    if len(history) > 1 and (unknown := stages.uncounted(history)):
        yield f"nothing tells how many words {', '.join(unknown)} has seen, so the entry counts as over the limit."
    if not (corpus and seen):
        note(
            f"The model's card does not tell all its word counts. Check yourself that the corpus has at most "
            f"{track.corpus_words:,} words, and that the model saw at most {track.words_seen:,}."
        )
    if corpus > track.corpus_words:
        yield f"the corpus has {corpus:,} words, and track={name} allows {track.corpus_words:,}."
    elif (together := stages.corpus_words(history)) > track.corpus_words:
        yield (
            f"the texts of its stages and teachers have {together:,} words unless they overlap, "
            f"and track={name} allows {track.corpus_words:,}."
        )
    if seen + ancillary > track.words_seen:
        others = f" and its teachers and scorers {ancillary:,}" if ancillary else ""
        yield f"the model saw {seen:,} words{others}, and track={name} allows {track.words_seen:,}."
    else:
        yield from _repetitions(own, seen, corpus, summary.get("warnings") or ())
    is_pretrained = config.get("choices", {}).get("tokenizer") == "pretrained"
    if any(stage.foreign_tokenizer for stage in history) or (is_pretrained and "lineage" not in summary):
        yield "the tokenizer was trained elsewhere. The rules allow that only if its text counts towards the corpus."

    reached = max([seen, *map(words_of, milestones)])
    if missing := [stage for stage in track.milestones if words_of(stage) <= reached and stage not in milestones]:
        yield f"the milestones {', '.join(missing)} are missing. The challenge asks for each that training reached."
    elif not milestones:
        yield "there are no milestones (chck_1M, chck_2M, ...), which the challenge asks for."


def _repetitions(own: Sequence[Stage], seen: int, corpus: int, warnings: Sequence[str]) -> Iterator[str]:
    """Of all text together, of each text, and of any part that a curriculum or weights favour."""
    allowed = f"and the rules allow {MOST_EPOCHS} epochs."
    epochs = [seen / max(corpus, stages.corpus_words(own))] if corpus else []
    for text, size in {stage.text_fingerprint: stage.corpus_words for stage in own if stage.corpus_words}.items():
        epochs.append(sum(stage.words_seen or 0 for stage in own if stage.text_fingerprint == text) / size)
    if max(epochs, default=0) > MOST_EPOCHS * _WITH_HELD_OUT:
        yield f"the model saw its corpus {max(epochs):.1f} times, {allowed}"
    elif (most := max((stage.most_exposures or 0 for stage in own), default=0)) > MOST_EPOCHS:
        yield f"the model saw some of its text {most} times, {allowed}"
    else:
        # An earlier release recorded this only as a warning.
        yield from (warning for warning in warnings if f"of the text is seen over {MOST_EPOCHS} times" in warning)
