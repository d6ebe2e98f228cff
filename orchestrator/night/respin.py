"""Respins: a recipe and its dependents, built again from another commit and listed together.

The plan holds the decision and the records follow it, so any coordinator can finish one. Until it
is decided, its wheels are held back. The rest of the night asks only the functions here.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from orchestrator.config.layers import Recipe
from orchestrator.model.attempt import Wheel
from orchestrator.model.job import Job, Source
from orchestrator.model.plan import NEEDS_A_NEW_NIGHT, Plan, Respin
from orchestrator.model.record import BROKEN, Action, JobRecord, Rebuild
from orchestrator.night.records import transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.plan.source_reader import SourceReader
from orchestrator.store import layout, nights
from orchestrator.store.base import Store
from orchestrator.text.logs import log


def prepare(
    recipes: Sequence[Recipe], jobs: Sequence[Job], action: Action, reader: SourceReader
) -> list[Respin]:
    """Freeze the source that these recipes share, for one respin of these jobs.

    Each recipe gets an entry. The first also has the dependents that keep their own source.
    """
    respin_id, frozen = uuid.uuid4().hex[:12], reader.freeze_sources(recipes)
    first = recipes[0].name
    return [
        Respin(
            id=respin_id,
            recipe=name,
            source=source,
            jobs=tuple(j for j in jobs if (j.recipe if j.recipe in frozen else first) == name),
            request=action,
        )
        for name, source in frozen.items()
    ]


def begin(ledger: Ledger, entries: Sequence[Respin]) -> Plan:
    """Enter a respin in the plan. An open one of some of the same jobs gives way."""
    job_ids = {job.id for entry in entries for job in entry.jobs}

    def add(plan: Plan | None) -> Plan | None:
        if not plan or any(other.id == entries[0].id for other in plan.respins):
            return None
        giving_way = {
            other.id
            for other in plan.respins
            if other.state == "open" and not job_ids.isdisjoint(job.id for job in other.jobs)
        }
        changes = {"state": "abandoned", "reason": "a later respin replaced this one"}
        others = (r.replace(**changes) if r.id in giving_way else r for r in plan.respins)
        return plan.replace(respins=(*others, *entries))

    plan = nights.update_plan(ledger.store, ledger.night, add)
    assert plan
    follow(ledger, plan)
    return plan


def follow(ledger: Ledger, plan: Plan) -> None:
    """Bring the records in line with the plan, needs first, also after a crash half-way."""
    order = {job.id: number for number, job in enumerate(plan.jobs)}
    for entries in _by_id(plan):
        owed = [(entry, job) for entry in entries for job in entry.jobs]
        for entry, job in sorted(owed, key=lambda pair: order.get(pair[1].id, 0)):
            if not ledger[job.id].damaged and in_line(entry, job, ledger[job.id]):
                ledger.change(job.id, partial(in_line, entry, job))


def _by_id(plan: Plan) -> list[list[Respin]]:
    return [list(entries) for _, entries in groupby(plan.respins, key=lambda entry: entry.id)]


def in_line(respin: Respin, job: Job, record: JobRecord) -> JobRecord | None:
    """The transition that a job's record owes the respin; None if it owes none."""
    if respin.state == "open":
        return None if _was_asked(record, respin) else _joined(respin, job, record)
    if record.respin != respin.id:
        return None
    if respin.state == "switched":
        return _released(record)
    return _withdrawn(respin, record.replace(job=None) if job.blocked else record)


def may_decide(record: JobRecord) -> bool:
    """Whether the job has got so far that its respin may now be decided."""
    return record.held_back and record.state not in ("pending", "running")


def decide(ledger: Ledger) -> None:
    """Switch to each open respin or abandon it, if its jobs have got far enough."""
    if not any(record.held_back for record in ledger.records().values()):
        return
    plan = nights.read_plan(ledger.store, ledger.night)
    assert plan
    for entries in _by_id(plan):
        respin = entries[0].replace(jobs=tuple(job for entry in entries for job in entry.jobs))
        if respin.state == "open" and (
            decided := _Judge(ledger, Graph(plan.jobs), respin).decide()
        ):
            plan = (
                nights.update_plan(ledger.store, ledger.night, partial(_decided, decided)) or plan
            )
            report = log.info if decided.state == "switched" else log.error
            report(f"respin {decided.state}", recipe=respin.recipe, why=decided.reason)
    follow(ledger, plan)


def refusal(plan: Plan, respin: Respin) -> str | None:
    """Why the respin was abandoned, if it was."""
    return next(
        (r.reason for r in plan.respins if r.id == respin.id and r.state == "abandoned"), None
    )


def source_of(store: Store, plan: Plan, job: Job, record: JobRecord) -> Source:
    """What the job is built from. A respin may have switched that since `plan` was read."""
    if record.source:
        return record.source
    current = nights.read_plan(store, plan.night) if record.rebuilds else None
    return (current or plan).recipes[job.recipe].source


def was_respun(record: JobRecord) -> bool:
    """Whether the job was last asked for by a respin. Whoever switches one lists all of it."""
    return bool(record.rebuilds and record.rebuilds[-1].respin)


def left_behind(plan: Plan, record: JobRecord) -> bool:
    """Whether the job failed in a respin that switched, and so has a wheel of the older source."""
    switched = {respin.id for respin in plan.respins if respin.state == "switched"}
    return bool(record.failed_rebuild and record.rebuilds[-1].respin in switched)


