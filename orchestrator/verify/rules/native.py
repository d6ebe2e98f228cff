"""The rules that a binary's header decides: `arch`, `purity`, `macos-version` and `exec-stack`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.model.finding import Finding, Severity
from orchestrator.text.words import dotted
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.findings import error, finding, listed, warning
from orchestrator.verify.members import Member
from orchestrator.verify.platforms import Promise, spelt
from orchestrator.verify.subject import Subject

_MODULE = re.compile(r"\.(cpython-[\w-]+\.so|abi3t?\.so|pyd)$")
_REBUILD = "Build it for this platform in a clean folder, or leave it out."


def check(wheel: Subject) -> Iterator[Finding]:
    """Find binaries that are damaged, for another machine, or that a loader would refuse."""
    launchers = _launchers(wheel)
    for member in wheel.files:
        yield from _readable(wheel, member)
    for member in wheel.native:
        severity: Severity = "warning" if member.name in launchers else "error"
        yield from _purity(member, severity) if wheel.is_pure else _arch(wheel, member, severity)
    for name, binary, promise in wheel.loaded():
        yield from _macos_version(wheel, name, binary, promise)
        yield from _exec_stack(name, binary, promise)


def _launchers(wheel: Subject) -> set[str]:
    """Windows programs that lie side by side for several processors, as pip's launchers do.

    The package chooses among them, so they tie it to no platform. One that fits the tag may be
    the very thing that was built, and then its neighbours are strays.
    """
    if any(promise.format == "PE" for promise in wheel.promises):
        return set()
    folders = defaultdict(list)
    for member in wheel.native:
        if (member.binaries[0].format, member.binaries[0].role) == ("PE", "program"):
            folders[posixpath.dirname(member.name)].append(member)
    sets = (each for each in folders.values() if len({m.binaries[0].arch for m in each}) > 1)
    return {member.name for members in sets for member in members}


def _readable(wheel: Subject, member: Member) -> Iterator[Finding]:
    fix = "Build it again, and check the steps that strip or patch it."
    if member.damage:
        yield error(
            "purity" if wheel.is_pure else "arch",
            member.name,
            "is a damaged binary",
            found=member.damage,
            expected="one that a loader can read",
            fix=fix,
        )
    elif not member.binaries and not member.unreadable and _MODULE.search(member.name):
        problem = "is named like an extension module"
        yield warning(
            "arch", member.name, problem, found="no native code", expected="a binary", fix=fix
        )


def _described(member: Member) -> str:
    first = member.binaries[0]
    archs = listed(spelt(binary.format, binary.arch) for binary in member.binaries)
    return f"{first.format} for {archs}" + f" on {first.system}" * bool(first.system)


def _purity(member: Member, severity: Severity) -> Iterator[Finding]:
    yield finding(
        severity,
        "purity",
        member.name,
        "is native code under the tag `any`",
        found=_described(member),
        expected="none",
        fix="Have the backend give the wheel a platform tag, or leave the file out.",
    )


def _arch(wheel: Subject, member: Member, severity: Severity) -> Iterator[Finding]:
    held = {(each.format, each.arch) for each in member.binaries if not each.system}
    unkept = [promise for promise in wheel.promises if (promise.format, promise.arch) not in held]
    if not unkept:
        return
    problem = "lacks a slice" if len(unkept) < len(wheel.promises) else "is for another processor"
    if {promise.arch for promise in unkept} <= {each.arch for each in member.binaries}:
        problem = "is for another operating system"
        severity = "warning" if _is_cargo(wheel, member) else severity
    expected = listed(f"{p.format} for {spelt(p.format, p.arch)} ({p.tag})" for p in unkept)
    yield finding(
        severity,
        "arch",
        member.name,
        problem,
        found=_described(member),
        expected=expected,
        fix=_REBUILD,
    )


def _is_cargo(wheel: Subject, member: Member) -> bool:
    """Another system's helper, beside code that does fit, is carried along and never loaded."""
    exports = (name for binary in member.binaries for name in binary.exports | binary.imports)
    return not _MODULE.search(member.name) and not any(exports) and any(wheel.loaded())


def _macos_version(
    wheel: Subject, name: str, binary: Binary, promise: Promise
) -> Iterator[Finding]:
    if not binary.minimum_os or binary.minimum_os <= promise.floor:
        return
    # From macOS 11 on a tag cannot say 13.3. A recipe that asks for 13.3 has accepted that.
    same_major = binary.minimum_os[0] == promise.floor[0] >= 11
    asked = same_major and binary.minimum_os <= (wheel.expected.floor(promise.family) or (0, 0))
    yield finding(
        "warning" if asked else "error",
        "macos-version",
        name,
        "needs a newer macOS than the tag says",
        found=f"{dotted(binary.minimum_os)} for {spelt(binary.format, binary.arch)}",
        expected=f"at most {dotted(promise.floor)} ({promise.tag})",
        fix="Set MACOSX_DEPLOYMENT_TARGET for the build and for every library that it bundles.",
    )


def _exec_stack(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    # Where a library does not say, glibc on x86 takes it to need one.
    by_default = promise.row.libc != "musl" and binary.arch in ("x86_64", "i686")
    if binary.role == "library" and (
        binary.exec_stack or (binary.exec_stack is None and by_default)
    ):
        yield error(
            "exec-stack",
            name,
            "asks for an executable stack, which glibc 2.41 and SELinux refuse",
            found="GNU_STACK with RWE" if binary.exec_stack else "no GNU_STACK header",
            expected="GNU_STACK with RW",
            fix="Link with -Wl,-z,noexecstack.",
        )
