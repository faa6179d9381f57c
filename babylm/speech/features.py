"""Log-mel features that depend little on a recording's gain, sample rate and bit depth."""

import functools

import numpy as np
import soxr
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

MEL_BINS = 80
SAMPLE_RATE = 16_000
_WINDOW, _HOP, _FFT = 400, 160, 512
# 60 dB under the loudest bin. Without it, the log would magnify rounding noise in bands that hold nothing.
_RELATIVE_FLOOR = 1e-6


@functools.cache
def _filters() -> np.ndarray:
    return mel_filter_bank(_FFT // 2 + 1, MEL_BINS, 20.0, SAMPLE_RATE / 2, SAMPLE_RATE, mel_scale="htk")


def frames_in(samples: int, rate: int) -> int:
    return 1 + max(0, round(samples * SAMPLE_RATE / rate) - _WINDOW) // _HOP


def log_mel(samples: np.ndarray, rate: int, rate_limit: int = SAMPLE_RATE) -> np.ndarray:
    """Features [frames, 80] of mono samples, with one frame at least.

    Audio sampled faster than `rate_limit` loses the bands above half of that rate.
    """
    if rate > rate_limit:
        samples, rate = soxr.resample(samples, rate, rate_limit), rate_limit
    if len(samples):
        samples = samples - samples.mean()
    if rate != SAMPLE_RATE:
        samples = soxr.resample(samples, rate, SAMPLE_RATE)
    samples = np.pad(samples, (0, max(0, _WINDOW - len(samples))))
    power = spectrogram(
        samples,
        window_function(_WINDOW, "hann"),
        frame_length=_WINDOW,
        hop_length=_HOP,
        fft_length=_FFT,
        power=2.0,
        center=False,
        mel_filters=_filters(),
        dtype=np.float64,
    ).T
    return np.log(power + _RELATIVE_FLOOR * power.max())


def normalised(features: np.ndarray) -> np.ndarray:
    """Mean 0 and variance 1 over the utterance. One scale for all bins, so that an empty band stays flat."""
    centred = features.astype(np.float64) - features.mean(dtype=np.float64)
    return (centred / max(centred.std(), 1e-3)).astype(np.float32)
