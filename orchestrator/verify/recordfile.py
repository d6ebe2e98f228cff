"""The format of RECORD."""

import base64
import csv
import io
from collections.abc import Iterable
from typing import NamedTuple

SIGNATURES = ("RECORD.jws", "RECORD.p7s")


class RecordRow(NamedTuple):
    """One line of RECORD, with each field as it is written."""

    path: str
    hash: str
    size: str

    @property
    def member(self) -> str:
        """The path as the archive spells it. Tools on Windows may write backslashes."""
        return self.path.replace("\\", "/")


def parse_record(data: bytes) -> list[RecordRow]:
    """The lines of a RECORD file. Raises ValueError, saying what was found."""
    reader = csv.reader(io.StringIO(data.decode(), newline=""))
    rows = []
    try:
        for fields in filter(None, reader):
            if len(fields) != 3:
                raise ValueError(f"{len(fields)} fields on line {reader.line_num}")
            rows.append(RecordRow(*fields))
    except csv.Error as problem:
        raise ValueError(f"{problem} on line {reader.line_num}") from None
    return rows


def format_record(rows: Iterable[RecordRow]) -> bytes:
    """The content of a RECORD file with these lines."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def format_hash(algorithm: str, digest: bytes) -> str:
    """A digest as RECORD writes it: `sha256=` and URL-safe base64 without padding."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"
