import os
import sys

import pytest
from hypothesis import settings

from orchestrator.model.target import Python
from orchestrator.system.interpreters import find_interpreters

pytest_plugins = ["tests.support.servers", "tests.report.listener", "tests.support.quick"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

#: Those that .ci/install provides, and the one that runs the suite. Tests see no other.
PYTHONS = {Python(9), Python(11), Python(sys.version_info.minor)}


@pytest.fixture(autouse=True, scope="session")
def _own_environment():
    """No test reaches the user's store, a cloud's metadata address or a CI's summary."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "TEMPORAL_", "NIGHTWHEEL_", "GITHUB_STEP_SUMMARY")):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-access-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret-key")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        patch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:9")
        patch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
        ours = [str(path) for python, path in find_interpreters().items() if python in PYTHONS]
        patch.setenv("NIGHTWHEEL_INTERPRETERS", os.pathsep.join(ours))
        yield
