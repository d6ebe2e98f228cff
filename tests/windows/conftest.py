import platform
import sys

import pytest

from tests.support.wine import running_wine

collect_ignore_glob = [] if (sys.platform, platform.machine()) == ("linux", "x86_64") else ["*"]


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    with running_wine(tmp_path_factory.mktemp("wine")) as machine:
        yield machine


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Zoë's café 轮").mkdir()
    return tmp_path / "Zoë's café 轮"
