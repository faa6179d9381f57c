"""What `transcribe` does: reads any kind of input, decodes it, and writes hypotheses and scores."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from babylm.console import caution, note, printable, warn
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.devices import pick_device
from babylm.errors import require
from babylm.files import write_json, write_text
from babylm.output import OutputFolder
from babylm.speech.audio import AUDIO_SUFFIXES
from babylm.speech.feature_store import FeatureStore, listed, report_unusable, screen, write_features
from babylm.speech.manifest import Recording, Utterance, read_manifest
from babylm.speech.scores import score
from babylm.speech.translator import Decoding, Translator, load_translator
from babylm.speech.vocabulary import spelt_as_in

_OTHER_SOUND = (".m4a", ".aac", ".wma", ".mp4", ".webm", ".opus", ".aif", ".aiff", ".sph")

_FILES = ("hypotheses.tsv", "scored.tsv", "scores.json")


@dataclass(frozen=True)
class Transcript:
    """In the order of the input. `scores` has wer, bleu and chrf in percent, and is empty without references."""

    ids: list[str]
    hypotheses: list[str]
    scores: dict[str, float]
    folder: Path


@dataclass(frozen=True, kw_only=True)
class Transcription:
    """conf/speech_transcribe.yaml says what each key means."""

    model_path: str
    input: str
    output_dir: str
    infer_target_lang: str | None = None
    references: str | None = None
    audio_root: str | None = None
    skip_bad_audio: bool = False
    encoding: str | None = None
    overwrite: bool = False
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    max_source_positions: PositiveInt = 6000
    max_positions_text: PositiveInt = 400

    def run(self, decoding: Decoding) -> Transcript:
        path, output = Path(self.input).expanduser(), Path(self.output_dir).expanduser()
        require(path.exists(), f"input={path} does not exist.")
        with OutputFolder(output, "speech.transcribe", recognises=_is_from_an_earlier_release).claimed() as folder:
            folder.require_free(*_FILES)
            require(
                self.overwrite or not any((output / name).exists() for name in _FILES),
                f"{output} holds results already. Choose another output_dir, or set overwrite=true.",
            )
            with folder.writing(*_FILES) as draft:
                ids, hypotheses, scores = self._decode(path, decoding, draft)
        if scores:
            note(f"WER {scores['wer']:.2f}%  BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}")
            note(f"{output / 'scored.tsv'} shows the reference that each input got.")
        note(f"Wrote {output / 'hypotheses.tsv'}")
        return Transcript(ids, hypotheses, scores, output)

    def _decode(self, path: Path, decoding: Decoding, output: Path) -> tuple[list[str], list[str], dict[str, float]]:
        translator = self._translator()
        utterances = self._utterances(path)
        kind = "speech" if utterances else "text"
        require(kind in translator.inputs, f"input={path} is {kind}, but the model was trained on no {kind}.")
        if utterances:
            ids, references = [row.id for row in utterances], self._references(utterances, translator)
            hypotheses = self._from_speech(translator, utterances, decoding)
        else:
            sentences = self._lines(path)
            require(any(sentences), f"input={path} is empty.")
            ids = [str(number) for number in range(1, len(sentences) + 1)]
            references = self._reference_file(len(sentences))
            hypotheses = self._from_text(translator, sentences, decoding)

        _write_table(output / "hypotheses.tsv", [("id", "hypothesis"), *zip(ids, hypotheses, strict=True)])
        note(hypotheses[0] if len(ids) == 1 else f"Decoded {len(ids):,} inputs.")
        scored = [(ids[row], hypotheses[row], reference) for row, reference in references.items()]
        scores = score([hypotheses[row] for row in references], list(references.values())) if scored else {}
        if scores:
            _write_table(output / "scored.tsv", [("id", "hypothesis", "reference"), *scored])
            write_json(output / "scores.json", scores)
        return ids, hypotheses, scores

    def _translator(self) -> Translator:
        device = pick_device(self.device)
        translator = load_translator(Path(self.model_path).expanduser())
        require(
            self._wanted(translator) in (None, *translator.languages),
            f"infer_target_lang={self.infer_target_lang} is unknown to this model. "
            f"Choose from: {', '.join(translator.languages)}.",
        )
        translator.model.to(device)
        return translator

    def _wanted(self, translator: Translator) -> str | None:
        return self.infer_target_lang and spelt_as_in(translator.languages, self.infer_target_lang)

    @property
    def _options(self) -> ReadOptions:
        return ReadOptions(encoding=self.encoding, encoding_key="encoding")

    def _lines(self, path: Path) -> list[str]:
        return [line.strip() for line in read_lines(path, self._options)]

    def _utterances(self, path: Path) -> list[Utterance]:
        """None at all, if the input is text."""
        if path.is_dir():
            return _in_folder(path)
        if path.suffix.lower() in AUDIO_SUFFIXES + _OTHER_SOUND:
            return [Utterance(_one_field(path.stem), Recording(path))]
        header = next((line for line in read_lines(path, self._options) if line.strip()), "")
        if {".tsv", ".csv"} & {*map(str.lower, path.suffixes)} or "audio" in header.lower().split("\t"):
            root = Path(self.audio_root).expanduser() if self.audio_root else None
            return read_manifest(path, root, ("id", "audio"), self._options)
        return []

    def _references(self, utterances: list[Utterance], translator: Translator) -> dict[int, str]:
        """By row, for those that are scored."""
        if self.references or not any(row.tgt_text for row in utterances):
            return self._reference_file(len(utterances))
        wanted = self._wanted(translator)
        others = {spelt_as_in(translator.languages, row.tgt_lang) for row in utterances if row.tgt_lang} - {wanted}
        if wanted and others:
            caution(f"the scores compare {wanted} with references in {', '.join(sorted(others))}.")
        if blank := [row.place for row in utterances if not row.tgt_text]:
            caution(listed(f"{len(blank):,} of {len(utterances):,} rows have no tgt_text, and are not scored:", blank))
        return {number: row.tgt_text for number, row in enumerate(utterances) if row.tgt_text}

    def _reference_file(self, count: int) -> dict[int, str]:
        if not self.references:
            return {}
        lines = self._lines(Path(self.references).expanduser())
        require(
            len(lines) == count,
            f"references={self.references} has {len(lines)} lines, but the input has {count}.",
        )
        return dict(enumerate(lines))

    def _default_language(self, translator: Translator) -> str:
        first, *others = translator.languages
        if others and not self.infer_target_lang:
            note(f"Writing {first}; infer_target_lang can also be {', '.join(others)}.")
        return self._wanted(translator) or first

    def _from_speech(self, translator: Translator, utterances: list[Utterance], decoding: Decoding) -> list[str]:
        named = [self.infer_target_lang or row.tgt_lang for row in utterances]
        default = "" if all(named) else self._default_language(translator)
        languages = [spelt_as_in(translator.languages, language or default) for language in named]
        strange = [
            row.described(f"has tgt_lang {language}, which is unknown to this model")
            for row, language in zip(utterances, languages, strict=True)
            if language not in translator.languages
        ]
        bad, long = screen(utterances, self.max_source_positions)
        fixes = ["Cut long ones up, or raise the limit."] * bool(long)
        fixes += [f"Set infer_target_lang to one of: {', '.join(translator.languages)}."] * bool(strange)
        report_unusable(bad, self.skip_bad_audio, "skip_bad_audio", long + strange, " ".join(fixes))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            write_features(Path(scratch), [row.recording for row in utterances], translator.rate_limit)
            return translator.from_speech(FeatureStore(Path(scratch)), languages, decoding)

    def _from_text(self, translator: Translator, sentences: list[str], decoding: Decoding) -> list[str]:
        encoded, limit = translator.source.encode(sentences), self.max_positions_text
        long = [f"line {n}: {len(ids) + 1} tokens" for n, ids in enumerate(encoded, start=1) if len(ids) + 1 > limit]
        require(
            not long,
            f"{self.input}, {'; '.join(long)}, over max_positions_text={limit}. "
            "Put one sentence on a line, or raise the limit.",
        )
        return translator.from_text(encoded, self._default_language(translator), decoding)


def _is_from_an_earlier_release(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith((b"id\thypothesis", b'{\n  "wer"'))


def _write_table(path: Path, rows: list[tuple[str, ...]]) -> None:
    write_text(path, "".join("\t".join(cell.replace("\t", " ") for cell in row) + "\n" for row in rows))


def _natural(name: Path) -> tuple[list[list[str | int]], Path]:
    """The order of a file manager: 2.wav before 10.wav, whatever the case."""
    parts = (re.split(r"(\d+)", part.casefold()) for part in (*name.parent.parts, name.stem))
    return [[int(run) if place % 2 else run for place, run in enumerate(runs)] for runs in parts], name


def _in_folder(folder: Path) -> list[Utterance]:
    """In natural order. An id is the path without its suffix, unless that would give two files one id."""
    names = sorted((file.relative_to(folder) for file in folder.rglob("*") if not file.is_dir()), key=_natural)
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    audio = [name for name in names if name.suffix.lower() in AUDIO_SUFFIXES]
    require(audio, f"input={folder} has no file that ends in {', '.join(AUDIO_SUFFIXES)}.")
    if others := sorted(set(names) - set(audio)):
        warn(f"{len(others)} files in {folder} are passed over for their suffix, such as {others[0]}.")
    stems = [name.with_suffix("") for name in audio]
    ids = stems if len(set(stems)) == len(stems) else audio
    return [
        Utterance(_one_field(label.as_posix()), Recording(folder / name))
        for label, name in zip(ids, audio, strict=True)
    ]


def _one_field(name: str) -> str:
    """A file's name as text that keeps to its column."""
    return printable(name.encode(errors="replace").decode()).replace("\t", " ").replace("\n", " ")
