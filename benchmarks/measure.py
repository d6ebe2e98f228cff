"""Timing, and one way to print a figure beside its target."""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

NIGHTWHEEL = [sys.executable, "-m", "orchestrator"]
#: Downloads and peers' environments, kept between runs.
CACHE = Path(__file__).parents[1] / ".tools" / "benchmarks"


def seconds(work: Callable[[], object], repeat: int = 1) -> float:
    """The median wall time of `work`."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def cpu_seconds(work: Callable[[], object]) -> float:
    """User and system time of the commands that `work` runs."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def in_turns(
    ours: Callable[[], object], theirs: Callable[[], object], repeat: int
) -> tuple[float, float]:
    """The median wall times of two pieces of work. They take turns, so that noise hits both."""
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(repeat)]
    return statistics.median(p[0] for p in pairs), statistics.median(p[1] for p in pairs)


def ratio(what: str, ours: float, theirs: float, at_most: float | None = None) -> None:
    """Print our time over a peer's. Every comparison goes this way round: below 1 we are faster."""
    figure(what, ours / theirs, at_most=at_most, detail=f"{ours:.2f} s over {theirs:.2f} s")


def call(*command: object, codes: tuple[int, ...] = (0,), **options) -> str:
    """Run a command quietly and return its output; stop if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    if done.returncode not in codes:
        sys.exit(f"{' '.join(words)} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def peak_megabytes(*command: object, **options) -> float:
    """The most memory that a command held. Linux counts it in kilobytes."""
    watch = (
        "import resource, subprocess, sys;"
        "assert subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode in (0, 1);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(call(sys.executable, "-c", watch, *command, **options)) * 1.024e-3


def figure(
    what: str,
    value: float,
    unit: str = "x",
    *,
    at_most: float | None = None,
    detail: str = "",
) -> None:
    """Print a figure, its target and whether it is met. `detail` gives the raw times."""
    verdict = ""
    if at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'}: at most {at_most:g}{unit}"
    print(f"{what:<66} {value:>9.3f}{unit:<4} {verdict:<26} {detail}".rstrip(), flush=True)
