import pytest
from hydra import compose, initialize_config_dir

from babylm.config import CONF
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.errors import UserError
from tests.hub import serve

NAMES = ["BabyLM-community/BabyLM-2026-Strict-Small", "BabyLM-community/BabyLM-2026-Strict"]
SOURCES = ["bnc_spoken", "childes", "gutenberg", "open_subtitles", "simple_wiki", "switchboard"]


def files(name):
    texts = {f"{s}.train.txt": "".join(f"{name} {s} {n}\n" for n in range(50)).encode() for s in SOURCES}
    return {"README.md": b"About", ".gitattributes": b"*", **texts}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve({name: files(name) for name in NAMES} | {"other/tables": {"a.csv": b"a"}}) as hub:
        hub.redirect(monkeypatch, tmp_path)
        yield hub


@pytest.mark.parametrize(("option", "name"), [("strict_small", NAMES[0]), ("strict", NAMES[1])])
def test_an_official_corpus_is_downloaded_once(option, name, hub, tmp_path):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        corpus = load_corpus(CorpusSettings(compose("prepare", [f"data={option}"]).data.name), tmp_path)
    assert [source.name for source in corpus.train] == [f"{source}.train.txt" for source in SOURCES]
    lines = {*corpus.train[1].lines(), *corpus.valid[1].lines()}
    assert lines == {f"{name} childes {number}" for number in range(50)}
    assert not any("README" in path for path in hub.requests)
    hub.requests.clear()
    assert load_corpus(CorpusSettings(name), tmp_path).train[0].fingerprint == corpus.train[0].fingerprint
    assert not hub.requests


def test_data_train_replaces_the_download(hub, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    assert load_corpus(CorpusSettings(NAMES[0], train=tmp_path / "a.txt"), tmp_path).train[0].name == "a.txt"
    assert not hub.requests


@pytest.mark.parametrize(("name", "cause"), [("no/such", "HTTP 404"), ("other/tables", "no file like")])
def test_a_data_set_without_the_text_points_to_data_train(name, cause, hub, tmp_path):
    with pytest.raises(UserError, match=f"{name}.*{cause}.*data.train="):
        load_corpus(CorpusSettings(name), tmp_path)


def test_offline_the_message_points_to_data_train(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"cannot be reached.*data\.train="):
        load_corpus(CorpusSettings(NAMES[0]), tmp_path)


def test_half_a_download_is_never_taken_for_the_corpus(hub, tmp_path):
    hub.refused.add("gutenberg.train.txt")
    with pytest.raises(UserError, match=r"HTTP 403.*data\.train="):
        load_corpus(CorpusSettings(NAMES[0]), tmp_path)
    hub.refused.clear()
    assert len(load_corpus(CorpusSettings(NAMES[0]), tmp_path).train) == 6


def test_a_revision_pins_the_text_and_its_commit_is_known_without_the_network(hub, tmp_path):
    hub.older[NAMES[0], "v1"] = "a" * 40, {"old.train": b"one\ntwo\n"}
    for revision in ("v1", "a" * 40, "v1"):
        hub.requests.clear()
        corpus = load_corpus(CorpusSettings(NAMES[0], revision=revision), tmp_path)
        assert (corpus.commit, corpus.train[0].name) == ("a" * 40, "old.train")
    assert not hub.requests
    assert load_corpus(CorpusSettings(NAMES[0]), tmp_path).commit.startswith("0123456789")
    with pytest.raises(UserError, match=r"data\.revision=v9: .* no such branch"):
        load_corpus(CorpusSettings(NAMES[0], revision="v9"), tmp_path)
