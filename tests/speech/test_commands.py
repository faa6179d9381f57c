import json
import os
import shutil
import signal
import time

import pytest
import soundfile
import torch
from safetensors.torch import load_file
from scipy.signal import resample_poly

from tests.commands import Running, call, run
from tests.speech.toy import GERMAN, TINY, WORDS, write_lines, write_manifest

pytestmark = pytest.mark.slow

TRAIN, TRANSCRIBE = "babylm.speech.train", "babylm.speech.transcribe"


def small(toy, *more):
    model = [f"model.{key}={value}" for key, value in TINY.items()]
    return [*model, f"cache_dir={toy / 'cache'}", "logger=none", "optimizer.lr=6e-3", *more]


def text(toy):
    return [f"data.parallel_text_data={toy / 'text'}", "data.langpairs=[en-de,en-fr]"]


def joint(toy, *more):
    manifests = [f"data.train=[{toy / 'train.tsv'},{toy / 'train_de.tsv'}]", f"data.valid={toy / 'test.tsv'}"]
    return small(toy, *manifests, *text(toy), *more)


def weights(folder):
    return load_file(folder / "model/model.safetensors")


def metrics(folder, name):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if name in row]


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    keys = ["data.max_tokens=400", "data.max_tokens_text=200", "trainer.max_epochs=40", "run_dir=run"]
    call(TRAIN, *joint(toy, *keys), cwd=folder).succeeded()
    return folder / "run"


@pytest.fixture
def transcribe(trained, tmp_path):
    def decode(source, *keys, model=trained):
        return call(TRANSCRIBE, f"model_path={model}", f"input={source}", "output_dir=out", *keys, cwd=tmp_path)

    return decode


def hypotheses(folder):
    header, *lines = (folder / "out/hypotheses.tsv").read_text(encoding="utf-8").splitlines()
    assert header == "id\thypothesis"
    return [tuple(line.split("\t")) for line in lines]


def scores(folder):
    return json.loads((folder / "out/scores.json").read_text())


def test_a_run_learns_and_leaves_the_usual_folder(trained):
    summary = json.loads((trained / "summary.json").read_text())
    assert (summary["task"], summary["valid/wer"]) == ("speech", 0)
    assert metrics(trained, "valid/wer")[0] >= 100
    assert "valid/wer" in (trained / "report.html").read_text(encoding="utf-8")
    assert torch.load(trained / "checkpoints/last.ckpt", weights_only=True)["global_step"] == summary["steps"]


def test_one_model_recognises_and_translates_a_manifest_in_its_order(toy, tmp_path, transcribe):
    english = [(f"take{take}", WORDS[take % 4]) for take in range(40, 48)]
    german = [(name, GERMAN[word]) for name, word in english]
    transcribe(toy / "test.tsv").succeeded()
    assert hypotheses(tmp_path) == english
    assert scores(tmp_path).keys() == {"wer", "bleu", "chrf"} and scores(tmp_path)["wer"] == 0

    transcribe(toy / "test_de.tsv").refused("overwrite=true")
    transcribe(toy / "test_de.tsv", "overwrite=true", "batch_size=1").succeeded()
    assert (hypotheses(tmp_path), scores(tmp_path)["wer"]) == (german, 0)

    result = transcribe(toy / "test.tsv", "overwrite=true", "infer_target_lang=de").succeeded()
    assert (hypotheses(tmp_path), scores(tmp_path)["wer"]) == (german, 100)
    assert "references in en" in result.stderr


def test_a_recording_gets_one_transcript_in_any_format_at_any_rate(toy, tmp_path, transcribe):
    expected = {}
    for take, word in enumerate(WORDS, start=44):
        (tmp_path / "clips" / word).mkdir(parents=True)
        for rate in (8000, 16000, 44100):
            samples = resample_poly(soundfile.read(toy / f"{take}.wav")[0], rate, 8000)[:, None]
            for channels, suffix in [(1, "wav"), (2, "wav"), (1, "flac"), (2, "flac")]:
                name = f"{word}/{rate}_{channels}.{suffix}"
                soundfile.write(tmp_path / "clips" / name, samples.repeat(channels, axis=1), rate)
                expected[name] = word
    transcribe("clips").succeeded()
    # Folders by name, rates by size, and .flac before .wav.
    order = sorted(expected, key=lambda name: (name.split("/")[0], int(name.split("/")[1].split("_")[0]), name))
    assert hypotheses(tmp_path) == [(name, expected[name]) for name in order]
    assert not (tmp_path / "out/scores.json").exists()


def test_a_copy_of_the_model_folder_decodes_a_single_file(toy, tmp_path, trained, transcribe):
    shutil.copytree(trained / "model", tmp_path / "copy")
    transcribe(toy / "41.wav", "infer_target_lang=de", model="copy").succeeded()
    assert hypotheses(tmp_path) == [("41", "grün")]

    config = tmp_path / "copy/speech_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 2}))
    transcribe(toy / "41.wav", "overwrite=true", model="copy").refused("newer")


