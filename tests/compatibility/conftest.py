import os

import pytest

from tests.compatibility.release import CURRENT, Life, install_release
from tests.report.listener import listening


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return install_release(shared / "release")


@pytest.fixture(scope="session")
def webhook():
    with listening() as listener:
        yield listener


@pytest.fixture(scope="session")
def released_life(release, webhook, tmp_path_factory):
    return Life(release, tmp_path_factory.mktemp("released"), webhook.webhook)


@pytest.fixture(scope="session")
def current_life(release, webhook, tmp_path_factory):
    return Life(CURRENT, tmp_path_factory.mktemp("current"), webhook.webhook)
