"""What follows from a change. It goes by how the draft differs, whatever command made it."""

from collections.abc import Iterable
from functools import cache

from packaging.version import Version

from orchestrator.index.catalog import (
    Catalog,
    File,
    NightVersions,
    PageMark,
    Project,
    Release,
    Root,
    Yank,
)
from orchestrator.index.coverage import Coverage, succeeds, successor
from orchestrator.index.draft import Draft
from orchestrator.index.pages.views import digest, files_by_index
from orchestrator.index.pins import Pins
from orchestrator.model.base import now
from orchestrator.model.channels import NIGHTLY, is_of_commit
from orchestrator.model.graph import reachable


def complete(draft: Draft) -> None:
    """Add to the draft all that follows from it."""
    _give_variants_their_pages(draft)
    _replace_earlier_builds(draft)
    lend_needs(draft)
    _withdraw_dependents(draft)
    _note_withdrawn_inputs(draft)
    _reserve_deleted_names(draft)
    _work_out_complete(draft)
    _update_nights(draft)
    _mark_pages(draft)
    _describe_projects(draft)


def withdraws(draft: Draft) -> bool:
    """Whether installers lose a file in some channel, other than to a rebuild of it."""
    return any(
        _is_lost(old, new) and not (new and new.replaced) for old, new in draft.files.values()
    )


def affected(draft: Draft) -> list[File]:
    """The live files whose pins the change could break: those it touched, and their dependents."""
    lost = [old for old, new in draft.files.values() if old and _is_lost(old, new)]
    return [*(new for _, new in draft.files.values() if new and new.live), *_pinning(draft, lost)]


def lend_needs(draft: Draft) -> None:
    """List in a commit's channel the nightlies that its files pin, at any depth."""
    files = [new for _, new in draft.files.values() if new and new.live]
    while files := [file for file in files if any(map(is_of_commit, file.channels))]:
        pins = draft.pins()
        lent: dict[str, File] = {}
        for file, pin in [(each, pin) for each in files for pin in pins.unmet(each)]:
            for found in pins.files_for(file, pin.project, NIGHTLY):
                need = lent.get(found.filename, found)
                if need.live and is_of_commit(pin.channel) and pin.channel not in need.channels:
                    loan = {pin.channel: file.lent.get(pin.channel, file.night)}
                    lent[need.filename] = need.replace(lent=need.lent | loan)
        draft.put(files := list(lent.values()))


def yank_for_needs(pins: Pins, file: File) -> Yank | None:
    """The yank that a file must have, if it lacks a need. Undoing the need's yank lifts it."""
    if lost := pins.lost(file):
        return _falling_with(lost[0])
    unmet = pins.unmet(file)
    return Yank(at=now(), kind="unmet", because_of=str(unmet[0])) if unmet else None


def is_whole(files: Iterable[File], required: Iterable[str]) -> bool:
    """Whether each required target of a version has a live file."""
    live = [file for file in files if file.live]
    return bool(live) and all(map(Coverage(live).serves, required))


def _is_lost(old: File | None, new: File | None) -> bool:
    if not old or not old.live:
        return False
    return not new or not new.live or not set(old.channels) <= set(new.channels)


def _pinning(draft: Draft, files: Iterable[File]) -> list[File]:
    """The live files that pin the version of one of these."""
    versions = {file.release for file in files}
    dependents = draft.head.dependents(project for project, _ in versions)
    return [
        file
        for project in sorted(dependents | draft.changed.keys() if versions else ())
        for file in draft[project].files
        if file.live and not versions.isdisjoint(file.pinned_releases)
    ]


def _give_variants_their_pages(draft: Draft) -> None:
    files = (new for _, new in draft.files.values() if new)
    draft.add_variants(variant for file in files for variant in file.variants or ())
    if draft.head.variants != draft.before.head.variants or draft.restates:
        draft.changed = draft.catalogs()


