"""The rules `archive` and `record`.

Every member can be read and installs to a safe path of its own, and RECORD lists exactly the
wheel's files, with their hashes and sizes.
"""

import re
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from orchestrator.model.families import WINDOWS
from orchestrator.model.finding import Finding
from orchestrator.verify import limits
from orchestrator.verify.archive import SIGNATURES, RecordRow, ZipEntry, ZipError, parse_record
from orchestrator.verify.findings import error, finding
from orchestrator.verify.members import Member
from orchestrator.verify.subject import Subject, install_path

_ESCAPES = re.compile(r"^[/\\]|^[A-Za-z]:|(^|[/\\])\.\.([/\\]|$)")
_NOT_A_PATH = re.compile(r"^\.?$|[\x00-\x1f\\]")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]')
_DATA = re.compile(r"[^/]+\.data/(?!(purelib|platlib|scripts|headers|data)/)")


def check_members(wheel: Subject) -> Iterator[Finding]:
    """Find members that cannot be read, would install outside the environment, or collide."""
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
        yield error(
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


#: The wheel format asks for SHA-256 or better.
_ALGORITHMS = (
    "sha256",
    "sha384",
    "sha512",
    "sha3_256",
    "sha3_384",
    "sha3_512",
    "blake2b",
    "blake2s",
)
_FIX = "Repack with `wheel pack` after any change to a built wheel."
_mismatch = partial(error, "record", fix=_FIX)


def algorithms(record: bytes) -> dict[str, str]:
    """The hash algorithm of each member, where RECORD names a sound one."""
    try:
        named = ((row.member, row.hash.partition("=")[0]) for row in parse_record(record))
    except ValueError:
        return {}
    return {member: algorithm for member, algorithm in named if algorithm in _ALGORITHMS}


def check_record(wheel: Subject) -> Iterator[Finding]:
    """Find where RECORD and the wheel's files disagree."""
    path = f"{wheel.info}/RECORD"
    if "RECORD" not in wheel.documents:
        if wheel.info and path not in wheel.names:
            yield _mismatch(path, "is missing", found="nothing", expected="a list of files")
        return
    try:
        rows = parse_record(wheel.documents["RECORD"])
    except ValueError as problem:
        expected = "UTF-8 lines of path, hash and size"
        yield _mismatch(path, "cannot be read", found=str(problem), expected=expected)
        return
    yield from _compare(wheel, rows, {f"{wheel.info}/{name}" for name in ("RECORD", *SIGNATURES)})


def _compare(wheel: Subject, rows: list[RecordRow], exempt: set[str]) -> Iterator[Finding]:
    members = {member.name: member for member in wheel.files}
    folders = {member.name.rstrip("/") for member in wheel.members if member.entry.is_folder}
    for name in sorted(members.keys() - exempt - {row.member for row in rows}):
        yield _mismatch(name, "is not in RECORD", found="no line", expected="one for each file")
    for row in rows:
        if row.member in exempt:
            continue
        if row.member in members:
            yield from _row(row, members[row.member])
        elif not row.member.endswith("/") and row.member not in folders:
            problem = "is in RECORD but not in the wheel"
            yield _mismatch(row.path, problem, found="no member", expected="one of that path")


def _row(row: RecordRow, member: Member) -> Iterator[Finding]:
    if row.hash != member.hash and not member.unreadable:
        problem = f"has {_hash_fault(row.hash)} in RECORD"
        yield _mismatch(member.name, problem, found=row.hash or "nothing", expected=member.hash)
    if row.size.strip() != str(member.entry.size):
        yield finding(
            "error" if row.size else "warning",
            "record",
            member.name,
            "has a wrong size in RECORD" if row.size else "has no size in RECORD",
            found=row.size or "nothing",
            expected=str(member.entry.size),
            fix=_FIX,
        )


def _hash_fault(text: str) -> str:
    algorithm, _, digest = text.partition("=")
    if not text:
        return "no hash"
    if algorithm not in _ALGORITHMS:
        return "a hash of a weak or unknown algorithm"
    if re.fullmatch(r"[0-9a-fA-F]{64,}|.*[=+/].*", digest):
        return "a hash that is not encoded as URL-safe base64 without padding"
    return "a wrong hash"
