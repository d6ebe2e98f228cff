"""What each pool is doing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.model.pool import PoolSettings, pool_name
from orchestrator.report.digest import Digest


@dataclass(frozen=True, kw_only=True)
class PoolLoad:
    """`running` and `waiting` are job ids. A job whose coordinator is lost waits."""

    name: str
    engine: str
    running: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)


def pool_loads(digest: Digest, pools: Mapping[str, PoolSettings]) -> list[PoolLoad]:
    loads = {name: PoolLoad(name=name, engine=pool.engine) for name, pool in pools.items()}
    for row in digest.rows.values():
        if row.job.served_by:
            continue
        if row.look == "running" and row.record.attempts:
            name = row.record.attempts[-1].pool
            loads.setdefault(name, PoolLoad(name=name, engine="unknown")).running.append(row.id)
        elif row.look in ("pending", "lost") and (taker := pool_name(pools, row.id)):
            loads[taker].waiting.append(row.id)
    return list(loads.values())
