import pytest
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id
from hypothesis import given
from hypothesis import strategies as st

from babylm.hub import is_hub_id

VALID = ["gpt2", "a", "_a_", "ltg/gpt-bert_v1.0", "x.git/y", "a-.b", "o/" + "n" * 96]
PATHS = ["", "/", "./a", "../a", "~/a", "/a", "a/", "a/b/c", "a\\b", "a b", "a\n"]
FORBIDDEN = ["a--b", "a..b", "o/n.git", "o/.n", "o/n-", "-o/n", "o./n", "café", "o/" + "n" * 97]


def the_client_accepts(name):
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


def test_names_are_told_from_paths_and_from_what_the_hub_forbids():
    assert [name for name in VALID + PATHS + FORBIDDEN if is_hub_id(name)] == VALID


@given(st.lists(st.text("aZ0_-./ ", max_size=6), min_size=20, max_size=20))
def test_the_rules_are_those_of_the_hubs_client(names):
    assert list(filter(is_hub_id, names)) == list(filter(the_client_accepts, names))


@pytest.mark.parametrize(("name", "accepted"), [("gpt2", False), ("ltg/gpt2", True), ("a/b/c", False)])
def test_an_owner_can_be_required(name, accepted):
    assert is_hub_id(name, needs_owner=True) is accepted
