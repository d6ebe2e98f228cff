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


def adjusted(
    pools: Mapping[str, PoolSettings], *, here: Iterable[str] = (), slots: int | None = None
) -> dict[str, PoolSettings]:
    """Pools of the engines in `here` become local; `slots` is then set on every local pool."""
    local = {"local", *here}
    changes = {"engine": "local", **({"slots": slots} if slots else {})}
    return {
        name: pool.replace(**changes) if pool.engine in local else pool
        for name, pool in pools.items()
    }


class Router:
    """`expected` are the jobs that are likely to be built.

    `down` holds the pools whose engine did not answer; they get no more work from this run.
    """

    def __init__(
        self, pools: Mapping[str, PoolSettings], store: Store, expected: Iterable[str] = ()
    ) -> None:
        self._settings, self._store = pools, store
        self._expected = Counter(pool_name(pools, job_id) for job_id in expected)
        self.down: dict[str, UnreachableError] = {}
        self._open: dict[str, Pool] = {}
        self._slots: dict[str, threading.Semaphore] = {}
        self._lock = threading.Lock()

    def pool_for(self, job_id: str) -> Pool | None:
        return self.named(pool_name(self._settings, job_id))

    def named(self, name: str | None) -> Pool | None:
        if name is None or name not in self._settings:
            return None
        with self._lock:
            if name not in self._open:
                self._open[name] = self._connect(name, self._settings[name])
            return self._open[name]

    def refusal(self, pool: Pool, job: Job) -> str | None:
        try:
            return str(self.down[pool.name]) if pool.name in self.down else pool.refusal(job)
        except UnreachableError as error:
            self.down[pool.name] = error
            return str(error)

    def slots(self, pool: Pool) -> threading.Semaphore:
        with self._lock:
            return self._slots.setdefault(pool.name, threading.Semaphore(pool.slots))

    def close(self) -> None:
        for pool in self._open.values():
            pool.close()

    def _connect(self, name: str, settings: PoolSettings) -> Pool:
        if settings.engine == "local":
            # All local pools share this machine's cores.
            expected = sum(n for p, n in self._expected.items() if p and self._is_local(p))
            return LocalPool(name, settings, self._store, expected)
        if settings.engine == "external":
            return ExternalPool(name, settings)
        try:
            from orchestrator.pools.temporal import TemporalPool
        except ModuleNotFoundError:
            raise MissingExtraError(f"the pool '{name}'", "fleet") from None
        return TemporalPool(name, settings, self._store)

    def _is_local(self, name: str) -> bool:
        return self._settings[name].engine == "local"
