"""Look up one project on one index, as planning does for sdists and upstream wheels."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.check.explain.misses import nearest_miss
from orchestrator.check.indexes.index import Index
from orchestrator.check.indexes.releases import Release, RemoteFile, group, newest_first
from orchestrator.check.machine import Machine, on_newest_system
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.requirements import is_exact
from orchestrator.model.target import Target
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import load_settings
from orchestrator.system.files import sha256_of

__all__ = ["RemoteFile", "download", "list_files", "newest_sdist", "newest_wheels", "wheel_among"]


def list_files(project: str, index: str | None = None, variant: Variant = CPU) -> list[RemoteFile]:
    """Every wheel and sdist of a project, yanked ones too; none if the index lacks it."""
    return _listed(project, index, variant)[1]


def newest_sdist(requirement: Requirement, index: str | None = None) -> RemoteFile:
    """The sdist that pip would choose.

    That is a pre-release only if no other matches, and a yanked one only if it is pinned.
    """
    source, files = _listed(requirement.name, index, CPU)
    if not files:
        raise UsageError(f"there is no project '{requirement.name}' on {source.url}")
    pinned = is_exact(requirement.specifier)
    sdists = {r.version: file for r in group(files) if (file := r.sdist(yanked=pinned))}
    if version := max(requirement.specifier.filter(sdists), default=None):
        return sdists[version]
    newest = f"the newest is {max(sdists)}" if sdists else "it has only wheels, or yanked files"
    raise UsageError(f"no sdist on {source.url} matches '{requirement}': {newest}")


def download(file: RemoteFile, to: Path, index: str | None = None) -> None:
    """Write the file `to`, whole and with the listed hash or not at all.

    `index` lends its credentials if the file lies on the same server.
    """
    settings = load_settings()
    partial = to.with_name(to.name + ".partial")
    to.parent.mkdir(parents=True, exist_ok=True)
    try:
        with Fetcher(settings, cache=False) as fetcher:
            fetcher.admit_own_indexes()
            if index and urlsplit(index).netloc:
                fetcher.admit(index)
            fetcher.save(file.url, partial)
        digest = sha256_of(partial)
        if file.sha256 and digest != file.sha256.lower():
            raise UnreachableError(
                f"{file.url} has the SHA-256 {digest}, but its index lists {file.sha256}"
            )
        partial.replace(to)
    finally:
        partial.unlink(missing_ok=True)


def newest_wheels(
    requirement: Requirement, index: str | None, targets: Iterable[Target]
) -> dict[Target, RemoteFile | str]:
    """Each target's wheel, or why it has none. The targets of a variant get one version.

    Pre-releases count and yanked files do not. Any glibc or macOS version will do.
    """
    machines = [on_newest_system(Machine(target, None)) for target in targets]
    found: dict[Target, RemoteFile | str] = {}
    for variant in dict.fromkeys(machine.target.variant for machine in machines):
        source, files = _listed(requirement.name, index, variant)
        allowed = (f for f in files if requirement.specifier.contains(f.version, prereleases=True))
        releases = newest_first(group(allowed), variant)
        alike = [machine for machine in machines if machine.target.variant == variant]
        version = _newest_with_a_wheel(releases, alike)
        absent = f"{source.url} has no {requirement if files else requirement.name}"
        found |= {m.target: _wheel_or_reason(version, m) if version else absent for m in alike}
    return found


def _listed(project: str, index: str | None, variant: Variant) -> tuple[Index, list[RemoteFile]]:
    settings = load_settings()
    with Fetcher(settings) as fetcher:
        fetcher.admit_own_indexes()
        source = Index.open(index or settings.main_index, fetcher).of(variant)
        return source, source.files(canonicalize_name(project), fetcher)


def wheel_among(releases: Iterable[Release], machine: Machine) -> RemoteFile | None:
    """The machine's wheel from the first of the releases that has one for it."""
    wheels = (r.wheel_for(machine) for r in releases if r.serves(machine.target.variant))
    return next(filter(None, wheels), None)


def _newest_with_a_wheel(releases: list[Release], machines: list[Machine]) -> list[Release]:
    """The releases, one for each label, of the newest version that has a wheel for any machine.

    If none has, they are those of the newest version.
    """
    usable = (r for r in releases if any(wheel_among([r], machine) for machine in machines))
    chosen = next(usable, releases[0] if releases else None)
    return [release for release in releases if chosen and release.public == chosen.public]


def _wheel_or_reason(version: list[Release], machine: Machine) -> RemoteFile | str:
    name = f"{version[0].files[0].project} {version[0].public}"
    return wheel_among(version, machine) or f"{name} {nearest_miss(version, machine)}"
