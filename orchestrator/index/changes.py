"""The changes that people ask for: yank, restore, hold, promote and discard.

Each says only what was asked. `apply` adds what follows from that, and refuses what may not be.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import RefusedError, UsageError, suggestion
from orchestrator.index import tags
from orchestrator.index.apply import apply
from orchestrator.index.cascade import lend_needs, yank_for_needs
from orchestrator.index.catalog import Catalog, File, Head, Hold, Note, Yank
from orchestrator.index.coverage import Coverage, successor, without_superseded
from orchestrator.index.draft import Draft, one_line, read_action
from orchestrator.index.journal import read_index
from orchestrator.index.pins import needs_first
from orchestrator.model.base import now
from orchestrator.model.channels import NIGHTLY, is_of_commit
from orchestrator.model.record import Action
from orchestrator.model.requirements import as_requirement
from orchestrator.model.run_id import RunId
from orchestrator.store.base import Store
from orchestrator.text.words import some


def yank(
    store: Store, filenames: Sequence[str], reason: str = "", *, dry_run: bool = False
) -> list[str]:
    """Yank files. Returns the wheels that cannot install without them, and then these files."""

    def change(draft: Draft) -> None:
        mark = Yank(**draft.note(reason), reason=one_line(reason))

        def yanked(file: File) -> File:
            old = file.yanked
            if old and old.kind == "asked" and mark.reason in ("", old.reason):
                return file
            return file.replace(yanked=mark.replace(replaced_by=old and old.replaced_by))

        draft.put(map(yanked, _find(draft, filenames)))

    _, draft = apply(store, change, dry_run=dry_run)
    fallen = [name for name in _dependents_first(draft, draft.files) if name not in filenames]
    return [*fallen, *filenames]


def undo_yank(
    store: Store, filenames: Sequence[str], reason: str = "", *, dry_run: bool = False
) -> list[str]:
    """Restore files. Returns them, and then the wheels that were yanked for pinning them."""

    def change(draft: Draft) -> None:
        files = _find(draft, filenames)
        if gone := [file.filename for file in files if file.unlisted]:
            raise RefusedError(
                f"{some(gone, 3)} is no longer on the pages, so an undo would not bring it back; "
                "rebuild its job, or first list it again with `hold` or `publish`"
            )
        restore(draft, files, reason)

    _, draft = apply(store, change, dry_run=dry_run)
    freed = [name for name in _dependents_first(draft, draft.files) if name not in filenames]
    return [*filenames, *reversed(freed)]


def restore(draft: Draft, files: Sequence[File], reason: str) -> None:
    """Lift the files' yanks, and those of the wheels that lacked nothing but these files."""
    note = Note(**draft.note(reason))
    waiting = _waiting_for(draft, files)
    named = {file.filename: file for file in files if file.yanked}
    back = waiting | named
    # Extras can pin in a circle, so all come back at first, and those that lack a need go again.
    draft.put(file.replace(yanked=None, restored=note) for file in back.values())
    while True:
        pins = draft.pins()
        lacking = {name: y for name, file in back.items() if (y := yank_for_needs(pins, file))}
        if not lacking:
            return
        for name in lacking.keys() & named.keys():
            needs = (need.name for need in pins.lost(named[name]))
            missing = [*pins.unmet(named[name]), *(f"{n.project}=={n.version}" for n in needs)]
            raise RefusedError(
                f"{name} pins {missing[0]}, which is yanked or gone; undo that first"
            )
        draft.put([back.pop(name) for name in lacking])


def _waiting_for(draft: Draft, files: Iterable[File]) -> dict[str, File]:
    """The files that were yanked for their needs, and pin one of these versions at any depth."""
    found: dict[str, File] = {}
    releases = list({file.release for file in files})
    for release in releases:
        for catalog in map(draft.__getitem__, sorted(draft.head.dependents([release[0]]))):
            fallen = (
                file
                for file in catalog.files
                if file.yanked and file.yanked.because_of and not file.unlisted
                if release in file.pinned_releases
            )
            for file in without_superseded(catalog, fallen):
                found[file.filename] = file
                releases += {file.release}.difference(releases)
    return found


def promote(store: Store, filenames: Collection[str], reason: str, *, dry_run: bool) -> list[File]:
    """List files in `release`, and return them. One that is promoted keeps its first note."""

    def change(draft: Draft) -> list[File]:
        note, files = Note(**draft.note(reason)), _find(draft, sorted(filenames))
        if gone := next((file for file in files if not file.live), None):
            raise RefusedError(f"{gone.filename} is yanked or no longer listed")
        draft.put(files := [file.replace(promoted=file.promoted or note) for file in files])
        return files

    return apply(store, change, dry_run=dry_run)[0]


class SharedError(RefusedError):
    """A discard would take wheels that other runs have built or reuse."""


