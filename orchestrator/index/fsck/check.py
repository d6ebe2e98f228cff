"""The order of the checks: each relies on what the ones before it have repaired."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.errors import FormatError, RefusedError
from orchestrator.index.catalog.commit import RENDERED, read_intact
from orchestrator.index.catalog.document import Catalog, catalog_key, projects_below
from orchestrator.index.fsck import derived, files
from orchestrator.index.fsck.kinds import INDEX_KINDS, DocumentKind, check_documents
from orchestrator.index.fsck.problem import Problem, Repairable
from orchestrator.index.fsck.recovery import recover
from orchestrator.model.channels import NIGHTLY
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.store.documents import NewerFormatError
from orchestrator.store.probe import require_conditional_writes


@dataclass(frozen=True, kw_only=True)
class Checked:
    """The result of `fsck`: how many projects and listed files it saw, and what is wrong."""

    projects: int
    files: int
    problems: list[Problem]

    @property
    def errors(self) -> list[Problem]:
        """The problems that are errors and have not been repaired."""
        return [p for p in self.problems if p.severity == "error" and not p.repaired]

    @property
    def ok(self) -> bool:
        """Whether no error remains."""
        return not self.errors


def fsck(
    store: Store,
    *,
    repair: bool = False,
    quick: bool = False,
    public_url: str | None = None,
    others: Sequence[DocumentKind] = (),
) -> Checked:
    """Compare the catalogs, files and pages of a store.

    Without `repair` it writes nothing. With `quick` it reads no wheel. `others` are the kinds
    of document that lie in the store and are not the index's own.
    """
    stored = files.stored_wheels(store)
    projects = sorted({*_projects(store), *stored})
    catalogs: dict[str, Catalog] = {}
    problems = _handle(store, check_documents(store, INDEX_KINDS), repair)
    problems += _handle(store, _check_catalogs(store, projects, stored, catalogs), repair)
    for check in (
        partial(files.check_files, stored=stored, quick=quick),
        files.check_pins,
        derived.check_registry,
        derived.check_pages,
        derived.check_nights,
        derived.check_constraints,
        lambda store, _: check_documents(store, others),
    ):
        if repair and problems:
            list(_check_catalogs(store, projects, stored, catalogs))
        problems += _handle(store, check(store, catalogs), repair)
    if public_url:
        from orchestrator.index.fsck.public import check_public

        problems += check_public(store, public_url, list(catalogs))
    listed = sum(not file.unlisted for catalog in catalogs.values() for file in catalog.files)
    return Checked(projects=len(catalogs), files=listed, problems=problems)


def _projects(store: Store) -> set[str]:
    prefix = f"{layout.HTML}{NIGHTLY}/cpu/"
    paths = (entry.key.removeprefix(prefix) for entry in store.list(prefix))
    with_pages = {path.partition("/")[0] for path in paths if "/" in path}
    return {*with_pages, *projects_below(store), *projects_below(store, RENDERED)}


def _check_catalogs(
    store: Store, projects: Iterable[str], stored: files.Stored, sound: dict[str, Catalog]
) -> Iterator[Repairable]:
    """Puts the catalogs that can be trusted into `sound`."""
    for project in projects:
        key, rebuild = catalog_key(project), partial(recover, store, project, stored)
        try:
            catalog = read_intact(store, project)
        except FormatError as error:
            if isinstance(error, NewerFormatError) and error.key != key:
                continue  # reported with its own kind
            newer = isinstance(error, NewerFormatError)
            message = str(error).removeprefix(f"{key} ").partition("; run")[0]
            yield Problem("catalog", key, message), None if newer else rebuild
            continue
        if catalog.revision:
            sound[project] = catalog
        elif project in stored:
            yield Problem("catalog", key, "is missing, and the project has files"), rebuild


def _handle(store: Store, found: Iterable[Repairable], repair: bool) -> list[Problem]:
    problems, done = [], set()
    for problem, mend in list(found):
        if repair and mend:
            require_conditional_writes(store)
            try:
                if mend not in done:
                    mend()
                done.add(mend)
                problem = replace(problem, repaired=True)
            except (FormatError, RefusedError) as error:
                problem = replace(problem, message=f"{problem.message}; not repaired: {error}")
        problems.append(problem)
    return problems
