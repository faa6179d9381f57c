"""What would get an entry disqualified: its corpus, its exposure, and its milestones."""

from collections.abc import Iterator, Sequence
from typing import Any

from babylm.console import note
from babylm.corpus.unspaced import BYTES_PER_CHARACTER, BYTES_PER_WORD, are_miscounted
from babylm.errors import require
from babylm.evaluation.milestones import words_of
from babylm.evaluation.submission.official import MOST_EPOCHS, TRACKS
from babylm.hf import stages
from babylm.hf.stages import Stage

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
