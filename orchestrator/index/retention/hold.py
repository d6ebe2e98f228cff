"""Holds: versions that retention leaves alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import UsageError, suggestion
from orchestrator.index.catalog.commit import commit, read_all
from orchestrator.index.catalog.complete import restore_complete
from orchestrator.index.catalog.document import Catalog, File, Hold, projects_below, read_catalog
from orchestrator.index.catalog.pins import PinnedProject
from orchestrator.index.publishing.publish import Candidate, publish
from orchestrator.model.requirements import as_requirement
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes
from orchestrator.text.logs import log


@dataclass(frozen=True)
class Held:
    """A hold, and the listed files that it matches now."""

    project: str
    hold: Hold
    files: tuple[str, ...]

    @property
    def requirement(self) -> str:
        """The hold as a requirement, such as `core==1.0`."""
        return self.project + self.hold.specifier


def hold(store: Store, requirement: str, reason: str = "") -> Held:
    """Keep the versions that match a requirement from being pruned.

    Files that it matches and that are unlisted but not yet deleted are listed again.
    """
    project, specifier = _parse(store, requirement)
    require_conditional_writes(store)
    new = Hold.made(reason, specifier=str(specifier))

    def edit(catalog: Catalog) -> Catalog:
        same = _matching(catalog, specifier)
        if same and new.reason in ("", same.reason):
            return catalog
        return catalog.replace(holds=(*(other for other in catalog.holds if other != same), new))

    catalog = commit(store, project, edit)
    if unlisted := [f for f in catalog.files if f.unlisted and not f.deleting and new.matches(f)]:
        catalog = _list_again(store, unlisted)[project]
    return _held(catalog, _matching(catalog, specifier) or new)


def release(store: Store, requirement: str) -> Held:
    """End a hold. Raises UsageError if there is no such hold."""
    project, specifier = _parse(store, requirement)
    catalog = read_catalog(store, project)
    if not (found := _matching(catalog, specifier)):
        others = ", ".join(project + other.specifier for other in catalog.holds) or "none"
        raise UsageError(f"there is no hold '{requirement}'; the holds on {project}: {others}")
    require_conditional_writes(store)
    commit(store, project, lambda c: c.replace(holds=tuple(h for h in c.holds if h != found)))
    return _held(catalog, found)


def among(store: Store, locked: Iterable[tuple[str, Version]]) -> tuple[list[str], list[str]]:
    """As requirements: the locked versions that the index has, and the nightlies that it has lost.

    The rest of a lock comes from other indexes.
    """
    known, present, lost = set(projects_below(store)), [], []
    for project, version in locked:
        if project in known:
            wanted = Hold.made("", specifier=f"=={version}")
            files = read_catalog(store, project).files
            if any(wanted.matches(file) and not file.deleting for file in files):
                present.append(f"{project}=={version}")
            elif version.is_devrelease:
                lost.append(f"{project}=={version}")
    return present, lost


def holds(store: Store) -> list[Held]:
    """Every hold of every project."""
    return [_held(catalog, each) for catalog in read_all(store).values() for each in catalog.holds]


def _parse(store: Store, text: str) -> tuple[str, SpecifierSet]:
    requirement = as_requirement(text.strip())
    if not requirement or requirement.url or requirement.marker or text.endswith(".whl"):
        raise UsageError(f"'{text}' names no versions; write it like 'torch==2.15.0.dev20261225'")
    project, known = canonicalize_name(requirement.name), projects_below(store)
    if project not in known:
        raise UsageError(f"the index has no project '{project}'{suggestion(project, known)}")
    return project, requirement.specifier


def _matching(catalog: Catalog, specifier: SpecifierSet) -> Hold | None:
    return next((each for each in catalog.holds if SpecifierSet(each.specifier) == specifier), None)


def _held(catalog: Catalog, hold: Hold) -> Held:
    files = (file.filename for file in catalog.files if not file.unlisted and hold.matches(file))
    return Held(catalog.project, hold, tuple(files))


def _list_again(store: Store, files: Iterable[File]) -> dict[str, Catalog]:
    candidates = [
        Candidate(f.filename, f.sha256, f.size, f.key, f.night, pins=f.pins, channel=f.channel)
        for f in _with_needs(files, read_all(store))
    ]
    for filename, listing in publish(store, candidates).items():
        if listing.refusal:
            log.warning("not listed again", file=filename, reason=listing.refusal)
    catalogs = read_all(store)
    restore_complete(store, catalogs)
    return catalogs


def _with_needs(files: Iterable[File], catalogs: Mapping[str, Catalog]) -> list[File]:
    needs = {
        project: PinnedProject(
            c.replace(files=[f.replace(unlisted=None) for f in c.files if f.unlisted])
        )
        for project, c in catalogs.items()
    }
    found: dict[str, File] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file.filename not in found:
            found[file.filename] = file
            waiting += (f for need in file.pins.keys() & needs for f in needs[need].files_for(file))
    return list(found.values())