def discard(
    store: Store,
    run_id: RunId,
    frozen_at: datetime | None,
    reason: str,
    *,
    force: bool,
    dry_run: bool,
) -> list[str]:
    """Unlist what a run built, and what cannot install without that. Returns dependents first.

    The files stay in their catalogs until retention deletes them. `frozen_at` tells the run's
    plan from a later one of the same id. Without `force`, it may raise SharedError.
    """

    def change(draft: Draft) -> None:
        nights = {run: night for run, night in draft.head.nights.items() if run != run_id}
        plans = {*draft.head.discarded.get(run_id, ()), *filter(None, [frozen_at])}
        discarded = draft.head.discarded | {run_id: tuple(sorted(plans))}
        draft.edit_head(nights=nights, discarded=discarded)
        # The yank keeps a file from being installed if a hold should list it again.
        mark = Yank(**draft.note(reason), kind="discarded")
        for project in needs_first(draft.head.projects):
            _take_run_out(draft, project, run_id, mark)
        loans = (loan for file in draft.all_files() for loan in file.lent.items())
        end_loans(draft, {channel for channel, run in loans if run == run_id})

    def leaving(draft: Draft) -> dict[str, File]:
        changed = ((old, new) for old, new in draft.files.values() if old and new)
        return {old.filename: old for old, new in changed if new.unlisted and not old.unlisted}

    def unless_shared(draft: Draft) -> None:
        if shared := [name for name, file in leaving(draft).items() if _is_shared(file, run_id)]:
            raise SharedError(f"other runs have built or reuse {some(shared, 3)}")

    _, draft = apply(store, change, approve=None if force else unless_shared, dry_run=dry_run)
    return _dependents_first(draft, leaving(draft))


def _is_shared(file: File, run_id: RunId) -> bool:
    return file.live and {file.night, file.used, *file.lent.values()} != {run_id}


def _take_run_out(draft: Draft, project: str, run_id: RunId, mark: Yank) -> None:
    catalog, pins = draft[project], draft.before.pins()
    own = {file.filename for file in catalog.files if file.night == run_id and file.targets}
    others = [file for file in catalog.files if file.filename not in own]
    nights = sorted(draft.head.nights.items())
    last_named = {night.versions.get(project): run for run, night in nights}

    def without(file: File) -> File:
        if file.filename in own:
            return file if file.unlisted else file.replace(unlisted=now(), yanked=mark)
        if file.used == run_id:
            used = max(file.night, last_named.get(file.public_version, file.night))
            file = file.replace(used=used)
        if not file.yanked or file.yanked.replaced_by not in own:
            return file
        # It comes back, unless it has another successor, lost a need, or its inputs were yanked.
        if (later := successor(file, others)) or file.yanked.kind != "replaced":
            return file.replace(yanked=file.yanked.replace(replaced_by=later and later.filename))
        same = catalog.withdrawn.get(file.inputs)
        asked = same.yanked if same and same.yanked_by_hand else None
        return file.replace(yanked=asked or yank_for_needs(pins, file))

    draft.put(map(without, catalog.files))
    # A rebuild in this run may have lifted a person's yank, which now holds again.
    lifted = {file.inputs for file in catalog.files if file.filename in own and file.inputs}
    yanked = (f for f in others if f.inputs in lifted and f.yanked_by_hand)
    again = {file.inputs: file for file in yanked if file.is_nightly and not file.replaced}
    draft.edit(project, withdrawn=again | catalog.withdrawn)
    if catalog.planned == run_id:
        draft.edit(project, planned=None)
    _forget_added_targets(draft, project, run_id, own)


def _forget_added_targets(draft: Draft, project: str, run_id: RunId, own: Collection[str]) -> None:
    """Stop requiring the targets that only this run built, of versions completed earlier."""
    catalog = draft[project]
    required = dict(catalog.required)
    nights = draft.head.nights.items()
    completed = {n.versions.get(project) for run, n in nights if n.complete and run < run_id}
    for version, files in catalog.by_version().items():
        if (text := str(version)) in completed and text in required:
            its = Coverage(file for file in files if file.filename in own)
            others = Coverage(file for file in files if file.filename not in own)
            required[text] = tuple(
                t for t in required[text] if others.serves(t) or not its.serves(t)
            )
    draft.edit(project, required=required)


def end_loans(draft: Draft, channels: Iterable[str]) -> None:
    """Take the needs out of those of these commits' channels that list nothing of their own."""
    files = draft.all_files()
    ending = set(channels) - {file.channel for file in files if not file.unlisted}
    draft.put(
        file.replace(lent={c: run for c, run in file.lent.items() if c not in ending})
        for file in files
        if not ending.isdisjoint(file.lent)
    )


@dataclass(frozen=True)
class Held:
    """A hold, who asked for it, and the listed files that it matches now."""

    project: str
    hold: Hold
    action: Action
    files: tuple[str, ...]

    @property
    def requirement(self) -> str:
        """The hold as a requirement, such as `core==1.0`."""
        return self.project + self.hold.specifier