def test_a_text_file_is_translated_line_by_line_up_to_the_length_limit(tmp_path, transcribe):
    write_lines(tmp_path / "in.txt", ["red green", "", "blue"])
    (tmp_path / "ref.txt").write_bytes("rot grün\n\nblau\n".encode("cp1252"))
    keys = ["infer_target_lang=de", "references=ref.txt", "encoding=cp1252", "overwrite=true"]
    transcribe("in.txt", *keys).succeeded()
    assert (hypotheses(tmp_path), scores(tmp_path)["wer"]) == ([("1", "rot grün"), ("2", ""), ("3", "blau")], 0)
    transcribe("in.txt", *keys, "max_length_ratio=0", "max_length_extra=1", "beam=1").succeeded()
    assert hypotheses(tmp_path)[0] == ("1", "rot")
    transcribe("in.txt", *keys, "max_positions_text=2").refused("line 1", "3 tokens")


def test_bad_audio_stops_transcription_unless_it_is_skipped(toy, tmp_path, transcribe):
    write_manifest(tmp_path / "m.tsv", [["a", "gone.wav"], ["b", "40.wav"]], ["id", "audio"])
    result = transcribe("m.tsv", f"audio_root={toy}")
    result.refused("skip_bad_audio=true")
    assert "m.tsv, line 2" in result.stderr
    transcribe("m.tsv", f"audio_root={toy}", "skip_bad_audio=true").succeeded()
    assert hypotheses(tmp_path) == [("a", ""), ("b", "red")]


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("infer_target_lang=cs", ["cs", "en, de, fr"]),
        ("max_source_positions=26", ["47.wav has 27 frames"]),
        ("model_path=.", ["not a run of babylm.speech.train"]),
    ],
)
def test_a_mistake_in_transcribing_is_one_line_and_writes_nothing(toy, tmp_path, transcribe, key, words):
    transcribe(toy / "test.tsv", key).refused(*words)
    assert not (tmp_path / "out").exists()


def test_text_alone_trains_a_model_that_refuses_speech(toy, tmp_path, transcribe):
    call(TRAIN, *small(toy, *text(toy), "trainer.max_epochs=60", "run_dir=run"), cwd=tmp_path).succeeded()
    losses = metrics(tmp_path / "run", "train/loss")
    assert losses[-1] < 0.6 * losses[0]
    transcribe(toy / "test.tsv", model="run").refused("trained on no speech")


def test_bad_data_is_named_before_a_run_starts(toy, tmp_path):
    write_manifest(tmp_path / "m.tsv", [["a", "a.wav", 1]], ["id", "audio", "n_frames"])
    call(TRAIN, *small(toy, "data.train=m.tsv", "run_dir=run"), cwd=tmp_path).refused("line 1", "tgt_text")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("arguments", [[TRAIN], [TRANSCRIBE, "model_path=a", "input=b", "output_dir=c"]])
def test_without_the_extra_the_commands_say_what_to_install(tmp_path, arguments):
    write_lines(tmp_path / "jiwer.py", ["raise ModuleNotFoundError('jiwer')"])
    run(*arguments, cwd=tmp_path).refused("jiwer", "pip install jiwer")


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(toy, tmp_path, transcribe):
    keys = joint(toy, "trainer.max_steps=60", "checkpoint.every_steps=7", "trainer.log_every_n_steps=1")
    keys += ["data.batch_size=8", "data.sampling_alpha=0.5", "data.text_sample_ratio=0.5"]
    keys += ["data.mask_text_ratio=0.2", "guide_alpha=0.5", "guide_after_steps=30"]
    call(TRAIN, *keys, "run_dir=whole", cwd=tmp_path).succeeded()

    running = Running(TRAIN, *keys, "run_dir=killed", cwd=tmp_path)
    while running.process.is_alive() and not (tmp_path / "killed/checkpoints/last.ckpt").exists():
        time.sleep(0.005)
    os.killpg(running.process.pid, signal.SIGKILL)
    running.wait()
    transcribe(toy / "test.tsv", model="killed").refused("not finished")
    shutil.copytree(toy / "text", tmp_path / "moved")
    keys.append("data.parallel_text_data=moved")
    resumed = call(TRAIN, *keys, "run_dir=killed", "data.num_workers=1", cwd=tmp_path).succeeded()
    assert "Continuing" in resumed.stdout
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert metrics(tmp_path / "killed", "train/loss") == metrics(tmp_path / "whole", "train/loss")


def test_two_processes_train_on_both_kinds_of_batch_as_one_process_does(toy, tmp_path):
    # Some speech batches have one row, so that a rank is left without any.
    keys = joint(toy, "data.max_tokens=100", "data.max_tokens_text=20", "data.batches_per_update=2")
    keys += ["data.update_mix_data=true", "model.dropout=0", "optimizer.eps=1e-4"]
    keys += ["trainer.max_steps=16", "trainer.log_every_n_steps=1", "trainer.accelerator=cpu"]
    for devices in (1, 2):
        call(TRAIN, *keys, f"trainer.devices={devices}", f"run_dir=on{devices}", cwd=tmp_path).succeeded()
    one, two = tmp_path / "on1", tmp_path / "on2"
    assert {0, 1} < set(metrics(two, "train/speech_share"))
    for name in ("train/loss", "valid/loss", "valid/wer"):
        assert metrics(two, name) == pytest.approx(metrics(one, name), rel=1e-4)
    torch.testing.assert_close(weights(two), weights(one), atol=1e-4, rtol=0)


def test_a_run_of_two_steps_has_not_diverged(toy, tmp_path):
    assert "diverged" not in call(TRAIN, *joint(toy, "trainer.max_steps=2"), cwd=tmp_path).succeeded().output
