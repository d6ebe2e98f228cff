import warnings

import pytest

from tests.report.browser import chromium
from tests.report.listener import listening


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as driver:
        yield driver


@pytest.fixture
def listener(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    with listening() as server, warnings.catch_warnings():
        # Apprise's own import, on Python 3.11 and 3.12.
        warnings.filterwarnings("ignore", "'imghdr' is deprecated")
        yield server