def hold(store: Store, requirement: str, reason: str = "") -> Held:
    """Keep the versions that match a requirement, and list again those that are only unlisted."""

    def change(draft: Draft) -> tuple[str, Hold]:
        project, specifier = _parse(draft.head, requirement)
        old = _matching(draft[project], specifier)
        if old and one_line(reason) in ("", read_action(store, old).reason):
            return project, old
        new = Hold(**draft.note(reason), specifier=str(specifier))
        draft.edit(project, holds=(*(h for h in draft[project].holds if h != old), new))
        _list_again(draft, [file for file in draft[project].files if new.matches(file)])
        return project, new

    (project, found), draft = apply(store, change)
    return _held(store, draft[project], found)


def _list_again(draft: Draft, files: Sequence[File]) -> None:
    """List files with what they pin. One whose need is gone for good is listed as yanked."""
    # The loans to a commit end when its wheels are unlisted, so its needs are nightlies again.
    also_nightly = [file.replace(channel=NIGHTLY) for file in files if is_of_commit(file.channel)]
    pinned = draft.pins().closure([*files, *also_nightly]).values()
    unlisted = (f for f in (*files, *(file for file, _ in pinned)) if f.unlisted and not f.damaged)
    draft.put(file.replace(unlisted=None) for file in list(unlisted))
    lend_needs(draft)
    back = [new for old, new in draft.files.values() if old and old.unlisted and new]
    pins = draft.pins()
    draft.put(f.replace(yanked=yank_for_needs(pins, f)) for f in back if f.live and pins.unmet(f))


def release(store: Store, requirement: str) -> Held:
    """End a hold. Raises UsageError if there is no such hold."""

    def change(draft: Draft) -> Held:
        project, specifier = _parse(draft.head, requirement)
        catalog = draft[project]
        if not (found := _matching(catalog, specifier)):
            others = ", ".join(project + other.specifier for other in catalog.holds) or "none"
            raise UsageError(f"there is no hold '{requirement}'; the holds on {project}: {others}")
        draft.edit(project, holds=tuple(each for each in catalog.holds if each != found))
        return _held(store, catalog, found)

    return apply(store, change)[0]


def holds(store: Store) -> list[Held]:
    """Every hold of every project."""
    catalogs = read_index(store).catalogs().values()
    return [_held(store, catalog, each) for catalog in catalogs for each in catalog.holds]


def among(store: Store, locked: Iterable[tuple[str, Version]]) -> tuple[list[str], list[str]]:
    """As requirements: the locked versions that the index has, and the nightlies that it has lost.

    The rest of a lock comes from other indexes.
    """
    index, present, lost = read_index(store), [], []
    pins = index.pins()
    for project, version in locked:
        if pins.files_of(project, str(version)):
            present.append(f"{project}=={version}")
        elif version.is_devrelease and project in index.head.projects:
            lost.append(f"{project}=={version}")
    return present, lost


def project_named(head: Head, name: str) -> str:
    """The project that a person means. Raises UsageError if the index lacks it."""
    if (project := canonicalize_name(name)) not in head.projects:
        raise UsageError(
            f"the index has no project '{project}'{suggestion(project, head.projects)}"
        )
    return project


def _parse(head: Head, text: str) -> tuple[str, SpecifierSet]:
    requirement = as_requirement(text.strip())
    if not requirement or requirement.url or requirement.marker or text.endswith(".whl"):
        raise UsageError(f"'{text}' names no versions; write it like 'torch==2.15.0.dev20261225'")
    return project_named(head, requirement.name), requirement.specifier


def _matching(catalog: Catalog, specifier: SpecifierSet) -> Hold | None:
    return next((each for each in catalog.holds if SpecifierSet(each.specifier) == specifier), None)


def _held(store: Store, catalog: Catalog, hold: Hold) -> Held:
    files = (file.filename for file in catalog.files if not file.unlisted and hold.matches(file))
    return Held(catalog.project, hold, read_action(store, hold), tuple(files))


def _find(draft: Draft, filenames: Sequence[str]) -> list[File]:
    """The files of these names, each with the other wheels of its build."""
    files: dict[str, File] = {}
    for project in {canonicalize_name(name.partition("-")[0]) for name in filenames}:
        files |= draft[project].by_name()
    for filename in (name for name in filenames if name not in files):
        for catalog in draft.catalogs().values():
            files |= catalog.by_name()
        if filename not in files:
            alike = [name for name in files if name[:4].lower() == filename[:4].lower()][-500:]
            raise UsageError(f"the index has no file '{filename}'{suggestion(filename, alike)}")
    return draft.with_companions(files[filename] for filename in filenames)


def _dependents_first(draft: Draft, filenames: Iterable[str]) -> list[str]:
    order = needs_first(draft.head.projects)
    return sorted(filenames, key=lambda name: -order.index(tags.parse(name).project))
