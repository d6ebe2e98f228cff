"""The CPU time that reporting costs a run: at start-up, and for each job as the matrix grows."""

import sys
import tempfile
import time

from benchmarks.measure import call, figure
from orchestrator.report.history import WINDOW, HistoryStore
from orchestrator.report.reporter import Reporter
from orchestrator.store.location import open_store
from tests.report.nights import day, failed, night, pytorch_targets, save

_SMALL_NIGHT = """
import sys, time
import filelock, orchestrator.system.process  # a run has these already
from orchestrator.store import runs
from orchestrator.store.location import open_store
store = open_store(sys.argv[1])
night = runs.read_run(store, runs.run_ids(store)[-1])
start = time.process_time()
from orchestrator.report.reporter import Reporter
Reporter(store).finish(night)
print(time.process_time() - start)
"""


def small_night() -> float:
    with tempfile.TemporaryDirectory() as folder:
        save(open_store(folder), night(day(1)))
        return float(call(sys.executable, "-c", _SMALL_NIGHT, folder))


def cpu_seconds(reporter: Reporter, tonight) -> float:
    start = time.process_time()
    reporter.update(tonight)
    return time.process_time() - start


def updates(recipes: int) -> tuple[int, float, float]:
    """The jobs, and the seconds of a run's first update and of one after a job has changed."""
    ids = [f"recipe{n}/{target}" for n in range(recipes) for target in pytorch_targets()]
    fates = {job_id: failed(job_id) for job_id in ids[::20]}
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(folder)
        _, sheet = HistoryStore(store).record(night(day(1), ids=ids))
        for number in range(2, WINDOW):
            HistoryStore(store).replace(
                day(number), sheet.model_copy(update={"night": day(number)})
            )
        before = night(day(WINDOW), fates | {ids[1]: None}, ids=ids)
        after = night(day(WINDOW), fates, ids=ids)
        reporter = Reporter(store)
        return len(ids), cpu_seconds(reporter, before), cpu_seconds(reporter, after)


def main() -> None:
    figure(
        "CPU time to report a night of 4 jobs, imports included", small_night(), "s", at_most=0.3
    )
    updates(1)
    (few, *small), (many, *large) = updates(3), updates(32)
    for what, less, more in zip(("first update", "later update"), small, large, strict=True):
        figure(
            f"Cost per job of a {what}, {many} jobs against {few}",
            (more / many) / (less / few),
            at_most=1.5,
            detail=f"{more:.2f} s against {less:.2f} s, with {WINDOW} nights of history",
        )


if __name__ == "__main__":
    main()
