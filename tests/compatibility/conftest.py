import pytest

from orchestrator.model.target import Platform, Python
from orchestrator.system.interpreters import find_interpreters
from tests.support.tools import missing


@pytest.fixture
def can_build():
    if Python(11) not in find_interpreters() or str(Platform.host()) != "manylinux_x86_64":
        missing("its jobs are for Python 3.11 on manylinux_x86_64")
