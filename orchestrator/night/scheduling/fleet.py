"""What `worker`, `doctor` and `status` need to know of the site's Temporal pools."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from orchestrator.config.site import SITE_FILE, Site
from orchestrator.errors import MissingExtraError, UsageError, suggestion
from orchestrator.model.record import JobRecord
from orchestrator.model.site import PoolSettings
from orchestrator.night.records.build_logs import prefixes_of_tests
from orchestrator.store import layout
from orchestrator.store.base import Store

if TYPE_CHECKING:
    from orchestrator.pools.fleet.census import Census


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
    """Prove that results can be written, or the worker would only use up attempts."""
    store.put(f"{layout.STAGING}probe", b"A worker may write here.\n")


def census(
    pools: Mapping[str, PoolSettings], store: Store, records: Iterable[JobRecord] = ()
) -> "dict[str, Census]":
    """The workers of each pool that has any. Temporal is asked only if there is such a pool."""
    remote = {name: pool for name, pool in pools.items() if pool.can.has_workers}
    if not remote:
        return {}
    require_extra(f"the pool '{next(iter(remote))}'")
    from orchestrator.pools.fleet.census import take_census

    attempts = {
        staging: record.id
        for record in records
        if (attempt := record.open_attempt)
        for staging in (attempt.staging, *prefixes_of_tests(store, attempt.staging))
    }
    return take_census(remote, store, attempts)
