"""A project's files, by version, and which of them a machine would install."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from orchestrator.availability.files import RemoteFile
from orchestrator.availability.machine import Machine
from orchestrator.model.accelerator import Variant

_ACCELERATOR = re.compile(r"(?<![a-z])(?:cpu|xpu|cu(?:da)?\d+(?:\.\d)?|rocm\d+(?:\.\d+)*)")


@dataclass(frozen=True, eq=False)
class Release:
    """The files of one version of a project.

    `is_nightly` tells that it comes from an index on which pre-releases count.
    """

    version: Version
    files: tuple[RemoteFile, ...]
    is_nightly: bool = False
    #: A requirement names its URL.
    is_direct: bool = False

    @cached_property
    def public(self) -> Version:
        """Its version without the local label."""
        return Version(self.version.public) if self.version.local else self.version

    @cached_property
    def wheels(self) -> tuple[RemoteFile, ...]:
        """Those of its files that are wheels."""
        return tuple(file for file in self.files if file.is_wheel)

    @cached_property
    def is_yanked(self) -> bool:
        """Whether all its files are yanked."""
        return all(file.yanked is not None for file in self.files)

    @cached_property
    def accelerator(self) -> str | None:
        """The accelerator that its local label names. A label such as `+g1a2b3c` names none."""
        match = _ACCELERATOR.search(self.version.local or "")
        return match[0].replace("cuda", "cu") if match else None

    def serves(self, variant: Variant) -> bool:
        """Whether its label suits a variant. One that names no accelerator suits all."""
        if self.accelerator is None or self.version.local == variant.name:
            return True
        if variant.toolkit == "cuda":
            major, minor = variant.toolkit_version
            return self.accelerator in (variant.name, f"cu{major}.{minor}", f"cu{major}")
        return self.accelerator == variant.name

    def wheel_for(self, machine: Machine, *, yanked: bool = False) -> RemoteFile | None:
        """The wheel that pip would choose. Tags and Requires-Python count; the label does not."""
        fitting = [
            ((file.yanked is None, -rank, file.build), file)
            for file in self.wheels
            if (yanked or file.yanked is None)
            and (rank := machine.rank(file)) is not None
            and machine.runs(file.requires_python)
        ]
        return max(fitting, key=lambda pair: pair[0])[1] if fitting else None

    def sdist(self, *, yanked: bool = False) -> RemoteFile | None:
        """Its sdist, if it has one; a .tar.gz before any other."""
        found = [f for f in self.files if not f.is_wheel and (yanked or f.yanked is None)]
        return max(found, key=lambda file: file.filename.endswith(".tar.gz"), default=None)


def group(files: Iterable[RemoteFile]) -> list[Release]:
    """Files as releases, one for each version."""
    by_version = defaultdict(list)
    for file in files:
        by_version[file.version].append(file)
    return [Release(version, tuple(same)) for version, same in by_version.items()]


def newest_first(releases: Iterable[Release], variant: Variant) -> list[Release]:
    """Releases in the order in which to try them.

    Within a version, labels go by match and not by order: the variant's, then none, then any.
    """

    def order(release: Release) -> tuple[Version, bool, bool, bool, Version]:
        local = release.version.local
        matches = bool(release.accelerator) and release.serves(variant)
        return release.public, local == variant.name, matches, local is None, release.version

    return sorted(releases, key=order, reverse=True)
