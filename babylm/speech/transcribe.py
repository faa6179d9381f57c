"""python -m babylm.speech.transcribe: recognise or translate speech, or translate text."""

from omegaconf import DictConfig

from babylm.cli.command import command
from babylm.config.building import checked, plain
from babylm.speech.extra import require_speech_extra


@command("speech_transcribe")
def main(config: DictConfig) -> None:
    settings = plain(config)
    require_speech_extra()
    from babylm.speech.transcription import Transcription
    from babylm.speech.translator import Decoding

    decoding = checked(Decoding, {key: settings.pop(key) for key in Decoding.__annotations__}, "")
    checked(Transcription, settings, "").run(decoding)


if __name__ == "__main__":
    main()
