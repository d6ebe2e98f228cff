"""Give a wheel that has nothing to bundle its manylinux tags, without auditwheel.

auditwheel would unpack it twice and compress it again, only to change one line. The tags are those
that it would give, from its own policy files. Whatever is less plain is left to it.
"""

import posixpath
import re
from collections.abc import Callable, Container, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from orchestrator.model.families import MANYLINUX
from orchestrator.model.target import Platform
from orchestrator.runner.acceptance.repack import repack
from orchestrator.runner.acceptance.stamp import with_headers
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.rules import archive
from orchestrator.verify.subject import Subject
from orchestrator.verify.system_libraries import is_glibc, policies

#: A larger member that the backend has not compressed is worth compressing.
_SMALL = 64 << 10


def elf_files(wheel: Subject) -> dict[str, Binary]:
    """The wheel's ELF files for a CPU, by member."""
    return {m.name: binary for m in wheel.files for binary in m.binaries if binary.format == "ELF"}


def tags_as_it_is(wheel: Subject, platform: Platform, leave_out: Sequence[str]) -> list[str]:
    """The platform tags of the oldest policy that the wheel meets; none if it needs auditwheel."""
    if not _is_plain(wheel, platform):
        return []
    binaries, arch = elf_files(wheel), platform.arch
    outside = {
        library
        for member, binary in binaries.items()
        for library in binary.needed
        if not is_glibc(library)
        and not any(fnmatchcase(library, glob) for glob in leave_out)
        and not _finds_in_wheel(member, binary, library, binaries)
    }
    fitting = (
        policy
        for _, policy in sorted(policies(MANYLINUX.name).items())
        if arch in policy["symbol_versions"]
        and outside.issubset(policy["lib_whitelist"])
        and all(_has_versions(policy, binary) for binary in binaries.values())
    )
    oldest = next(fitting, None)
    if not oldest or any(_forbids_a_symbol(oldest, binary) for binary in binaries.values()):
        return []
    own = {tag.platform for tag in wheel.tags} - {f"linux_{arch}"}
    return sorted(own | {f"{name}_{arch}" for name in (oldest["name"], *oldest["aliases"])})


def retagged(wheel: Subject, platforms: Sequence[str], out: Path) -> Path:
    """Copy the wheel into `out` with these platform tags. Its other members are not inflated."""

    def edited(member: str, read: Callable[[], bytes]) -> bytes | None:
        if member != f"{wheel.info}/WHEEL":
            return None
        starts = dict.fromkeys(tag.rpartition("-")[0] for tag in wheel.about.get_all("Tag", ()))
        return with_headers(read(), {"Tag": [f"{s}-{each}" for s in starts for each in platforms]})

    path = out / f"{wheel.path.name.rpartition('-')[0]}-{'.'.join(platforms)}.whl"
    repack(wheel.path, path, edited)
    return path


def _is_plain(wheel: Subject, platform: Platform) -> bool:
    """Whether auditwheel has nothing to mend or refuse, apart from libraries and symbols."""
    arch = platform.arch
    return (
        platform.row is MANYLINUX
        # On this processor it also judges the ABI's flags.
        and arch != "armv7l"
        and all(re.fullmatch(rf"(linux|manylinux\w+)_{arch}", tag.platform) for tag in wheel.tags)
        and all(
            binary.arch == arch
            and binary.role != "object"
            and not binary.declares_isa_level
            and "purelib" not in member.split("/")
            and not any(name.startswith("PyFPE_") for name in binary.imports)
            for member, binary in elf_files(wheel).items()
        )
        and all(not m.damage and (m.entry.method or m.entry.size < _SMALL) for m in wheel.files)
        and not any(archive.check_record(wheel))
    )


def _finds_in_wheel(member: str, binary: Binary, library: str, members: Container[str]) -> bool:
    """Whether a binary's own search path leads to the library before it leaves the wheel."""
    for folder in binary.rpaths:
        start, _, rest = folder.partition("/")
        if start not in ("$ORIGIN", "${ORIGIN}"):
            break
        if posixpath.normpath(posixpath.join(posixpath.dirname(member), rest, library)) in members:
            return True
    return False


def _has_versions(policy: dict[str, Any], binary: Binary) -> bool:
    """Whether a policy has every symbol version that a binary names, apart from the loader's."""
    known = policy["symbol_versions"][binary.arch]
    named = (
        name.partition("_")
        for library, names in (*binary.versions.items(), *binary.weak_versions.items())
        if not library.startswith(("ld-linux", "ld64."))
        for name in names
    )
    return all(number in known[prefix] for prefix, _, number in named if prefix in known)


def _forbids_a_symbol(policy: dict[str, Any], binary: Binary) -> bool:
    forbidden = {name for each in binary.needed for name in policy["blacklist"].get(each, ())}
    return not forbidden.isdisjoint(binary.undefined)