def _replace_earlier_builds(draft: Draft) -> None:
    """Yank each file that a higher build number replaces, whichever of the two came first."""
    arrivals = {
        n: new for n, (old, new) in draft.files.items() if new and not (old or new.taken_in)
    }
    by_version, changed = cache(lambda project: draft[project].by_version()), []
    for project, version in {(f.name.project, f.name.version) for f in arrivals.values()}:
        alike = by_version(project)[Version(version.public)]
        same = [file for file in alike if file.name.version == version]
        live = [_with_loans(f, same) if f.filename in arrivals else f for f in same if f.live]
        replaced = []
        for old in live:
            new = None if old.promoted else successor(old, live)
            involved = (f for f in live if f is old or succeeds(f, old))
            if new and any(file.filename in arrivals for file in involved):
                reason = draft.reasons.get(new.filename, "")
                yank = Yank(at=now(), kind="replaced", replaced_by=new.filename, reason=reason)
                replaced.append(old.replace(yanked=yank))
        changed += [*live, *replaced]
    draft.put(changed)


def _with_loans(new: File, same_version: Iterable[File]) -> File:
    """The new file, also lent to the commits' channels that have the build which it replaces."""
    earlier = (file for file in same_version if file.lent and succeeds(new, file))
    loans = {channel: run for file in earlier for channel, run in file.lent.items()}
    return new.replace(lent=loans | new.lent) if loans else new


def _withdraw_dependents(draft: Draft) -> None:
    """Yank each file whose need is yanked. If the need was discarded, unlist the file too."""
    falling = [new for old, new in draft.files.values() if old and new and new.yanked != old.yanked]
    while falling := [file for file in falling if file.yanked and not file.replaced]:
        pins, names, fallen = draft.pins(), {file.filename for file in falling}, []
        for file in _pinning(draft, falling):
            needs = pins.lost(file) + (pins.pinned_by(file) if pins.unmet(file) else [])
            if need := next((need for need in needs if need.filename in names), None):
                yank = _falling_with(need)
                unlisted = need.unlisted if yank.kind == "discarded" else None
                fallen.append(file.replace(yanked=yank, unlisted=unlisted))
        draft.put(falling := fallen)


def _falling_with(need: File) -> Yank:
    yank = need.yanked
    assert yank
    if yank.kind in ("discarded", "stranded", "unmet"):
        return yank
    reason = yank.reason if yank.kind == "asked" else yank.sentence
    return Yank(at=yank.at, id=yank.id, kind="stranded", because_of=need.filename, reason=reason)


def _note_withdrawn_inputs(draft: Draft) -> None:
    """Note each yank under the file's inputs. A person's stays until somebody lifts it."""
    for old, new in draft.files.values():
        if not new or not new.inputs or not new.is_nightly:
            continue
        withdrawn = dict(draft[new.name.project].withdrawn)
        known = withdrawn.get(new.inputs)
        is_asked = bool(known and known.yanked_by_hand)
        # A file that returns only because its need did must not lift a person's yank.
        lifts = old and old.yanked and not old.yanked.because_of
        if new.yanked and not new.replaced and new.yanked != (old and old.yanked):
            counts = new.yanked_by_hand or (new.yanked.because_of and not is_asked)
            if counts and not _has_gone_back(draft, new):
                withdrawn[new.inputs] = new
        elif new.live and (not old or new.restored != old.restored) and (lifts or not is_asked):
            withdrawn.pop(new.inputs, None)
        draft.edit(new.name.project, withdrawn=withdrawn)


def _has_gone_back(draft: Draft, yanked: File) -> bool:
    """Whether somebody has restored the build that this one replaced, which lifts its inputs."""
    restored = (file for file in draft[yanked.name.project].files if file.live and file.restored)
    return any(file.inputs == yanked.inputs and succeeds(yanked, file) for file in restored)


def _reserve_deleted_names(draft: Draft) -> None:
    deleted = {(o.name.project, o.public_version) for o, n in draft.files.values() if o and not n}
    for project, version in sorted(deleted):
        catalog = draft[project]
        entries = (*catalog.removed.get(version, ()), draft.number)
        required = dict(catalog.required)
        if not any(file.public_version == version for file in catalog.files):
            required.pop(version, None)
        draft.edit(project, removed=catalog.removed | {version: entries}, required=required)


