"""Say of each package in a solution why it blocks, or what is less than it seems."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from orchestrator.availability import nightlies
from orchestrator.availability.answer import PackageAnswer, PackageState
from orchestrator.availability.files import RemoteFile
from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.misses import nearest_miss
from orchestrator.availability.needs import Dependency
from orchestrator.availability.releases import Release
from orchestrator.availability.resolve import Resolution
from orchestrator.errors import UnreachableError


class Reasons:
    """Explains what the resolver found for one project on one machine."""

    def __init__(self, project: str, outcome: Resolution, finder: PackageFinder) -> None:
        self._project, self._outcome, self._finder = project, outcome, finder
        self._machine, self._question = finder.machine, finder.question
        self._pick = outcome.solution.picks[project]
        self._chain = outcome.solution.chains[project]
        self._own = finder.own_needs(project)
        needs = [need for need in outcome.solution.needs[project] if not need.release]
        self._extras = sorted({need.extra for need in needs} - {""})
        self._needs = list(dict.fromkeys([*self._own, *(n for n in needs if not n.extra)]))
        self._needs = self._needs or [Dependency(project)]
        self._listing = finder.listing(self._needs)
        asked = self._needs if self._chain or not self._own else self._own
        self._newest = next(iter(finder.matching(asked)), None)
        status = self._listing.status
        self._tonight = nightlies.status_of(status, self._machine.target) if status else None

    def answer(self) -> PackageAnswer:
        """The project's state, with the reason for it in words."""
        release, file = self._pick.release, self._pick.file
        stale = self._staleness(release, file) if release and file else None
        state: PackageState
        if release and file and not stale:
            older = self._newest is not None and self._newest.public > release.public
            state = "older" if older else "ok" if file.is_wheel else "sdist"
            parts = list(self._caveats(release, file, older))
        else:
            state, file = "blocked", None
            parts = [stale] if stale else list(self._obstacles(release))
        status = self._listing.status
        if status and (self._tonight or state != "ok"):
            parts.append(nightlies.describe(status, self._tonight))
        return PackageAnswer(
            name=self._project,
            state=state,
            version=file.version if file and file.filename else None,
            file=file,
            newest=self._newest.public if self._newest and self._newest.files[0].filename else None,
            exists=self._newest is not None,
            reason="; ".join(filter(None, parts)),
            chain=tuple(map(str, self._chain)),
            nightly_state=self._tonight.state if self._tonight else "skipped" if status else None,
            last_good=self._tonight.last_good_version if self._tonight else None,
        )

    def _obstacles(self, release: Release | None) -> Iterator[str]:
        if not self._listing.releases:
            yield self._absence()
            return
        yield self._miss(release) if release else self._no_version()
        unpinned = [need for need in self._needs if not need.latest]
        older = self._installable(unpinned) if release else None
        if older:
            yield f"only the older {older.version} fits"
        elif release:
            yield self._older_miss(release, unpinned)
        yield self._cap(self._needs, release)
        yield "" if older else self._pre_release(release)
        if release and self._question.deps and not self._finder.metadata_of(self._pick):
            yield "its own dependencies could not be read"

    def _caveats(self, release: Release, file: RemoteFile, older: bool) -> Iterator[str]:
        if older and self._newest:
            yield f"{release.version} is not the newest: {self._why_not(self._newest)}"
        if not file.is_wheel:
            known = not self._question.deps or self._finder.metadata_of(self._pick)
            yield "built from source" + ("" if known else "; its dependencies could not be read")
        if file.yanked is not None:
            yield "yanked" + (f" ({file.yanked})" if file.yanked else "") + ", but pinned"
        yield self._cap([need for need in self._own if older or not need.is_pin], release)
        locked = self._finder.repository.locked.get(self._project)
        if locked and file.filename not in (entry["filename"] for entry in locked):
            yield self._lock_lacks(release, [entry["filename"] for entry in locked])
        variant = self._machine.target.variant
        is_native = file.is_wheel and not file.filename.endswith("-any.whl")
        chosen = any(index.variant for index in self._listing.indexes) or release.accelerator
        if variant.toolkit and is_native and not (self._chain or chosen):
            yield f"its wheel has no label, so it may not be built for {variant}"
        metadata = self._finder.metadata_of(self._pick) if self._question.deps else None
        for extra in self._extras:
            yield f"has no extra '{extra}'" if metadata and extra not in metadata.extras else ""

    def _lock_lacks(self, release: Release, names: list[str]) -> str:
        locked = Release(release.version, tuple(f for f in release.files if f.filename in names))
        if locked.files and self._finder.file_of(locked, yanked=True):
            return ""
        return "the index has this wheel but the lock does not list it: lock again"

    def _absence(self) -> str:
        if self._listing.indexes:
            return "had no release yet" if self._question.as_of else "has no wheel on the index"
        sources = self._finder.repository.sources
        alone = all(index.is_nightly for index in sources.indexes) and not sources.known_to_pip
        hint = "; to take other packages from your usual one, add --index default"
        return "is not on the index" + (hint if alone and self._chain else "")

    def _miss(self, release: Release) -> str:
        file = self._finder.file_of(release)
        flaw = self._finder.flaw(file) if file else None
        same = [r for r in self._listing.releases if r.public == release.public]
        labels = [r for r in same if all(n.allows(r) for n in self._needs)] or same
        miss = flaw or nearest_miss(labels, self._machine)
        if miss == "has only an sdist" and not self._pick.file:
            miss += f" (--allow-sdist {self._project} accepts that)"
        return f"{release.public} {miss}" if release.files[0].filename else miss

    def _older_miss(self, release: Release, needs: Sequence[Dependency]) -> str:
        """When the newest has left this Python behind, the last one built for it comes nearer."""
        python = self._machine.target.python.tag
        for older in self._finder.matching(needs or [Dependency(self._project)]):
            if any(tag.abi == python for wheel in older.wheels for tag in wheel.tags):
                return self._miss(older) if older.public < release.public else ""
        return ""

    def _no_version(self) -> str:
        bounds = [need for need in self._needs if need.specifier or need.latest or need.url]
        if alone := next((need for need in bounds if not self._finder.matching([need])), None):
            listed = self._finder.matching([Dependency(self._project, url=alone.url)])
            return f"no release matches {_owner(alone)}; the newest is {listed[0].public}"
        return "conflict between " + " and ".join(dict.fromkeys(map(_owner, bounds)))

    def _why_not(self, newest: Release) -> str:
        if not self._installable([Dependency(self._project, latest=newest.public), *self._own]):
            return self._miss(newest)
        if cap := next((need for need in self._needs if not need.allows(newest)), None):
            return f"{newest.public} is ruled out by {_owner(cap)}"
        tried = self._outcome.newest
        lacking = [
            n for n in tried.blockers if self._project in (p.project for p in tried.chains[n])
        ]
        if lacking:
            return f"{newest.public} is blocked by {', '.join(lacking)}"
        return f"{newest.public} does not install together with the rest"

    def _cap(self, needs: Sequence[Dependency], best: Release | None) -> str:
        """The bound that keeps out a newer release with a wheel. The user's own comes first."""
        needs = [need for need in needs if need.specifier and not need.url]
        if not needs or not best:
            return ""
        newer = [
            r
            for r, _ in self._finder.fitting([Dependency(self._project)])
            if r.public > best.public
        ]
        for release in reversed(newer):
            cap = next((need for need in needs if not need.allows(release)), None)
            if cap and release.wheel_for(self._machine):
                return f"{_owner(cap)} excludes {release.public}, which has a wheel"
        return ""

    def _pre_release(self, best: Release | None) -> str:
        for release in self._listing.releases:
            is_newer = best is not None and release.public > best.public
            if is_newer and release.version.is_prerelease and release.wheel_for(self._machine):
                allowed = all(need.allows(release) for need in self._needs if not need.latest)
                if allowed and release.serves(self._machine.target.variant):
                    return f"the pre-release {release.public} has a wheel (--pre accepts it)"
        return ""

    def _installable(self, needs: Sequence[Dependency]) -> Release | None:
        fitting = islice(self._finder.fitting(needs or [Dependency(self._project)]), 5)
        return next((release for release, file in fitting if not self._finder.flaw(file)), None)

    def _staleness(self, release: Release, file: RemoteFile) -> str | None:
        """A third party's release that a nightly index passes on is no nightly."""
        limit = self._question.max_age
        is_nightly = self._listing.status or release.version.is_devrelease
        if limit is None or not (is_nightly or (release.is_nightly and not self._chain)):
            return None
        made = nightlies.last_confirmed(file, self._tonight)
        if made is None:
            raise UnreachableError(f"--max-age: the index does not tell how old {file.filename} is")
        is_stale = (self._question.cutoff or datetime.now(UTC)) - made > limit
        return f"{release.version} is stale: it dates from {made.date()}" if is_stale else None


def _owner(need: Dependency) -> str:
    if need.latest:
        return f"--latest ({need.latest})"
    return f"{need} (needed by {need.by})" if need.by else f"your {need}"
