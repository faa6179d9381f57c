"""From the `data.*` keys to examples: reads and checks everything, then fills the cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from babylm.cache import fingerprint
from babylm.console import caution, note
from babylm.corpus.reading import ReadOptions
from babylm.errors import require
from babylm.speech.batch_plan import Dataset, Sentences
from babylm.speech.fairseq_files import DataConfig, read_data_config, require_present
from babylm.speech.feature_store import FeatureStore, cached_features, listed, report_unusable, screen
from babylm.speech.features import SAMPLE_RATE
from babylm.speech.manifest import Utterance, read_manifest
from babylm.speech.parallel_text import read_pair
from babylm.speech.settings import DataSettings
from babylm.speech.vocabulary import EOS, PAD, UNK, Vocabulary, language_of, spelt_as_in
from babylm.speech.vocabulary_sources import given_vocabulary, trained_vocabulary

_UNDETERMINED = "und"  # ISO 639's code for a language that nobody named


@dataclass(frozen=True)
class SpeechData:
    speech: list[Dataset]
    text: list[Dataset]
    valid: list[Dataset]
    references: list[list[str]]  # of `valid`, by row
    source: Vocabulary
    target: Vocabulary
    languages: list[str]  # of the training targets, as first met
    rate_limit: int  # the highest sample rate in training
    noise_id: int
    left_out: dict[str, int]  # by reason
    fingerprint: str


def prepare(settings: DataSettings, vocab_size: int, cache_root: Path) -> SpeechData:
    files, options = _files(settings), ReadOptions(encoding=settings.encoding)
    paths, count = settings.train_manifests + settings.valid_manifests, len(settings.train_manifests)
    manifests = [read_manifest(path, files.audio_root, options=options) for path in paths]
    folder = settings.locate(settings.parallel_text_data or ".")
    pairs = [read_pair(folder, pair, (files.src_dict, files.tgt_dict), options) for pair in settings.pairs]
    left_out = {"a blank tgt_text": 0}
    manifests = [_with_targets(*part, settings.rules, left_out) for part in zip(paths, manifests, strict=True)]
    if settings.load_speech_only:
        manifests = [[replace(row, src_text=None) for row in rows] for rows in manifests]
    source = given_vocabulary(files.src_dict, files.src_sentencepiece)
    target = given_vocabulary(files.tgt_dict, files.tgt_sentencepiece)
    spell = _one_spelling(target) if settings.rules > 1 else str
    manifests, languages = _with_languages(manifests, count, settings, spell)

    def sentences(column: str, side: int) -> list[str]:
        spoken = [getattr(row, column) or "" for rows in manifests[:count] for row in rows]
        return [*spoken, *(text for pair in pairs for text in pair[side].texts())]

    source = source or trained_vocabulary(sentences("src_text", 0), vocab_size, cache_root)
    target = target or trained_vocabulary(sentences("tgt_text", 1), vocab_size, cache_root)
    target = target.with_tags(languages)
    noise_id = _noise_id(settings.noise_token, source)

    stores, rate_limit, left_out["bad audio"] = _features(manifests, count, settings.skip_bad_audio, cache_root)
    parts = list(zip(manifests, stores, strict=True))
    spoken = [_spoken(path, *part, source, target) for path, part in zip(paths, parts, strict=True)]
    written = [
        _written("-".join(names), pair[0].ids(source), pair[1].ids(target), target.tag(spell(names[1])))
        for names, pair in zip(settings.pairs, pairs, strict=True)
    ]
    for dataset in spoken[count:]:
        require(len(dataset.rows), f"{dataset.name} has no usable recording to validate on.")
    used = [_within_limits(dataset, settings, left_out) for dataset in spoken[:count] + written]
    _warn_of_unknown_tokens(used)
    return SpeechData(
        speech=used[:count],
        text=used[count:],
        valid=spoken[count:],
        references=[[row.tgt_text or "" for row in rows] for rows in manifests[count:]],
        source=source,
        target=target,
        languages=languages,
        rate_limit=rate_limit,
        noise_id=noise_id,
        left_out={reason: number for reason, number in left_out.items() if number},
        fingerprint=fingerprint(source.symbols, target.symbols, [d.fingerprint for d in spoken + written]),
    )


def _files(settings: DataSettings) -> DataConfig:
    """A `data.*` key wins over the entry of the data config."""
    file = settings.locate(settings.config_yaml) if settings.config_yaml else None
    config = read_data_config(file) if file else DataConfig()
    named = {key: settings.locate(name) for key in vars(config) if (name := getattr(settings, key))}
    config = replace(config, **named)
    require_present(config, file, named)
    return config


def _with_targets(path: Path, rows: list[Utterance], rules: int, left_out: dict[str, int]) -> list[Utterance]:
    """A blank target would teach the model to write nothing for speech, and count as errors in validation."""
    blank = [row.place for row in rows if not row.tgt_text]
    if not blank:
        return rows
    count = f"{len(blank):,} row{'s' * (len(blank) != 1)} with a blank tgt_text"
    if rules == 1:
        caution(listed(f"data.rules=1 keeps {count}:", blank))
        return rows
    require(len(blank) < len(rows), f"{path}: tgt_text is blank in every row.")
    caution(listed(f"going on without {count}:", blank))
    left_out["a blank tgt_text"] += len(blank)
    return [row for row in rows if row.tgt_text]


def _features(
    manifests: list[list[Utterance]], train_count: int, skip: bool, cache_root: Path
) -> tuple[list[FeatureStore], int, int]:
    """The store of each manifest, the highest sample rate in training, and the number of bad recordings."""

    @cache
    def check() -> int:
        bad, _ = screen([row for rows in manifests for row in rows])
        return report_unusable(bad, skip, "data.skip_bad_audio")

    def features(rows: list[Utterance], rate_limit: int) -> FeatureStore:
        return cached_features([row.recording for row in rows], rate_limit, cache_root, check)

    stores = [features(rows, SAMPLE_RATE) for rows in manifests[:train_count]]
    rate_limit = max((store.highest_rate for store in stores), default=0) or SAMPLE_RATE
    stores += [features(rows, rate_limit) for rows in manifests[train_count:]]
    if check.cache_info().currsize:
        return stores, rate_limit, check()
    # Cached stores know their bad rows, so no audio is decoded.
    parts = zip(manifests, stores, strict=True)
    bad = [rows[row].described(problem) for rows, store in parts for row, problem in store.problems.items()]
    return stores, rate_limit, report_unusable(bad, skip, "data.skip_bad_audio")


def _one_spelling(target: Vocabulary | None) -> Callable[[str], str]:
    """Spells a language as the user's dictionary does, or else as it was first met."""
    known = [language for symbol in (target.symbols if target else ()) if (language := language_of(symbol))]

    @cache
    def spell(language: str) -> str:
        known.append(spelling := spelt_as_in(known, language))
        if spelling != language:
            note(f"The language {language} is taken for {spelling}.")
        return spelling

    return spell


