"""The one document through which a coordinator and a launched runner know of each other.

It lies beside the attempt's assignment, and both change it by compare-and-swap.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from orchestrator import __version__
from orchestrator.model.base import Value
from orchestrator.store import layout
from orchestrator.store.base import ConflictError, Store

#: The last three are the kinds of failure for which a launch is given up.
State = Literal["waiting", "running", "done", "cancelled", "unroutable", "runner", "timeout"]
#: Seconds. With a lease's renewals, the longest pause keeps a job below 20 requests a minute.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10
#: How often a runner writes within the time that it may be silent.
BEATS = 4


class Launch(Value):
    """One start of a runner. Unknown keys are ignored, so that another version can refuse it.

    `settings` are the pool's, as the coordinator has them. `private` are its store and recipes, and
    `keys` its key files, which a shared file system would show to the build. `cores` are those that
    the launcher was asked for; without them the runner takes one `share` of its machine.

    The first runner to come writes its name, and then counts `beats`. For `doctor` it fills in
    `checks` and builds nothing.
    """

    model_config = ConfigDict(extra="ignore")

    nightwheel: str = __version__
    pool: str = ""
    settings: dict[str, Any] = Field(default={})
    private: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    cores: int | None = None
    share: int = 1
    launched: bool = False
    state: State = "waiting"
    reason: str = ""
    runner: str = ""
    beats: int = 0
    checks: tuple[dict[str, Any], ...] | None = None

    @property
    def seal(self) -> str:
        """A digest of the settings that the runner obeys.

        Any runner can write this document, so the digest is passed on the command line.
        """
        terms = self.model_dump_json(include={"pool", "settings", "private", "keys"})
        return hashlib.sha256(terms.encode()).hexdigest()[:32]

    @property
    def is_open(self) -> bool:
        """Whether a runner is still wanted."""
        return self.state in ("waiting", "running")


def write_launch(store: Store, staging: str, launch: Launch, expect: str | None = None) -> None:
    """Store the launch, in the place of any earlier one in its folder."""
    store.put(staging + layout.LAUNCH, launch.model_dump_json().encode(), expect=expect)


def update_launch(
    store: Store, staging: str, change: Callable[[Launch], Launch | None] = lambda _: None
) -> Launch | None:
    """Change the launch unless it has ended, and return it as stored; None if there is none."""
    while blob := store.get(staging + layout.LAUNCH):
        try:
            stored = Launch.model_validate_json(blob.data)
        except ValidationError:
            break
        if not stored.is_open or not (changed := change(stored)):
            return stored
        with suppress(ConflictError):
            write_launch(store, staging, changed, blob.etag)
            return changed
    return None


def pause(age: float, heartbeat: float) -> float:
    """The seconds until either side looks again at a launch of this age."""
    return min(max(_SHORTEST_PAUSE, age / 2), _LONGEST_PAUSE, heartbeat / BEATS)
