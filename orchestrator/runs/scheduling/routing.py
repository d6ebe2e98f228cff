"""The site's pools: opening them for a run, joining one as a worker, and counting their workers."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.util import find_spec

from orchestrator.config.site import SITE_FILE, Site
from orchestrator.errors import MissingExtraError, UnreachableError, UsageError, suggestion
from orchestrator.model.job import Job
from orchestrator.model.record import JobRecord
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.pools.base import Census, Pool
from orchestrator.pools.command import pool as command
from orchestrator.pools.external import ExternalPool
from orchestrator.pools.local import LocalPool
from orchestrator.store import layout
from orchestrator.store.attempts import prefixes_of_tests
from orchestrator.store.base import Store


class Router:
    """The pools of one run.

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
        self._lock = threading.Lock()

    def settings(self, name: str) -> PoolSettings:
        """The pool's settings. A pool that the site file no longer has counts as external."""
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
        if settings.engine == "command":
            return command.CommandPool(name, settings, self._store, self._expected[name])
        if settings.engine == "external":
            return ExternalPool(name, settings, self._store)
        require_extra(f"the pool '{name}'")
        from orchestrator.pools.temporal.pool import TemporalPool

        return TemporalPool(name, settings, self._store)


def require_extra(feature: str) -> None:
    """Refuse the feature unless Temporal's SDK is installed."""
    if not find_spec("temporalio"):
        raise MissingExtraError(feature, "fleet")


def pool_to_join(site: Site, name: str) -> PoolSettings:
    """The settings of the pool that this machine joins.

    A machine whose site file has no pools, or that has no site file, takes the defaults.
    """
    if name in site.pools:
        return site.pools[name]
    if site.pools == Site().pools:
        return PoolSettings(engine="temporal")
    known = suggestion(name, site.pools) or f"; it has {', '.join(site.pools)}"
    raise UsageError(f"--pool: {SITE_FILE} has no pool '{name}'{known}")


def require_staging(store: Store) -> None:
    """Raise unless this machine can write to staging. A worker that cannot would waste attempts."""
    store.put(f"{layout.STAGING}probe", b"A worker may write here.\n")


def census(
    pools: Mapping[str, PoolSettings], store: Store, records: Iterable[JobRecord] = ()
) -> dict[str, Census]:
    """Who builds what in each pool that detaches. Temporal is asked only for its own pools."""
    if not any(pool.can.detaches for pool in pools.values()):
        return {}
    attempts = {
        staging: record.id
        for record in records
        if (attempt := record.open_attempt)
        for staging in (attempt.staging, *prefixes_of_tests(store, attempt.staging))
    }
    found = command.take_census((n for n, p in pools.items() if p.can.launches), store, attempts)
    if remote := {name: pool for name, pool in pools.items() if pool.can.uses_temporal}:
        require_extra(f"the pool '{next(iter(remote))}'")
        from orchestrator.pools.temporal.census import take_census

        found |= take_census(remote, store, attempts)
    return found
