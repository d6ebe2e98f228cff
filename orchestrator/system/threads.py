"""Runs work in background threads.

They are daemon threads, unlike an executor's, so one that hangs cannot keep the process alive.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start work in a thread of its own. The future gets its result or its error."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Workers:
    """A pool of threads that does each piece of work once, and can start it before it is needed."""

    def __init__(self, count: int) -> None:
        self._results: dict[Hashable, Future[Any]] = {}
        self._done: dict[Hashable, Any] = {}
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(count)]
        self._stopped = False

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._stopped = True
        for _thread in self._threads:
            self._queue.put(None)
        deadline = time.monotonic() + (0 if failure else 1)
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Do a piece of work, unless it has been done.

        The first caller with a key does the work; all get its result, or its error.
        """
        if key in self._done:
            return cast(T, self._done[key])
        mine: Future[T] = Future()
        result = self._results.setdefault(key, mine)
        if result is mine:
            try:
                mine.set_result(self._done.setdefault(key, work()))
            except BaseException as error:
                mine.set_exception(error)
        return cast(T, result.result())

    def soon(self, work: Callable[[], object]) -> None:
        """Start work in the background.

        An error is dropped here; `once` repeats it to whoever needs the result.
        """
        self._queue.put(work)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """The results of `work` for all items, in order, worked out side by side."""

        def call(item: T) -> Callable[[], R]:
            return lambda: self.once((work, item), lambda: work(item))

        calls = [call(item) for item in items]
        for each in calls[1:]:
            self.soon(each)
        return [each() for each in calls]

    def _serve(self) -> None:
        while (work := self._queue.get()) and not self._stopped:
            with suppress(Exception):
                work()
