import pytest

from tests.support.attempts import Runner
from tests.support.tools import need


@pytest.fixture
def runner(tmp_path):
    need("cc")
    return Runner(tmp_path)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "project"
