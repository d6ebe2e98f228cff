import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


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
        yield
