"""python -m babylm.speech.train: one model that recognises speech, and translates speech and text."""

from omegaconf import DictConfig

from babylm.cli.command import command
from babylm.cli.job import run_job
from babylm.speech.extra import require_speech_extra


@command("speech_train")
def main(config: DictConfig) -> None:
    require_speech_extra()
    run_job(config, "babylm.cli.speech.SpeechJob")


if __name__ == "__main__":
    main()
