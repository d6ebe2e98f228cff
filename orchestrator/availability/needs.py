"""The two things that the resolver deals in: a need, and a pick that meets it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.availability.files import RemoteFile
from orchestrator.availability.releases import Release
from orchestrator.model.credentials import without_credentials
from orchestrator.model.requirements import is_exact

#: A project, and one of its extras or the empty string. Each is resolved on its own.
Key = tuple[str, str]

_ANY = SpecifierSet()


@dataclass(frozen=True, eq=False)
class Dependency:
    """A need for a project, or for one extra of it.

    `by` names the package that has this need; the user's own have none.
    """

    project: str
    extra: str = ""
    specifier: SpecifierSet = _ANY
    url: str | None = field(default=None, repr=False)
    by: str | None = None
    #: The version, whatever its label, that --latest insists on.
    latest: Version | None = None
    #: Ties an extra to the release that it is an extra of.
    release: Release | None = None
    _allowed: dict[Release, bool] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def key(self) -> Key:
        """The project and extra, under which the resolver knows it."""
        return self.project, self.extra

    @cached_property
    def is_pin(self) -> bool:
        """Whether it names one version or file, so that a yanked one will do."""
        return is_exact(self.specifier) or bool(self.url or self.release)

    def allows(self, release: Release) -> bool:
        """Whether a release's version meets it."""
        if release not in self._allowed:
            self._allowed[release] = (
                self.release in (None, release)
                and (self.latest is None or self.latest == release.public)
                and self.specifier.contains(release.version, prereleases=True)
            )
        return self._allowed[release]

    def is_met_by(self, pick: "Pick") -> bool:
        """Whether a pick meets it. A blocker without a release meets any need."""
        release = pick.release
        return not release or (self.allows(release) and (release.is_direct or not self.url))

    @cached_property
    def names_pre_release(self) -> bool:
        """Whether a bound is a pre-release, so that others count too."""
        return bool(self.specifier.prereleases)

    def __str__(self) -> str:
        if self.url:
            return f"{self.project} @ {without_credentials(self.url)}"
        return (
            f"{self.project}=={self.latest}" if self.latest else f"{self.project}{self.specifier}"
        )


def needs_of(requirement: Requirement, by: str | None = None) -> Iterator[Dependency]:
    """A requirement as needs: one for the project, and one for each extra."""
    for extra in ("", *sorted(map(canonicalize_name, requirement.extras))):
        yield Dependency(
            canonicalize_name(requirement.name), extra, requirement.specifier, requirement.url, by
        )


class Pick(NamedTuple):
    """The release and file that the resolver took for a project.

    Without a `file` it is a blocker, and without a `release` no version meets every need.
    """

    project: str
    extra: str
    release: Release | None
    file: RemoteFile | None

    @property
    def key(self) -> Key:
        """The project and extra, under which the resolver knows it."""
        return self.project, self.extra

    def __str__(self) -> str:
        name = f"{self.project}[{self.extra}]" if self.extra else self.project
        is_known = self.release and self.release.files[0].filename
        return f"{name} {self.release.version}" if self.release and is_known else name
