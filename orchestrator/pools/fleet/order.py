"""What passes through Temporal. The assignment, the log and the wheel pass through the store."""

import hashlib
from typing import Any, Self

from orchestrator import __version__
from orchestrator.model.attempt import Assignment
from orchestrator.model.base import Value
from orchestrator.model.formats import NEWEST
from orchestrator.model.site import PoolSettings
from orchestrator.store.base import Store

WORKFLOW = "nightwheel-attempt"
ACTIVITY = "nightwheel-build"
ROLL_CALL = "nightwheel-roll-call"

#: Types of the activity's failure: the worker will never build this, or not just now.
REFUSED = "Refused"
SHORT_OF_DISK = "ShortOfDisk"

#: A runner ends its own build at the time-out, but may be in the middle of an upload then.
_GRACE_IN_HEARTBEATS = 5

Payload = dict[str, Any]


class Order(Value):
    """The input of an attempt's workflow. `heartbeat` and `limit` are seconds.

    Every later format must keep `nightwheel`, `heartbeat` and `limit`: an older worker needs them
    to get as far as refusing. `nightwheel` is the coordinator's version.
    """

    format: int = 1
    nightwheel: str = __version__
    store: str
    staging: str
    heartbeat: float
    limit: float

    @classmethod
    def of(cls, assignment: Assignment, store: Store, pool: PoolSettings) -> Self:
        """The order for an assignment."""
        return cls(
            store=store.location,
            staging=assignment.staging,
            heartbeat=pool.heartbeat,
            limit=assignment.job.settings.build.timeout + _GRACE_IN_HEARTBEATS * pool.heartbeat,
        )


def incompatibility(payload: Payload) -> str | None:
    """Why a worker cannot read the order. Whether it can build the job is up to the assignment."""
    if payload.get("format") in range(1, NEWEST + 1):
        return None
    return (
        f"its version is incompatible: it runs Nightwheel {__version__} (format {NEWEST}), and "
        f"the job comes from Nightwheel {payload.get('nightwheel')} "
        f"(format {payload.get('format')}); upgrade the worker"
    )


def task_queue(name: str, pool: PoolSettings) -> str:
    """The name of the pool's task queue."""
    return pool.task_queue or f"nightwheel-{name}"


def workflow_id(store: Store, staging: str) -> str:
    """The id of an attempt's workflow.

    Any coordinator of the store finds the attempt by it, and stores may share a namespace.
    """
    digest = hashlib.sha256(store.location.encode()).hexdigest()[:12]
    return f"nightwheel/{digest}/{staging.removesuffix('/')}"
