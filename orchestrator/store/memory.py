"""The documents that this process has read or written, so that it fetches none of them twice."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from orchestrator.model.base import Document
from orchestrator.store.base import Store

#: Of stored bytes. A document that is larger by itself is kept until the next one comes.
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Remembered:
    """A document, with the etag and the size that it had in the store."""

    document: Document
    etag: str
    size: int


class Memory:
    """The documents of one store that were used last.

    Only the store can say whether one of them is still current.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Remembered] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def recall(self, key: str) -> Remembered | None:
        """What the key last held, if that is still known."""
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def keep(self, key: str, found: Remembered) -> None:
        """Note what the key holds, and forget what has been unused for longest."""
        with self._lock:
            old = self._kept.pop(key, None)
            self._kept[key] = found
            self._size += found.size - (old.size if old else 0)
            while self._size > _MOST_BYTES and len(self._kept) > 1:
                self._size -= self._kept.popitem(last=False)[1].size


_memories: WeakKeyDictionary[Store, Memory] = WeakKeyDictionary()


def memory_of(store: Store) -> Memory:
    """What this process remembers of a store, for as long as the store object lives."""
    return _memories.get(store) or _memories.setdefault(store, Memory())
