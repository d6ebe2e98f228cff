"""The `archive` rule: every member can be read, and has a place of its own inside the install."""

import re
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from orchestrator.model.families import WINDOWS
from orchestrator.model.finding import Finding
from orchestrator.verify import limits
from orchestrator.verify.findings import error, finding, warning
from orchestrator.verify.subject import Subject, install_path
from orchestrator.verify.zipformat import ZipEntry, ZipError

_ESCAPES = re.compile(r"^[/\\]|^[A-Za-z]:|(^|[/\\])\.\.([/\\]|$)")
_NOT_A_PATH = re.compile(r"^\.?$|[\x00-\x1f\\]")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]')
_DATA = re.compile(r"[^/]+\.data/(?!(purelib|platlib|scripts|headers|data)/)")


def check(wheel: Subject) -> Iterator[Finding]:
    """Find members that cannot be read, or have no safe place of their own when installed."""
    on_windows = any(promise.row is WINDOWS for promise in wheel.promises)
    for member in wheel.members:
        if member.unreadable:
            yield unreadable(member.name, member.unreadable)
        yield from _path(member.entry, on_windows)
    yield from _duplicates(wheel)
    yield from _collisions(wheel)


def unreadable(path: str, problem: ZipError) -> Finding:
    """The finding for a member that cannot be read; with an empty path, for the whole archive."""
    fix = "Fetch or build the wheel again, and check any step that repacks it."
    return error(
        "archive", path, problem.problem, found=problem.found, expected=problem.expected, fix=fix
    )


def _path(entry: ZipEntry, on_windows: bool) -> Iterator[Finding]:
    name = entry.name
    for wrong, problem, expected in (
        (_ESCAPES.search(name), "escapes the install folder", "a relative path without '..'"),
        (_NOT_A_PATH.search(name), "is not a plain path", "'/' and no control characters"),
        (on_windows and _NOT_ON_WINDOWS.search(name), "cannot exist on Windows", 'none of <>:"|?*'),
        (
            name.count("/") > limits.FOLDER_DEPTH,
            "lies too deep",
            f"{limits.FOLDER_DEPTH} folders at most",
        ),
        (
            _DATA.match(name) and not entry.is_folder,
            "has no place to be installed",
            "purelib, platlib, scripts, headers or data below the .data folder",
        ),
    ):
        if wrong:
            yield error(
                "archive",
                name,
                problem,
                found=repr(name),
                expected=expected,
                fix="Rename it or leave it out.",
            )
            return
    if stat.S_ISLNK(entry.attributes >> 16):
        yield warning(
            "archive",
            name,
            "would be installed as a text file",
            found="a symbolic link",
            expected="a regular file",
            fix="Put the file itself into the wheel.",
        )


def _duplicates(wheel: Subject) -> Iterator[Finding]:
    for name, count in Counter(member.name for member in wheel.files).items():
        if count > 1:
            yield error(
                "archive",
                name,
                "is a duplicate member",
                found=f"{count} copies",
                expected="one",
                fix="Build in a clean folder, and include each file once.",
            )


def _collisions(wheel: Subject) -> Iterator[Finding]:
    ignores_case = any(promise.row.ignores_case for promise in wheel.promises)
    exact: dict[str, str] = {}
    folded: dict[str, str] = {}
    for name in sorted(wheel.names):
        path = install_path(name)
        other = folded.setdefault(unicodedata.normalize("NFC", path).lower(), name)
        if exact.setdefault(path, name) != name:
            yield _collision(name, exact[path], "")
        elif other != name and (ignores_case or wheel.is_pure):
            yield _collision(name, other, " where case is ignored", certain=ignores_case)
    for folder, name in {path.rpartition("/")[0]: name for path, name in exact.items()}.items():
        parts = folder.split("/") if folder.count("/") < limits.FOLDER_DEPTH else []
        for parent in exact.keys() & {".", *accumulate(parts, "{}/{}".format)}:
            yield _collision(exact[parent], f"a folder of {name}", "")


def _collision(name: str, other: str, where: str, *, certain: bool = True) -> Finding:
    return finding(
        "error" if certain else "warning",
        "archive",
        name,
        f"shares its install path{where}",
        found=f"{other} there too",
        expected="one member for each path",
        fix="Rename one or leave it out.",
    )
