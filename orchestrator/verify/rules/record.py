"""The `record` rule: RECORD lists every file, with its hash and size, and nothing else."""

import re
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.verify.findings import error, finding
from orchestrator.verify.members import Member
from orchestrator.verify.recordfile import SIGNATURES, RecordRow, parse_record
from orchestrator.verify.subject import Subject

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


def algorithms(record: bytes) -> dict[str, str]:
    """The hash algorithm of each member, where RECORD names a sound one."""
    try:
        named = ((row.member, row.hash.partition("=")[0]) for row in parse_record(record))
    except ValueError:
        return {}
    return {member: algorithm for member, algorithm in named if algorithm in _ALGORITHMS}


def check(wheel: Subject) -> Iterator[Finding]:
    """Find where RECORD and the wheel's files disagree."""
    path = f"{wheel.info}/RECORD"
    if "RECORD" not in wheel.documents:
        if wheel.info and path not in wheel.names:
            yield error(
                "record", path, "is missing", found="nothing", expected="a list of files", fix=_FIX
            )
        return
    try:
        rows = parse_record(wheel.documents["RECORD"])
    except ValueError as problem:
        expected = "UTF-8 lines of path, hash and size"
        yield error(
            "record", path, "cannot be read", found=str(problem), expected=expected, fix=_FIX
        )
        return
    yield from _compare(wheel, rows, {f"{wheel.info}/{name}" for name in ("RECORD", *SIGNATURES)})


def _compare(wheel: Subject, rows: list[RecordRow], exempt: set[str]) -> Iterator[Finding]:
    members = {member.name: member for member in wheel.files}
    folders = {member.name.rstrip("/") for member in wheel.members if member.entry.is_folder}
    for name in sorted(members.keys() - exempt - {row.member for row in rows}):
        yield error(
            "record",
            name,
            "is not in RECORD",
            found="no line",
            expected="one for each file",
            fix=_FIX,
        )
    for row in rows:
        if row.member in exempt:
            continue
        if row.member in members:
            yield from _row(row, members[row.member])
        elif not row.member.endswith("/") and row.member not in folders:
            problem = "is in RECORD but not in the wheel"
            yield error(
                "record",
                row.path,
                problem,
                found="no member",
                expected="one of that path",
                fix=_FIX,
            )


def _row(row: RecordRow, member: Member) -> Iterator[Finding]:
    if row.hash != member.hash and not member.unreadable:
        problem = f"has {_hash_fault(row.hash)} in RECORD"
        yield error(
            "record",
            member.name,
            problem,
            found=row.hash or "nothing",
            expected=member.hash,
            fix=_FIX,
        )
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
