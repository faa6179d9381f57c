import pytest

from tests.models.helpers import prepared_text


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    return prepared_text(tmp_path_factory.mktemp("text"))[1]
