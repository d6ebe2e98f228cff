"""The names in a table of symbols, kept in little memory."""

import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from orchestrator.verify import limits
from orchestrator.verify.binaries.base import DamagedError, View, bounded

#: Names are cut to this length. Two that agree so far count as one, which rejects nothing.
_LONGEST = 400
#: A string table up to this size is read at once.
_SMALL_TABLE = 16 << 20
_LIKE_PYTHONS = re.compile(rb"\0(_?Py[^\0]*)")


class Symbols(NamedTuple):
    """The fields of a `Binary` that come from its symbols."""

    imports: frozenset[str]
    unbound: frozenset[str]
    exports: frozenset[str]
    defined: Sequence[int]


class SymbolNames:
    """A binary's table of strings. `prefix` is what the format puts before a name from C."""

    def __init__(self, strings: View, prefix: bytes = b"") -> None:
        self._strings, self._prefix = strings, prefix
        self._table = strings.read(0, strings.size) if strings.size <= _SMALL_TABLE else None

    def read(
        self, undefined: Mapping[int, int], unbound: Iterable[int], defined: Iterator[int]
    ) -> Symbols:
        """Look up names by their offsets. `unbound` are some of the keys of `undefined`."""
        if len(undefined) > limits.UNDEFINED_SYMBOLS:
            raise DamagedError(f"undefined symbols past the limit of {limits.UNDEFINED_SYMBOLS}")
        # The same few hundred names are in every module of a wheel.
        texts = b"\0".join(self._at(undefined.values())).decode("latin-1").split("\0")
        used = dict(zip(undefined, map(sys.intern, texts), strict=False))
        exports: set[str] = set()
        digests = array("q")
        while names := self._at(islice(defined, 4096)):
            digests.extend(map(hash, names))
            found = _LIKE_PYTHONS.findall(b"\0".join([b"", *names]))
            exports.update(name.decode("latin-1") for name in found)
            bounded(len(exports), "Python symbols")
        return Symbols(
            imports=frozenset([n for n in used.values() if n.startswith(("Py", "_Py"))]),
            unbound=frozenset(map(used.__getitem__, unbound)),
            exports=frozenset(exports),
            defined=digests,
        )

    def _at(self, offsets: Iterable[int]) -> list[bytes]:
        if (table := self._table) is None:
            names = [self._strings.peek(at, _LONGEST).partition(b"\0")[0] for at in offsets]
        else:
            names = [table[at : at + _LONGEST].partition(b"\0")[0] for at in offsets]
        return [name.removeprefix(self._prefix) for name in names] if self._prefix else names


def digest(name: str) -> int:
    """What stands for a name in `Binary.defined`. It holds only within one process."""
    return hash(name.encode("latin-1"))