def _with_languages(
    manifests: list[list[Utterance]], train_count: int, settings: DataSettings, spell: Callable[[str], str]
) -> tuple[list[list[Utterance]], list[str]]:
    """The rows with `tgt_lang` filled in, and the languages that training has."""

    def filled(part: list[list[Utterance]], language: str) -> list[list[Utterance]]:
        return [[replace(row, tgt_lang=spell(row.tgt_lang or language)) for row in rows] for rows in part]

    train = filled(manifests[:train_count], settings.tgt_lang or _UNDETERMINED)
    spoken = [str(row.tgt_lang) for rows in train for row in rows]
    languages = list(dict.fromkeys(spoken + [spell(target) for _, target in settings.pairs]))
    if _UNDETERMINED in languages and len(languages) > 1:
        caution(f"rows without tgt_lang get the language {_UNDETERMINED}. Name theirs with data.tgt_lang.")
    valid = filled(manifests[train_count:], settings.tgt_lang or (spoken or [""])[0])
    strange = [
        f"{row.place}: nothing in training has the target language {row.tgt_lang}, only {', '.join(languages)}."
        for rows in valid
        for row in rows
        if row.tgt_lang not in languages
    ]
    require(not strange, "\n  ".join(strange))
    return train + valid, languages


def _noise_id(token: str, source: Vocabulary) -> int:
    require(
        token in source.symbols,
        f"data.noise_token={token} is not in the source vocabulary. Name one of its symbols, such as <unk>.",
    )
    noise_id = source.symbols.index(token)
    require(noise_id != PAD, f"data.noise_token={token} is the padding, which the encoder cannot see.")
    return noise_id


def _ended(sentences: Iterable[np.ndarray], keep_empty: bool = False) -> Sentences:
    return Sentences([ids if keep_empty and not len(ids) else np.append(ids, EOS) for ids in sentences])


def _spoken(path: Path, rows: list[Utterance], store: FeatureStore, source: Vocabulary, target: Vocabulary) -> Dataset:
    return Dataset(
        str(path),
        _ended(source.encode([row.src_text or "" for row in rows]), keep_empty=True),
        _ended(target.encode([row.tgt_text or "" for row in rows])),
        np.array([target.tag(str(row.tgt_lang)) for row in rows]),
        np.flatnonzero(store.lengths),
        store,
    )


def _written(name: str, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], tag: int) -> Dataset:
    return Dataset(name, _ended(sources), _ended(targets), np.full(len(sources), tag), np.arange(len(sources)))


def _within_limits(dataset: Dataset, settings: DataSettings, left_out: dict[str, int]) -> Dataset:
    sources, targets = dataset.sources.lengths, dataset.targets.lengths
    if dataset.features is None:
        faults = {"a blank side": (sources == 1) | (targets == 1)}
    else:
        faults = {"over data.max_source_positions": dataset.widths > settings.max_source_positions}
    faults["over data.max_positions_text"] = sources > settings.max_positions_text
    faults["over data.max_target_positions"] = targets > settings.max_target_positions
    rows, reasons = dataset.rows, []
    for reason, faulty in faults.items():
        if number := int(faulty[rows].sum()):
            left_out[reason] = left_out.get(reason, 0) + number
            reasons.append(f"{number:,} {reason}")
            rows = rows[~faulty[rows]]
    dropped = f"; left out: {', '.join(reasons)}" if reasons else ""
    require(len(rows), f"{dataset.name} has no example to train on{dropped}.")
    say = caution if reasons else note
    say(f"{dataset.name}: {len(rows):,} {'utterances' if dataset.features else 'sentence pairs'}{dropped}")
    return replace(dataset, rows=rows)


def _warn_of_unknown_tokens(datasets: Sequence[Dataset]) -> None:
    for dataset in datasets:
        for side, sentences in [("source", dataset.sources), ("target", dataset.targets)]:
            tokens = sentences.ids[sentences.ids != EOS]
            if len(tokens) and (share := (tokens == UNK).mean()) > 0.05:
                caution(
                    f"{dataset.name}: {share:.0%} of the {side} tokens are not in the dictionary. "
                    "Does it belong to this text, and is its SentencePiece model named?"
                )
