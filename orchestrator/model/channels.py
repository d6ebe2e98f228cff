"""The names of the index's channels."""

NIGHTLY = "nightly"
COMPLETE = "complete"
TEST = "test"
RELEASE = "release"
_COMMIT = "commit/"


def of_commit(sha: str) -> str:
    """The channel that lists one commit's wheels."""
    return _COMMIT + sha


def is_of_commit(channel: str) -> bool:
    """Whether a channel, or an index in it, is that of a commit."""
    return channel.startswith(_COMMIT)
