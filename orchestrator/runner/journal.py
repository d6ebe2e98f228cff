"""An attempt's log: a masked file that is copied to the store while it grows."""

import shutil
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from orchestrator.errors import NightwheelError
from orchestrator.store.base import Store
from orchestrator.system.process import Masker
from orchestrator.text.logs import log

_SHORTEST_PAUSE = 2
#: An object cannot be appended to, so the pause grows with the log to hold the traffic at this.
_BYTES_PER_SECOND = 200_000


class Journal:
    """An attempt's log file, which is copied to the store while it is open."""

    def __init__(self, path: Path, store: Store, key: str, secrets: Iterable[str]) -> None:
        self.path, self.secrets = path, frozenset(secrets)
        self.mask = Masker(self.secrets).mask_text
        self._store, self._key = store, key
        self._uploaded = 0
        self._line_open = False
        self._closing = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._file = self.path.open("wb", buffering=0)
        self._follower.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._follower.join()
        self._file.close()
        self._upload(self.path)

    def write(self, masked: bytes) -> None:
        """Add a command's output, from which secrets have already been removed."""
        if masked:
            self._line_open = not masked.endswith(b"\n")
            self._file.write(masked)

    def say(self, text: str) -> None:
        """Add a line of the runner's own. A full disk must not hide why an attempt ended."""
        with suppress(OSError):
            self.write(b"\n" * self._line_open + self.mask(text).encode() + b"\n")

    def _follow(self) -> None:
        copy = self.path.with_suffix(".copy")
        while not self._closing.wait(max(_SHORTEST_PAUSE, self._uploaded / _BYTES_PER_SECOND)):
            with suppress(OSError):
                if self.path.stat().st_size > self._uploaded:
                    # A file that grows during its upload would fail the store's checksum.
                    self._upload(Path(shutil.copyfile(self.path, copy)))

    def _upload(self, file: Path) -> None:
        try:
            self._store.upload(self._key, file)
            self._uploaded = file.stat().st_size
        except (NightwheelError, OSError) as error:
            log.warning("could not upload a build log", key=self._key, error=str(error))
