"""Work that is repeated in the background while a night runs."""

import threading
import time
from collections.abc import Callable
from typing import Self

from orchestrator.errors import NightwheelError
from orchestrator.text.logs import log

#: The work rests this many times as long as it worked, so its share does not grow with the night.
_REST = 9


class Periodic:
    """A thread that repeats some work for as long as its context lasts.

    A fault is logged and the work tried again, because running builds must outlast a store's
    hiccup. `error` is the fault of the last round, if it had one. Work that is `punctual` never
    rests longer than `every`, which may be a function that is asked before each rest.
    """

    def __init__(
        self,
        what: str,
        work: Callable[[], object],
        every: float | Callable[[], float],
        *,
        punctual: bool = False,
    ) -> None:
        self.error: Exception | None = None
        self._what, self._work, self._punctual = what, work, punctual
        self._every = every if callable(every) else lambda: every
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=what, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()

    def _repeat(self) -> None:
        rest = self._every()
        while not self._stop.wait(rest):
            start = time.monotonic()
            try:
                self._work()
                self.error = None
            except Exception as error:
                expected = isinstance(error, NightwheelError | OSError)
                log.warning(f"could not {self._what}", why=str(error), exc_info=not expected)
                self.error = error
            worked = 0 if self._punctual else time.monotonic() - start
            rest = max(self._every(), min(60, _REST * worked))
