import codecs
import zipfile

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from babylm.errors import UserError
from babylm.speech.audio import read_features
from babylm.speech.features import log_mel
from babylm.speech.manifest import Recording, read_manifest
from tests.speech.toy import HEADER, load, spoken, write_lines, write_manifest


def features_of(path, samples, rate, rate_limit=16000):
    soundfile.write(path, samples, rate)
    return read_features(Recording(path), rate_limit)[0]


@pytest.mark.parametrize("hertz", [440, 1000, 6000])
def test_a_second_of_a_tone_gives_98_frames_that_peak_in_its_mel_bin(hertz):
    features = log_mel(np.sin(2 * np.pi * hertz * np.arange(16000) / 16000), 16000)
    low, tone, high = np.log(1 + np.array([20, hertz, 8000]) / 700)
    assert features.shape == (1 + (16000 - 400) // 160, 80)
    assert features.mean(axis=0).argmax() == round((tone - low) / (high - low) * 81) - 1


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_format_channels_rate_and_gain_barely_change_the_features(tmp_path, name, channels, rate):
    original = features_of(tmp_path / "original.wav", spoken("blue"), 8000, 8000)
    samples = 0.2 * resample_poly(spoken("blue"), rate, 8000)
    copy = features_of(tmp_path / name, np.stack([0 * samples, samples][-channels:], axis=1), rate, 8000)
    assert np.abs(copy - original).mean() < 0.02
    assert (original.mean(), original.std()) == pytest.approx((0, 1), abs=1e-4)


def test_bands_that_training_never_had_are_removed_and_others_are_kept(tmp_path):
    samples = resample_poly(spoken("blue"), 2, 1)
    whistled = samples + 0.2 * np.sin(2 * np.pi * 6000 * np.arange(len(samples)) / 16000)
    for limit, differs in [(8000, False), (16000, True)]:
        first, second = (features_of(tmp_path / "a.wav", x, 16000, limit) for x in (samples, whistled))
        assert (np.abs(first - second).mean() > 0.05) == differs


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_lossy_formats_are_read(tmp_path, name):
    original, copy = (features_of(tmp_path / file, spoken("blue"), 8000) for file in ("a.wav", name))
    assert np.corrcoef(original.ravel(), copy[: len(original)].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("samples", [np.zeros(4000), np.full(4000, 0.5), np.array([0.1]), spoken("red")[:50]])
@pytest.mark.parametrize("rate", [8000, 44100])
def test_silent_and_very_short_clips_give_finite_features(tmp_path, samples, rate):
    features = features_of(tmp_path / "a.wav", samples, rate)
    assert len(features) >= 1 and np.abs(features).max() < 100


def test_npy_files_and_slices_of_a_zip_give_the_features_of_their_audio(tmp_path):
    expected = features_of(tmp_path / "a.flac", spoken("red"), 8000)
    np.save(tmp_path / "a.npy", 3 * expected + 7)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in ("a.npy", "a.flac"):
            archive.write(tmp_path / name, name)
    slices = [f"all.zip:{i.header_offset + 30 + len(i.filename)}:{i.file_size}" for i in archive.infolist()]
    write_manifest(tmp_path / "m.tsv", [["x", audio, 1, "red"] for audio in ["a.npy", *slices]], HEADER[:4])
    store = load(tmp_path, train=["m.tsv"])[0].speech[0].features
    assert store.lengths.tolist() == [30] * 3
    for row in range(3):
        np.testing.assert_allclose(store[row], expected, atol=0.005)


def test_features_are_computed_once_and_again_when_the_audio_changes(tmp_path, capsys):
    write_manifest(tmp_path / "m.tsv", [["x", "a.wav", 1, "red"]], HEADER[:4])
    runs = []
    for word in ("red", "red", "blue"):
        soundfile.write(tmp_path / "a.wav", spoken(word), 8000)
        fingerprint = load(tmp_path, train=["m.tsv"])[0].fingerprint
        runs.append(("Computing" in capsys.readouterr().out, fingerprint))
    assert [computed for computed, _ in runs] == [True, False, True]
    assert runs[0][1] == runs[1][1] != runs[2][1]


def test_all_bad_audio_is_listed_at_once_with_its_line_or_skipped(tmp_path, toy, capsys):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not a sound")
    soundfile.write(tmp_path / "header.wav", np.zeros(0), 8000)
    np.save(tmp_path / "narrow.npy", np.zeros((5, 40)))
    np.save(tmp_path / "nan.npy", np.full((5, 80), np.nan))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    bad = {
        **{"gone.wav": "is missing", "empty.wav": "is empty", "header.wav": "is empty"},
        **{"text.wav": "is not readable", "narrow.npy": "holds float64 [5, 40]", "nan.npy": "holds NaN"},
        "": "is a folder: the audio field is blank",
        **{"pickle.npy": "is not a readable .npy", "text.wav:5:100": "reaches past the end"},
    }
    for name in ("m.tsv", "v.tsv"):
        write_manifest(tmp_path / name, [["x", audio, 1, "red"] for audio in [toy / "0.wav", *bad]], HEADER[:4])
    with pytest.raises(UserError, match=r"18 recordings .*data\.skip_bad_audio=true") as error:
        load(tmp_path, train=["m.tsv"], valid=["v.tsv"])
    data, _ = load(tmp_path, train=["m.tsv"], valid=["v.tsv"], skip_bad_audio=True)
    for text in (str(error.value), capsys.readouterr().err):
        for line, (audio, problem) in enumerate(bad.items(), start=3):
            assert all(f"{name}.tsv, line {line}: {tmp_path / audio} {problem}" in text for name in "mv")
    assert data.speech[0].rows.tolist() == data.valid[0].rows.tolist() == [0]
    assert data.left_out == {"bad audio": 18}


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"), (b"", "utf-16", "\r\n")],
)
def test_a_manifest_means_its_text_literally_however_it_was_saved(tmp_path, mark, encoding, end):
    texts = ["null", "NA", '"open quote', 'say "fünf"', "one\u2028line", "back\\tslash"]
    lines = ["id\taudio\tn_frames\ttgt_text", *(f"007\ta.wav\t1\t{text}" for text in texts), "", ""]
    (tmp_path / "m.tsv").write_bytes(mark + end.join(lines).encode(encoding))
    rows = read_manifest(tmp_path / "m.tsv")
    assert [(row.id, row.recording.path, row.tgt_text) for row in rows] == [
        ("007", tmp_path / "a.wav", text) for text in texts
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["id\taudio\tn_frames", "a\ta.wav\t1"], "line 1: the header lacks the column tgt_text"),
        (["id,audio,n_frames,tgt_text"], "line 1: .* separated by tabs"),
        (["id\taudio\tn_frames\ttgt_text", "", "a\ta.wav\t1"], "line 3: 3 fields"),
        (["id\taudio\tn_frames\ttgt_text", "a\ta.wav\t1\ta\ttab"], "line 2: 5 fields"),
        (["id\taudio\tn_frames\ttgt_text\taudio"], "line 1: the column audio is there twice"),
        (["id\taudio\tn_frames\ttgt_text"], "no rows"),
    ],
)
def test_a_malformed_manifest_is_refused_with_its_line(tmp_path, lines, message):
    with pytest.raises(UserError, match=rf"m\.tsv.*{message}"):
        read_manifest(write_lines(tmp_path / "m.tsv", lines))


def test_audio_root_encoding_and_tgt_lang_describe_a_manifest_from_elsewhere(tmp_path, toy):
    (tmp_path / "m.tsv").write_bytes("id\taudio\tn_frames\ttgt_text\nx\t1.wav\t9\tgrün\n".encode("cp1252"))
    data, _ = load(tmp_path, train=["m.tsv"], audio_root=str(toy), encoding="cp1252", tgt_lang="de")
    features, _, tag, target = data.speech[0].example(0)
    assert (len(features), data.target.symbols[tag], data.target.decode(target[:-1])) == (21, "<lang:de>", "grün")


def test_validation_in_a_language_that_training_lacks_is_refused(toy):
    with pytest.raises(UserError, match=r"test_de\.tsv, line 2: .* de, only en"):
        load(toy, train=["train.tsv"], valid=["test_de.tsv"])


def test_long_real_utterances_take_their_length_from_the_audio(real_data, tmp_path):
    path = real_data / "speech/librispeech/manifest.tsv"
    samples = [soundfile.info(row.recording.path).frames for row in read_manifest(path)]
    data, _ = load(tmp_path, train=[path])
    assert data.speech[0].widths.tolist() == [1 + (count - 400) // 160 for count in samples]
    assert data.rate_limit == 16000
