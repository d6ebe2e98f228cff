"""The hash and the encoding of a file."""

import codecs
import hashlib
from pathlib import Path


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def encoding_of(start: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell saves. Either codec drops the byte order mark."""
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if wide else "utf-8-sig"
