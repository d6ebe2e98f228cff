"""What each pool is doing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.report.analysis.digest import Digest


@dataclass(frozen=True)
class Worker:
    """A worker of a pool, and the ids of the jobs that it is building."""

    name: str
    jobs: list[str]


@dataclass(frozen=True, kw_only=True)
class PoolLoad:
    """What one pool has to do.

    `running` and `waiting` are job ids. A job whose coordinator is lost waits. Only a Temporal pool
    has `workers`, or the `error` for which they are not known.
    """

    name: str
    engine: str
    running: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    workers: list[Worker] | None = None
    error: str | None = None

    def without(self, job_ids: set[str]) -> "PoolLoad":
        """The load without these jobs."""
        running = [job_id for job_id in self.running if job_id not in job_ids]
        waiting = [job_id for job_id in self.waiting if job_id not in job_ids]
        return replace(self, running=running, waiting=waiting)

    def with_workers(self, workers: Mapping[str, list[str]], queued: Sequence[str]) -> "PoolLoad":
        """The load as the pool's workers report it.

        That can differ, because a record says `running` from the moment that its job is handed to
        the engine.
        """
        return replace(
            self,
            running=[*self.running, *(job_id for jobs in workers.values() for job_id in jobs)],
            waiting=[*queued, *self.waiting],
            workers=[Worker(name, jobs) for name, jobs in workers.items()],
        )


def pool_loads(digest: Digest, pools: Mapping[str, PoolSettings]) -> list[PoolLoad]:
    """The running and waiting jobs of each pool."""
    loads = {name: PoolLoad(name=name, engine=pool.engine) for name, pool in pools.items()}
    for row in digest.rows.values():
        if row.job.served_by:
            continue
        names = row.id, row.job.target_id
        if row.look == "running" and row.record.attempts:
            name = row.record.attempts[-1].pool
            loads.setdefault(name, PoolLoad(name=name, engine="unknown")).running.append(row.id)
        elif row.look in ("pending", "lost") and (taker := pool_name(pools, *names)):
            loads[taker].waiting.append(row.id)
    return list(loads.values())
