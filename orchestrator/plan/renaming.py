"""`publish-as`: a distribution under another name, which its dependents then require."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from packaging.utils import InvalidName, canonicalize_name

from orchestrator.model.axes import label_of
from orchestrator.model.job import Job
from orchestrator.plan.kinds import JobLike


def mistakes(members: Iterable[JobLike]) -> Iterator[tuple[str, str]]:
    """By recipe: a name that is none, and two variants that would give one file name."""
    first: dict[tuple[str, str], JobLike] = {}
    for member in members:
        if not (name := member.publish_as):
            continue
        try:
            canonicalize_name(name, validate=True)
        except InvalidName:
            yield member.recipe, f"'{name}' is not a project name"
        other = first.setdefault((name, member.target.identifier), member)
        if _source_of_name(other) != _source_of_name(member):
            both = " and ".join(f"{m.recipe}/*-{m.target.variant}" for m in (other, member))
            remedy = "name each variant in its own table, or use {accelerator} or {axis.NAME}"
            yield member.recipe, f"{both} would give one file name, under '{name}'; {remedy}"


def _source_of_name(member: JobLike) -> object:
    return member.recipe, label_of(member.target, member.axes, member.accelerated)


def followed(jobs: Mapping[str, Job], frozen: Collection[str]) -> dict[str, Job]:
    """The jobs, of which those that are not `frozen` have the new names of their needs and pins.

    A pin on a project with several names holds for each of them, and renames nothing.
    """
    published: dict[str, set[str]] = defaultdict(set)
    for job in jobs.values():
        published[job.own_name].add(job.project)
    found = dict(jobs)
    for job in (job for job in jobs.values() if job.id not in frozen):
        names = {own: new for n in job.needs if n in found for own, new in found[n].names.items()}
        pins: dict[str, str] = {}
        for own, version in job.pins.items():
            pins |= dict.fromkeys(sorted(published[own] or [own]), version)
            if len(published[own]) == 1 and own not in published[own]:
                names.setdefault(own, *published[own])
        if names or pins != job.pins:
            found[job.id] = job.replace(names=names | job.names, pins=pins)
    return found
