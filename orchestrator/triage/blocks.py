"""Reads a build log as blocks of plain text, in constant memory, and joins wrapped lines."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from orchestrator.errors import UsageError
from orchestrator.text.logs import log
from orchestrator.text.terminal import without_escapes
from orchestrator.triage.lines import JOINED, WIDTH, without_ci_prefix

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
    """A run of a log's lines, without colour codes. `first` is the number of its first line.

    `before` and `after` are the neighbouring text.
    """

    first: int
    text: str
    before: str
    after: str

    @property
    def last(self) -> int:
        """The number of its last line."""
        return self.first + self.text.count("\n")

    def around(self, number: int, most: int = _CONTEXT) -> tuple[list[str], list[str]]:
        """Some lines before line `number`, and some after it."""
        lines, index = self.text.split("\n"), number - self.first
        earlier = self.before.split("\n")[-most - 1 : -1] + lines[:index]
        later = lines[index + 1 : -1] + self.after.split("\n")[0 if lines[-1] == "" else 1 :]
        return earlier[-most:], later[:most]

    def tail(self) -> list[str]:
        """The last few lines of the log up to the block's end."""
        return (self.before + self.text).rstrip().split("\n")[-_CONTEXT:]


def blocks(stream: io.BufferedReader) -> Iterator[Block]:
    """Read a log as one or more blocks. Lines are counted as `grep -n` counts them."""
    texts = _whole_lines(_with_line_feeds(_decoded(_unpacked(stream))))
    # A log that was copied from a web page has no-break spaces.
    pieces = _unwrapped(without_escapes(text.replace("\xa0", " ")) for text in texts)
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
    # A log that was truncated under its writer begins with NULs.
    start = next(chunks, b"").lstrip(b"\0")
    decoder = codecs.getincrementaldecoder(json.detect_encoding(start))("replace")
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


#: The line above a report that uv or CMake wraps. The report is indented further.
_REPORT = re.compile(r"( *)(?:(\u2570\u2500\u25b6|`->) |CMake Error)")
#: Such a line was not wrapped from the one above, however full that is.
_NEW_MESSAGE = re.compile(
    r"(?:\S+: )?(?i:error|warning|note|hint|fatal)\b.{0,10}:|\S+(?:Error|Exception)\b|\S+[:(]\d"
    r'|File "|Traceback|\[|-- |CMake |FAILED'
)
_NARROWEST, _WIDEST = 72, 200


def _unwrapped(texts: Iterator[str]) -> Iterator[str]:
    """The texts, with each line of a wrapped report joined to its continuations.

    A line continues the one above if its first word did not fit there. The report's width is taken
    to be that of its longest line so far.
    """
    held: list[str] = []  # The last line, which may go on in the next text.
    # The indents of the report's first line and of its text, its width, and the last line's length.
    outer = margin = width = used = 0
    for text in texts:
        if not margin and not any(mark in text for mark in ("\u2570", "`->", "CMake Error")):
            yield text
            continue
        *lines, rest = text.split("\n")
        done: list[str] = []
        for line in lines:
            bare = without_ci_prefix(line[: 2 * WIDTH]).rstrip()
            words = bare.lstrip()
            indent, first_word = len(bare) - len(words), words.partition(" ")[0]
            is_full = used and used + 1 + len(first_word) > width and width < _WIDEST
            goes_on = held and words and indent == margin and is_full and len(held) < _CONTEXT
            if goes_on and (
                held[0].rstrip().endswith(("fatal", ":")) or not _NEW_MESSAGE.match(words)
            ):
                held = [f"{held[0].rstrip()} {words}", *held[1:], JOINED]
            else:
                done += held
                held = [line]
            used = len(bare) - outer if words else 0
            if report := _REPORT.match(bare):
                outer, width = indent, _NARROWEST
                margin, used = (indent + 4, len(words)) if report[2] else (indent + 2, 0)
            elif words and indent < margin:
                margin = 0
            width = max(width, used if " " in words else 0)
            used *= bool(margin)
        if rest or not margin:
            done, held = done + held, []
        yield "\n".join([*done, rest])
    if held:
        yield "\n".join([*held, ""])
