"""What would get an entry disqualified: its corpus, its exposure, and its milestones."""

from collections.abc import Iterator, Sequence
from typing import Any

from babylm.console import note
from babylm.errors import require
from babylm.evaluation.milestones import words_of
from babylm.evaluation.submission.official import MOST_EPOCHS, TRACKS
from babylm.models import stages


def choose_track(asked: str | None, config: dict[str, Any], milestones: Sequence[str]) -> str:
    """Strict only for a run that set out for it. One that is merely too large breaks the rules of Strict-Small."""
    if asked is not None:
        track = asked.lower().replace("-", "_")
        require(
            track != "multilingual", "track=multilingual has a scorer and files of its own, which submit does not make."
        )
        require(track in TRACKS, f"track={asked} does not exist. Choose from: {', '.join(TRACKS)}.")
        return track
    small = TRACKS["strict_small"]
    if not config:
        return "strict" if any(words_of(name) > small.words_seen for name in milestones) else "strict_small"
    budget = config.get("budget", {}).get("max_corpus_words") or 0
    return (
        "strict" if config.get("choices", {}).get("data") == "strict" or budget > small.corpus_words else "strict_small"
    )


def breaches(name: str, config: dict[str, Any], summary: dict[str, Any], milestones: Sequence[str]) -> Iterator[str]:
    """`config` and `summary` are the run's, and empty for another model."""
    track, corpus, seen = TRACKS[name], summary.get("corpus_words"), summary.get("words_seen")
    history, ancillary = stages.from_facts(summary), summary.get("ancillary_words", 0)
    if unknown := stages.uncounted(history):
        yield f"nothing tells how many words {', '.join(unknown)} has seen, so the entry counts as over the limit."
    if corpus is None or seen is None:
        note(
            f"Only a finished run tells its word counts. Check yourself that the corpus has at most "
            f"{track.corpus_words:,} words, and that the model saw at most {track.words_seen:,}."
        )
    else:
        if corpus > track.corpus_words:
            yield f"the corpus has {corpus:,} words, and track={name} allows {track.corpus_words:,}."
        elif (together := stages.corpus_words(history)) > track.corpus_words:
            yield (
                f"the texts of its stages and teachers have {together:,} words unless they overlap, "
                f"and track={name} allows {track.corpus_words:,}."
            )
        corpus = max(corpus, stages.corpus_words(stage for stage in history if stage.role == "weights"))
        if seen + ancillary > track.words_seen:
            others = f" and its teachers and scorers {ancillary:,}" if ancillary else ""
            yield f"the model saw {seen:,} words{others}, and track={name} allows {track.words_seen:,}."
        # Held-out text belongs to the corpus too.
        elif seen > MOST_EPOCHS * (corpus + summary.get("valid_words", 0)):
            yield f"the model saw its corpus {seen / corpus:.1f} times, and the rules allow {MOST_EPOCHS} epochs."
    is_pretrained = config.get("choices", {}).get("tokenizer") == "pretrained"
    if any(stage.foreign_tokenizer for stage in history) or (is_pretrained and not history):
        yield "the tokenizer was trained elsewhere. The rules allow that only if its text counts towards the corpus."

    reached = max([seen or 0, *map(words_of, milestones)])
    if missing := [stage for stage in track.milestones if words_of(stage) <= reached and stage not in milestones]:
        yield f"the milestones {', '.join(missing)} are missing. The challenge asks for each that training reached."
    elif not milestones:
        yield "there are no milestones (chck_1M, chck_2M, ...), which the challenge asks for."
