"""python -m babylm.speech.transcribe: recognise or translate speech, or translate text."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.config.building import checked, plain
from babylm.speech.extra import require_speech_extra

if TYPE_CHECKING:
    from babylm.speech.transcription import Transcript


@library_call
def transcribe(config: DictConfig) -> "Transcript":
    """Decode `input`, and return the hypotheses and scores that are written to `output_dir`."""
    settings = plain(config)
    require_speech_extra()
    from babylm.models.cpu import sharing_cores
    from babylm.speech.transcription import Transcription
    from babylm.speech.translator import Decoding

    decoding = checked(Decoding, {key: settings.pop(key) for key in Decoding.__annotations__}, "")
    with sharing_cores():
        return checked(Transcription, settings, "").run(decoding)


main = command("speech_transcribe")(transcribe)

if __name__ == "__main__":
    main()
