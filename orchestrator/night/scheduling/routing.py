"""The site's pools, opened on first use, and which of them takes a job."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping

from orchestrator.errors import MissingExtraError, UnreachableError
from orchestrator.model.job import Job
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.pools.base import Pool
from orchestrator.pools.external import ExternalPool
from orchestrator.pools.local import LocalPool
from orchestrator.store.base import Store

#: Seconds. Nobody is woken when a pool's room grows.
_LOOK_AGAIN = 0.25


class Permits:
    """A semaphore with as many permits as a pool has room, which may change at any time."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._held = pool, 0
        self._released = threading.Condition()

    def acquire(
        self, *, blocking: bool = True, timeout: float = _LOOK_AGAIN, sparing: int = 0
    ) -> bool:
        """Take a permit, if within `timeout` seconds there is one beyond those to be spared."""
        with self._released:
            free = self._released.wait_for(
                lambda: self._held + sparing < self._pool.room(), timeout if blocking else 0
            )
            self._held += free
            return free

    def release(self) -> None:
        """Give a permit back."""
        with self._released:
            self._held -= 1
            self._released.notify()


class Router:
    """The pools of one run, and their free slots.

    `expected` are the jobs that are likely to be built.
    `down` holds the pools whose engine did not answer; they get no more work from this run.
    """

    def __init__(
        self, pools: Mapping[str, PoolSettings], store: Store, expected: Iterable[str] = ()
    ) -> None:
        self._settings, self._store = pools, store
        self._expected = Counter(filter(None, (pool_name(pools, job_id) for job_id in expected)))
        self.down: dict[str, UnreachableError] = {}
        self._open: dict[str, Pool] = {}
        self._slots: dict[str, Permits] = {}
        self._lock = threading.Lock()

    def settings(self, name: str) -> PoolSettings:
        """The pool's table. One that has left the site file is sent nothing, and only read from."""
        return self._settings.get(name) or PoolSettings(engine="external")

    def pool(self, name: str) -> Pool:
        """The pool of that name, which is opened on first use."""
        with self._lock:
            if name not in self._open:
                self._open[name] = self._connect(name, self.settings(name))
            return self._open[name]

    def refusal(self, name: str, job: Job) -> str | None:
        """Why the pool cannot build the job, if that is known without trying."""
        try:
            return str(self.down[name]) if name in self.down else self.pool(name).refusal(job)
        except UnreachableError as error:
            self.down[name] = error
            return str(error)

    def slots(self, pool: Pool) -> Permits:
        """One permit for each job that the pool may be given at once."""
        with self._lock:
            return self._slots.setdefault(pool.name, Permits(pool))

    def close(self) -> None:
        """Close the pools that were opened."""
        for pool in self._open.values():
            pool.close()

    def _connect(self, name: str, settings: PoolSettings) -> Pool:
        """The one place that knows which class serves which engine."""
        if settings.engine == "local":
            # All local pools share this machine's cores.
            expected = sum(n for p, n in self._expected.items() if not self.settings(p).can.remote)
            return LocalPool(name, settings, self._store, expected)
        if settings.engine == "external":
            return ExternalPool(name, settings)
        try:
            from orchestrator.pools.temporal import TemporalPool
        except ModuleNotFoundError:
            raise MissingExtraError(f"the pool '{name}'", "fleet") from None
        return TemporalPool(name, settings, self._store)
