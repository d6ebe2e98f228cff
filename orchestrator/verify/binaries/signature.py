"""A Mach-O image's code signature: whether its hashes are those of the image's pages."""

import hashlib

from orchestrator.verify.binaries.base import DamagedError, View, bounded

_EMBEDDED, _CODE_DIRECTORY = 0xFADE0CC0, 0xFADE0C02
#: By their numbers in a code directory, in rising order of the kernel's preference.
_ALGORITHMS = {1: "sha1", 3: "sha256", 2: "sha256", 4: "sha384"}
_PAGE_SHIFTS = range(12, 17)


def fault(image: View, commands: list[View]) -> str:
    """What is wrong with the signature that LC_CODE_SIGNATURE points to; empty if nothing is."""
    if not commands:
        return "no code signature"
    try:
        return _compared(image, _directory(image.part(*commands[0].unpack("<8xII", 0))))
    except DamagedError:
        return "a code signature that cannot be read"


def _directory(signature: View) -> View:
    """The code directory that the kernel would choose."""
    magic, count = signature.unpack(">I4xI", 0)
    rows = signature.table(">4xI", 12, bounded(count, "parts") if magic == _EMBEDDED else 0)
    parts = (signature.rest(at) for (at,) in rows)
    by_algorithm = {
        part.unpack(">37xB", 0)[0]: part
        for part in parts
        if part.unpack(">I", 0) == (_CODE_DIRECTORY,)
    }
    for algorithm in reversed(_ALGORITHMS):
        if algorithm in by_algorithm:
            return by_algorithm[algorithm]
    raise DamagedError("no code directory")


def _compared(image: View, directory: View) -> str:
    hashes_at, count, signed, size, algorithm, shift = directory.unpack(">16xI8xIIBBxB", 0)
    if shift not in _PAGE_SHIFTS or not size or count != -(-signed >> shift):
        raise DamagedError("pages that do not add up")
    code = image.part(0, signed)
    for page, (listed,) in enumerate(directory.table(f"{size}s", hashes_at, count)):
        content = code.peek(page << shift, 1 << shift)
        if hashlib.new(_ALGORITHMS[algorithm], content).digest()[:size] != listed:
            return f"a signature that does not match the bytes from offset {page << shift}"
    return ""
