"""The check that the speech commands' optional libraries are there."""

import importlib

from babylm.errors import UserError


def require_speech_extra() -> None:
    missing = []
    for name in ("soundfile", "soxr", "jiwer", "sacrebleu", "sentencepiece"):
        try:
            importlib.import_module(name)
        except (ImportError, OSError):
            missing.append(name)
    if missing:
        raise UserError(f"the speech commands need {', '.join(missing)}. Run: pip install {' '.join(missing)}")
