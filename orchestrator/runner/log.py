"""An attempt's log: a masked file of bounded size, which is copied to the store while it grows."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from orchestrator.errors import NightwheelError
from orchestrator.store.base import Store
from orchestrator.system.process import Masker
from orchestrator.text.logs import log

#: The pause between two uploads is a third of the attempt's age, within these seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 15
#: An object cannot be appended to, so the pause grows with the log to hold the traffic at this.
_BYTES_PER_SECOND = 200_000
#: Of a log that passes its limit, at most so much of the beginning stays, and of the end.
_KEPT_BYTES = 1_000_000


class BuildLog:
    """The log of one attempt.

    Past `limit` bytes it has `overflowed`, and drops the commands' output. The caller stores the
    finished file.
    """

    def __init__(
        self, path: Path, store: Store, key: str, secrets: Iterable[str], limit: int
    ) -> None:
        self.path, self.secrets = path, frozenset(secrets)
        self.mask = Masker(self.secrets).mask_text
        self.overflowed = False
        self._store, self._key, self._limit = store, key, limit
        self._uploaded, self._started = 0, time.monotonic()
        self._line_open = False
        self._writing = threading.Lock()
        self._closing = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._file = self.path.open("w+b", buffering=0)
        self._follower.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._follower.join()
        self._file.close()

    def write(self, masked: bytes) -> None:
        """Add a command's output, which is already masked."""
        with self._writing:
            if not self.overflowed:
                self._append(masked)
                if self._file.tell() > self._limit:
                    self._cut_out_the_middle()

    def say(self, text: str) -> None:
        """Add a line of the runner's own. A full disk must not hide why an attempt ended."""
        with self._writing, suppress(OSError):
            self._append(b"\n" * self._line_open + self.mask(text).encode() + b"\n")

    def _append(self, data: bytes) -> None:
        if data:
            self._line_open = not data.endswith(b"\n")
            self._file.write(data)

    def _cut_out_the_middle(self) -> None:
        self.overflowed = True
        size, kept = self._file.tell(), min(_KEPT_BYTES, self._limit // 2)
        self._file.seek(size - kept)
        tail = self._file.read()
        self._file.truncate(self._file.seek(kept))
        self._append(f"\n[{size - 2 * kept:,} bytes are left out]\n".encode() + tail)

    def _pause(self) -> float:
        by_age = min(_LONGEST_PAUSE, (time.monotonic() - self._started) / 3)
        return max(_SHORTEST_PAUSE, by_age, self._uploaded / _BYTES_PER_SECOND)

    def _follow(self) -> None:
        while not self._closing.wait(self._pause()):
            try:
                if self.path.stat().st_size > self._uploaded:
                    data = self.path.read_bytes()
                    self._store.put(self._key, data)
                    self._uploaded = len(data)
            except (NightwheelError, OSError) as error:
                log.warning("could not upload a build log", key=self._key, error=str(error))
