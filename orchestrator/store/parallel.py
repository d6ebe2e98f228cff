"""Many small requests to a store at once, since each is mostly a wait."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8


def in_parallel(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The answers in the order of `items`. Raises the first error in that order."""
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(request, items))
