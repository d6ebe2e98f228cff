"""The `libc` rule: Linux code needs the C library that the tag names, and no newer a one."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.text.words import dotted
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.findings import error, finding, listed
from orchestrator.verify.platforms import Promise
from orchestrator.verify.policy import is_glibc, is_musl, policy
from orchestrator.verify.subject import Subject

#: Versions of other system libraries, such as ZLIB and GCC, are warnings.
_VITAL = ("GLIBC", "GLIBCXX", "CXXABI")


def check(wheel: Subject) -> Iterator[Finding]:
    """Find Linux binaries that need another C library, or a newer one, than the tag says."""
    bundled = {posixpath.basename(member.name) for member in wheel.native}
    for name, binary, promise in wheel.loaded:
        if promise.row.libc == "bionic":
            yield from _not_for_android(name, binary, promise)
        elif promise.row.libc:
            yield from _flavour(name, binary, promise)
        if promise.row.libc == "glibc":
            yield from _versions(name, binary, promise, bundled)


def _flavour(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    libraries = [*binary.needed, posixpath.basename(binary.interpreter)]
    wants_musl = promise.row.libc == "musl"
    foreign = list(filter(is_glibc if wants_musl else is_musl, libraries))
    if wants_musl:
        # musl's own libgcc_s has a version named GLIBC_2.0.
        foreign += (
            library
            for library, versions in binary.versions.items()
            if not library.startswith("libgcc_s") and any(v.startswith("GLIBC_") for v in versions)
        )
    if foreign:
        yield error(
            "libc",
            name,
            f"was linked against {'glibc' if wants_musl else 'musl'}",
            found=listed(foreign),
            expected=f"{'musl' if wants_musl else 'glibc'} ({promise.tag})",
            fix=f"Build it in a {promise.family} image, or link it statically.",
        )


def _not_for_android(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    """Find an Android binary that needs glibc or musl.

    Android's C library is `libc.so`, which is also one of musl's names.
    """
    libraries = {*binary.needed, posixpath.basename(binary.interpreter)} - {"libc.so"}
    if foreign := sorted(each for each in libraries if is_glibc(each) or is_musl(each)):
        yield error(
            "libc",
            name,
            "was linked against the C library of a Linux",
            found=listed(foreign),
            expected=f"Android's ({promise.tag})",
            fix="Build it with the compiler of Android's NDK, which cibuildwheel sets as CC.",
        )


def _versions(name: str, binary: Binary, promise: Promise, bundled: set[str]) -> Iterator[Finding]:
    needed = defaultdict(set)
    for library in binary.versions.keys() - bundled:
        for prefix, _, version in (text.partition("_") for text in binary.versions[library]):
            needed[prefix].add(version)
    for prefix, versions in sorted(needed.items()):
        allowed = policy(promise).versions.get(prefix)
        if allowed is None and prefix != "GLIBC":
            continue
        newest = promise.floor if prefix == "GLIBC" else max(map(_number, allowed or [""]))
        if beyond := [each for each in versions if _is_beyond(each, newest, allowed)]:
            yield finding(
                "error" if prefix in _VITAL else "warning",
                "libc",
                name,
                f"needs a newer {prefix} than {promise.tag} allows",
                found=listed(
                    [f"{prefix}_{each}" for each in sorted(beyond, key=_order, reverse=True)], 3
                ),
                expected=f"at most {prefix}_{dotted(newest)}" if newest else "none",
                fix="Build in an older image, or let auditwheel choose the tag.",
            )


def _is_beyond(version: str, newest: tuple[int, ...], allowed: list[str] | None) -> bool:
    """Whether a symbol version is newer than the policy allows.

    A version is a number, or a name such as ABI_DT_RELR that the policy must list.
    """
    if number := _number(version):
        return number > newest
    return allowed is not None and version not in allowed


def _number(version: str) -> tuple[int, ...]:
    return (
        tuple(map(int, version.split("."))) if re.fullmatch(r"[0-9]+(\.[0-9]+)*", version) else ()
    )


def _order(version: str) -> tuple[tuple[int, ...], str]:
    return _number(version), version
