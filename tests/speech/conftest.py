import pytest

from tests.speech.toy import write_toy


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A folder of toy data that tests read but do not change, apart from its cache."""
    return write_toy(tmp_path_factory.mktemp("toy"))
