"""Find the listed wheels that no longer install, because an upstream has deleted what they pin."""

from collections.abc import Container, Iterable, Iterator
from functools import cache, partial

from orchestrator.index import changes
from orchestrator.index.catalog import File
from orchestrator.index.conditions import read_listings
from orchestrator.index.fsck.problems import Problem, Repairable
from orchestrator.index.journal import Index
from orchestrator.model.plan import Run
from orchestrator.store import runs
from orchestrator.store.base import Store


def stranded(
    store: Store, files: Iterable[File], named: Container[tuple[str, str]] = ()
) -> dict[tuple[str, str], str]:
    """By file name and target, why a live wheel no longer installs; empty if it still does.

    It is left out if an upstream's index does not answer. An unpinned upstream counts if the
    install command names it: `named` has those, by job and project.
    """
    plan_of = cache(partial(runs.unless_damaged, runs.read_plan, store))
    pins = {
        (file.filename, job.target_name): [
            (u, job.target) for u in job.upstreams if u.pin or (job.id, u.project) in named
        ]
        for file in files
        if file.live and not file.is_sdist and (plan := plan_of(file.night))
        for job in plan.jobs
        if job.upstreams and job.project == file.name.project
        if job.serving_job.partition("/")[2] in file.targets
    }
    if not (choices := {choice for own in pins.values() for choice in own}):
        return dict.fromkeys(pins, "")
    from orchestrator.check.upstreams import offered

    wheels, found = offered(choices), {}
    for key, own in pins.items():
        if gone := next((c[0] for c in own if c in wheels and not wheels[c]), None):
            pin = f"{gone.project}=={gone.public_version}"
            how = "it pins" if gone.pin else "until `run` finds another, our command names"
            found[key] = f"no longer installs: {how} {pin}, which its upstream has deleted"
        elif all(choice in wheels for choice in own):
            found[key] = ""
    return found


def with_stranded(store: Store, run: Run) -> Run:
    """The run, with records that say which of its wheels are stranded now."""
    listings = read_listings(store, run) if any(j.upstreams or j.blocked for j, _ in run) else {}
    files = {
        job.id: file
        for job, record in run
        if record.listed and (wheel := record.listed.wheel) and job.project in listings
        if (file := listings[job.project].by_name.get(wheel.filename))
    }
    named = {
        (job.id, each.project)
        for job, record in run
        for each in job.upstreams
        if each.project not in record.from_upstreams.get(record.install_key(job.id), ())
    }
    found, records = stranded(store, files.values(), named), dict(run.records)
    for job in map(run.jobs.__getitem__, files):
        if (why := found.get((files[job.id].filename, job.target_name))) is not None:
            notes = records[job.serving_job].stranded | {job.id: why}
            notes = {job_id: note for job_id, note in notes.items() if note}
            records[job.serving_job] = records[job.serving_job].replace(stranded=notes)
    return Run(run.plan, records)


def stranded_files(store: Store, files: Iterable[File]) -> dict[str, str]:
    """By name, why each of these files no longer installs, on any of its targets."""
    return {name: why for (name, _), why in stranded(store, files).items() if why}


def check_upstreams(store: Store, index: Index) -> Iterator[Repairable]:
    """For `fsck`: find the stranded wheels. The repair yanks them."""
    files = {file.filename: file for each in index.catalogs().values() for file in each.files}
    found = stranded_files(store, files.values())
    mend = partial(changes.yank, store, list(found), "its upstream has deleted what it pins")
    yield from ((Problem("pin", files[name].key, why), mend) for name, why in found.items())
