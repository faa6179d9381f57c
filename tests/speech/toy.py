"""A language of four words, each spoken as a pair of tones."""

import struct

import numpy as np
import soundfile
import torch

from babylm.speech.datamodule import BatchSource, SpecAugment
from babylm.speech.model import JointModel, ModelSettings
from babylm.speech.preparation import prepare
from babylm.speech.settings import DataSettings

TONES = {"red": (300, 1500), "green": (1500, 300), "blue": (700, 2800), "black": (2800, 700)}
WORDS = list(TONES)
GERMAN = {"red": "rot", "green": "grün", "blue": "blau", "black": "schwarz"}
FRENCH = {"red": "rouge", "green": "vert", "blue": "bleu", "black": "noir"}
HEADER = ["id", "audio", "n_frames", "tgt_text", "src_text", "tgt_lang"]
TINY = {
    **{"hidden_size": 32, "heads": 2, "feedforward_size": 64, "conv_channels": 4},
    **{"speech_layers": 2, "text_layers": 2, "shared_layers": 1, "decoder_layers": 1},
}


def spoken(word, frames=30, seed=0):
    """Samples at 8 kHz that give exactly `frames` frames."""
    rng = np.random.default_rng(seed)
    count = 200 + 80 * (frames - 1)
    pitch = np.where(np.arange(count) < count / 2, *TONES[word]) * rng.uniform(0.95, 1.05)
    tone = np.sin(2 * np.pi * np.cumsum(pitch) / 8000) * np.hanning(count) ** 0.5
    return 0.3 * tone + rng.normal(0, 0.003, count)


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_manifest(path, rows, header=HEADER):
    return write_lines(path, ["\t".join(map(str, row)) for row in [header, *rows]])


def write_pair(folder, pair, sources, targets):
    for language, lines in zip(pair.split("-"), (sources, targets), strict=True):
        write_lines(folder / f"train.{pair}.{language}", lines)


def write_binarised(path, sentences, code=8, version=1, magic=b"MMIDIDX\0\0"):
    item = {4: "i", 5: "q", 8: "H", 9: "I"}.get(code, "H")
    chunks = [struct.pack(f"<{len(ids)}{item}", *ids) for ids in sentences]
    offsets = [sum(map(len, chunks[:i])) for i in range(len(chunks))]
    count = len(sentences)
    index = struct.pack(f"<QBQ{count}i{count}q", version, code, count, *map(len, sentences), *offsets)
    path.with_name(f"{path.name}.idx").write_bytes(magic + index)
    path.with_name(f"{path.name}.bin").write_bytes(b"".join(chunks))


def write_toy(folder):
    """Take i has 20 + i frames. train.tsv has 40 takes, train_de.tsv the first 10, and test*.tsv 8 others."""
    rows = []
    for take in range(48):
        word = WORDS[take % 4]
        samples = spoken(word, 20 + take % 40, take)
        soundfile.write(folder / f"{take}.wav", samples, 8000)
        rows.append([f"take{take}", f"{take}.wav", len(samples), word, word, "en"])
    german = [[*row[:3], GERMAN[row[3]], row[4], "de"] for row in rows]
    for name, part in {"train": rows[:40], "train_de": german[:10]}.items():
        write_manifest(folder / f"{name}.tsv", part)
    for name, part in {"test": rows[40:], "test_de": german[40:]}.items():
        write_manifest(folder / f"{name}.tsv", part)
    for pair, words, count in [("en-de", GERMAN, 90), ("en-fr", FRENCH, 10)]:
        lines = [[WORDS[(i + j) % 4] for j in range(1 + i % 5)] for i in range(count)]
        write_pair(folder / "text", pair, map(" ".join, lines), (" ".join(map(words.get, x)) for x in lines))
    return folder


def load(folder, seed=0, spec_augment=None, **keys):
    """The prepared data and its batches. `train` and `valid` are names in `folder`."""
    for key in {"train", "valid"} & keys.keys():
        keys[key] = [str(folder / name) for name in keys[key]]
    if "langpairs" in keys:
        keys.setdefault("parallel_text_data", str(folder / "text"))
    settings = DataSettings(**keys)
    data = prepare(settings, 4000, folder / "cache")
    return data, BatchSource(data, settings, spec_augment or SpecAugment(), seed)


def tiny_model(source_size=12, target_size=12, seed=0, **settings):
    torch.manual_seed(seed)
    return JointModel(ModelSettings(**TINY | settings), source_size, target_size).eval()