def _joined(respin: Respin, job: Job, record: JobRecord) -> JobRecord | None:
    source = respin.source if job.recipe == respin.recipe else None
    asked = transitions.request_rebuild(
        record.replace(respin=respin.id, source=source), job, respin.request
    )
    if asked is None:
        return None
    *earlier, last = asked.rebuilds
    return asked.replace(rebuilds=(*earlier, last.replace(ref=respin.source.ref)))


def _released(record: JobRecord) -> JobRecord:
    """A staged wheel may be listed, and a failed job keeps its old one."""
    free = record.replace(respin=None)
    if free.state in ("pending", "running", "staged"):
        return free
    return transitions.end(free, free.state, free.reason)


def _withdrawn(respin: Respin, record: JobRecord) -> JobRecord:
    """Whatever the respin built is dropped, and the job is as it was."""
    free = transitions.interrupt(record, respin.reason).replace(respin=None, source=None, made=None)
    asked = _asked(record, respin)
    if record.kept or asked.was in BROKEN:
        return transitions.end(free, "failed" if record.kept else asked.was, respin.reason)
    if asked.was == "staged":
        made = record.attempts[asked.after - 1].outcome
        return free.replace(state="staged", reason="", made=made)
    return free.replace(state="pending", reason="")


def _asked(record: JobRecord, respin: Respin) -> Rebuild:
    return next(rebuild for rebuild in record.rebuilds if rebuild.respin == respin.id)


def _was_asked(record: JobRecord, respin: Respin) -> bool:
    return any(rebuild.respin == respin.id for rebuild in record.rebuilds)


def _decided(decided: Respin, plan: Plan | None) -> Plan | None:
    if not plan or not any(r.id == decided.id and r.state == "open" for r in plan.respins):
        return None
    recipes = dict(plan.recipes)
    for entry in plan.respins:
        if entry.id == decided.id and decided.state == "switched":
            changes = {"source": entry.source, "commits": (), "asked": False}
            recipes[entry.recipe] = recipes[entry.recipe].replace(**changes)
    verdict = {"state": decided.state, "reason": decided.reason}
    respins = tuple(r.replace(**verdict) if r.id == decided.id else r for r in plan.respins)
    return _without_strays(plan.replace(respins=respins, recipes=recipes), decided)


def _without_strays(plan: Plan, decided: Respin) -> Plan:
    """Undo the planning of each recipe that has its source only from a respin that was refused.

    Its siblings stay at the night's commit, and recipes of one repository must share one.
    """
    entries = [entry for entry in plan.respins if entry.id == decided.id]
    planned = {
        e.recipe: plan.recipes[e.recipe] for e in entries if not plan.recipes[e.recipe].error
    }
    refused = {each.source.commit for each in plan.respins if each.state == "abandoned"}
    strays = {name for name, recipe in planned.items() if recipe.source.commit in refused}
    if decided.state == "switched" or strays == planned.keys():
        return plan

    def blocked(jobs: Sequence[Job]) -> tuple[Job, ...]:
        return tuple(j.replace(blocked=decided.reason) if j.recipe in strays else j for j in jobs)

    return plan.replace(
        recipes=plan.recipes
        | {name: planned[name].replace(error=decided.reason) for name in strays},
        jobs=blocked(plan.jobs),
        respins=tuple(r.replace(jobs=blocked(r.jobs)) if r in entries else r for r in plan.respins),
    )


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
        # A target that had no wheel before loses nothing by failing again.
        broken = [record for record in deciding if record.state in BROKEN]
        if worse := [record for record in broken if _asked(record, self.respin).was not in BROKEN]:
            return self._failed(worse[0])
        if any(record.state not in BROKEN | {"staged"} for record in deciding):
            return None
        if len(broken) == len(deciding):
            return self._failed(broken[0])
        if change := next(self._metadata_changes(), None):
            return self._abandoned(f"{change.rstrip('.')}; {NEEDS_A_NEW_NIGHT}")
        return self.respin.replace(state="switched", reason="none is worse for it")

    def _failed(self, record: JobRecord) -> Respin:
        return self._abandoned(f"{record.id} ended {record.state}: {record.reason}")

    def _abandoned(self, why: str) -> Respin:
        source = self.respin.source
        named = f"'{source.ref}'" if source.ref else (source.commit or "the fresh source")[:16]
        reason = f"the respin from {named} was refused, because {why}"
        return self.respin.replace(state="abandoned", reason=reason)

    def _metadata_changes(self) -> Iterator[str]:
        """Lock files hold a version's dependencies, so one version cannot have two sets."""
        from orchestrator.verify.consistency import compare_metadata

        for job in self.respin.jobs:
            new, old = self.ledger[job.id].wheel, self._listed(job)
            if not new or not old or job.is_sdist:
                continue
            staged = self.ledger.store.get(f"{new.key}.metadata")
            listed = self.ledger.store.get(f"{layout.file(old.sha256, old.filename)}.metadata")
            if staged and listed:
                for finding in compare_metadata(staged.data, {old.filename: listed.data}):
                    yield f"the dependency metadata of {job.id} changes: {finding.message}"

    def _listed(self, job: Job) -> Wheel | None:
        """The job's own earlier wheel, or else another of the same version."""
        wheels = (j for j in self.respin.jobs if not j.is_sdist)
        alike = (j for j in wheels if (j.recipe, j.version) == (job.recipe, job.version))
        kept = (self.ledger[other.id].kept for other in (job, *alike))
        return next((earlier.made.wheel for earlier in kept if earlier), None)
