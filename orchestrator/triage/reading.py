"""Any log as numbered blocks of plain text, in constant memory."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from orchestrator.errors import UsageError
from orchestrator.system.files import encoding_of
from orchestrator.text.logs import log
from orchestrator.text.terminal import without_escapes

_BLOCK = 1 << 16
#: A line that outgrows a block goes on in the next, which repeats this much of it.
_OVERLAP = 2000
_CONTEXT = 20

_GZIP = b"\x1f\x8b\x08"
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh91AY": "bzip2",
}


@dataclass(frozen=True, kw_only=True)
class Block:
    """Lines from number `first` on, without colour codes, and the text on either side."""

    first: int
    text: str
    before: str
    after: str

    @property
    def last(self) -> int:
        """The number of its last line."""
        return self.first + self.text.count("\n")

    def around(self, number: int) -> tuple[list[str], list[str]]:
        """Some lines before line `number`, and some after it."""
        lines, index = self.text.split("\n"), number - self.first
        earlier = self.before.split("\n")[-_CONTEXT - 1 : -1] + lines[:index]
        later = lines[index + 1 : -1] + self.after.split("\n")[0 if lines[-1] == "" else 1 :]
        return earlier[-_CONTEXT:], later[:_CONTEXT]

    def tail(self) -> list[str]:
        """The last few lines of the log up to the block's end."""
        return (self.before + self.text).rstrip().split("\n")[-_CONTEXT:]


def blocks(stream: io.BufferedReader) -> Iterator[Block]:
    """Read a log as blocks of plain text.

    At least one block. Lines are counted as `grep -n` counts them.
    """
    pieces = map(_plain, _whole_lines(_with_line_feeds(_decoded(_unpacked(stream)))))
    first, before, text = 1, "", next(pieces)
    for after in pieces:
        yield Block(first=first, text=text, before=before, after=after)
        first, before, text = first + text.count("\n"), text, after
    yield Block(first=first, text=text, before=before, after="")


def _unpacked(stream: io.BufferedReader) -> Iterator[bytes]:
    start = stream.peek(8)
    for magic, name in _OTHER_ARCHIVES.items():
        if start.startswith(magic):
            raise UsageError(f"the log is packed with {name}; unpack it, or pack it with gzip")
    if start.startswith(_GZIP):
        return _inflated(stream)
    return iter(lambda: stream.read(_BLOCK), b"")


def _inflated(stream: io.BufferedReader) -> Iterator[bytes]:
    """The content of a gzip stream, as far as it can be read.

    A machine that died leaves a log that is cut short, and what is there still counts.
    """
    held = b""
    try:
        with gzip.open(stream, "rb") as packed:
            while data := packed.read1(_BLOCK):
                held += data
                if len(held) >= _BLOCK:
                    yield held
                    held = b""
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        log.warning("the gzip file is damaged; reading what comes before that", why=str(error))
    yield held


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    start = next(chunks, b"")
    decoder = codecs.getincrementaldecoder(encoding_of(start))("replace")
    # Without its NULs, UTF-16 that has no byte order mark is readable too.
    return (decoder.decode(chunk).replace("\0", "") for chunk in chain([start], chunks))


def _with_line_feeds(texts: Iterator[str]) -> Iterator[str]:
    """The texts, with each CR as a line feed if the log starts with no other line ending.

    In any other log a bare CR redraws a progress bar.
    """
    start = next(texts)
    texts = chain([start], texts)
    if "\n" in start:
        return texts
    endings = io.IncrementalNewlineDecoder(None, translate=True)
    return map(endings.decode, texts)


def _whole_lines(texts: Iterator[str]) -> Iterator[str]:
    held = ""
    for text in texts:
        if len(held) >= _BLOCK:
            cut = held.rfind("\n") + 1
            yield held[:cut] if cut else held
            held = held[cut:] if cut else held[-_OVERLAP:]
        held += text
    yield held + "\n"


def _plain(text: str) -> str:
    # A log that was copied from a web page has no-break spaces.
    return without_escapes(text.replace("\xa0", " "))
