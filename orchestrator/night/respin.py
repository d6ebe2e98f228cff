"""A respin is listed all or not at all. The plan holds the decision; the records follow it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from orchestrator.model.attempt import Wheel
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Respin
from orchestrator.model.record import BROKEN, JobRecord
from orchestrator.night.records import transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.store import documents, layout, nights
from orchestrator.text.logs import log


def begin(ledger: Ledger, respin: Respin) -> Plan:
    """An open respin of some of the same jobs gives way."""
    job_ids = {job.id for job in respin.jobs}

    def giving_way(other: Respin) -> Respin:
        if other.state != "open" or job_ids.isdisjoint(job.id for job in other.jobs):
            return other
        changes = {"state": "abandoned", "reason": "a later respin replaced this one"}
        return other.replace(**changes)

    def add(plan: Plan | None) -> Plan | None:
        if not plan or any(other.id == respin.id for other in plan.respins):
            return None
        return plan.replace(respins=(*map(giving_way, plan.respins), respin))

    plan = documents.update(ledger.store, layout.plan(ledger.night), Plan, add)
    assert plan
    follow(ledger, plan)
    return plan


def follow(ledger: Ledger, plan: Plan) -> None:
    """Bring the records in line with the plan, also after a crash half-way."""
    for respin in plan.respins:
        for job in respin.jobs:
            if respin.state == "open" and not _was_asked(ledger[job.id], respin):
                source = respin.source if job.recipe == respin.recipe else None
                change = partial(
                    transitions.request_rebuild,
                    job=job,
                    action=respin.request,
                    respin=(respin.id, respin.source.ref, source),
                )
                ledger.change(job.id, change)
            elif respin.state == "switched" and ledger[job.id].respin == respin.id:
                ledger.change(job.id, partial(transitions.release, respin=respin.id))
            elif respin.state == "abandoned" and ledger[job.id].respin == respin.id:
                why = respin.reason
                ledger.change(job.id, partial(transitions.withdraw, respin=respin.id, reason=why))


def settle(ledger: Ledger) -> None:
    """Decide the open respin, if its jobs have got far enough."""
    if not any(record.respin for record in ledger.records().values()):
        return
    plan = nights.read_plan(ledger.store, ledger.night)
    assert plan
    for respin in plan.respins:
        if respin.state == "open" and (
            decided := _Judge(ledger, Graph(plan.jobs), respin).decide()
        ):
            key = layout.plan(ledger.night)
            plan = documents.update(ledger.store, key, Plan, partial(_decided, decided)) or plan
            report = log.info if decided.state == "switched" else log.error
            report(f"respin {decided.state}", recipe=respin.recipe, why=decided.reason)
    follow(ledger, plan)


def _was_asked(record: JobRecord, respin: Respin) -> bool:
    return any(rebuild.respin == respin.id for rebuild in record.rebuilds)


def _decided(decided: Respin, plan: Plan | None) -> Plan | None:
    if not plan or not any(r.id == decided.id and r.state == "open" for r in plan.respins):
        return None
    recipes = dict(plan.recipes)
    if decided.state == "switched":
        changes = {"source": decided.source, "commits": (), "asked": False}
        recipes[decided.recipe] = recipes[decided.recipe].replace(**changes)
    respins = tuple(decided if r.id == decided.id else r for r in plan.respins)
    return plan.replace(respins=respins, recipes=recipes)


@dataclass(frozen=True)
class _Judge:
    ledger: Ledger
    graph: Graph
    respin: Respin

    def decide(self) -> Respin | None:
        records = {job.id: self.ledger[job.id] for job in self.respin.jobs}
        if not all(_was_asked(record, self.respin) for record in records.values()):
            return None
        required = {
            self.graph.serving_job(job.id) for job in self.graph.jobs.values() if job.required
        }
        deciding = [record for record in records.values() if record.id in required]
        deciding = deciding or list(records.values())
        if broken := next((record for record in deciding if record.state in BROKEN), None):
            return self._abandoned(f"{broken.id} ended {broken.state}: {broken.reason}")
        if any(record.state != "staged" for record in deciding):
            return None
        if change := next(self._metadata_changes(), None):
            return self._abandoned(
                f"{change.rstrip('.')}; that needs a new version, so a new night"
            )
        return self.respin.replace(state="switched", reason="all are staged")

    def _abandoned(self, why: str) -> Respin:
        reason = f"the respin from '{self.respin.source.ref}' was refused, because {why}"
        return self.respin.replace(state="abandoned", reason=reason)

    def _metadata_changes(self) -> Iterator[str]:
        """Lock files hold a version's dependencies, so one version cannot have two sets."""
        from orchestrator.verify.consistency import compare_metadata

        for job in self.respin.jobs:
            new, old = self.ledger[job.id].wheel, self._listed(job)
            if not new or not old:
                continue
            staged = self.ledger.store.get(f"{new.key}.metadata")
            listed = self.ledger.store.get(f"{layout.file(old.sha256, old.filename)}.metadata")
            if staged and listed:
                for finding in compare_metadata(staged.data, {old.filename: listed.data}):
                    yield f"the dependency metadata of {job.id} changes: {finding.message}"

    def _listed(self, job: Job) -> Wheel | None:
        """The job's own earlier wheel, or else another of the same version."""
        alike = (j for j in self.respin.jobs if (j.recipe, j.version) == (job.recipe, job.version))
        kept = (self.ledger[other.id].kept for other in (job, *alike))
        return next((earlier.made.wheel for earlier in kept if earlier), None)
