"""Work that is repeated: in the background while a run lasts, or until the store answers again."""

import threading
import time
from collections.abc import Callable
from typing import Self

from orchestrator.errors import NightwheelError
from orchestrator.model.base import format_duration
from orchestrator.store.base import StoreError
from orchestrator.text.logs import log

#: The work rests this many times as long as it worked, so its share does not grow with the run.
_REST = 9
#: Seconds between two tries at the same thing.
PAUSE = 2
#: No request takes this long to fail, so faults that are further apart are two outages.
LONGEST_TRY = 180


class Periodic:
    """A thread that repeats some work for as long as its context lasts.

    A fault is logged and the work tried again, because running builds must outlast a store's
    hiccup. Work that is `punctual` never rests longer than `every`, which may be a function that
    is asked before each rest.
    """

    def __init__(
        self,
        what: str,
        work: Callable[[], object],
        every: float | Callable[[], float],
        *,
        punctual: bool = False,
    ) -> None:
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
            except Exception as error:
                expected = isinstance(error, NightwheelError | OSError)
                log.warning(f"could not {self._what}", why=str(error), exc_info=not expected)
            worked = 0 if self._punctual else time.monotonic() - start
            rest = max(self._every(), min(60, _REST * worked))


class Outage:
    """The time for which the store has been failing. It is over as soon as some work succeeds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: float | None = None
        #: The latest fault, and when it came by the monotonic clock.
        self.error: StoreError | None = None
        self.last = -float("inf")

    def note(self, error: StoreError) -> None:
        """A request has failed."""
        before, self.last, self.error = self.last, time.monotonic(), error
        if self._since is None or self.last - before > LONGEST_TRY:
            self._since = self.last
            log.warning(
                "waiting for the store", up_to=format_duration(self._patience), why=str(error)
            )

    def end(self) -> None:
        """Some work has succeeded."""
        if self._since is not None:
            self._since = None
            log.info("the store answers again")

    @property
    def is_on(self) -> bool:
        """Whether a request has failed, and no work has succeeded since."""
        return self._since is not None

    @property
    def is_too_long(self) -> bool:
        """Whether the store has just failed once more, after all our patience."""
        just_now = time.monotonic() - self.last < PAUSE
        return just_now and self._since is not None and self.last - self._since >= self._patience

    def outlast(self, work: Callable[[], object]) -> None:
        """Do some work that is safe to repeat, again after each passing fault of the store."""
        while True:
            try:
                work()
            except StoreError as error:
                if error.passing:
                    self.note(error)
                if not error.passing or self.is_too_long:
                    raise
                time.sleep(PAUSE)
            else:
                self.end()
                return
