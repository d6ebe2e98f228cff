"""Who is running this command."""

import getpass
import os
import socket


def who() -> str:
    """The person behind a hosted CI run, else `user@host`."""
    if actor := os.environ.get("GITHUB_TRIGGERING_ACTOR") or os.environ.get("GITLAB_USER_LOGIN"):
        return actor
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (OSError, KeyError):
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
