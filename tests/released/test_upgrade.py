import copy
from collections import defaultdict
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from babylm import UserError, load_config
from babylm.config import CONF
from babylm.config import upgrade as tables
from babylm.config.upgrade import earliest_form, upgrade
from babylm.files import read_yaml
from babylm.models.rotary import Rotary
from babylm.prepare import prepare

FIRST = read_yaml(Path(__file__).with_name("first_keys.yaml"))
ROTARY, CONCAT = "babylm.models.rotary.Rotary", "babylm.data.packing.ConcatPacking"


def class_keys(tree, found):
    if isinstance(tree, dict):
        if tree.get("_target_") not in (None, "???"):
            found[tree["_target_"]] |= tree.keys() - {"_target_"}
        for key in tree.keys() - {"hydra"}:
            class_keys(tree[key], found)


def shipped_classes(conf=CONF):
    found = defaultdict(set)
    for file in conf.rglob("*.yaml"):
        class_keys(read_yaml(file), found)
    return found


def dotted(config):
    """Deeper keys are the user's own, as those of data.languages are."""
    sections = {name: section for name, section in config.items() if isinstance(section, dict)}
    return {*config, *(f"{name}.{key}" for name, section in sections.items() for key in section)}


def command_keys(name, conf=CONF):
    """The keys of a command's config, less those that come with a class."""
    config = read_yaml(conf / f"{name}.yaml")
    config.pop("hydra", None)
    entries, keys = config.pop("defaults", ()), dotted(config)
    for entry in entries:
        if "@" in entry:
            file, _, package = entry.partition("@")
            keys |= dotted({package: read_yaml(conf / f"{file}.yaml")})
        elif isinstance(entry, str):
            keys |= set() if entry == "_self_" else command_keys(entry, conf)
        elif (group := next(iter(entry))) == "callbacks":
            keys.add(group)
        # A recipe, an optional group and an override only give values to keys from elsewhere.
        elif group != "experiment" and " " not in group:
            options = [read_yaml(file) for file in (conf / group).glob("*.yaml")]
            classless = [option for option in options if not option.get("_target_") and "defaults" not in option]
            keys |= {group}.union(*(dotted({group: option}) for option in classless))
    return keys


def test_upgrade_knows_every_shipped_class_and_each_key_that_it_has_gained():
    """A new key needs a line in ADDED, a moved class one in MOVED, and a new class one in first_keys.yaml."""
    first = [{"_target_": target, **dict.fromkeys(keys)} for target, keys in FIRST["classes"].items()]
    upgraded = upgrade({"sections": first})["sections"]
    assert {section.pop("_target_"): set(section) for section in upgraded} == shipped_classes()


@pytest.mark.parametrize("name", FIRST["commands"])
def test_upgrade_knows_each_key_that_a_command_has_gained(name):
    """A new key needs a line in ADDED."""
    first = OmegaConf.to_container(OmegaConf.from_dotlist([f"{key}=null" for key in FIRST["commands"][name]]))
    assert dotted(upgrade(first)) - {"sweep"} == command_keys(name)


def test_upgrade_changes_nothing_in_a_config_of_today():
    for name, keys in [("train", ["model=rotary_tiny", "packing=documents"]), ("speech.train", ["data.train=a.tsv"])]:
        config = OmegaConf.to_container(load_config(name, [*keys, "+sweep=null"]))
        assert upgrade(config) == config


def test_a_class_that_moved_twice_gets_its_keys_and_keeps_its_fingerprinted_form(monkeypatch):
    monkeypatch.setattr(tables, "MOVED", {"a.Net": "b.Net", "b.Net": "c.Net"})
    monkeypatch.setattr(tables, "ADDED", [("b.Net", "loops", 1), ("c.Net", "tied", False)])
    stored = {"model": {"_target_": "a.Net"}, "trainer": {"plugins": [{"_target_": "a.Net"}]}}
    before, today = copy.deepcopy(stored), {"_target_": "c.Net", "loops": 1, "tied": False}
    assert upgrade(stored) == {"model": today, "trainer": {"plugins": [today]}} and stored == before
    assert earliest_form(upgrade(stored)) == stored
    assert earliest_form({"model": today | {"loops": 2}}) == {"model": {"_target_": "a.Net", "loops": 2}}


def test_a_users_own_class_gets_none_of_our_keys():
    sections = {"model": {"_target_": "mine.Rotary"}, "optimizer": {"_target_": "mine.Muon"}}
    assert upgrade(sections) == sections


def test_a_users_file_may_name_a_class_that_has_moved(lab, tmp_path, monkeypatch):
    monkeypatch.setitem(tables.MOVED, "babylm.gone.Packing", CONCAT)
    (tmp_path / "packing").mkdir()
    (tmp_path / "packing/mine.yaml").write_text("_target_: babylm.gone.Packing\n")
    run = lab.whole(tmp_path / "run", "packing=mine", "trainer.max_steps=1", config_dir=tmp_path).run_dir
    assert read_yaml(run / "config.yaml")["packing"] == {"_target_": CONCAT}
    keys = [key for key in lab.settings("packing=mine") if key.startswith(("data.", "cache", "tokenizer", "packing"))]
    assert len(prepare(load_config("prepare", keys, tmp_path)).train.tokens) > 0


class Unlooped(Rotary):
    """Takes the keys that the released rotary_tiny.yaml had, and no others."""

    def __init__(
        self, vocab_size, outputs, max_seq_len, layers, width, heads, feed_forward, dropout, rotary_base, qk_norm,
        activation, zero_outputs, soft_cap, shortcut, values, unet, gate, unigram_bias,
    ):  # fmt: skip
        super().__init__(vocab_size, outputs, max_seq_len, layers=layers, width=width, heads=heads)


def test_a_users_class_in_place_of_ours_is_spared_the_new_keys_unless_they_are_set(lab, tmp_path):
    keys = ("model=rotary_tiny", f"model._target_={__name__}.Unlooped")
    lab.module(tmp_path / "run", *keys)
    assert read_yaml(tmp_path / "run/config.yaml")["model"].keys() == {"_target_", *FIRST["classes"][ROTARY]}
    with pytest.raises(UserError, match=r"model\.loops is not a setting of Unlooped"):
        lab.module(tmp_path / "other", *keys, "model.loops=2")


class Inheriting(Rotary):
    pass


def test_a_run_of_a_users_subclass_continues_without_the_keys_that_it_began_without(lab, tmp_path):
    keys = ("model=rotary_tiny", f"model._target_={__name__}.Inheriting")
    lab.module(tmp_path, *keys, "~model.tied", "~model.loops")
    _, rows = lab.fit(tmp_path, *keys)
    assert len(rows) == 8
    with pytest.raises(UserError, match=r"model\.loops: unset -> 2"):
        lab.module(tmp_path, *keys, "model.loops=2")