def _work_out_complete(draft: Draft) -> None:
    """A version is in `complete` if it is whole, and all that it pins is in `complete`."""
    done: set[str] = set()
    while due := (draft.changed.keys() | _with_changed_needs(draft)) - done:
        done |= due
        # Extras can pin in a circle, so start from every whole version and take out what fails.
        projects = reachable(done, lambda project: _needs_of(draft[project]))
        pins = {project: _whole_versions(draft[project]) for project in projects}
        present = {(project, version) for project in pins for version in pins[project]}
        while failing := {(p, v) for p, v in present if not pins[p][v] <= present}:
            present -= failing
        for project in pins:
            versions = (v for v in draft[project].required if (project, Version(v)) in present)
            draft.edit(project, complete=tuple(sorted(versions)))


def _with_changed_needs(draft: Draft) -> set[str]:
    changed = draft.changed.items()
    return draft.head.dependents(p for p, c in changed if c.complete != draft.before[p].complete)


def _needs_of(catalog: Catalog) -> set[str]:
    return {need for file in catalog.files for need in file.all_pins} if catalog.required else set()


def _whole_versions(catalog: Catalog) -> dict[Version, set[Release]]:
    """The versions that have all their required targets, each with the versions that it pins."""
    wheels, found = catalog.nightly_wheels(), {}
    for text, required in catalog.required.items():
        if is_whole(files := wheels[Version(text)], required):
            found[Version(text)] = {pin for f in files if f.live for pin in f.pinned_releases}
    return found


def _update_nights(draft: Draft) -> None:
    """Note for each night what its constraints files need to know of the catalogs."""
    wheels = cache(lambda project: draft[project].nightly_wheels())

    def updated(night: NightVersions, old: NightVersions | None) -> NightVersions:
        under, in_complete = dict(night.live_under), set(night.in_complete)
        for project, version in night.versions.items():
            if project in draft.changed or night is not old:
                live = [file for file in wheels(project)[Version(version)] if file.live]
                shapes = {file.variants: file for file in live}.values()
                variants = (v for v in draft.head.variants if any(f.is_under(v) for f in shapes))
                under[project] = tuple(variants)
                in_complete.discard(project)
                in_complete.update([project] * (version in draft[project].complete))
        return night.replace(live_under=under, in_complete=tuple(sorted(in_complete)))

    known = draft.before.head.nights
    nights = draft.head.nights.items()
    draft.edit_head(nights={run: updated(night, known.get(run)) for run, night in nights})


def _mark_pages(draft: Draft) -> None:
    """Give each page whose content changes the new revision. A commit's empty index is closed."""
    empty = set()
    for project, catalog in list(draft.changed.items()):
        marks = {}
        for index, files in files_by_index(catalog, draft.head.variants).items():
            last, new = catalog.pages.get(index), digest(files)
            same = last and last.digest == new
            marks[index] = last if same else PageMark(revision=draft.revision, digest=new)
            empty.update([_channel(index)] * (not files and is_of_commit(index)))
        draft.edit(project, pages=marks)
    for channel in empty:
        roots = (root for index, root in draft.head.roots.items() if _channel(index) == channel)
        projects = {project for root in roots for project in root.projects} | draft.changed.keys()
        files = [file for project in projects for file in draft[project].files]
        if not any(channel in file.channels and not file.unlisted for file in files):
            for project in projects:
                pages = draft[project].pages.items()
                draft.edit(project, pages={i: m for i, m in pages if _channel(i) != channel})


def _channel(index: str) -> str:
    return index.rpartition("/")[0]


def _describe_projects(draft: Draft) -> None:
    """Note in the head what each changed project pins, and which root pages list it."""
    projects = dict(draft.head.projects)
    listed: dict[str, set[str]] = {}
    for project, catalog in draft.changed.items():
        needs = {need for file in catalog.files for need in file.pins}
        others = {name for file in catalog.files for name in (*file.extra_pins, *file.made_with)}
        projects[project] = Project(
            entry=draft.number,
            at=now(),
            needs=tuple(sorted(needs)),
            extras=tuple(sorted(others)),
        )
        for index in catalog.pages.keys() ^ draft.before[project].pages.keys():
            root = draft.head.roots.get(index)
            names = listed.setdefault(index, set(root.projects if root else ()))
            (names.add if index in catalog.pages else names.discard)(project)
    roots = draft.head.roots | {
        index: Root(revision=draft.revision, projects=tuple(sorted(names)))
        for index, names in listed.items()
    }
    draft.edit_head(projects=projects, roots={i: r for i, r in roots.items() if r.projects})
