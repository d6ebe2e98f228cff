"""`python -m tests.support.publishers STORE FOLDER`: 16 processes that publish at one moment."""

import multiprocessing
import sys
from pathlib import Path

import orchestrator.store.s3  # noqa: F401  (imported once, before the fork)
from orchestrator.store.location import open_store
from tests.support.index import add, candidate

#: Half share a project, and two of those bring a variant that the others must then appear under.
WHEELS = [
    *({"name": "core", "night": n} for n in range(6)),
    {"name": "core", "variant": "cu130"},
    {"name": "core", "variant": "cpu"},
    *({"name": f"other{n}"} for n in range(8)),
]


def _publish(location, wheel, start):
    store = open_store(location)
    start.wait()
    add(store, wheel)


if __name__ == "__main__":
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    barrier = context.Barrier(len(WHEELS))
    wheels = [candidate(Path(sys.argv[2]), **options) for options in WHEELS]
    processes = [context.Process(target=_publish, args=(sys.argv[1], w, barrier)) for w in wheels]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
