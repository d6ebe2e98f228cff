"""Claim a job, and put together all that its attempt needs."""

from dataclasses import dataclass

from orchestrator.config.site import Site
from orchestrator.index.catalog import lookup
from orchestrator.model.attempt import Assignment, Need
from orchestrator.model.base import now
from orchestrator.model.job import Job, Source
from orchestrator.model.plan import Plan
from orchestrator.model.record import BUILT, Attempt, JobRecord
from orchestrator.night.records import leases, retries, transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling import estimates
from orchestrator.night.scheduling.graph import Graph
from orchestrator.plan.past import Past
from orchestrator.store import layout, nights
from orchestrator.store.base import Store


@dataclass(frozen=True, kw_only=True)
class Assigner:
    """`trial` names a run outside any night, whose wheels get no build number."""

    store: Store
    site: Site
    plan: Plan
    graph: Graph
    ledger: Ledger
    past: Past
    trial: str | None = None
    profile: str | None = None

    def job(self, job_id: str) -> Job:
        return self.ledger[job_id].job or self.graph.jobs[job_id]

    def claim(self, job_id: str, pool: str) -> Assignment | None:
        """None if somebody else has the job, or one of its needs is being built again."""
        record = self.ledger.fetch(job_id)
        needs = self._needs(job_id) if transitions.is_waiting(record) else None
        if needs is None:
            return None
        attempt = self._next_attempt(record, pool)
        lease = leases.lease(self.site.lease)

        def claim(stored: JobRecord) -> JobRecord | None:
            # After a new request for a rebuild, the needs and the build number may be others.
            same = stored.rebuilds == record.rebuilds
            return transitions.claim(stored, attempt, lease) if same else None

        record = self.ledger.change(job_id, claim)
        claimed = record.open_attempt == attempt and leases.is_mine(record)
        return self._assignment(record, attempt, needs) if claimed else None

    def resume(self, record: JobRecord) -> Assignment:
        """The assignment of an attempt that another coordinator began."""
        assert record.open_attempt
        return self._assignment(record, record.open_attempt, self._needs(record.id) or ())

    def _needs(self, job_id: str) -> tuple[Need, ...] | None:
        needs = []
        for need_id in self.graph.all_needs(job_id):
            record, job = self.ledger.fetch(need_id), self.job(need_id)
            if record.state not in BUILT or not record.wheel:
                return None
            needs.append(
                Need(
                    recipe=job.recipe,
                    project=job.project,
                    version=job.version,
                    wheel=record.wheel,
                    direct=need_id in self.graph.needs[job_id],
                )
            )
        return tuple(needs)

    def _next_attempt(self, record: JobRecord, pool: str) -> Attempt:
        number = len(record.attempts) + 1
        name = f"{self.trial}-{number}" if self.trial else number
        return Attempt(
            number=number,
            build_number=self._build_number(record),
            pool=pool,
            staging=layout.staging(self.plan.night, record.id, name),
            claimed=now(),
        )

    def _build_number(self, record: JobRecord) -> int:
        """Above every file that the index has had for this job, or may be about to get."""
        job = self.job(record.id)
        staged = [a.build_number for a in record.attempts if a.outcome and a.outcome.wheel]
        new_version = self.plan.recipes[job.recipe].built_on == self.plan.night
        if self.trial or (new_version and not staged and not record.rebuilds):
            return 0
        targets = (job.target, *job.covers)
        listed = lookup.next_build_number(self.store, job.project, job.version, targets)
        return max([listed, *(number + 1 for number in staged)])

    def _assignment(
        self, record: JobRecord, attempt: Attempt, needs: tuple[Need, ...]
    ) -> Assignment:
        job = record.job or self.graph.jobs[record.id]
        inherited = {
            u.project: u for n in self.graph.all_needs(job.id) for u in self.job(n).upstreams
        }
        own = {upstream.project for upstream in job.upstreams}
        last = estimates.last_good(self.past, job)
        return Assignment(
            night=self.plan.night,
            job=job,
            source=record.source or self._source(record, job),
            attempt=attempt.number,
            staging=attempt.staging,
            build_number=attempt.build_number,
            needs=needs,
            inherited_upstreams=tuple(u for name, u in inherited.items() if name not in own),
            last_size=last.wheel.size if last and last.wheel else None,
            cores=retries.reduced_cores(record),
            profile=self.profile,
            triage_rules=self.site.triage_rules,
        )

    def _source(self, record: JobRecord, job: Job) -> Source:
        """A respin may have switched the source since this run read the plan."""
        plan = nights.read_plan(self.store, self.plan.night) if record.rebuilds else None
        return (plan or self.plan).recipes[job.recipe].source
