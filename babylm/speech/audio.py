"""Turns a recording, in any of the forms that manifests name, into normalised features."""

import io
import os
import unicodedata
from pathlib import Path

import numpy as np
import soundfile

from babylm.speech.features import MEL_BINS, SAMPLE_RATE, frames_in, log_mel, normalised
from babylm.speech.manifest import Recording

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".npy")


class BadAudio(Exception):
    """Says what is wrong with a recording, as the end of a sentence that starts with its name."""


def read_bytes(recording: Recording) -> bytes:
    path = recording.path
    if not os.path.exists(path):
        # Manifests are read as NFC, and names that were written on a Mac are decomposed.
        path = Path(unicodedata.normalize("NFD", str(path)))
    if os.path.isdir(path):
        raise BadAudio("is a folder: the audio field is blank, or names no file")
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            offset, length = recording.span or (0, size)
            if offset + length > size:
                raise BadAudio(f"reaches past the end of the archive, which has {size} bytes")
            file.seek(offset)
            return file.read(length)
    except FileNotFoundError:
        raise BadAudio("is missing") from None
    except (OSError, ValueError) as error:
        raise BadAudio(f"cannot be read ({getattr(error, 'strerror', error)})") from None


def read_features(recording: Recording, rate_limit: int = SAMPLE_RATE) -> tuple[np.ndarray, int]:
    """Features [frames, 80], and the sample rate whose bands they can hold."""
    values, rate = _decoded(recording)
    if rate is None:
        return normalised(values), SAMPLE_RATE
    return normalised(log_mel(values.mean(axis=1), rate, rate_limit)), min(rate, rate_limit)


def count_frames(recording: Recording) -> int:
    """Finds all that `read_features` would find wrong, in a small part of its time."""
    values, rate = _decoded(recording)
    return len(values) if rate is None else frames_in(len(values), rate)


def _decoded(recording: Recording) -> tuple[np.ndarray, int | None]:
    """Samples [n, channels] and their rate, or stored features and None."""
    content = read_bytes(recording)
    if not content:
        raise BadAudio("is empty")
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _stored_features(content), None
    try:
        samples, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    except (soundfile.SoundFileError, ValueError, MemoryError) as error:
        reason = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadAudio(f"is not readable as WAV, FLAC, MP3, OGG or .npy ({reason})") from None
    _require_numbers(samples)
    return samples, rate


def _stored_features(content: bytes) -> np.ndarray:
    try:
        features = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise BadAudio(f"is not a readable .npy file ({error})") from None
    if features.ndim != 2 or features.shape[1] != MEL_BINS or features.dtype.kind not in "fiu":
        raise BadAudio(f"holds {features.dtype} {list(features.shape)}, not numbers [frames, {MEL_BINS}]")
    _require_numbers(features)
    return features


def _require_numbers(values: np.ndarray) -> None:
    if not values.size:
        raise BadAudio("is empty")
    if not np.isfinite(values).all():
        raise BadAudio("holds NaN or infinite values")
